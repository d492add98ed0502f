"""Functionalisation: each write in place becomes a new value, of its target and of all that shares it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...aten import overloads
from ...errors import GraphFixError
from .functional import functional_name, matching
from .ir import Block, Call, Operand, Variable, substituted, variables
from .views import VIEWS, put_back, viewed


class _View(NamedTuple):
    base: Variable
    call: Call
    """With its other operands as they were then."""


def without_writes(block: Block) -> Block:
    if not any(call.writes for call in block.all_calls()):
        return block
    return _Memory().rewrite(block)


class _Memory:
    """A root is a tensor that is no view. After a write to it, each of its views is taken again."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.same: dict[Variable, Variable] = {}
        """The results that are only another name for an operand."""
        self.views: dict[Variable, _View] = {}
        self.contents: dict[Variable, dict[Variable, Variable]] = {}
        """For each root that was written to, the latest of itself and of the views that were read since."""
        self.doubles: defaultdict[Variable, set[Variable]] = defaultdict(set)
        """The roots that a branch or a loop may have given a root as."""
        self.doubtful: set[Variable] = set()
        self.scope = ""

    def rewrite(self, block: Block) -> Block:
        outer, self.calls = self.calls, []
        for call in block.calls:
            self.scope = call.scope
            control = {"prim::If": self._branch, "prim::Loop": self._loop}.get(call.operator)
            (control or (self._write if call.writes else self._plain))(call)
        outputs = [self._read(x) for x in block.outputs]
        calls, self.calls = self.calls, outer
        return Block(block.inputs, calls, outputs)

    def _plain(self, call: Call) -> None:
        self.calls.append(now := replace(call, arguments=self._read(call.arguments)))
        for result, base in viewed(call):
            base = self._named(base)
            self.views[result] = _View(
                base, replace(now, arguments=_on(now.arguments, self._read(base), base))
            )
            self.contents.get(self._root(base), {})[result] = result

    def _write(self, call: Call) -> None:
        targets = list(variables([call.arguments[name] for name in call.writes]))
        pure, is_in_place = _pure(call)
        if pure.operator in VIEWS:  # Such as `squeeze_`, which gives its operand another shape.
            result = next(variables(call.results), targets[0].like())
            self._plain(replace(pure, results=[result]))
            self.same[self._named(targets[0])] = result
            return
        new = [target.like() for target in targets]
        if is_in_place:
            self.same |= zip(variables(call.results), map(self._named, targets), strict=False)
            new[: len(call.results)] = (x.like() for x in variables(call.results))
        results = new if is_in_place else [*call.results, *new]
        self.calls.append(replace(pure, arguments=self._read(pure.arguments), results=results))
        for target, value in zip(targets, new, strict=True):
            self._store(self._named(target), value)

    def _branch(self, call: Call) -> None:
        before, condition, sides = self.contents, self._read(call.arguments["condition"]), []
        for block in call.blocks:
            self.contents = _copy(before)
            sides.append((self.rewrite(block), self.contents))
        roots = list(dict.fromkeys(r for _, after in sides for r in _written(before, after, call.blocks)))
        blocks = [
            replace(block, outputs=[*block.outputs, *(after.get(root, {}).get(root, root) for root in roots)])
            for block, after in sides
        ]
        self.contents, new = before, [root.like() for root in roots]
        arguments = dict(zip(call.arguments, [condition, *blocks], strict=True))
        self.calls.append(replace(call, arguments=arguments, results=[*call.results, *new]))
        self.contents |= {root: {root: x} for root, x in zip(roots, new, strict=True)}
        for result, *options in zip(call.results, *(block.outputs for block in call.blocks), strict=True):
            self._may_be(result, options)

    def _loop(self, call: Call) -> None:
        (body,), before, given = call.blocks, self.contents, call.arguments
        header: dict[str, Operand] = {name: self._read(given[name]) for name in ("count", "condition")}
        state: Sequence[Any] = given["state"]  # type: ignore[assignment]
        initial, places = self._read(state), list(zip(body.inputs[1:], state, body.outputs[1:], strict=False))
        self.contents = _copy(before)
        self.rewrite(body)  # To learn which of the state is only ever written in place.
        local = set(body.defines()) - set(body.inputs)
        for argument, first, following in places:
            stays = isinstance(following, Variable) and self._named(following) is argument
            is_new = isinstance(following, Variable) and self._root(self._named(following)) in local
            self._may_be(argument, [first, first if stays else None if is_new else following])
        self.contents = _copy(before)
        self.rewrite(body)  # To learn which outer tensors it writes to.
        roots = _written(before, self.contents, [body])
        carried, new = [root.like() for root in roots], [root.like() for root in roots]
        self.contents = _copy(before) | {root: {root: x} for root, x in zip(roots, carried, strict=True)}
        outputs = [*body.outputs[: 1 + len(state)], *roots, *body.outputs[1 + len(state) :]]
        block = self.rewrite(replace(body, inputs=[*body.inputs, *carried], outputs=outputs))
        self.contents = before
        arguments = header | {"state": [*initial, *map(self._read, roots)], "body": block}
        results = [*call.results[: len(state)], *new, *call.results[len(state) :]]
        self.calls.append(replace(call, arguments=arguments, results=results))
        self.contents |= {root: {root: x} for root, x in zip(roots, new, strict=True)}
        for result, (argument, first, following) in zip(call.results, places, strict=False):
            self._may_be(result, [first] if argument in self.same else [first, following])

    def _may_be(self, result: Operand, options: Sequence[Operand]) -> None:
        """What leaves a branch or a loop may be another name for a tensor from outside it."""
        names = [self._named(x) for x in options if isinstance(x, Variable) and not x.is_number]
        if not isinstance(result, Variable) or not names:
            return
        if len(names) == len(options) and len(set(names)) == 1:
            self.same[result] = names[0]
            return
        for root in {double for x in names for double in (self._root(x), *self.doubles[self._root(x)])}:
            self.doubles[root].add(result)
            self.doubles[result].add(root)

    def _read(self, operand: Any) -> Any:
        return substituted(operand, lambda x: self._latest(self._named(x)))

    def _latest(self, x: Variable) -> Variable:
        if (root := self._root(x)) in self.doubtful:
            raise GraphFixError(
                "the model writes in place to a tensor that a scripted branch or loop may have given another "
                "name, and then reads that other; nothing was written\nWrite to a `clone()` instead."
            )
        if (latest := self.contents.get(root)) is None:
            return x
        if x not in latest:
            latest[x] = self._take(x, self._latest(self.views[x].base))
        return latest[x]

    def _store(self, target: Variable, new: Variable) -> None:
        latest = {target: new}
        while view := self.views.get(target):
            take = lambda other, target=target: self._take(target, other)  # noqa: E731
            new = put_back(self._emit, view.call, target, new, self._latest(view.base), take)
            latest[target := view.base] = new
        self.contents[target] = latest
        self.doubtful |= self.doubles[target] - {target}

    def _take(self, view: Variable, other: Variable) -> Variable:
        """The same view of another tensor."""
        base, call = self.views[view]
        changes = {} if other.dtype == base.dtype else {"dtype": other.dtype}
        fresh = {x: x.like(**changes) for x in variables(call.results)}
        results = substituted(call.results, fresh.__getitem__)
        self.calls.append(replace(call, arguments=_on(call.arguments, base, other), results=results))
        return fresh[view]

    def _emit(self, name: str, arguments: dict[str, Operand], like: Variable) -> Variable:
        overload, result = matching(f"aten::{name}", arguments), like.like()
        self.calls.append(
            Call(f"aten::{name}", arguments, [result], overload.name if overload else "", self.scope)
        )
        return result

    def _named(self, x: Variable) -> Variable:
        while x in self.same:
            x = self.same[x]
        return x

    def _root(self, x: Variable) -> Variable:
        while x in self.views:
            x = self.views[x].base
        return x


