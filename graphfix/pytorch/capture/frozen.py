"""What the traces have assumed. All that may be otherwise in another run becomes a guard."""

from collections.abc import Sequence

import torch

from ...errors import GraphFixError
from ...frontends.program.ir import FROZEN, Call
from ...standard.guards import RAISES
from ...text import shorten
from .control.flow import MAX_DEPTH
from .control.growth import Growth
from .control.marks import Reading, Source
from .control.plans import Ambition
from .control.tree import Branch, Loop, Scope, Test
from .operands import constant
from .reads import FIRST_STEP
from .trace import Restriction

_MAX_FROZEN_VALUES = 256
"""A guard on more would put the example's data in a model that runs on nothing else."""
_ROUNDINGS = 16
"""By how many units in the last place a runtime may compute a frozen float otherwise."""
_WORDING = {
    Source.SIZES: ("a dynamic size", "Keep the size a tensor, script that part, or make the axis static."),
    Source.COUNTS: (
        "a size that depends on values",
        "Keep it a tensor, as `x.shape[0]` is, or script that part.",
    ),
    Source.VALUES: ("a tensor's value", "Compute it with tensor operations, or script that part."),
}
_FOR_BRANCHES = "Give an input for the other side in `examples`, use `torch.where`, or script that part."
_FOR_LOOPS = "Write it with `torch.while_loop`, or script that part."


class Guards:
    """The guard of each reading that the model does not follow."""

    def __init__(self, growth: Growth) -> None:
        self.growth, self.findings = growth, growth.findings
        self.restrictions: list[Restriction] = []
        self.excluded: set[tuple[int, bool]] = set()
        """The sides on which a guard fails, by key and outcome."""

    def __call__(self, scope: Scope, test: Test, inner: Sequence[Scope]) -> list[Call]:
        reading = inner[0].fork.reading if inner and inner[0].fork else test.reading
        is_followed = len(inner) == (2 if isinstance(test, Branch) else 1)
        may_vary = self.findings.values.get(reading.key) is None
        if is_followed or (may_vary and self.growth.is_idle(scope.trace, reading)):
            return []
        cause, cure = self._why(reading, isinstance(test, Loop))
        if reading.source == Source.VALUES and reading.witness.numel() > _MAX_FROZEN_VALUES:
            raise GraphFixError(
                f"{reading.place}: {cause}, with {reading.witness.numel():,} elements, so the model "
                f"would run on the example alone; nothing was written\n{cure}"
            )
        self.restrictions.append(restriction := Restriction(reading.place, cause, cure if may_vary else None))
        self.excluded |= set() if reading.outcome is None else {(reading.key, not reading.outcome)}
        value = reading.witness if reading.outcome is None else torch.tensor(reading.outcome)
        attributes = {"reason": restriction.reason, "rounding": _rounding(value, reading.source)}
        return [Call(FROZEN, {"witness": test.witness, "value": constant(value)}, attributes=attributes)]

    def _why(self, reading: Reading, is_loop: bool) -> tuple[str, str | None]:
        (source, cure), findings, plans = _WORDING[reading.source], self.findings, self.growth.plans
        if reading.what == FIRST_STEP and reading.witness:
            return "a loop must have a step", None
        if reading.outcome is None:
            is_loop |= any(point.leads_to_loop for point in reading.site[:1])
            return f"{reading.what}, taken from {source}, is frozen", _FOR_LOOPS if is_loop else cure
        if reading.is_check or (side := (reading.key, not reading.outcome)) in findings.raising:
            return RAISES, None
        if reading.site and reading.site[0].ends_loop:
            return f"a loop until a condition on {source} is followed for a few steps only", _FOR_LOOPS
        if side in findings.if_empty:
            return "a side for an empty input was not traced", None
        why = findings.missing.get(side)
        if not why and plans.may_fork(reading) and findings.values.get(reading.key) is None:
            why = f"it lies within {MAX_DEPTH} others"
        elif not why and plans.ambition < Ambition.SIZES:
            why = "the model does not convert with its other side"
        return f"a branch on {source} is frozen{f', as {why}' if why else ''}", _FOR_BRANCHES


def warnings(restrictions: Sequence[Restriction], domain: Sequence[str]) -> dict[Restriction, str]:
    """One for each line of the user's whose guard turns away inputs that the model takes."""
    messages: dict[Restriction, str] = {}
    for restriction in (r for r in restrictions if r.cure and all(r.place != m.place for m in messages)):
        ending = f" ({restriction.reason})"
        found = (text.partition(ending)[0] for text in domain if ending in text)
        if conditions := list(dict.fromkeys(text.removeprefix("holds for ") for text in found)):
            stated = shorten(" and ".join(conditions), 300)
            effect = f"so the model only holds for {stated}, and fails on others"
            messages[restriction] = f"{restriction.place}: {restriction.cause}, {effect}. {restriction.cure}"
    return messages


def _rounding(value: torch.Tensor, source: Source) -> float:
    dtype, units = value.real.dtype, 2 if source < Source.VALUES else _ROUNDINGS
    return min(torch.finfo(dtype).eps * units, 0.002) if dtype.is_floating_point else 0.0
