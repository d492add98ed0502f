"""One tree for all traces. A later trace adds the sides and the bodies that the tree lacks."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np
import torch

from ....frontends.program.ir import Call, Variable, variables
from ....standard.control import IF_SHAPES_MAY_DIFFER_SINCE
from ...arrays import to_array
from ..trace import Trace
from .marks import Fork, Reading
from .parsing import Escape, Parser
from .tree import Aliases, Branch, Loop, Scope, Test, reads, signature

_OF_SIZES = ("python::", "aten::size", "aten::sym_size", "aten::numel")


@dataclass
class _Spares:
    """The calls of a trace that the tree lacks, since the tracer writes some only for a later use."""

    calls: dict[Variable, Call] = field(default_factory=dict)
    stale: set[Call] = field(default_factory=set)
    """Those that a write has followed."""

    def note_write(self) -> None:
        self.stale.update(call for call in self.calls.values() if not call.operator.startswith(_OF_SIZES))


class Tree:
    """`is_idle` tells whether a reading changes nothing, so that two traces may differ in it.

    `is_doubtful` tells whether another trace's side is to replace this one.
    """

    def __init__(
        self,
        first: Trace,
        opset: int,
        is_idle: Callable[[Trace, Reading], bool],
        is_doubtful: Callable[[Scope], bool],
    ) -> None:
        self.opset, self.is_idle, self.is_doubtful, self.aliases = opset, is_idle, is_doubtful, Aliases()
        self.traces = [first]
        """Those that it has parts of."""
        self.unfit: dict[tuple[int, bool], str] = {}
        """By key and outcome, the sides that no `If` can hold beside the other, and why."""
        self.version = 0
        """It counts the parts that were added."""
        self.latest: Fork | None = None
        """That of the last side that the latest trace has added."""
        self.has_diverged = False
        """Whether that trace went on otherwise than the tree, although it had read the same."""
        self._differing: Reading | None = None
        self.inputs = first.program.block.inputs[: len(first.example.inputs)]
        self.weights: dict[str, tuple[Variable, torch.Tensor]] = {}
        self.root = self._parsed(first)

    def graft(self, trace: Trace) -> bool:
        """Returns whether the trace, as far as it came, is like the tree outside its new parts."""
        root = self._parsed(trace)
        self.latest, self.has_diverged = None, True
        return self._graft(self.root, root, _Spares())

    def _parsed(self, trace: Trace) -> Scope:
        block, weights = trace.program
        named = zip(weights.items(), block.inputs[len(self.inputs) :], strict=True)
        known = [self.weights.setdefault(name, (x, tensor))[0] for (name, tensor), x in named]
        for x, twin in zip(block.inputs, [*self.inputs, *known], strict=True):
            self.aliases.unite(x, twin)
        return Parser(trace, self.aliases, self._repeat).parse()

    def _repeat(self, loop: Loop, step: Scope) -> None:
        self._differing = None
        if not (loop.body and self._graft(loop.body, step, _Spares())):
            raise Escape(loop.reading, self._differing)

    def _graft(self, known: Scope, new: Scope, spares: _Spares) -> bool:
        calls, tests = defaultdict[Hashable, deque[Call]](deque), dict[int, Test]()
        for item in known.items:
            if isinstance(item, Call):
                calls[signature(item, self.aliases)].append(item)
            else:
                tests[item.reading.key] = item
        for item in new.items:
            if isinstance(item, Test):
                if not self._graft_test(tests.get(item.reading.key), item, new.trace, spares):
                    return False
            elif twins := calls[signature(item, self.aliases)]:
                twin = twins.popleft()
                for x, other in zip(_own(item), _own(twin), strict=True):
                    self.aliases.unite(x, other)
                spares.note_write() if item.writes else None
            elif item.writes:
                return False
            else:
                spares.calls |= dict.fromkeys(variables(item.results), item)
        return all(self._are_same(x, known.results.get(path)) for path, x in new.results.items())

    def _graft_test(self, known: Test | None, new: Test, trace: Trace, spares: _Spares) -> bool:
        if known is None or type(known) is not type(new) or not self._are_same(known.witness, new.witness):
            return type(new) is Test and self.is_idle(trace, new.reading)
        if isinstance(known, Branch) and isinstance(new, Branch):
            is_alike = all(self._graft_side(known, *side, spares) for side in new.sides.items())
        elif isinstance(known, Loop) and isinstance(new, Loop):
            is_alike = self._graft_loop(known, new, spares)
        else:
            is_alike = _have_read_alike(known.reading, new.reading) or self.is_idle(trace, new.reading)
            self.has_diverged, self._differing = (
                self.has_diverged and is_alike,
                None if is_alike else new.reading,
            )
        for path in known.results.keys() & new.results.keys():
            self.aliases.unite(new.results[path], known.results[path])
        return is_alike

    def _graft_side(self, branch: Branch, outcome: bool, side: Scope, spares: _Spares) -> bool:
        old = branch.sides.get(outcome)
        if old and (self.is_doubtful(side) or not self.is_doubtful(old)):
            return self._graft(old, side, spares)
        if (other := branch.sides.get(not outcome)) and (why := self._difference(other, side)):
            self.unfit[branch.reading.key, outcome] = f"its sides return {why}"
        elif self._adopt(side, spares):
            branch.sides[outcome], self.latest = side, side.fork
        self.has_diverged &= branch.sides.get(outcome) is side
        return branch.sides.get(outcome) is side

    def _graft_loop(self, known: Loop, new: Loop, spares: _Spares) -> bool:
        if known.initial.keys() != new.initial.keys():
            return False
        for key in known.collections.keys() & new.collections.keys():
            self.aliases.unite(new.collections[key].result, known.collections[key].result)
        if known.body and new.body:
            for path, x in new.inputs.items():
                self.aliases.unite(x, known.inputs[path])
            return self._graft(known.body, new.body, spares)
        if new.body and self._adopt(new.body, spares):
            known.body, known.inputs = new.body, new.inputs
        return new.body in (None, known.body)

    def _adopt(self, scope: Scope, spares: _Spares) -> bool:
        """It takes with it the spare calls that it needs, if they give the same there."""
        needed, pending = set[Call](), list(scope.reads())
        for x in pending:
            if (call := spares.calls.get(x)) and call not in needed:
                needed.add(call)
                pending += reads(call)
        if not needed.isdisjoint(spares.stale):
            return False
        scope.items[:0] = (call for call in dict.fromkeys(spares.calls.values()) if call in needed)
        spares.note_write() if any(call.writes for call in scope.calls()) else None
        self.version += 1
        self.traces += [] if any(trace is scope.trace for trace in self.traces) else [scope.trace]
        return True

    def _are_same(self, a: object, b: object) -> bool:
        return signature(a, self.aliases) == signature(b, self.aliases)

    def _difference(self, a: Scope, b: Scope) -> str | None:
        if a.results.keys() != b.results.keys():
            return "different sets of tensors"
        pairs = [
            (x, y)
            for path, x in a.results.items()
            for x, y in zip(variables(x), variables(b.results[path]), strict=False)
        ]
        if self.opset < IF_SHAPES_MAY_DIFFER_SINCE and any(
            len({x.rank, y.rank} - {None}) > 1 for x, y in pairs
        ):
            return f"different ranks, which needs opset {IF_SHAPES_MAY_DIFFER_SINCE}"
        return (
            "tensors of different types" if any(len({x.dtype, y.dtype} - {0}) > 1 for x, y in pairs) else None
        )


def _own(call: Call) -> list[Variable]:
    """Its results, and the constants that it reads: one of those may be written to."""
    return [*variables(call.results), *reads(call)]


def _have_read_alike(a: Reading, b: Reading) -> bool:
    if a.outcome is not None:
        return a.outcome == b.outcome
    return np.array_equal(to_array(a.witness), to_array(b.witness), equal_nan=a.witness.is_floating_point())
