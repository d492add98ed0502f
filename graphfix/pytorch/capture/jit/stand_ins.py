"""While tracing, a scalar tensor stands in for a size or an `item()`. Where that fails, it is frozen."""

from collections.abc import Iterator

from .readings import ITEM, Freezes, StandIn

_LONE_TRIES = 5


def is_item(stand_in: StandIn) -> bool:
    return stand_in.what == ITEM


def choices(stand_ins: list[StandIn]) -> Iterator[Freezes]:
    """One of the last few, then every `item()`, then all."""
    latest = list(dict.fromkeys(reversed(stand_ins)))
    items = [stand_in for stand_in in latest if is_item(stand_in)]
    for lone in list(dict.fromkeys(items[:_LONE_TRIES] + latest[:_LONE_TRIES])):
        yield lone.__eq__
    if items:
        yield is_item
    if latest:
        yield lambda _: True
