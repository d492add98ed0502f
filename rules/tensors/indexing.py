"""Choosing elements: by position, by index and by mask."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from graphfix.language import (
    Dim,
    Refusal,
    Tensor,
    check,
    full,
    linear,
    op,
    rule,
    stack,
    surely,
    tensor,
    where,
)

from ..common.checks import check_shape
from ..common.constraints import Positive
from ..common.floats import widened
from ..common.positions import diagonal_positions, from_front
from .shapes import volume, with_rank


@rule("aten::select.int", "aten::select_copy.int")
@linear("x")
def select(x: Tensor, dim: int, index: Dim) -> Tensor:
    """One Gather."""
    _check_position(x, dim, index)
    is_known = surely(index >= 0) or surely(index >= -x.shape[x.axis(dim)])
    return x.take(position(x, dim, index), dim) if is_known else x.take(index, dim, signed=True)


@rule("aten::slice.Tensor", "aten::slice_copy.Tensor")
@linear("x")
def slice_(x: Tensor, dim: int, start: Dim | None, end: Dim | None, step: Positive) -> Tensor:
    """One Slice."""
    return x[(*[slice(None)] * x.axis(dim), slice(start, end, step))]


@rule("aten::narrow.default", "aten::narrow.Tensor", "aten::narrow_copy.default")
@linear("x")
def narrow(x: Tensor, dim: int, start: Dim, length: Dim) -> Tensor:
    """One Slice. A negative start counts from the end."""
    size = x.shape[x.axis(dim)]
    start = start + size * (start < 0)
    check((start >= 0) & (length >= 0) & (start + length <= size), "`narrow` must stay within the axis")
    return x.narrow(dim, start, length)


@rule("aten::index.Tensor", "aten::_unsafe_index.Tensor")
@linear("x")
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    """One Gather or GatherND, with a mask as the positions of its true elements."""
    chosen = chosen_positions(x, indices)
    if len(chosen) == 1:
        ((axis, positions),) = chosen.items()
        return x.take(positions, axis, signed=not surely(positions >= 0))
    points, order, layout = address(x, chosen)
    return op.GatherND(x.permute(*order), points).permute(*layout)


@rule("aten::index_select.default")
@linear("x")
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """One Gather."""
    return x.take(index if index.ndim else index[None], dim) if x.ndim else x


@rule("aten::take.default")
@linear("x")
def take(x: Tensor, index: Tensor) -> Tensor:
    """A Gather from all elements in a row."""
    return x.reshape(-1).take(index, 0, signed=True)


@rule("aten::gather.default")
@linear("x")
def gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    """One GatherElements."""
    x = with_rank(x, 1)
    if index.ndim > x.ndim or index.dtype not in (np.int32, np.int64):  # PyTorch lets an empty one pass.
        check(volume(index.shape) == 0, "`index` must be int32 or int64, and have the rank of `x`")
        return full(index.shape, 0, x.dtype)
    picked = op.GatherElements(x, with_rank(index, x.ndim), axis=x.axis(dim))
    return picked.squeeze(*range(x.ndim - index.ndim))


@rule("aten::take_along_dim.default")
@linear("x")
def take_along_dim(x: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """One GatherElements, with the other axes broadcast."""
    if dim is None:
        return x.reshape(-1).take(indices.reshape(-1), 0, signed=True)
    axis = x.axis(dim)
    check(indices.ndim == x.ndim, "`indices` must have the rank of `x`")
    x, indices = (a.expand(*b.shape[:axis], 1, *b.shape[axis + 1 :]) for a, b in ((x, indices), (indices, x)))
    return op.GatherElements(x, from_front(indices, x.shape[axis]), axis=axis)


@rule("aten::masked_select.default")
@linear("x")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    """A Gather at the true elements, after broadcasting."""
    (positions,) = _positions(mask.expand(*x.shape).reshape(-1))
    return x.expand(*mask.shape).reshape(-1).take(positions, 0)


@rule("aten::where.self", "aten::where.Scalar", "aten::where.ScalarSelf", "aten::where.ScalarOther", "Where")
@linear("self_", "other")
def where_(
    condition: Tensor, self_: Tensor | bool | int | float, other: Tensor | bool | int | float
) -> Tensor:
    """One Where."""
    return where(condition.to(bool), self_, other)


@rule("aten::masked_fill.Scalar", "aten::masked_fill.Tensor")
@linear("x", "value")
def masked_fill(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    """One Where."""
    return where(mask.to(bool), tensor(value, x.dtype), x)


@rule("aten::tril.default")
@linear("x")
def tril(x: Tensor, diagonal: Dim = 0) -> Tensor:
    """One Trilu."""
    return _triangle(x, diagonal, upper=False)


@rule("aten::triu.default")
@linear("x")
def triu(x: Tensor, diagonal: Dim = 0) -> Tensor:
    """One Trilu."""
    return _triangle(x, diagonal, upper=True)


@rule("aten::diagonal.default", "aten::diagonal_copy.default")
@linear("x")
def diagonal(x: Tensor, offset: Dim = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A Gather from the two axes merged into one."""
    pair = x.axis(dim1), x.axis(dim2)
    check(pair[0] != pair[1], "`dim1` and `dim2` must be different axes")
    x = x.permute(*(axis for axis in range(x.ndim) if axis not in pair), *pair)
    rows, columns = diagonal_positions(x.shape[-2], x.shape[-1], offset)
    return x.flatten(-2).take(rows * x.shape[-1] + columns, -1)


