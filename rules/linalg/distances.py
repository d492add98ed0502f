"""Distances between all pairs of rows."""

from graphfix.language import Dim, Tensor, arange, check, cond, loop, maximum, op, rule, stack, tensor, where

from ..reducing.norms import vector_norm

_FEATURES = 16
"""How many are taken at a time, so that memory does not grow with their count."""

_MATMUL_ROWS = 25
"""Beyond this many rows PyTorch takes the faster and less exact way."""


@rule("aten::cdist", "aten::_cdist_forward")
def cdist(a: Tensor, b: Tensor, order: float = 2, mode: int = 0) -> Tensor:
    """Norms of the differences or, where PyTorch does so, the expanded square by a MatMul."""
    if order != 2 or mode == 2:
        return _by_differences(a, b, order)
    many = tensor(maximum(a.shape[-2], b.shape[-2]) > _MATMUL_ROWS) | (mode == 1)
    return cond(many, lambda: euclidean(a, b), lambda: _by_differences(a, b, order))


@rule("aten::_euclidean_dist")
def euclidean(a: Tensor, b: Tensor) -> Tensor:
    """The root of |a|² + |b|² − 2 a·b."""
    squares = (a * a).sum(-1)[..., None] + (b * b).sum(-1)[..., None, :] - 2 * a @ b.transpose(-2, -1)
    return op.Sqrt(where(squares < 0, 0, squares))


@rule("aten::pdist", "aten::_pdist_forward")
def pdist(x: Tensor, order: float = 2) -> Tensor:
    """The norms of the differences, above the diagonal."""
    n = x.shape[0]
    above = op.NonZero((arange(n)[:, None] < arange(n)).flatten()).squeeze(0)
    return _by_differences(x, x, order).flatten().take(above, 0)


def _by_differences(a: Tensor, b: Tensor, order: float) -> Tensor:
    check(a.shape[-1] == b.shape[-1], "the rows must be equally long")

    def part(index: Dim) -> Tensor:
        features = slice(index * _FEATURES, (index + 1) * _FEATURES)
        return vector_norm(a[..., None, features] - b[..., None, :, features], order, [-1])

    def join(index: Dim, norms: Tensor) -> Tensor:
        return vector_norm(stack([norms, part(index + 1)]), order or 1, [0])

    return loop(maximum(a.shape[-1] - 1, 0) // _FEATURES, join, part(0))
