"""ONNX's gathers and scatters for the opsets that lack them, by positions in flattened axes."""

from collections.abc import Sequence

import numpy as np

from graphfix.language import Complex, Dim, Refusal, Tensor, arange, op, rule

from .assignment import replace_slices
from .complex import Value
from .indexing import along, from_front


@rule("GatherElements")
def gather_elements(x: Value, indices: Tensor, *, axis: int = 0) -> Value:
    """A Gather from all elements in a row."""
    if isinstance(x, Complex):
        return x.map(lambda half: op.GatherElements(half, indices, axis=axis))
    return x.reshape(-1).take(element_positions(x, indices, axis), 0)


@rule("GatherND")
def gather_nd(x: Value, indices: Tensor, *, batch_dims: int = 0) -> Value:
    """A Gather from the indexed axes merged into one."""
    if isinstance(x, Complex):
        return x.map(lambda half: op.GatherND(half, indices, batch_dims=batch_dims))
    rows, positions = as_rows(x, indices, batch_dims)
    return rows.take(positions, 0)


@rule("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    """A Gather from the old rows and the new."""
    if reduction != "none":
        raise Refusal("it cannot reduce")
    rows, positions = as_rows(x, indices)
    positions = positions.reshape(-1)
    updates = updates.to(x.dtype).reshape(positions.shape[0], *rows.shape[1:])
    return replace_slices(rows, 0, positions, updates).reshape(*x.shape)


def element_positions(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Where the indices of GatherElements or ScatterElements point, among all elements of `x` in a row."""
    coordinates = [along(arange(size), indices, other) for other, size in enumerate(indices.shape)]
    coordinates[axis] = from_front(indices.to(np.int64), x.shape[axis])
    return raveled(coordinates, x.shape)


def as_rows(x: Tensor, points: Tensor, batch_dims: int = 0) -> tuple[Tensor, Tensor]:
    """`x` with the axes that the points of GatherND or ScatterND index as one, and their positions in it."""
    if not isinstance(depth := points.shape[-1], int):
        raise Refusal("the last axis of `indices` must have a known length")
    given = [from_front(points[..., axis], x.shape[batch_dims + axis]) for axis in range(depth)]
    batch = [along(arange(x.shape[axis]), given[0], axis) for axis in range(batch_dims)]
    return x.flatten(0, batch_dims + depth - 1), raveled([*batch, *given], x.shape)


def raveled(coordinates: Sequence[Tensor], shape: Sequence[Dim]) -> Tensor:
    """Coordinates on the leading axes of this shape, as positions in those axes merged into one."""
    position = coordinates[0]
    for coordinate, size in zip(coordinates[1:], shape[1:], strict=False):
        position = position * size + coordinate
    return position
