"""Random tensors. The runtime draws them, so they share only their distribution with PyTorch's."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from graphfix.language import Complex, Dim, Tensor, check, full, op, rule, surely, tensor

from ..common.constraints import NaturalDim
from ..common.dtypes import float_type
from ..elementwise.casts import as_type, zeros_like
from ..elementwise.complex import AnyTensor
from .factories import zeros


@rule("aten::rand_like.default", "aten::rand_like.generator")
def rand_like(x: AnyTensor, dtype: int | None = None) -> AnyTensor:
    """RandomUniformLike, for each half."""
    return _drawn(op.RandomUniformLike, zeros_like(x, dtype))


@rule("aten::randn_like.default", "aten::randn_like.generator")
def randn_like(x: AnyTensor, dtype: int | None = None) -> AnyTensor:
    """RandomNormalLike. The halves of a complex value share a variance of 1."""
    normal = _drawn(op.RandomNormalLike, zeros_like(x, dtype))
    return normal * math.sqrt(0.5) if isinstance(normal, Complex) else normal


@rule("aten::rand.default", "aten::rand.generator")
def rand(size: Sequence[NaturalDim], dtype: int | None = None) -> AnyTensor:
    """`rand_like` of zeros."""
    return rand_like(zeros(size, dtype))


@rule("aten::randn.default", "aten::randn.generator")
def randn(size: Sequence[NaturalDim], dtype: int | None = None) -> AnyTensor:
    """`randn_like` of zeros."""
    return randn_like(zeros(size, dtype))


@rule("aten::bernoulli.default", "aten::bernoulli.Tensor", "aten::bernoulli.p")
def bernoulli(x: Tensor, p: Tensor | float | None = None) -> Tensor:
    """Whether a uniform draw is below the probability. onnxruntime's Bernoulli gives the opposite."""
    return (op.RandomUniformLike(x.to(np.float32)) < (x if p is None else p)).to(x.dtype)


@rule("aten::randint.default", "aten::randint.generator", "aten::randint.low", "aten::randint.low_generator")
def randint(high: Dim, size: Sequence[NaturalDim], low: Dim = 0, dtype: int | None = None) -> AnyTensor:
    """A uniform draw, rounded down."""
    check(not surely(high <= low), "`high` must be above `low`")
    drawn = op.Floor(op.RandomUniformLike(full(size, 0, np.float32)) * (high - low) + low)
    return drawn.to(np.int64) if dtype is None else as_type(drawn, dtype)


@rule("aten::normal.default")
def normal_like(x: Tensor, mean: Tensor | float = 0.0, std: Tensor | float = 1.0) -> Tensor:
    """A scaled normal draw, as by `normal_`."""
    return op.RandomNormalLike(x) * std + mean


@rule("aten::normal.Tensor_Tensor", "aten::normal.Tensor_float", "aten::normal.float_Tensor")
def normal(mean: Tensor | float, std: Tensor | float = 1.0) -> Tensor:
    """A scaled normal draw for each mean and deviation."""
    return normal_like(tensor(mean) + std, mean, std)


@rule("aten::normal.float_float")
def normal_of_size(
    mean: Tensor | float, std: Tensor | float, size: Sequence[NaturalDim], dtype: int | None = None
) -> Tensor:
    """A scaled normal draw."""
    return normal_like(full(size, 0, np.float32).to(float_type(dtype)), mean, std)


def _drawn(draw: Callable[[Tensor], Tensor], like: AnyTensor) -> AnyTensor:
    return Complex.from_packed(draw(like.packed())) if isinstance(like, Complex) else draw(like)
