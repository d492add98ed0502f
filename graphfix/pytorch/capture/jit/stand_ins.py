"""While tracing, a scalar tensor stands in for a size or an `item()`. Where that fails, it is frozen."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ....verification.gaps import gap, tolerance_of
from ...arrays import to_array
from ...trees import Path
from ..trace import Trace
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


def agrees(trace: Trace, expected: Mapping[Path, Any]) -> bool:
    def close(x: torch.Tensor, wanted: Any) -> bool:
        if isinstance(wanted, int | float):
            wanted = torch.tensor(wanted).to(x.dtype)
        if not isinstance(wanted, torch.Tensor) or (x.shape, x.dtype) != (wanted.shape, wanted.dtype):
            return False
        return not gap(to_array(x), to_array(wanted), tolerance_of(x.dtype))

    return trace.error is None and all(close(x, expected.get(path)) for path, x in trace.outputs.items())
