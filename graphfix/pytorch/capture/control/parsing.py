"""The tree of one trace."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ....frontends.program.emitter import Emitter
from ....frontends.program.functional import functional_name
from ....frontends.program.ir import Call, Variable, aten_names, variables
from ....frontends.program.memory.views import VIEWS
from ..trace import Trace
from .environment import Path
from .marks import MARK, Fork, Join, Merge, Reading, Row, Step
from .tree import Aliases, Branch, Collection, Loop, Scope, Test, reads

_JOINS = aten_names("stack cat concat concatenate")
_MAY_RETURN_SELF = aten_names(
    "contiguous to type_as cpu flatten resolve_conj resolve_neg conj real positive ravel atleast_1d "
    "atleast_2d atleast_3d dropout feature_dropout alpha_dropout feature_alpha_dropout detach_"
)
"""The tracer then takes their result for the operand from there on."""


class Escape(Exception):
    """A value leaves this branch or loop by a way that the environment does not show.

    Or the steps of the loop differ, perhaps because of a reading in them.
    """

    def __init__(self, reading: Reading, cause: Reading | None = None) -> None:
        self.reading, self.cause = reading, cause


class Parser:
    """`repeat` grafts a loop's later step onto its first."""

    def __init__(self, trace: Trace, aliases: Aliases, repeat: Callable[[Loop, Scope], None]) -> None:
        self.trace, self.aliases, self.repeat = trace, aliases, repeat
        self.open: list[tuple[Scope, Test | None]] = [(Scope(trace), None)]
        self.homes: dict[Variable, tuple[Scope, Call]] = {}
        self.closed: dict[Scope, Test] = {}
        self.loops: dict[Reading, Loop] = {}
        self.conversions: dict[tuple[str, Variable], Call] = {}
        self.unjoined: dict[Loop, list[Scope]] = {}
        """The comprehensions whose lists are yet to be used, with their steps."""
        self.join: Join | None = None
        self.constants: dict[Variable, Scope | None] = {}
        """Each with the step of a loop in which it is first read."""

    def parse(self) -> Scope:
        """Of a trace that has failed, the scopes that were open then are left out."""
        block, root = self.trace.program.block, self.open[0][0]
        for call in block.calls:
            if call.operator == MARK:
                self._mark(call)
            elif self.join and call.operator in _JOINS:
                self._join(call, self.join)
            elif join := self._comprehension(call):
                self._join(call, join)
            elif not self._is_repeated(call):
                self._add(call)
        if self.trace.error is None:
            for loop in self.unjoined:
                raise Escape(loop.reading)
            self._reach(list(variables(block.outputs)))
            results: dict[Path, Any] = dict(zip(self.trace.outputs, block.outputs, strict=True))
            while len(self.open) > 1:
                if isinstance(test := self._close(results), Loop):
                    raise Escape(test.reading)
                results = test.results = {path: x.like() for path, x in results.items()}
            root.results = results
        return root

    def _comprehension(self, call: Call) -> Join | None:
        """If the call takes one item from each step of a comprehension, and nothing else."""
        for loop in self.unjoined if call.writes else ():
            raise Escape(loop.reading)  # An item may be a view of what it changes.
        items = list(variables(call.arguments.get("tensors"))) if call.operator in _JOINS else []
        for loop, steps in self.unjoined.items() if items else ():
            homes = [self.homes.get(x, (None,))[0] for x in items]
            if homes == steps and len({self.aliases(x) for x in items}) == 1:
                for step, x in zip(self.unjoined.pop(loop), items, strict=True):
                    step.results[(), Row] = x
                return Join(loop.reading, (), slice(0, len(items)))
        return None

    def _is_repeated(self, call: Call) -> bool:
        """The tracer converts a number once for each use, so each step would have its own."""
        if not (call.operator.startswith("python::") and len(call.arguments) == len(call.inputs) == 1):
            return False
        first = self.conversions.setdefault((call.operator, call.inputs[0]), call)
        for x, known in zip(variables(call.results), variables(first.results), strict=True):
            self.aliases.unite(x, known)
        return first is not call

    def _add(self, call: Call) -> None:
        self._reach(list(reads(call)) if self.closed else ())
        self.open[-1][0].items.append(call)
        self._define(call)
        self._note_constants(call)
        self.conversions = {} if call.writes else self.conversions
        is_plain_write = (
            call.writes and functional_name(call.operator) not in VIEWS and "resize" not in call.operator
        )
        if is_plain_write and len(self.open) > 1 and len(call.writes) == len(call.results) == 1:
            for result, target in zip(
                variables(call.results), variables(call.arguments[call.writes[0]]), strict=False
            ):
                self.aliases.unite(result, target)

    def _note_constants(self, call: Call) -> None:
        """One that a step makes and then writes to must be new in each step."""
        step = next((scope for scope, test in reversed(self.open) if isinstance(test, Loop)), None)
        for x in (x for x in call.inputs if x.data is not None):
            self.constants.setdefault(x, step)
        for x in map(self._root, variables([call.arguments[name] for name in call.writes]) if step else ()):
            if home := self.constants.pop(x, None):
                self.aliases[x] = own = x.like()
                home.items.insert(0, copy := Call("aten::clone", {"self": replace(x)}, [own]))
                self.homes[own] = home, copy

    def _root(self, x: Variable) -> Variable:
        while (home := self.homes.get(x := self.aliases(x))) and home[1].operator in VIEWS | _MAY_RETURN_SELF:
            x = home[1].inputs[0]
        return x

    def _define(self, call: Call) -> None:
        self.homes |= dict.fromkeys(variables(call.results), (self.open[-1][0], call))

    def _reach(self, operands: Sequence[Variable]) -> None:
        """None may come from a scope that has ended."""
        for x in map(self.aliases, operands):
            scope, call = self.homes.get(x, (None, None))
            if call is None or scope not in self.closed:
                continue
            if call.operator.startswith("python::"):  # The tracer puts a conversion right behind its operand.
                self._add(call)
            elif call.operator in _MAY_RETURN_SELF and _are_alike(x, source := call.inputs[0]):
                self.aliases.unite(x, source)
                self._reach([source])
            else:
                raise Escape(self.closed[scope].reading)

    def _mark(self, call: Call) -> None:
        operands, results, scope = call.inputs, list(variables(call.results)), self.open[-1][0]
        self._reach(operands)
        self._note_constants(call)
        match self.trace.marks[call.attributes["index"]]:
            case Reading() as reading:
                scope.items.append(Test(reading, operands[0]))
            case Fork() as fork:
                scope.items.append(branch := Branch(fork.reading, operands[0]))
                self.open.append((Scope(self.trace, fork), branch))
            case Merge(fork):
                ended = self._close(dict(zip(fork.paths, operands[1:], strict=True)))
                ended.results = dict(zip(fork.paths, results[1:], strict=True))
            case Step() as step:
                self._step(step, operands, results)
            case Row(path):
                scope.results[path, Row] = operands[0]
            case Join() as join:
                self.join = join
        self._define(call)

    def _step(self, step: Step, operands: Sequence[Variable], results: Sequence[Variable]) -> None:
        given: dict[Path, Any] = dict(zip(step.paths, operands[1:], strict=True))
        if isinstance(loop := self.open[-1][1], Loop) and loop.reading is step.reading:
            self._close({(): operands[0], **given})
        else:
            self.open[-1][0].items.append(loop := Loop(step.reading, operands[0], initial=given))
            self.loops[step.reading] = loop
            self.unjoined |= {loop: []} if step.reading.site[0].starts_comprehension else {}
        fresh = dict(zip(((), *step.paths), results, strict=True))
        if step.is_last:
            loop.results = {path: fresh[path] for path in step.paths}
            return
        loop.inputs = loop.inputs or fresh
        for path, x in fresh.items():
            self.aliases.unite(x, loop.inputs[path])
        self.open.append((Scope(self.trace), loop))
        self.unjoined.get(loop, []).append(self.open[-1][0])
        self.homes |= {x: (self.open[-1][0], Call(MARK, {})) for x in loop.inputs.values()}

    def _close(self, results: dict[Path, Any]) -> Test:
        scope, test = self.open.pop()
        assert test is not None
        scope.results |= results
        self.closed[scope] = test
        if isinstance(test, Branch):
            test.sides[bool(test.reading.outcome)] = scope
        elif isinstance(test, Loop) and test.body:
            self.repeat(test, scope)
        elif isinstance(test, Loop):
            test.body = scope
        return test

    def _join(self, call: Call, join: Join) -> None:
        """`stack` or `cat` of a list that a loop has filled."""
        given: dict[str, Any] = call.arguments
        before, after = given["tensors"][: join.rows.start], given["tensors"][join.rows.stop :]
        out, (result,), self.join = Emitter(call.scope), variables(call.results), None
        if not isinstance(axis := given.get("dim", 0), int):
            raise Escape(join.loop)
        along = None if call.operator == "aten::stack" else axis
        made = Collection(join.path, Variable(result.dtype, (None,) * (result.rank or 0)), before, along)
        whole = self.loops[join.loop].collections.setdefault((join.path, along), made).result
        if along is not None:
            out.call("aten::cat", {"tensors": [whole, *after], "dim": axis}, result)
        else:
            for other in [*before, *after][:1]:  # Without a step, the rows have no sizes.
                sizes = [out.size(whole, 0), *(out.size(other, index) for index in range(other.rank))]
                first, last = ([out.aten("unsqueeze", x, dim=0) for x in part] for part in (before, after))
                pieces = [*first, out.aten("view", whole, size=sizes), *last]
                whole = out.call("aten::cat", {"tensors": pieces, "dim": 0}, Variable())
            out.call(
                "aten::clone", {"self": out.aten("movedim.int", whole, source=0, destination=axis)}, result
            )
        for part in out.calls:
            self._add(part)


def _are_alike(a: Variable, b: Variable) -> bool:
    return (a.dtype, a.sizes) == (b.dtype, b.sizes) or not b.dtype
