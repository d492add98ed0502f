"""ONNX's gathers and scatters for the opsets that lack them, by positions in flattened axes."""

from typing import Literal

import numpy as np

from graphfix.language import Complex, Dim, Tensor, check, maximum, op, rule, where

from ..common.checks import check_if_known
from ..common.constraints import Natural
from ..common.positions import as_rows, element_positions, from_front, unraveled
from ..elementwise.complex import AnyTensor
from ..order.segments import Reduction, combine_rows, combine_slices, is_few
from ..tensors.assignment import by_rows, replace_slices


@rule("GatherElements")
def gather_elements(x: AnyTensor, indices: Tensor, *, axis: int = 0) -> AnyTensor:
    """A Gather from all elements in a row."""
    if isinstance(x, Complex):
        return x.map(lambda half: op.GatherElements(half, indices, axis=axis))
    _check_elements(x, indices, axis)
    return x.reshape(-1).take(element_positions(x.shape, indices, axis), 0)


@rule("GatherND")
def gather_nd(x: AnyTensor, indices: Tensor, *, batch_dims: Natural = 0) -> AnyTensor:
    """A Gather from the indexed axes merged into one."""
    if isinstance(x, Complex):
        return x.map(lambda half: op.GatherND(half, indices, batch_dims=batch_dims))
    _check_points(x, indices, batch_dims)
    rows, positions = as_rows(x, indices, batch_dims)
    return rows.take(positions, 0)


@rule("ScatterElements")
def scatter_elements(
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    axis: int = 0,
    reduction: Reduction | Literal["none"] = "none",
) -> Tensor:
    """One Scatter, or to reduce, a sort of the places and a reduction of each run."""
    if reduction == "none":
        indices = from_front(indices.to(np.int64), x.shape[x.axis(axis)])
        return op.ScatterElements(x, indices, updates.to(x.dtype), axis=axis)
    _check_elements(x, indices, axis)
    width = _row_width(x, indices, axis)
    shape, count = [*x.shape[:-1], x.shape[-1] // width], indices.shape[-1] // width
    places = element_positions(shape, indices[..., :count], axis).reshape(-1)
    rows, updates = (y.reshape(-1, width) for y in (x, updates))
    return unraveled(combine_rows(rows, places, updates, reduction).reshape(-1), x.shape)


@rule("ScatterND")
def scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction | Literal["none"] = "none"
) -> Tensor:
    """A Gather from the old rows and the new, or a scatter of rows that reduces."""
    _check_points(x, indices)
    if reduction == "none":
        return by_rows(replace_slices, x, indices, updates)
    return by_rows(combine_slices, x, indices, updates, reduction)


def _check_elements(x: Tensor, indices: Tensor, axis: int) -> None:
    check(-x.ndim <= axis < x.ndim, f"`axis` must be one of the {x.ndim} axes of `x`")
    check(indices.ndim == x.ndim, "`indices` must have the rank of `x`")


def _check_points(x: Tensor, indices: Tensor, batch_dims: int = 0) -> None:
    check(indices.ndim > batch_dims, "`indices` must have an axis of coordinates")
    check_if_known(indices.shape[-1] > 0, "`indices` must index at least one axis")
    check_if_known(
        indices.shape[-1] + batch_dims <= x.ndim, "`indices` must not index more axes than `x` has"
    )


def _row_width(x: Tensor, indices: Tensor, axis: int) -> Dim:
    """How many neighbouring elements go the same way. Whole rows leave less to sort."""
    if x.axis(axis) == x.ndim - 1 or is_few(indices):
        return 1
    spread = (indices.amax(-1) != indices.amin(-1)).sum()
    return maximum(where((spread == 0) & (indices.shape[-1] == x.shape[-1]), x.shape[-1], 1), 1)
