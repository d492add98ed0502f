"""Where a stand-in will not do for a number, that is frozen. This finds which."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from ..control.marks import Source

SIZE, COMPARISON, SHADOWS = "a size", "a comparison", "shadows"
LIST = "the list of tolist()"

_LONE_TRIES = 3
_MAX_TRIES = 24


class StandIn(NamedTuple):
    """A call that gives numbers in eager, and scalar tensors while tracing."""

    what: str
    place: str
    position: int = 0
    """Which of its numbers."""
    source: Source = Source.SIZES


Freezes: TypeAlias = Callable[[StandIn], bool]
"""Whether this call must give real numbers."""


def is_item(stand_in: StandIn) -> bool:
    return stand_in.source == Source.VALUES


def is_conversion(stand_in: StandIn) -> bool:
    """Libraries expect a size to be a tensor while they are traced, but none of these."""
    return stand_in.what not in (SIZE, COMPARISON, SHADOWS)


def choices(stand_ins: Sequence[StandIn], has_failed: bool) -> Iterator[Freezes]:
    """Each of the last few calls before a failure, and then ever more."""
    calls = list(dict.fromkeys(x[:2] for x in reversed(stand_ins) if x.what != SHADOWS))
    for call in calls[:_LONE_TRIES] if has_failed else ():
        yield lambda x, call=call: x[:2] == call  # type: ignore[misc]
    if any(map(is_conversion, stand_ins)):
        yield is_conversion
    if any(x.what == SIZE for x in stand_ins):
        yield lambda x: x.what != SHADOWS
    yield lambda x: x.what == SHADOWS
    if calls:
        yield lambda _: True


def fewest(frozen: Sequence[StandIn], suffices: Callable[[set[StandIn]], bool]) -> set[StandIn]:
    """Thaw them by halves, wherever the rest suffice. The earliest go first, as later ones freeze less."""
    kept, pending = set(frozen), [list(dict.fromkeys(frozen))]
    for _ in range(_MAX_TRIES):
        if not pending:
            break
        group = pending.pop()
        if kept != set(group) and suffices(kept - set(group)):
            kept -= set(group)
        elif middle := len(group) // 2:
            pending += group[middle:], group[:middle]
    return kept
