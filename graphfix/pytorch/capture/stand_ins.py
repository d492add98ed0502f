"""While tracing, a scalar tensor stands in for a size or an `item()`. Where that fails, it is frozen."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ...errors import GraphFixError
from ...text import gist
from ...verification.gaps import gap, tolerance_of
from ..arguments import Example
from ..arrays import to_array
from ..trees import Path
from .readings import ITEM, Freezes, StandIn
from .tracing import Trace, Tracer

_LONE_TRIES = 5


def first_trace(tracer: Tracer, example: Example, expected: Mapping[Path, Any]) -> Trace:
    """The example's own trace, with as little frozen as it takes to get eager's result."""
    attempts = [(trace := tracer.trace(example), tracer.freezes)]
    for choice in [] if _agrees(trace, expected) else _choices(trace.stand_ins):
        tracer.freezes = choice
        attempts.append((tracer.trace(example), tracer.freezes))
        if _agrees(attempts[-1][0], expected):
            break
    trace, tracer.freezes = min(attempts, key=lambda a: (not _agrees(a[0], expected), a[0].error is not None))
    if trace.error is not None:
        raise GraphFixError(
            f"the model runs, but fails while PyTorch traces it: {gist(trace.error)}\n"
            "The traceback above shows the line. Write that part in plain tensor operations, or script it."
        ) from trace.error
    if not trace.outputs:
        raise GraphFixError("the model returns no tensor. Return tensors, or containers of them.")
    return trace


def is_item(stand_in: StandIn) -> bool:
    return stand_in.what == ITEM


def _choices(stand_ins: list[StandIn]) -> Iterator[Freezes]:
    """One of the last few, then every `item()`, then all."""
    latest = list(dict.fromkeys(reversed(stand_ins)))
    items = [stand_in for stand_in in latest if is_item(stand_in)]
    for lone in list(dict.fromkeys(items[:_LONE_TRIES] + latest[:_LONE_TRIES])):
        yield lone.__eq__
    if items:
        yield is_item
    if latest:
        yield lambda _: True


def _agrees(trace: Trace, expected: Mapping[Path, Any]) -> bool:
    def close(x: torch.Tensor, wanted: Any) -> bool:
        if isinstance(wanted, int | float):
            wanted = torch.tensor(wanted).to(x.dtype)
        if not isinstance(wanted, torch.Tensor) or (x.shape, x.dtype) != (wanted.shape, wanted.dtype):
            return False
        return not gap(to_array(x), to_array(wanted), tolerance_of(x.dtype))

    return trace.error is None and all(close(x, expected.get(path)) for path, x in trace.outputs.items())
