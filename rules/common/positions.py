"""Arithmetic on indices."""

from collections.abc import Sequence
from functools import reduce
from operator import mul

import numpy as np

from graphfix.language import Dim, Refusal, Tensor, arange, maximum, minimum, op, where


def from_front(index: Tensor, length: Dim) -> Tensor:
    """The index without negative values, which opset 10 does not take. What is out of range stays so."""
    return where(index < 0, where(index < -length, length, index + length), index)


def unsigned(index: Tensor, length: Dim) -> Tensor:
    """The index with negative values put out of range, where a Gather would count from the end."""
    return where(index < 0, length, index)


def batch_gather(x: Tensor, indices: Tensor) -> Tensor:
    """From each entry of `x` [batch, n, ...], the rows that its own `indices` [batch, ...] name."""
    starts = arange(x.shape[0]) * x.shape[1]
    return x.flatten(0, 1).take(indices + starts.unsqueeze(*range(1, indices.ndim)), 0)


def along(vector: Tensor, x: Tensor, dim: int) -> Tensor:
    """The vector, shaped to broadcast along this axis of `x`."""
    return vector.unsqueeze(*range(1, x.ndim - x.axis(dim)))


def coordinate(x: Tensor, dim: int) -> Tensor:
    """Each element's position on this axis, to broadcast against `x`."""
    return along(arange(x.shape[dim]), x, dim)


def diagonal_positions(height: Dim, width: Dim, offset: Dim) -> tuple[Tensor, Tensor]:
    """The row and the column of each element of a diagonal."""
    top, left = maximum(-offset, 0), maximum(offset, 0)
    steps = arange(maximum(minimum(height - top, width - left), 0))
    return steps + top, steps + left


def raveled(coordinates: Sequence[Tensor], shape: Sequence[Dim]) -> Tensor:
    """Coordinates on the leading axes of this shape, as positions in those axes merged into one."""
    position = coordinates[0]
    for following, size in zip(coordinates[1:], shape[1:], strict=False):
        position = position * size + following
    return position


def unraveled(row: Tensor, shape: Sequence[Dim]) -> Tensor:
    """A vector in this shape, even if a size turns out to be 0. To Reshape, that means "as in the input"."""
    if any(isinstance(size, Tensor) for size in shape[1:]):
        row = row.unsqueeze(*range(1, len(shape))).expand(1, *(minimum(size, 1) for size in shape[1:]))
        return op.Reshape(row, [*shape])
    return row.reshape(*shape)


def element_positions(shape: Sequence[Dim], indices: Tensor, axis: int) -> Tensor:
    """Where the indices of GatherElements or ScatterElements point, among all elements in a row."""
    coordinates = [coordinate(indices, other) for other in range(len(shape))]
    coordinates[axis] = from_front(indices.to(np.int64), shape[axis])
    return _located(coordinates, shape)


def as_rows(x: Tensor, points: Tensor, batch_dims: int = 0) -> tuple[Tensor, Tensor]:
    """`x` with the axes that the points of GatherND or ScatterND index as one, and their positions in it."""
    if not isinstance(depth := points.shape[-1], int):
        raise Refusal("the last axis of `indices` must have a known length")
    given = [from_front(points[..., axis], x.shape[batch_dims + axis]) for axis in range(depth)]
    batch = [coordinate(given[0], axis) for axis in range(batch_dims)]
    return x.flatten(0, batch_dims + depth - 1), _located([*batch, *given], x.shape)


def _located(coordinates: Sequence[Tensor], shape: Sequence[Dim]) -> Tensor:
    """`raveled`, but a point beyond any axis lies behind the last element, and not in the next row."""
    sizes = shape[: len(coordinates)]
    inside = reduce(Tensor.__and__, map(Tensor.__lt__, coordinates, sizes))
    return where(inside, raveled(coordinates, shape), reduce(mul, sizes))
