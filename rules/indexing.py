"""Choosing elements: by position, by index and by mask."""

from collections.abc import Sequence

import numpy as np

from graphfix.language import (
    Dim,
    Refusal,
    Tensor,
    arange,
    linear,
    maximum,
    minimum,
    op,
    rule,
    stack,
    tensor,
    where,
)


@rule("aten::select")
@linear("x")
def select(x: Tensor, dim: int, index: Dim) -> Tensor:
    """One Gather."""
    return x.take(index, dim)


@rule("aten::slice")
@linear("x")
def slice_(x: Tensor, dim: int, start: Dim | None, end: Dim | None, step: int) -> Tensor:
    """One Slice."""
    return x[(*[slice(None)] * x.axis(dim), slice(start, end, step))]


@rule("aten::narrow", "aten::narrow_copy")
@linear("x")
def narrow(x: Tensor, dim: int, start: Dim, length: Dim) -> Tensor:
    """One Slice. A negative start counts from the end."""
    return x.narrow(dim, start + x.shape[x.axis(dim)] * (start < 0), length)


@rule("aten::index")
@linear("x")
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    """One Gather or GatherND, with a mask as the positions of its true elements."""
    positions = [part for item in indices for part in ([None] if item is None else _positions(item))]
    chosen = {axis: item for axis, item in enumerate(positions) if item is not None}
    first = min(chosen)
    if len(chosen) == 1:
        return x.take(chosen[first], first)
    zeros = sum(item * 0 for item in chosen.values())
    points = stack([item + zeros for item in chosen.values()], -1)
    picked = op.GatherND(x.permute(*chosen, *(axis for axis in range(x.ndim) if axis not in chosen)), points)
    if max(chosen) - first >= len(chosen):  # The new axes go first unless the indexed ones are neighbours.
        return picked
    new = points.ndim - 1
    return picked.permute(*range(new, new + first), *range(new), *range(new + first, picked.ndim))


@rule("aten::index_select")
@linear("x")
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """One Gather."""
    return x.take(index if index.ndim else index[None], dim)


@rule("aten::take")
@linear("x")
def take(x: Tensor, index: Tensor) -> Tensor:
    """A Gather from all elements in a row."""
    return x.reshape(-1).take(index, 0)


@rule("aten::gather")
@linear("x")
def gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    """One GatherElements."""
    return op.GatherElements(x, index, axis=x.axis(dim))


@rule("aten::take_along_dim")
@linear("x")
def take_along_dim(x: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """One GatherElements, with the other axes broadcast."""
    if dim is None:
        return x.reshape(-1).take(indices.reshape(-1), 0)
    axis = x.axis(dim)
    x, indices = (a.expand(*b.shape[:axis], 1, *b.shape[axis + 1 :]) for a, b in ((x, indices), (indices, x)))
    return op.GatherElements(x, indices, axis=axis)


@rule("aten::masked_select")
@linear("x")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    """A Gather at the true elements, after broadcasting."""
    (positions,) = _positions(mask.expand(*x.shape).reshape(-1))
    return x.expand(*mask.shape).reshape(-1).take(positions, 0)


@rule("aten::where", "Where")
@linear("a", "b")
def where_(condition: Tensor, a: Tensor | bool | int | float, b: Tensor | bool | int | float) -> Tensor:
    """With complex or mismatched operands."""
    return where(condition.to(bool), a, b)


@rule("aten::masked_fill")
@linear("x", "value")
def masked_fill(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    """One Where."""
    return where(mask.to(bool), tensor(value, x.dtype), x)


@rule("aten::tril")
@linear("x")
def tril(x: Tensor, diagonal: Dim = 0) -> Tensor:
    """A Where that clears the higher diagonals."""
    return where(_diagonal_numbers(x) > diagonal, tensor(0, x.dtype), x)


@rule("aten::triu")
@linear("x")
def triu(x: Tensor, diagonal: Dim = 0) -> Tensor:
    """A Where that clears the lower diagonals."""
    return where(_diagonal_numbers(x) < diagonal, tensor(0, x.dtype), x)


@rule("aten::diagonal")
@linear("x")
def diagonal(x: Tensor, offset: Dim = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A Gather from the two axes merged into one."""
    pair = x.axis(dim1), x.axis(dim2)
    x = x.permute(*(axis for axis in range(x.ndim) if axis not in pair), *pair)
    (rows, columns), top, left = x.shape[-2:], maximum(-offset, 0), maximum(offset, 0)
    steps = arange(maximum(minimum(rows - top, columns - left), 0))
    return x.flatten(-2).take((steps + top) * columns + steps + left, -1)


def _positions(index: Tensor) -> list[Tensor]:
    """An index as it is, or a mask as one index for each of its axes."""
    if index.dtype not in (np.bool_, np.uint8):
        return [index.to(np.int64)]
    if not index.ndim:
        raise Refusal("a mask must have at least one axis")
    return list(op.NonZero(index.to(bool)))


def _diagonal_numbers(x: Tensor) -> Tensor:
    return arange(x.shape[-1]) - arange(x.shape[-2])[:, None]
