"""Random tensors. The runtime draws them, so they share only their distribution with PyTorch's."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated

import numpy as np
from onnx import TensorProto

from graphfix.language import Complex, Dim, Tensor, check, full, op, rule, surely, tensor

from ..common.constraints import NaturalDim, PositiveDim, rank
from ..common.dtypes import float_type
from ..common.floats import clip
from ..elementwise.casts import as_type, zeros_like
from ..elementwise.complex import AnyTensor
from ..order.sorting import first_in_order
from .factories import zeros
from .shapes import with_rank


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
    drawn = op.Floor(_uniform(size).to(np.float64) * (high - low)).to(np.int64) + low
    return as_type(drawn, dtype)


@rule("aten::randint_like.default", "aten::randint_like.generator", "aten::randint_like.low_dtype")
@rule("aten::randint_like.Tensor", "aten::randint_like.Tensor_generator")
@rule("aten::randint_like.low_generator_dtype")
def randint_like(x: Tensor, high: Dim, low: Dim = 0, dtype: int | None = None) -> AnyTensor:
    """`randint` in the same shape."""
    drawn = randint(high, x.shape, low, dtype)
    return drawn.to(x.dtype) if dtype is None else drawn


@rule("aten::random.from", "aten::random.to")
def random(x: Tensor, to: Dim, from_: Dim = 0) -> AnyTensor:
    """`randint_like`."""
    return randint_like(x, to, from_)


@rule("aten::randperm.default", "aten::randperm.generator")
def randperm(n: NaturalDim, dtype: int | None = None) -> AnyTensor:
    """The order of uniform draws."""
    return as_type(first_in_order(_uniform([n]), n, 0, largest=True)[1], dtype)


@rule("aten::multinomial.default")
def multinomial(
    x: Annotated[Tensor, rank(1, 2)], num_samples: PositiveDim, replacement: bool = False
) -> Tensor:
    """One Multinomial, or without replacement the largest weights over exponential draws."""
    weights = with_rank(x, 2).to(np.float32)
    if replacement or surely(num_samples == 1):
        drawn = op.Multinomial(op.Log(weights), sample_size=int(num_samples), dtype=TensorProto.INT64)
    else:
        drawn = first_in_order(weights / exponential(weights), num_samples, 1, largest=True)[1]
    return drawn if x.ndim == 2 else drawn.squeeze(0)


@rule("aten::uniform.default")
def uniform(x: Tensor, from_: Tensor | float = 0.0, to: Tensor | float = 1.0) -> Tensor:
    """A scaled uniform draw."""
    return op.RandomUniformLike(x) * (to - from_) + from_


@rule("aten::exponential.default")
def exponential(x: Tensor, lambd: Tensor | float = 1.0) -> Tensor:
    """The logarithm of a uniform draw. It is never 0, since samplers divide by it."""
    return (-op.Log(clip(_uniform(x.shape), 2.0**-32, 1 - 2.0**-24)) / lambd).to(x.dtype)


@rule("aten::geometric.default")
def geometric(x: Tensor, p: float) -> Tensor:
    """An exponential draw, rounded up."""
    check(0 < p < 1, "`p` must lie between 0 and 1")
    return op.Ceil(exponential(x.to(np.float32), -math.log1p(-p))).to(x.dtype)


@rule("aten::cauchy.default")
def cauchy(x: Tensor, median: Tensor | float = 0.0, sigma: Tensor | float = 1.0) -> Tensor:
    """The tangent of a uniform angle."""
    return (op.Tan((_uniform(x.shape) - 0.5) * math.pi) * sigma + median).to(x.dtype)


@rule("aten::log_normal.default")
def log_normal(x: Tensor, mean: Tensor | float = 1.0, std: Tensor | float = 2.0) -> Tensor:
    """The exponential of a normal draw."""
    return op.Exp(normal_like(x, mean, std))


@rule("aten::normal.default", "aten::normal_functional.default")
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


def _uniform(size: Sequence[Dim]) -> Tensor:
    return op.RandomUniformLike(full(size, 0, np.float32))


def _drawn(draw: Callable[[Tensor], Tensor], like: AnyTensor) -> AnyTensor:
    return Complex.from_packed(draw(like.packed())) if isinstance(like, Complex) else draw(like)
