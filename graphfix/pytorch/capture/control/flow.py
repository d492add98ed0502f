"""Keeping account of the readings in a running trace, and of the branches that it is inside."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch

from ..places import GRAPHFIX, TORCH, is_in, model_frames, user_place
from ..trace import Trace
from .bytecode import point_of
from .marks import Fork, Mark, Origin, Reading, Site
from .plans import Plans

MAX_DEPTH = 30
"""Of branches within branches. Protobuf's parsers go little deeper."""

_GO_BETWEENS = [GRAPHFIX, *(TORCH + name for name in ("_tensor.", "overrides"))]
_MAX_FORCED_TESTS = 20_000


@dataclass
class Level:
    """A side of a branch, a step of a loop, or the whole run."""

    key: int
    owner: object = None
    visits: Counter[Site] = field(default_factory=Counter)
    readings: dict[tuple[int, str], Reading] = field(default_factory=dict)
    """By the value's origin, and the way of reading it if that may turn out not to matter."""


class Flow(ABC):
    """The sides of its branches run on to the model's return."""

    def __init__(self, trace: Trace, plans: Plans) -> None:
        self.trace, self.plans, self.levels = trace, plans, [Level(0)]
        self._tests = 0

    def read(
        self,
        what: str,
        way: str,
        origin: Origin,
        outcome: bool | None,
        witness: Callable[[], tuple[Any, Any]],
    ) -> bool | None:
        """Returns the side to take, which for one condition stays the same until its branch has ended.

        `witness` gives the traced value, and a plain tensor with its contents.
        """
        self._tests += bool(self.trace.steering.forced) and outcome is not None
        if self._tests > _MAX_FORCED_TESTS:
            raise RuntimeError("a loop does not end")
        for level in self.levels:
            if known := level.readings.get((origin.key, way)):
                return known.outcome
        traced, contents = witness()
        reading = self.reading(what, origin, contents, outcome)
        if len(self.levels) <= MAX_DEPTH and self.plans.forks(reading):
            self.mark(fork := Fork(reading), [traced])
            self.levels.append(Level(self.plans.key(reading.key, reading.outcome), fork))
            self.opened(fork, traced)
        else:
            self.mark(reading, [traced])
        self.levels[-1].readings[origin.key, way] = reading
        return reading.outcome

    def reading(self, what: str, origin: Origin, contents: torch.Tensor, outcome: bool | None) -> Reading:
        site, level = site_of(running_frames()), self.levels[-1]
        level.visits[site] += 1
        key = self.plans.key(level.key, site, level.visits[site])
        taken = outcome if outcome is None else self.trace.steering.forced.get(key, outcome)
        return Reading(what, user_place(), site, key, origin, contents, taken, taken != outcome)

    def mark(self, mark: Mark, operands: Sequence[Any], like: Sequence[Any] = ()) -> list[Any]:
        """Returns the mark's results, which have the contents of those in `like`."""
        self.trace.marks.append(mark)
        return self.write(len(self.trace.marks) - 1, operands, like)

    def end(self) -> None:
        readings = (reading for level in self.levels for reading in level.readings.values())
        self.trace.tests = [reading for reading in readings if reading.outcome is not None]

    @abstractmethod
    def write(self, index: int, operands: Sequence[Any], like: Sequence[Any]) -> list[Any]:
        """Put a mark into the tracer's graph."""

    def opened(self, fork: Fork, condition: Any) -> None:  # noqa: B027
        """For a tracer that can end a side before the model returns."""


def running_frames() -> list[FrameType]:
    return [frame for frame in model_frames() if not is_in(frame, *_GO_BETWEENS)]


def site_of(frames: Sequence[FrameType]) -> Site:
    return tuple(map(point_of, frames))
