"""Scatters that combine the values for one place.

No rule may emit a ScatterND that reduces: on several threads, onnxruntime's loses updates to the same place.
"""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from graphfix.language import (
    Dim,
    Tensor,
    arange,
    cat,
    full,
    loop,
    maximum,
    minimum,
    op,
    surely,
    tensor,
    where,
)

from ..positions import along
from ..reductions import extreme, product
from ..widths import widened
from .scans import Items, scan
from .sorting import first_in_order

Reduction: TypeAlias = Literal["add", "mul", "max", "min"]

_WIDE = 8
"""From this many elements to a slice, sorting the slices is quicker than onnxruntime's ScatterElements."""
_FEW = 2**16
"""Up to this many elements, a plain graph counts for more than speed."""


class _Monoid(NamedTuple):
    pair: Callable[[Tensor, Tensor], Tensor]
    many: Callable[[Tensor], Tensor]
    """Over the second axis. onnxruntime's ReduceSum rounds integers to float64."""
    unit: float


_MONOIDS = {
    "add": _Monoid(Tensor.__add__, lambda x: x.sum(1) if x.is_floating else op.CumSum(x, 1)[:, -1], 0),
    "mul": _Monoid(Tensor.__mul__, lambda x: product(x, 1), 1),
    "max": _Monoid(maximum, lambda x: extreme(Tensor.amax, x, 1), -np.inf),
    "min": _Monoid(minimum, lambda x: extreme(Tensor.amin, x, 1), np.inf),
}


def unit(reduction: Reduction, dtype: np.dtype[Any]) -> Tensor:
    """The value that changes nothing when it is combined."""
    value = _MONOIDS[reduction].unit
    if math.isinf(value) and dtype.kind in "iu":
        value = np.iinfo(dtype).max if value > 0 else np.iinfo(dtype).min
    return tensor(value, dtype)


def combine_elements(x: Tensor, axis: int, index: Tensor, updates: Tensor, reduction: Reduction) -> Tensor:
    """ScatterElements, for every type and with NaN kept."""
    wide = widened(x)
    updates = updates.to(wide.dtype)
    result = op.ScatterElements(wide, index, updates, axis=axis, reduction=reduction)
    if x.is_floating and reduction in ("max", "min"):  # Runtimes drop NaN. Numbers go to a spare place.
        length = x.shape[axis]
        spoilt = where(op.IsNaN(updates), index.to(np.int64), length)
        marks = op.ScatterElements(
            wide.pad(axis, 0, 1), spoilt, full(index.shape, np.nan, wide.dtype), axis=axis
        )
        result = where(op.IsNaN(marks.narrow(axis, 0, length)), np.nan, result)
    return result.to(x.dtype)


def combine_slices(x: Tensor, axis: int, index: Tensor, updates: Tensor, reduction: Reduction) -> Tensor:
    """With each slice of `updates` along the axis combined into the slice of `x` that `index` names."""
    width = math.prod(tensor(size) for other, size in enumerate(x.shape) if other != axis)
    if surely(width < _WIDE) or surely(index.shape[0] * width <= _FEW):
        return combine_elements(x, axis, along(index, x, axis).expand(*updates.shape), updates, reduction)
    return combine_rows(x.moveaxis(axis, 0), index, updates.moveaxis(axis, 0), reduction).moveaxis(0, axis)


def combine_rows(x: Tensor, index: Tensor, updates: Tensor, reduction: Reduction) -> Tensor:
    """`combine_slices` on the first axis, by sorting the index and reducing each run of equal values."""
    wide, (length, *row), count = widened(x), x.shape, index.shape[0]
    if surely(count == 0):
        return x
    keys, order = first_in_order(index.to(np.int32), count, 0)  # One pass at opset 10, unlike int64.
    spare = full([1, *row], unit(reduction, wide.dtype))
    monoid, updates = _MONOIDS[reduction], updates.to(wide.dtype)
    keys = keys.to(np.int64)
    is_last = keys != cat([keys, tensor([-1])])[1:].reshape(count)
    if surely(math.prod(map(tensor, updates.shape)) <= _FEW):
        # The totals so far go to a spare place, which keeps every size static.
        places, totals = where(is_last, keys, length), _running_totals(monoid, keys, updates.take(order, 0))
    else:
        ends = op.NonZero(is_last)[0]
        places, totals = keys.take(ends, 0), _totals(monoid, ends + 1, order, updates, spare)
    origins = op.ScatterElements(full([length + 1], totals.shape[0]), places, arange(places.shape[0]))
    return monoid.pair(wide, cat([totals, spare]).take(origins[:length], 0)).to(x.dtype).reshape(*x.shape)


def _running_totals(monoid: _Monoid, keys: Tensor, rows: Tensor) -> Tensor:
    """Each row combined with those before it that have its key."""

    def combine(earlier: Items, later: Items) -> Items:
        return later[0], where(earlier[0] == later[0], monoid.pair(earlier[1], later[1]), later[1])

    return scan(combine, (along(keys, rows, 0), rows), 0)[1]


def _totals(monoid: _Monoid, stops: Tensor, order: Tensor, rows: Tensor, spare: Tensor) -> Tensor:
    """The total of each run of `rows.take(order)`, where `stops` has the place behind each run.

    A pass cuts the runs into blocks of their mean length and reduces those, until each is one block. So the
    padding never outweighs the rows, however uneven the runs are.
    """
    runs = stops.shape[0]

    def before(ends: Tensor) -> Tensor:
        return cat([tensor([0]), ends])[:runs]

    def step(_: Dim, state: Items) -> Items:
        stops, order, rows = state
        starts, count = before(stops), order.shape[0]
        size = maximum(count // maximum(runs, 1), 2)
        block_stops = op.CumSum(op.Div(stops - starts + (size - 1), size), 0)
        blocks = arange(maximum(cat([tensor([0]), block_stops])[-1], 0))
        marks = op.ScatterElements(full([blocks.shape[0] + 1], 0), block_stops, full([runs], 1))
        run = op.CumSum(marks[: blocks.shape[0]], 0)
        places = ((starts - before(block_stops) * size).take(run, 0) + blocks * size)[:, None] + arange(size)
        places = where(places < stops.take(run, 0)[:, None], places, count)
        sources = cat([order, tensor([count])]).take(places, 0)
        return block_stops, blocks, monoid.many(cat([rows, spare]).take(sources, 0))

    return loop(63, step, step(0, (stops, order, rows)), until=lambda state: state[1].shape[0] == runs)[2]
