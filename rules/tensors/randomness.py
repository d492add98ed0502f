"""Random tensors. The runtime draws them, so they share only their distribution with PyTorch's."""

import math
from collections.abc import Callable, Sequence

from graphfix.language import Complex, Dim, Tensor, op, rule

from ..elementwise.casts import zeros_like
from ..elementwise.complex import Value
from .factories import zeros


@rule("aten::rand_like")
def rand_like(x: Value, dtype: int | None = None, *options: object) -> Value:
    """RandomUniformLike, for each half."""
    return _drawn(op.RandomUniformLike, zeros_like(x, dtype))


@rule("aten::randn_like")
def randn_like(x: Value, dtype: int | None = None, *options: object) -> Value:
    """RandomNormalLike. The halves of a complex value share a variance of 1."""
    normal = _drawn(op.RandomNormalLike, zeros_like(x, dtype))
    return normal * math.sqrt(0.5) if isinstance(normal, Complex) else normal


@rule("aten::rand")
def rand(size: Sequence[Dim], dtype: int | None = None, *options: object) -> Value:
    """`rand_like` of zeros."""
    return rand_like(zeros(size, dtype))


@rule("aten::randn")
def randn(size: Sequence[Dim], dtype: int | None = None, *options: object) -> Value:
    """`randn_like` of zeros."""
    return randn_like(zeros(size, dtype))


def _drawn(draw: Callable[[Tensor], Tensor], like: Value) -> Value:
    return Complex.from_packed(draw(like.packed())) if isinstance(like, Complex) else draw(like)
