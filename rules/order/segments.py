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
    has_control_flow,
    loop,
    maximum,
    minimum,
    op,
    surely,
    tensor,
    where,
)

from ..common.floats import widened
from ..common.positions import along
from ..reducing.reductions import exact_sum, extreme, product
from ..tensors.shapes import volume
from .prefixes import Items, scan
from .sorting import first_in_order

Reduction: TypeAlias = Literal["add", "mul", "max", "min"]

_WIDE = 16
"""From this many elements to a slice, sorting the slices is quicker than onnxruntime's ScatterElements."""


class _Monoid(NamedTuple):
    pair: Callable[[Tensor, Tensor], Tensor]
    many: Callable[[Tensor], Tensor]
    """Over the first axis."""
    unit: float


_MONOIDS = {
    "add": _Monoid(Tensor.__add__, lambda x: exact_sum(x, 0), 0),
    "mul": _Monoid(Tensor.__mul__, lambda x: product(x, 0), 1),
    "max": _Monoid(maximum, lambda x: extreme(Tensor.amax, x, 0), -np.inf),
    "min": _Monoid(minimum, lambda x: extreme(Tensor.amin, x, 0), np.inf),
}


def unit(reduction: Reduction, dtype: np.dtype[Any]) -> Tensor:
    """The value that changes nothing when it is combined."""
    value = _MONOIDS[reduction].unit
    if math.isinf(value) and dtype.kind in "iu":
        value = np.iinfo(dtype).max if value > 0 else np.iinfo(dtype).min
    return tensor(value, dtype)


def is_few(updates: Tensor) -> bool:
    """Whether they are known to be so few that a graph of static sizes counts for more than speed."""
    return surely(volume(updates.shape) <= 2**16)


def combine_elements(x: Tensor, axis: int, index: Tensor, updates: Tensor, reduction: Reduction) -> Tensor:
    """ScatterElements, for every type and with NaN kept."""
    wide = widened(x)
    updates = updates.to(wide.dtype)
    result = op.ScatterElements(wide, index, updates, axis=axis, reduction=reduction)
    if x.is_floating and reduction in ("max", "min"):  # Runtimes drop NaN. Numbers go to a spare place.
        length = x.shape[axis]
        spoilt, nan = where(op.IsNaN(updates), index.to(np.int64), length), tensor(np.nan, wide.dtype)
        marks = op.ScatterElements(wide.pad(axis, 0, 1), spoilt, nan.expand(*index.shape), axis=axis)
        result = where(op.IsNaN(marks.narrow(axis, 0, length)), np.nan, result)
    return result.to(x.dtype)


def combine_slices(x: Tensor, axis: int, index: Tensor, updates: Tensor, reduction: Reduction) -> Tensor:
    """With each slice of `updates` along the axis combined into the slice of `x` that `index` names."""
    width = volume([size for other, size in enumerate(x.shape) if other != axis])
    if surely(width < _WIDE) or is_few(updates):
        return combine_elements(x, axis, along(index, x, axis).expand(*updates.shape), updates, reduction)
    return combine_rows(x.moveaxis(axis, 0), index, updates.moveaxis(axis, 0), reduction).moveaxis(0, axis)


def combine_rows(x: Tensor, index: Tensor, updates: Tensor, reduction: Reduction) -> Tensor:
    """`combine_slices` on the first axis, by sorting the index and reducing each run of equal values."""
    wide, length, count = widened(x), x.shape[0], index.shape[0]
    if surely(count == 0):
        return x
    updates = updates.to(wide.dtype)
    keys, order = first_in_order(index.to(np.int32), count, 0)  # One pass at opset 10, unlike int64.
    is_last = keys != cat([keys, tensor([-1], np.int32)])[1:].reshape(count)
    if is_few(updates) or not has_control_flow():
        # The totals so far go to a spare first place, so that no size depends on the values.
        places, totals = where(is_last, keys + 1, 0), _so_far(reduction, keys, updates.take(order, 0))
        order = arange(count)
    else:
        ends = op.NonZero(is_last)[0]
        places, (_, order, totals) = keys.take(ends, 0) + 1, _totals(reduction, ends + 1, order, updates)
    origins = op.ScatterElements(full([length + 1], totals.shape[0]), places, order)[1:]
    result = _MONOIDS[reduction].pair(wide, _take_or_unit(reduction, totals, origins))
    return result.to(x.dtype).reshape(*x.shape)


def _take_or_unit(reduction: Reduction, rows: Tensor, places: Tensor) -> Tensor:
    """The place behind the last row holds the `unit`."""
    return cat([rows, full([1, *rows.shape[1:]], unit(reduction, rows.dtype))]).take(places, 0)


def _so_far(reduction: Reduction, keys: Tensor, rows: Tensor) -> Tensor:
    """Each row combined with those before it that have its key."""

    def combine(earlier: Items, later: Items) -> Items:
        combined = _MONOIDS[reduction].pair(earlier[1], later[1])
        return later[0], where(earlier[0] == later[0], combined, later[1])

    return scan(combine, (along(keys, rows, 0), rows), [-1, 0], 0)[1]


def _totals(reduction: Reduction, stops: Tensor, order: Tensor, rows: Tensor) -> Items:
    """The same three with one row to a run. The runs are those of `rows.take(order)` that end at `stops`.

    A pass pads the runs to whole blocks of about their mean length, and reduces each block. So the memory is
    linear, however uneven the runs are.
    """
    runs = stops.shape[0]

    def step(_: Dim, state: Items) -> Items:
        stops, order, rows = state
        lengths, count = stops - cat([tensor([0]), stops])[:runs], order.shape[0]
        size = maximum(minimum(3 * count // (2 * runs) + 1, lengths.amax()), 2)
        shares = op.Div(lengths + (size - 1), size)
        blocks = maximum(shares.sum(), 0)
        # Each row's place once the runs are padded. The table has a block to a column, to reduce as vectors.
        strides = op.ScatterElements(full([count + 1], 1), stops, shares * size - lengths + 1)
        padded = op.CumSum(strides[:count], 0) - 1
        block = op.Div(padded, size)
        places = (padded - block * size) * blocks + block
        sources = op.ScatterElements(full([size * blocks], count), places, order)
        table = _take_or_unit(reduction, rows, sources.reshape(size, blocks))
        return op.CumSum(shares, 0), arange(blocks), _MONOIDS[reduction].many(table)

    start: Items = stops, order, rows
    return loop(63, step, start, until=lambda state: state[1].shape[0] == runs)
