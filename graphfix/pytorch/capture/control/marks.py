"""What a trace notes among its calls. Each stands in the block as a `graphfix::Mark`, by its index."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property, lru_cache
from inspect import isfunction
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import torch

from .bytecode import Point

if TYPE_CHECKING:
    from .environment import Change, Path

MARK = "graphfix::Mark"
END = sys.maxsize
"""As a merge point, the model's return."""
_ASSERTIONS = {x.__code__ for n, x in vars(torch).items() if n.startswith("_check") and isfunction(x)}
"""`torch._check` and its kin."""

Site: TypeAlias = tuple[Point, ...]
"""The instructions that led to a place, the innermost first. The layers of a stack share theirs."""


@lru_cache(maxsize=1024)
def merge_points(site: Site) -> dict[tuple[int, int], int]:
    """By the frame and the offset in it, the index of each: those of the innermost frame come first."""
    places = ((depth, offset) for depth, point in enumerate(site) for offset in point.merges)
    return {place: index for index, place in enumerate(places)}


class Source(IntEnum):
    NOTHING = 0
    """Weights and constants alone."""
    SIZES = 1
    COUNTS = 2
    """A size that depends on values, as after a mask."""
    VALUES = 3
    """The inputs' elements, or chance."""


class Origin(NamedTuple):
    source: Source
    key: int
    """Equal for values that are computed alike."""


@dataclass(frozen=True, eq=False)
class Reading:
    """Python took the contents of a tensor that may be different in another run. Its operand is that one."""

    what: str
    place: str
    """The user's file and line."""
    site: Site
    key: int
    """The same in every trace that comes here through the same open branches."""
    origin: Origin
    witness: torch.Tensor
    """The tensor as it was then."""
    outcome: bool | None = None
    """For a branch, the side that the trace took."""
    is_turned: bool = False
    """Whether the trace was made to take the side that its example does not."""

    @property
    def source(self) -> Source:
        return self.origin.source

    @property
    def is_check(self) -> bool:
        """Whether it is a branch whose other side plainly only raises."""
        if self.outcome is None or not self.site:
            return False
        is_asserted = self.outcome and (self.site[0].routine.code in _ASSERTIONS or self.site[0].unpacks)
        return is_asserted or self.site[0].raises_if(not self.outcome)

    @cached_property
    def is_loop(self) -> bool:
        """Whether it is the length of what a `for` runs through, or the test of a `while`."""
        return any(x.starts_loop if self.outcome is None else x.repeats_if is not None for x in self.site[:1])


@dataclass(eq=False)
class Fork:
    """The start of one side of a branch. Its operand is the condition."""

    reading: Reading
    changes: dict[int, Change] = field(default_factory=dict)
    """What the side has done by each of the merge points, as far as they were watched."""
    times: dict[int, int] = field(default_factory=dict)
    """How many marks there were by then."""
    looks_ahead: bool = False
    """Whether it is watched behind the merge point that it takes, to find a better one."""
    has_seen_all: bool = False
    merge: int = END
    paths: tuple[Path, ...] = ()
    """Those that the branch gives new values."""
    values: dict[Path, Any] = field(default_factory=dict)
    """The tensors and numbers at its merge point."""

    @property
    def numbers(self) -> list[Path]:
        """Those of its paths at which a stand-in replaces one of Python's own numbers."""
        return [path for path in self.paths if not self.changes[self.merge].after[path].is_traced]


class Merge(NamedTuple):
    """The end of a side. It takes the condition and the values at the fork's paths, and gives new ones."""

    fork: Fork


class Step(NamedTuple):
    """Before each step of a loop, and after the last. It takes the count or the condition.

    With the values at these paths, it gives the step's index and new values.
    """

    reading: Reading
    paths: tuple[Path, ...]
    is_last: bool


class Row(NamedTuple):
    """A step appends its operand to the list at this path."""

    path: Path


class Join(NamedTuple):
    """The next `stack` or `cat` is of such a list. These of its items come from the loop's steps."""

    loop: Reading
    path: Path
    rows: slice


Mark: TypeAlias = Reading | Fork | Merge | Step | Row | Join | None
