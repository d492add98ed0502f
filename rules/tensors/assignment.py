"""Assigning to a part of a tensor, as `x[...] = source` does, in a copy."""

from collections.abc import Callable, Sequence

import numpy as np

from graphfix.language import Dim, Tensor, arange, cat, check, linear, op, rule, surely, tensor, where

from ..common.checks import check_broadcasts, check_shape
from ..common.constraints import Positive
from ..common.floats import widened
from ..common.positions import as_rows, diagonal_positions, unraveled
from ..order.segments import combine_slices
from .indexing import address, check_mask, chosen_positions, diagonal, is_mask, position, slice_
from .layout import movedim
from .shapes import volume

_BEYOND_ANY_SIZE = 2**62


@rule("aten::index_put.default", "aten::_index_put_impl.default", "aten::_unsafe_index_put.default")
@linear("x", "values")
def index_put(
    x: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
    unsafe: bool = False,
) -> Tensor:
    """One ScatterND, or a Where if one mask gets the same values throughout."""
    values = values.to(x.dtype)
    given = [(axis, item) for axis, item in enumerate(indices) if item is not None]
    axis, mask = given[0] if given else (0, tensor(True))
    if len(given) <= 1 and is_mask(mask) and values.ndim <= x.ndim - axis - mask.ndim:
        check_mask(mask, x, axis)
        check_broadcasts(
            values.shape, x.shape, "the values must not be larger than what they are assigned to"
        )
        mask = mask.to(bool).unsqueeze(*range(mask.ndim, x.ndim - axis))
        written = (widened(x) + widened(values)).to(x.dtype) if accumulate else values
        return where(mask, written, x).reshape(*x.shape)
    chosen = chosen_positions(x, indices)
    points, order, layout = address(x, chosen)
    shape = [*points.shape[:-1], *(x.shape[axis] for axis in order[len(chosen) :])]
    updates = _unpermuted(values.expand(*(shape[axis] for axis in layout)), layout)
    x = x.permute(*order)
    result = (
        by_rows(combine_slices, x, points, updates, "add") if accumulate else op.ScatterND(x, points, updates)
    )
    return _unpermuted(result, order)


@rule("aten::put.default")
@linear("x", "source")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """`index_put` among all elements in a row."""
    check(volume(index.shape) == volume(source.shape), "`put` needs a value for each index")
    row: Tensor = index_put(x.reshape(-1), [index.reshape(-1)], source.reshape(-1), accumulate)
    return unraveled(row, x.shape)


@rule("aten::slice_scatter.default")
@linear("x", "src")
def slice_scatter(
    x: Tensor, src: Tensor, dim: int = 0, start: Dim | None = None, end: Dim | None = None, step: Positive = 1
) -> Tensor:
    """The source between what is before and behind the slice, or with a step a Gather from both."""
    axis, src = x.axis(dim), src.to(x.dtype)
    length = x.shape[axis]
    check_shape(src.shape, slice_(x, axis, start, end, step).shape, "the source must fill the slice")
    if step > 1:
        return replace_slices(x, axis, slice_(arange(length), 0, start, end, step), src)
    return _spliced(x, src, axis, start, end)


@rule("aten::select_scatter.default")
@linear("x", "src")
def select_scatter(x: Tensor, src: Tensor, dim: int, index: Dim) -> Tensor:
    """The source between what is before and behind that position."""
    start = position(x, dim, index)
    check((start >= 0) & (start < x.shape[x.axis(dim)]), "the index must be in range")
    check_shape(src.shape, x.take(start, dim).shape, "the source must fill the slice")
    return _spliced(x, src.to(x.dtype).unsqueeze(x.axis(dim)), x.axis(dim), start, start + 1)


@rule("aten::diagonal_scatter.default")
@linear("x", "src")
def diagonal_scatter(x: Tensor, src: Tensor, offset: Dim = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """`index_put` at the rows and columns of the diagonal."""
    positions = diagonal_positions(x.shape[x.axis(dim1)], x.shape[x.axis(dim2)], offset)
    check_shape(src.shape, diagonal(x, offset, dim1, dim2).shape, "the source must fill the diagonal")
    written = index_put(movedim(x, [dim1, dim2], [0, 1]), positions, src.moveaxis(-1, 0))
    result: Tensor = movedim(written, [0, 1], [dim1, dim2])
    return result


def replace_slices(x: Tensor, axis: int, positions: Tensor, source: Tensor) -> Tensor:
    """With the slices of `source` at these positions along the axis: a Gather from both, joined."""
    length = x.shape[axis]
    origins = op.ScatterElements(arange(length), positions, arange(positions.shape[0]) + length)
    return cat([x, source], axis).take(origins, axis).reshape(*x.shape)


def by_rows(
    write: Callable[..., Tensor], x: Tensor, points: Tensor, updates: Tensor, *reduction: str
) -> Tensor:
    """What ScatterND does, by `write(rows, 0, positions, new rows, *reduction)`."""
    rows, positions = as_rows(x, points)
    positions = positions.reshape(-1)
    updates = updates.to(x.dtype).reshape(positions.shape[0], *rows.shape[1:])
    return write(rows, 0, positions, updates, *reduction).reshape(*x.shape)


def _spliced(x: Tensor, source: Tensor, axis: int, start: Dim | None, end: Dim | None) -> Tensor:
    before = slice_(x, axis, 0, start, 1) if start is not None and not surely(start == 0) else None
    stop = source.shape[axis] if before is None else before.shape[axis] + source.shape[axis]
    to_the_end = end is None or surely(end >= _BEYOND_ANY_SIZE) or surely(end >= x.shape[axis])
    pieces = [before, source, None if to_the_end else slice_(x, axis, stop, None, 1)]
    kept = [piece for piece in pieces if piece is not None and not surely(piece.shape[axis] == 0)]
    # Inference cannot tell that pieces cut at run time add up to the old length.
    return cat(kept or [x], axis).reshape(*x.shape)


def _unpermuted(x: Tensor, order: Sequence[int]) -> Tensor:
    return x.permute(*map(int, np.argsort(order)))
