"""The gathers and scatters by one another, by slices, and by comparing positions."""

from itertools import groupby
from typing import Literal

import numpy as np

from graphfix.language import (
    Tensor,
    arange,
    cat,
    check,
    derived,
    full,
    lowering,
    maximum,
    op,
    stack,
    surely,
    tensor,
    where,
)

from ...common.floats import is_finite, widened
from ...common.positions import along, coordinate, element_positions, from_front, unraveled
from ...order.segments import Reduction, unit
from ...tensors.shapes import volume

_MAX_SLICES = 64
_MAX_PAIRS = 2**28
"""How many pairs of positions a lowering may compare at once."""
_REDUCE = {"add": "ReduceSum", "mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}


@lowering("Gather", cost=1)
def gather_from_the_front(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor | None:
    """For constant indices, none of which is negative then."""
    if (indices.numpy() >= 0).all():
        return None
    return x.take(indices + tensor(x.shape[x.axis(axis)], indices.dtype) * (indices < 0), axis)


@lowering("Gather")
def gather_by_slices(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor | None:
    """For one index, or a few runs of constant ones, a Concat of Slices."""
    axis, places = x.axis(axis), indices.to(np.int64)
    head, length, tail = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if surely(volume(places.shape) == 1):
        start = places.reshape()
        start = start if surely(start >= 0) else start + length * (start < 0).to(np.int64)
        check((start >= 0) & (start < length), "the index must be in range")
        pieces = [x.narrow(axis, start, 1)]
    else:
        numbers = places.numpy().ravel().tolist()
        groups = groupby(enumerate(numbers), lambda pair: (pair[1] - pair[0], pair[1] < 0))
        if not 0 < len(runs := [[n for _, n in run] for _, run in groups]) <= _MAX_SLICES:
            return None
        check(length >= max(max(numbers) + 1, -min(numbers)), "each index must be in range")
        pieces = [x[*(slice(None),) * axis, run[0] : run[-1] + 1 or None] for run in runs]
    joined = cat(pieces, axis)
    return joined.squeeze(axis) if not places.ndim else joined.reshape(*head, *places.shape, *tail)


@lowering("Gather", cost=3)
def gather_by_points(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """A GatherND along the first axis."""
    axis, count = x.axis(axis), indices.ndim
    y = op.GatherND(x.moveaxis(axis, 0), indices.to(np.int64)[..., None])
    return y.permute(*range(count, count + axis), *range(count), *range(count + axis, y.ndim))


@lowering("Gather", cost=4)
def gather_by_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """A GatherElements, with the indices repeated along the other axes."""
    axis = x.axis(axis)
    head, tail, row = x.shape[:axis], x.shape[axis + 1 :], indices.reshape(-1)
    spread = along(row, x, axis).expand(*head, row.shape[0], *tail)
    return op.GatherElements(x, spread, axis=axis).reshape(*head, *indices.shape, *tail)


@lowering("Gather", cost=10)
def gather_by_product(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor | None:
    """A MatMul with one-hot rows. The data must be finite."""
    if x.dtype == object:
        return None
    axis, row, wide = x.axis(axis), indices.to(np.int64).reshape(-1), widened(x)
    head, length, tail = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    check((row >= -length) & (row < length), "each index must be in range")
    check(row.shape[0] * length <= _MAX_PAIRS, "the one-hot rows must have at most 2**28 elements")
    if x.is_floating:
        known = derived(lambda array: np.isfinite(array).all(), wide)
        check(is_finite(wide) if known is None else known, "the data must be finite")
    chosen = ((row + length * (row < 0))[:, None] == arange(length)).to(wide.dtype)
    y = chosen @ wide.reshape(volume(head), length, volume(tail))
    return y.reshape(*head, *indices.shape, *tail).to(x.dtype)


@lowering("ScatterElements", cost=3)
def scatter_by_points(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor | None:
    """A ScatterND into all elements in a row."""
    if reduction != "none":
        return None
    places = element_positions(x.shape, indices, x.axis(axis)).reshape(-1, 1)
    return unraveled(op.ScatterND(x.reshape(-1), places, updates.reshape(-1)), x.shape)


@lowering("ScatterElements", cost=8)
def scatter_by_comparing(
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    axis: int = 0,
    reduction: Reduction | Literal["none"] = "none",
) -> Tensor:
    """Each position is compared with each index along the axis, and takes the updates that name it."""
    axis = x.axis(axis)
    length, count = x.shape[axis], indices.shape[axis]
    check((indices >= -length) & (indices < length), "each index must be in range")
    check(
        volume(x.shape) * count <= _MAX_PAIRS, "there must be at most 2**28 pairs of a position and an index"
    )
    places = from_front(indices.to(np.int64), length)
    for other in range(x.ndim):  # The indices may be shorter than `x`. Along the axis, one more is for none.
        missing = x.shape[other] - indices.shape[other] if other != axis else int(not surely(count > 0))
        places, updates = places.pad(other, 0, missing, -1), updates.pad(other, 0, missing)
    hits = places.unsqueeze(axis) == coordinate(x, axis).unsqueeze(1)
    if reduction == "none":
        last = (hits * (coordinate(hits, axis + 1) + 1)).amax(axis + 1)
        return where(last > 0, op.GatherElements(updates, maximum(last - 1, 0), axis=axis), x)
    terms = where(hits, updates.unsqueeze(axis), unit(reduction, x.dtype))
    operands = cat([x.unsqueeze(axis + 1), terms], axis + 1)
    total: Tensor = getattr(op, _REDUCE[reduction])(operands, [axis + 1], keepdims=0)
    return total


@lowering("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    """A Where of whether each position is the index."""
    count, places = depth.to(np.int64).reshape(), indices.to(np.int64).unsqueeze(axis)
    return where(places + count * (places < 0) == along(arange(count), places, axis), values[1], values[0])


@lowering("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    """A Gather at the NonZero places."""
    return (x.reshape(-1) if axis is None else x).take(op.NonZero(condition).squeeze(0), axis or 0)


@lowering("NonZero")
def non_zero_by_compress(x: Tensor) -> Tensor | None:
    """A Compress of all the coordinates."""
    return op.Compress(_coordinates(x), x.to(bool).reshape(-1), axis=1) if x.ndim else None


@lowering("NonZero", cost=4)
def non_zero_by_counting(x: Tensor) -> Tensor | None:
    """A CumSum tells the place of each, and a scatter puts it there."""
    if not x.ndim:
        return None
    flags = x.to(bool).reshape(-1).to(np.int64)
    return _coordinates(x).take(compacted(flags, 0)[: flags.sum()], 1)


def compacted(flags: Tensor, axis: int) -> Tensor:
    """Along the axis, the positions of the ones in order, and then zeros."""
    places = op.CumSum(flags, axis) * flags  # The others go to a spare first place.
    spare = full(flags.shape, 0).pad(axis, 1, 0)
    found = op.ScatterElements(spare, places, coordinate(flags, axis).expand(*flags.shape), axis=axis)
    return found.narrow(axis, 1, flags.shape[axis])


def _coordinates(x: Tensor) -> Tensor:
    """[axis, element]."""
    return stack([coordinate(x, axis).expand(*x.shape).reshape(-1) for axis in range(x.ndim)])
