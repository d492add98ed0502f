"""One tree for all traces. A later trace adds the sides and the bodies that the tree lacks."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable

import numpy as np
import torch

from ....frontends.program.ir import Call, Variable, variables
from ....standard.control import IF_SHAPES_MAY_DIFFER_SINCE
from ...arrays import to_array
from ..trace import Trace
from .marks import Fork, Reading
from .parsing import Escape, Parser
from .tree import Aliases, Branch, Loop, Scope, Test, reads, signature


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
        return self._graft(self.root, root)

    def _parsed(self, trace: Trace) -> Scope:
        block, weights = trace.program
        named = zip(weights.items(), block.inputs[len(self.inputs) :], strict=True)
        known = [self.weights.setdefault(name, (x, tensor))[0] for (name, tensor), x in named]
        for x, twin in zip(block.inputs, [*self.inputs, *known], strict=True):
            self.aliases.unite(x, twin)
        return Parser(trace, self.aliases, self._repeat).parse()

    def _repeat(self, loop: Loop, step: Scope) -> None:
        self._differing = None
        if not (loop.body and self._graft(loop.body, step)):
            raise Escape(loop.reading, self._differing)

    def _graft(self, known: Scope, new: Scope) -> bool:
        """Both have the same tests, with calls before each."""
        stretches, is_alike = _stretches(known), True
        for (calls, test), (others, other) in zip(stretches, _stretches(new), strict=False):
            is_alike = self._graft_calls(calls, others) and self._graft_test(test, other, new.trace)
            if not is_alike:
                break
        known.items = [item for calls, test in stretches for item in (*calls, test) if item]
        return is_alike and all(self._are_same(x, known.results.get(path)) for path, x in new.results.items())

    def _graft_calls(self, known: list[Call], new: list[Call]) -> bool:
        """The tree gains those that it lacks, since the tracer writes some only for a later use."""
        twins, gained, position = (
            defaultdict[Hashable, deque[int]](deque),
            defaultdict[int, list[Call]](list),
            0,
        )
        for index, call in enumerate(known):
            twins[signature(call, self.aliases)].append(index)
        for call in new:
            if places := twins[signature(call, self.aliases)]:
                position = max(position, (place := places.popleft()) + 1)
                for x, other in zip(_own(call), _own(known[place]), strict=True):
                    self.aliases.unite(x, other)
            elif call.writes:
                return False
            else:
                gained[position].append(call)
        known[:] = [x for index, call in enumerate([*known, None]) for x in (*gained[index], call) if x]
        return True

    def _graft_test(self, known: Test | None, new: Test | None, trace: Trace) -> bool:
        if known is None or new is None:
            return known is new
        is_twin = (type(known), known.reading.key) == (type(new), new.reading.key)
        if not is_twin or not self._are_same(known.witness, new.witness):
            return False
        if isinstance(known, Branch) and isinstance(new, Branch):
            is_alike = all(self._graft_side(known, *side) for side in new.sides.items())
        elif isinstance(known, Loop) and isinstance(new, Loop):
            is_alike = self._graft_loop(known, new)
        else:
            is_alike = _have_read_alike(known.reading, new.reading) or self.is_idle(trace, new.reading)
            self.has_diverged, self._differing = (
                self.has_diverged and is_alike,
                None if is_alike else new.reading,
            )
        for path in known.results.keys() & new.results.keys():
            self.aliases.unite(new.results[path], known.results[path])
        return is_alike

    def _graft_side(self, branch: Branch, outcome: bool, side: Scope) -> bool:
        old = branch.sides.get(outcome)
        if old and (self.is_doubtful(side) or not self.is_doubtful(old)):
            return self._graft(old, side)
        if (other := branch.sides.get(not outcome)) and (why := self._difference(other, side)):
            self.unfit[branch.reading.key, outcome] = f"its sides return {why}"
        else:
            branch.sides[outcome], self.latest = side, side.fork
            self._note(side)
        self.has_diverged &= branch.sides.get(outcome) is side
        return branch.sides.get(outcome) is side

    def _graft_loop(self, known: Loop, new: Loop) -> bool:
        if known.initial.keys() != new.initial.keys():
            return False
        for key in known.collections.keys() & new.collections.keys():
            self.aliases.unite(new.collections[key].result, known.collections[key].result)
        if known.body and new.body:
            for path, x in new.inputs.items():
                self.aliases.unite(x, known.inputs[path])
            return self._graft(known.body, new.body)
        if new.body:
            known.body, known.inputs = new.body, new.inputs
            self._note(new.body)
        return True

    def _note(self, scope: Scope) -> None:
        self.version += 1
        self.traces += [] if scope.trace in self.traces else [scope.trace]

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


def _stretches(scope: Scope) -> list[tuple[list[Call], Test | None]]:
    found, calls = list[tuple[list[Call], Test | None]](), list[Call]()
    for item in scope.items:
        if isinstance(item, Test):
            found.append((calls, item))
            calls = []
        else:
            calls.append(item)
    return [*found, (calls, None)]


def _own(call: Call) -> list[Variable]:
    """Its results, and the constants that it reads: one of those may be written to."""
    return [*variables(call.results), *reads(call)]


def _have_read_alike(a: Reading, b: Reading) -> bool:
    if a.outcome is not None:
        return a.outcome == b.outcome
    return np.array_equal(to_array(a.witness), to_array(b.witness), equal_nan=a.witness.is_floating_point())
