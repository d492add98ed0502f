"""What the plans should do otherwise, once it is known which readings vary."""

from collections.abc import Iterator

from ....frontends.program.ir import Call, Variable, variables
from ..trace import PRINTED
from .environment import Path
from .growth import Growth
from .marks import Fork
from .tree import Branch, Loop, Scope, Test


def review(growth: Growth) -> None:
    _Review(growth).visit(growth.tree.root, None)


class _Review:
    def __init__(self, growth: Growth) -> None:
        self.growth, self.findings = growth, growth.findings
        self.plans, self.aliases = growth.plans, growth.tree.aliases
        self.producers: dict[Variable, Call] = {}
        self.numbers: dict[Variable, tuple[Fork, Path]] = {}
        """The results of branches that were Python's own numbers."""

    def visit(self, scope: Scope, loop: Loop | None) -> bool:
        """Returns whether a run may get through it."""
        for item in scope.items:
            if isinstance(item, Call):
                self.producers |= {x: item for x in variables(item.results) if not x.sizes}
            elif isinstance(item, Loop):
                for body in item.scopes:
                    self.visit(body, item)
            elif not (
                self._branch(item, loop) if isinstance(item, Branch) else self._reading(scope, item, loop)
            ):
                return False
        return True

    def _branch(self, branch: Branch, loop: Loop | None) -> bool:
        key, wanted, raising = branch.reading.key, self.findings.wanted(branch), self.findings.raising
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
        reading, value = test.reading, self.findings.values.get(test.reading.key)
        if reading.outcome is not None:
            if value is not None and bool(value) == reading.outcome:
                return True
            if reading.is_check or (reading.key, not reading.outcome) in self.findings.raising:
                return value is None
            self.plans.follow(reading)
        elif value is None and reading.what == PRINTED and self.plans.revision != self.growth.revision:
            return True  # The next traces will show whether it matters.
        elif value is None and not self.growth.is_idle(scope.trace, reading):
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
