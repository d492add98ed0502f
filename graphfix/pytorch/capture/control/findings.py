"""What is known of a model's readings. It outlasts the traces that have shown it."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ....frontends.program.ir import variables
from .marks import END, Source
from .tree import Branch, Scope, Test

Side: TypeAlias = tuple[int, bool]
"""A branch's key and an outcome. A loop's body counts as its true side."""


@dataclass
class Findings:
    values: dict[int, Any] = field(default_factory=dict)
    """By key, what a reading gives in every run, or None if that may vary."""
    raising: set[Side] = field(default_factory=set)
    """The sides on which the model only raises."""
    missing: dict[Side, str] = field(default_factory=dict)
    """Those that could not be traced, and why."""
    if_empty: set[Side] = field(default_factory=set)
    """Those that only an empty input takes."""

    def wanted(self, test: Test) -> list[bool]:
        """The outcomes that a run may have there."""
        reading, value = test.reading, self.values.get(test.reading.key)
        if value is not None:
            return [bool(value)]
        may_vary = reading.key in self.values or reading.source == Source.VALUES
        return [True, False] if may_vary else [bool(reading.outcome)]

    def reopen(self, key: int) -> None:
        """It is not only an empty input that takes either side of this branch."""
        for side in self.if_empty & {(key, False), (key, True)}:
            self.if_empty.remove(side)
            self.raising.discard(side)
            self.missing.pop(side, None)

    def is_doubtful(self, side: Scope) -> bool:
        """Whether a side was forced on sizes that never take it, and has kept something of those."""
        if not (side.fork and side.fork.reading.is_turned and side.fork.reading.source < Source.COUNTS):
            return False
        tests = [test for _, test in side.tests()]
        frozen = (test.reading.key for test in tests if type(test) is Test and test.reading.outcome is None)
        squeezes = (call for call in side.calls() if call.operator.startswith("aten::squeeze"))
        return (
            (side.fork.merge == END and any(isinstance(test, Branch) for test in tests))
            or any(self.values.get(key, 0) is None for key in frozen)
            or any(call.inputs[0].rank == x.rank for call in squeezes for x in variables(call.results))
        )
