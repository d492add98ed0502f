"""Distances between all pairs of rows."""

import math
from typing import Annotated, TypeAlias

from graphfix.language import (
    Dim,
    Tensor,
    arange,
    check,
    cond,
    has_control_flow,
    loop,
    maximum,
    op,
    rule,
    stack,
    surely,
    tensor,
    where,
)

from ..common.constraints import min_rank, rank
from ..common.steps import check_fits
from ..reducing.norms import vector_norm
from ..tensors.shapes import volume

_Rows: TypeAlias = Annotated[Tensor, min_rank(2)]

_FEATURES = 16
"""How many are taken at a time, so that memory does not grow with their count."""

_MATMUL_ROWS = 25
"""Beyond this many rows PyTorch takes the faster and less exact way."""


@rule("aten::cdist.default", "aten::_cdist_forward.default")
def cdist(x1: _Rows, x2: _Rows, p: float = 2, compute_mode: int = 0) -> Tensor:
    """Norms of the differences or, where PyTorch does so, the expanded square by a MatMul."""
    if p != 2 or compute_mode == 2:
        return _by_differences(x1, x2, p, skips_nan=p == math.inf)
    many = tensor(maximum(x1.shape[-2], x2.shape[-2]) > _MATMUL_ROWS) | (compute_mode == 1)
    if has_control_flow() or surely(many) or surely(~many):
        return cond(many, lambda: euclidean(x1, x2), lambda: _by_differences(x1, x2, p))
    exact = _by_differences(x1[..., :_MATMUL_ROWS, :], x2[..., :_MATMUL_ROWS, :], p)
    for axis, x in (-2, x1), (-1, x2):
        exact = exact.pad(axis, 0, x.shape[-2] - exact.shape[axis])
    return where(many, euclidean(x1, x2), exact)


@rule("aten::_euclidean_dist.default")
def euclidean(x1: _Rows, x2: _Rows) -> Tensor:
    """The root of |x1|**2 + |x2|**2 - 2 dot(x1, x2)."""
    return op.Sqrt(squared_distances(x1, x2))


def squared_distances(x1: Tensor, x2: Tensor) -> Tensor:
    squares = (x1 * x1).sum(-1)[..., None] + (x2 * x2).sum(-1)[..., None, :] - 2 * x1 @ x2.transpose(-2, -1)
    return where(squares < 0, 0, squares)


@rule("aten::pdist.default", "aten::_pdist_forward.default")
def pdist(x: Annotated[Tensor, rank(2)], p: float = 2) -> Tensor:
    """The norms of the differences, above the diagonal."""
    n = x.shape[0]
    above = op.NonZero((arange(n)[:, None] < arange(n)).flatten()).squeeze(0)
    return _by_differences(x, x, p).flatten().take(above, 0)


def _by_differences(a: Tensor, b: Tensor, order: float, skips_nan: bool = False) -> Tensor:
    check(a.shape[-1] == b.shape[-1], "the rows must be equally long")

    def norms_of(features: slice) -> Tensor:
        offsets = a[..., None, features] - b[..., None, :, features]
        if order == 0:  # Unlike in a norm, NaN does not count as 1.
            return where(abs(offsets) > 0, 1, offsets).sum(-1)
        return vector_norm(where(op.IsNaN(offsets), 0, offsets) if skips_nan else offsets, order, [-1])

    def part(index: Dim) -> Tensor:
        return norms_of(slice(index * _FEATURES, (index + 1) * _FEATURES))

    def join(index: Dim, norms: Tensor) -> Tensor:
        return vector_norm(stack([norms, part(index + 1)]), order or 1, [0])

    if not has_control_flow() and not isinstance(a.shape[-1], int):
        check_fits(maximum(volume(a.shape) * b.shape[-2], volume(b.shape) * a.shape[-2]), "the differences")
        return norms_of(slice(None))
    return loop(maximum(a.shape[-1] - 1, 0) // _FEATURES, join, part(0))
