"""Random tensors. The runtime draws them, so they share only their distribution with PyTorch's."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from graphfix.language import Complex, Dim, Refusal, Tensor, full, op, rule, tensor

from ..common.dtypes import aten_type
from ..elementwise.casts import zeros_like
from ..elementwise.complex import AnyTensor
from .factories import zeros


@rule("aten::rand_like")
def rand_like(x: AnyTensor, dtype: int | None = None, *options: object) -> AnyTensor:
    """RandomUniformLike, for each half."""
    return _drawn(op.RandomUniformLike, zeros_like(x, dtype))


@rule("aten::randn_like")
def randn_like(x: AnyTensor, dtype: int | None = None, *options: object) -> AnyTensor:
    """RandomNormalLike. The halves of a complex value share a variance of 1."""
    normal = _drawn(op.RandomNormalLike, zeros_like(x, dtype))
    return normal * math.sqrt(0.5) if isinstance(normal, Complex) else normal


@rule("aten::rand")
def rand(size: Sequence[Dim], dtype: int | None = None, *options: object) -> AnyTensor:
    """`rand_like` of zeros."""
    return rand_like(zeros(size, dtype))


@rule("aten::randn")
def randn(size: Sequence[Dim], dtype: int | None = None, *options: object) -> AnyTensor:
    """`randn_like` of zeros."""
    return randn_like(zeros(size, dtype))


@rule("aten::bernoulli")
def bernoulli(x: Tensor, p: Tensor | float | None = None) -> Tensor:
    """Whether a uniform draw is below the probability. onnxruntime's Bernoulli gives the opposite."""
    return (op.RandomUniformLike(x.to(np.float32)) < (x if p is None else p)).to(x.dtype)


@rule("aten::randint")
def randint(first: Dim, second: Tensor, *rest: Tensor | None) -> Tensor:
    """A uniform draw, rounded down. The arguments are `high, size` or `low, high, size`."""
    low, high, (size, dtype, *_) = (0, first, (second, *rest)) if second.ndim else (first, second, rest)
    if size is None:
        raise Refusal("it has no `size`")
    uniform = op.RandomUniformLike(full(list(size), 0, np.float32))
    return op.Floor(uniform * (high - low) + low).to(np.int64 if dtype is None else aten_type(int(dtype)))


@rule("aten::normal")
def normal(a: Tensor | float, b: Tensor | float, c: Tensor | float | None = None, *options: object) -> Tensor:
    """A scaled normal draw. The arguments are `mean, std`, perhaps with a `size`, or `x, mean, std`."""
    std: Tensor | float
    if isinstance(c, float):
        like, mean, std = tensor(a), b, c
    else:
        like, mean, std = tensor(a) + b if c is None else full(list(c), 0, np.float32), a, b
        if len(options) > 1 and isinstance(dtype := options[1], Tensor):
            like = like.to(aten_type(int(dtype)))
    return op.RandomNormalLike(like) * std + mean


def _drawn(draw: Callable[[Tensor], Tensor], like: AnyTensor) -> AnyTensor:
    return Complex.from_packed(draw(like.packed())) if isinstance(like, Complex) else draw(like)