def position(x: Tensor, dim: int, index: Dim) -> Dim:
    """`from_front` of one index, as a formula of the length where it can be."""
    length = x.shape[x.axis(dim)]
    _check_position(x, dim, index)
    if surely(index >= 0):
        return index
    return (
        index + length
        if surely(index == -1) or surely(index >= -length)
        else from_front(tensor(index), length)
    )


def is_mask(index: Tensor) -> bool:
    return index.dtype in (np.bool_, np.uint8)


def check_mask(mask: Tensor, x: Tensor, axis: int) -> None:
    check_shape(mask.shape, x.shape[axis : axis + mask.ndim], "a mask must have the sizes of what it indexes")


def chosen_positions(x: Tensor, indices: Sequence[Tensor | None]) -> dict[int, Tensor]:
    """The positions that advanced indexing takes, for each axis that has any."""
    positions: list[Tensor | None] = []
    for item in indices:
        if item is not None and is_mask(item):
            check_mask(item, x, len(positions))
        positions += [None] if item is None else _positions(item)
    chosen = {axis: item for axis, item in enumerate(positions) if item is not None}
    check(bool(chosen) and max(chosen) < x.ndim, f"`indices` must index from 1 to {x.ndim} axes")
    return chosen


def address(x: Tensor, chosen: dict[int, Tensor]) -> tuple[Tensor, list[int], list[int]]:
    """For GatherND and ScatterND: the points, the order of x's axes, and PyTorch's order of the result's."""
    common = reduce(lambda a, b: a.expand(*b.shape), chosen.values())
    points = stack([item.expand(*common.shape) for item in chosen.values()], -1)
    others = [axis for axis in range(x.ndim) if axis not in chosen]
    # The new axes go first unless the indexed ones are neighbours.
    before, new = min(chosen) * (max(chosen) - min(chosen) < len(chosen)), common.ndim
    layout = [*range(new, new + before), *range(new), *range(new + before, new + len(others))]
    return points, [*chosen, *others], layout


def _positions(index: Tensor) -> list[Tensor]:
    """An index as it is, or a mask as one index for each of its axes."""
    if not is_mask(index):
        return [index.to(np.int64)]
    if not index.ndim:
        raise Refusal("a mask must have at least one axis")
    return list(op.NonZero(index.to(bool)))


def _check_position(x: Tensor, dim: int, index: Dim) -> None:
    length = x.shape[x.axis(dim)]
    if surely(index >= length) or surely(index < -length):
        raise Refusal(f"the index is out of range for axis {dim} of {x}")


def _triangle(x: Tensor, diagonal: Dim, upper: bool) -> Tensor:
    check(x.ndim >= 2, "`x` must be a matrix, or a batch of them")
    wide = x if x.is_floating or x.dtype == bool else widened(x)
    return op.Trilu(wide, tensor(diagonal, np.int64), upper=int(upper)).to(x.dtype)
