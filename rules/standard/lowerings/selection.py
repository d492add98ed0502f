"""The operators that choose a number of elements that only the run tells: NonMaxSuppression and Unique."""

from typing import Annotated, TypeAlias

import numpy as np

from graphfix.language import (
    Dim,
    Tensor,
    arange,
    cat,
    check,
    full,
    lowering,
    maximum,
    minimum,
    op,
    scan,
    stack,
    tensor,
    where,
)

from ...common.constraints import rank
from ...common.floats import widened
from ...order.sorting import first_in_order

_Rank3: TypeAlias = Annotated[Tensor, rank(3)]


@lowering("NonMaxSuppression", cost=4)
def suppress_greedily(
    boxes: _Rank3,
    scores: _Rank3,
    limit: Dim = 0,
    overlap: Tensor | None = None,
    least: Tensor | None = None,
    *,
    center_point_box: bool = False,
) -> Tensor:
    """A scan, whose every step takes the best box of each class and strikes out those that overlap it."""
    alive = scores > least.reshape() if least is not None else full(scores.shape, True)
    # One more box, which is never chosen, gives every step something to look at.
    alive, scores, boxes = alive.to(np.float32).pad(2, 0, 1) > 0, scores.pad(2, 0, 1), boxes.pad(1, 0, 1)
    first, second = boxes[:, None, :, :2], boxes[:, None, :, 2:]
    if center_point_box:
        low, high = first - second / 2, first + second / 2
    else:
        low, high = minimum(first, second), maximum(first, second)
    positions, starts = arange(scores.shape[2]), arange(scores.shape[0])[:, None, None] * scores.shape[2]

    def step(index: Dim, alive: Tensor) -> tuple[Tensor, Tensor]:
        top = where(alive, scores, -np.inf).amax(2, keepdim=True)
        is_top = (alive & (scores == top)).to(np.float32)
        best = op.ArgMax(is_top, axis=2)
        own_low, own_high = (corner.reshape(-1, 2).take(starts + best, 0) for corner in (low, high))
        shared = _area(maximum(minimum(high, own_high) - maximum(low, own_low), 0))
        ratio = shared / (_area(own_high - own_low) + _area(high - low) - shared)
        struck = (ratio > (0 if overlap is None else overlap.reshape())) | (positions == best)
        is_found = (is_top.amax(2, keepdim=True) > 0) & (index < limit)
        return alive & ~struck, where(is_found, best, -1).squeeze(2)

    chosen = scan(maximum(minimum(scores.shape[2] - 1, limit), 1), step, alive)[1].moveaxis(0, 2)
    places = op.NonZero(chosen > -1)
    return stack([places[0], places[1], op.GatherND(chosen, places.transpose(0, 1))], 1)


@lowering("Unique", cost=1)
def unique_as_met(x: Tensor, *, axis: int | None = None, sorted: bool = True) -> tuple[Tensor, ...] | None:
    """In the order of their first places: the sorted ones, rearranged."""
    if sorted:
        return None
    values, firsts, inverse, counts = op.Unique(x, axis=axis, outputs=4)
    firsts, order = _sorted(firsts)
    return values.take(order, axis or 0), firsts, _sorted(order)[1].take(inverse, 0), counts.take(order, 0)


@lowering("Unique", cost=4)
def unique_by_sorting(
    x: Tensor, *, axis: int | None = None, sorted: bool = True
) -> tuple[Tensor, ...] | None:
    """Of all elements: a TopK, and the places where its values change."""
    if not sorted or (axis is not None and x.ndim != 1) or x.dtype == object:
        return None
    if x.is_floating:
        check(~op.IsNaN(x), "Unique must get no NaN, whose place ONNX leaves open")
    values, order = _sorted(widened(x).reshape(-1))
    count = values.shape[0]
    is_new = cat([tensor([True]), values[1:] != values[:-1]])[:count]
    starts = op.NonZero(is_new).squeeze(0)
    inverse = (op.CumSum(is_new.to(np.int64), 0) - 1).take(_sorted(order)[1], 0)
    return (
        values.take(starts, 0).to(x.dtype),
        order.take(starts, 0),
        inverse,
        cat([starts, tensor([count])])[1:] - starts,
    )


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


def _sorted(row: Tensor) -> tuple[Tensor, Tensor]:
    return first_in_order(row, row.shape[0], 0)