def _pure(call: Call) -> tuple[Call, bool]:
    """Its form that writes nothing, and whether its results are its targets. If not, those are added."""
    operator, is_aten = functional_name(call.operator), call.operator.startswith("aten::")
    if not is_aten:
        return replace(call, writes=()), operator != call.operator and len(call.results) <= len(call.writes)
    is_in_place = operator != call.operator or call.overload not in overloads(operator)
    arguments = call.arguments
    if is_in_place and operator == call.operator:  # The targets are `out=`.
        arguments = {name: x for name, x in arguments.items() if name not in call.writes}
    overload = matching(operator, arguments)
    name = overload.name if overload else ""
    return replace(call, operator=operator, overload=name, arguments=arguments, writes=()), is_in_place


def _on(arguments: Mapping[str, Operand], old: Variable, new: Variable) -> dict[str, Operand]:
    """With another tensor to take a view of, which is in the first argument."""
    (name, first), *rest = arguments.items()
    return {name: substituted(first, lambda x: new if x is old else x), **dict(rest)}


def _copy(contents: Mapping[Variable, dict[Variable, Variable]]) -> dict[Variable, dict[Variable, Variable]]:
    return {root: dict(latest) for root, latest in contents.items()}


def _written(
    before: Mapping[Variable, Mapping[Variable, Variable]],
    after: Mapping[Variable, Mapping[Variable, Variable]],
    blocks: Sequence[Block],
) -> list[Variable]:
    """The roots from outside these blocks that have changed."""
    local = {x for block in blocks for x in block.defines()}
    changed = (root for root, latest in after.items() if latest[root] is not before.get(root, {}).get(root))
    return [root for root in changed if root not in local]
