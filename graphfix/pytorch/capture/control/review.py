"""What the plans should do otherwise, once it is known which readings vary."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ....frontends.program.ir import Call, Variable, variables
from ..trace import PRINTED
from .environment import Path
from .marks import END, Fork, Source
from .tree import Branch, Loop, Scope, Test

if TYPE_CHECKING:
    from .exploration import Exploration


def review(exploration: Exploration) -> None:
    _Review(exploration).visit(exploration.tree.root, None)


def is_doubtful(side: Scope, values: Mapping[int, Any]) -> bool:
    """Whether a side was forced on sizes that never take it, and has kept something of those."""
    if not (side.fork and side.fork.reading.is_turned and side.fork.reading.source < Source.COUNTS):
        return False
    tests = [test for _, test in side.tests()]
    frozen = (test.reading.key for test in tests if type(test) is Test and test.reading.outcome is None)
    squeezes = (call for call in side.calls() if call.operator.startswith("aten::squeeze"))
    return (
        (side.fork.merge == END and any(isinstance(test, Branch) for test in tests))
        or any(values.get(key, 0) is None for key in frozen)
        or any(call.inputs[0].rank == x.rank for call in squeezes for x in variables(call.results))
    )


class _Review:
    def __init__(self, exploration: Exploration) -> None:
        self.exploration, self.plans, self.aliases = exploration, exploration.plans, exploration.tree.aliases
        self.revision = self.plans.revision
        self.producers: dict[Variable, Call] = {}
        self.numbers: dict[Variable, tuple[Fork, Path]] = {}
        """The results of branches that were Python's own numbers."""

    def visit(self, scope: Scope, loop: Loop | None) -> bool:
        """Returns whether a run may get through it."""
        for item in scope.items:
            if isinstance(item, Call):
                self.producers |= {x: item for x in variables(item.results) if not x.sizes}
            elif isinstance(item, Loop):
                self.visit(item.body, item) if item.body else None
            elif not (
                self._branch(item, loop) if isinstance(item, Branch) else self._reading(scope, item, loop)
            ):
                return False
        return True

    def _branch(self, branch: Branch, loop: Loop | None) -> bool:
        key, wanted, raising = branch.reading.key, self.exploration.wanted(branch), self.exploration.raising
        self.plans.varying.update([branch.reading.site] if len(wanted) > 1 else [])
        for outcome, side in list(branch.sides.items()):
            if outcome in wanted and not self.visit(side, loop):
                raising.add((key, outcome))
                if len(branch.sides) > 1:
                    del branch.sides[outcome]
            if fork := side.fork:
                self.numbers |= {branch.results[path]: (fork, path) for path in fork.numbers}
        return any((key, outcome) not in raising for outcome in wanted)

    def _reading(self, scope: Scope, test: Test, loop: Loop | None) -> bool:
        reading, value = test.reading, self.exploration.values.get(test.reading.key)
        if reading.outcome is not None:
            if value is not None and bool(value) == reading.outcome:
                return True
            if reading.is_check or (reading.key, not reading.outcome) in self.exploration.raising:
                return value is None
            self.plans.follow(reading)
        elif value is None and reading.what == PRINTED and self.plans.revision != self.revision:
            return True  # The next traces will show whether it matters.
        elif value is None and not self.exploration.is_idle(scope.trace, reading):
            revision = self.plans.revision
            self.plans.follow(reading)
            for fork, path in self._numbers_in(test.witness) if revision == self.plans.revision else ():
                self.plans.stiffen(fork, [path])
            if loop and revision == self.plans.revision:  # It may be another in each step.
                self.plans.give_up(loop.reading)
        return True

    def _numbers_in(self, witness: Variable) -> Iterator[tuple[Fork, Path]]:
        pending = [self.aliases(witness)]
        for x in pending:
            yield from [self.numbers[x]] if x in self.numbers else []
            operands = map(self.aliases, self.producers[x].inputs if x in self.producers else ())
            pending += (operand for operand in operands if operand not in pending)
