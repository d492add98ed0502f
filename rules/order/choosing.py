"""Results whose length depends on the values: what is not zero, what is distinct, and combinations."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Annotated

import numpy as np

from graphfix.language import Dim, Refusal, Tensor, arange, cat, full, loop, op, rule, stack, tensor

from ..common.checks import check_no_nan
from ..common.constraints import NaturalDim, not_empty, rank
from ..common.floats import widened
from ..common.positions import unraveled
from ..common.steps import bounded
from ..elementwise.casts import as_type
from ..elementwise.complex import AnyTensor
from ..elementwise.relations import is_nonzero
from ..tensors.indexing import slice_
from ..tensors.shapes import with_rank
from .sorting import in_order

_Unique = tuple[Tensor, Tensor, Tensor]
"""The values, the place of each element among them, and their counts."""


@rule("aten::argwhere.default", "aten::nonzero.default")
def argwhere(x: AnyTensor) -> Tensor:
    """One NonZero, transposed."""
    points = op.NonZero(with_rank(is_nonzero(x), 1)).transpose(0, 1)
    return points if x.ndim else points[:, :0]


@rule("aten::nonzero_numpy.default", "aten::where.default")
def nonzero_by_axis(x: AnyTensor) -> list[Tensor]:
    """The rows of one NonZero."""
    return list(op.NonZero(with_rank(is_nonzero(x), 1)))


@rule("aten::nonzero_static.default")
def nonzero_static(x: AnyTensor, size: NaturalDim, fill_value: int = -1) -> Tensor:
    """`argwhere`, cut or filled to this length."""
    return cat([argwhere(x), full([size, x.ndim], fill_value)])[:size]


@rule("aten::combinations.default")
def combinations(x: Annotated[Tensor, rank(1)], r: int = 2, with_replacement: bool = False) -> Tensor:
    """A Gather at the rising points of an r-dimensional grid."""
    if not 0 <= r <= 32:
        raise Refusal(f"`r` is {r}, but must be from 0 to 32")
    if r < 2:
        return x[:, None] if r else x[:0]
    grid = [arange(x.shape[0]).unsqueeze(*range(1, r - axis)) for axis in range(r)]
    rising = (a <= b if with_replacement else a < b for a, b in pairwise(grid))
    return x.take(argwhere(reduce(Tensor.__and__, rising)), 0)


@rule("aten::cartesian_prod.default")
def cartesian_prod(vectors: Annotated[Sequence[Annotated[Tensor, rank(1)]], not_empty]) -> Tensor:
    """Each vector expanded over the grid of all, as a column."""
    grid = [x.shape[0] for x in vectors]
    columns = [
        x.unsqueeze(*range(1, len(grid) - axis)).expand(*grid).reshape(-1) for axis, x in enumerate(vectors)
    ]
    return stack(columns, 1) if len(columns) > 1 else columns[0]


@rule("aten::tril_indices.default")
def tril_indices(row: NaturalDim, col: NaturalDim, offset: Dim = 0, dtype: int | None = None) -> AnyTensor:
    """A NonZero of the mask."""
    return as_type(op.NonZero(arange(col) - arange(row)[:, None] <= offset), dtype)


@rule("aten::triu_indices.default")
def triu_indices(row: NaturalDim, col: NaturalDim, offset: Dim = 0, dtype: int | None = None) -> AnyTensor:
    """A NonZero of the mask."""
    return as_type(op.NonZero(arange(col) - arange(row)[:, None] >= offset), dtype)


@rule("aten::unique_consecutive.default")
def unique_consecutive(
    x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> _Unique:
    """A Gather at the slices that differ from the one before."""
    if dim is not None:
        return _runs(with_rank(x, 1), dim)
    values, places, lengths = _runs(x.reshape(-1), 0)
    return _as_asked((values, unraveled(places, x.shape), lengths), return_inverse, return_counts)


@rule("aten::unique_dim_consecutive.default")
def unique_dim_consecutive(
    x: Tensor, dim: int, return_inverse: bool = False, return_counts: bool = False
) -> _Unique:
    """`unique_consecutive` along an axis."""
    return unique_consecutive(x, return_inverse, return_counts, dim)


@rule("aten::_unique2.default", "aten::_unique.default")
def unique(
    x: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> _Unique:
    """`unique_consecutive` of the sorted values."""
    ordered, order = in_order(x.reshape(-1), 0)
    values, places, lengths = _runs(ordered, 0)
    places = unraveled(op.ScatterElements(order, order, places), x.shape)
    return _as_asked((values, places, lengths), return_inverse, return_counts)


@rule("aten::unique_dim.default")
def unique_dim(
    x: Tensor, dim: int, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> _Unique:
    """`unique_consecutive` of the slices, after a stable sort by each of their elements from the last.

    Limits: it fails on NaN, for which PyTorch's result is arbitrary.
    """
    check_no_nan(x, "unique(dim=...)")
    x = with_rank(x, 1)
    rows = x.moveaxis(dim, 0).unsqueeze(1).flatten(1)
    length, width = rows.shape

    def refine(step: Dim, order: Tensor) -> Tensor:
        return order.take(in_order(rows[:, width - 1 - step].take(order, 0), 0)[1], 0)

    order = loop(bounded(width, 32, "the elements of a slice"), refine, arange(length), unroll=4)
    values, places, lengths = _runs(x.take(order, dim), dim)
    return values, op.ScatterElements(order, order, places), lengths


def _runs(x: Tensor, dim: int) -> _Unique:
    axis, wide = x.axis(dim), widened(x)
    changes = slice_(wide, axis, 1, None, 1) != slice_(wide, axis, None, -1, 1)
    others = [other for other in range(x.ndim) if other != axis]
    is_first = cat([tensor([True]), changes.sum(*others) > 0 if others else changes])[: x.shape[axis]]
    starts = op.NonZero(is_first)[0]
    lengths = cat([starts, tensor([x.shape[axis]])])[1:] - starts
    return x.take(starts, axis), op.CumSum(is_first.to(np.int64), 0) - 1, lengths


def _as_asked(results: _Unique, inverse: bool, counts: bool) -> _Unique:
    nothing = tensor([], np.int64)
    return results[0], results[1] if inverse else nothing, results[2] if counts else nothing
