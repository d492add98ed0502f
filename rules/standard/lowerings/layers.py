"""Activations, norms and matrix products."""

import numpy as np

from graphfix.language import Tensor, check, derived, lowering, minimum, op, where

from ...common.constraints import Positive
from ...common.floats import floating, widened
from ...tensors.shapes import volume
from ..windows import Images


@lowering("Relu")
def relu_by_clip(x: Tensor) -> Tensor:
    """A Clip."""
    return op.Clip(x, 0, np.inf if x.is_floating else None)


@lowering("Relu", cost=3)
def relu_by_where(x: Tensor) -> Tensor:
    """A Where."""
    return where(x < 0, 0, x)


@lowering("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    """The positive part, plus the negative part scaled."""
    return op.Relu(x) + op.Relu(-x) * -alpha


@lowering("PRelu")
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor | None:
    """The positive part, plus the negative part scaled."""
    return op.Relu(x) + op.Relu(-x) * -slope if x.is_floating else None


@lowering("Elu")
def elu(x: Tensor, *, alpha: float = 1) -> Tensor:
    """The positive part, plus the Exp of the negative part, less 1."""
    return op.Relu(x) + (op.Exp(minimum(x, 0)) - 1) * alpha


@lowering("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Tensor:
    """An Elu, scaled."""
    return op.Elu(x, alpha=alpha) * gamma


@lowering("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    """A Clip of a line."""
    return op.Clip(x * alpha + beta, 0, 1)


@lowering("InstanceNormalization")
@floating
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    """x less its mean, over the root of its variance."""
    check(x.ndim > 2, "`x` must have rank 3 or more")
    axes = range(2, x.ndim)
    centred = x - x.mean(*axes, keepdim=True)
    scale, bias = (y.unsqueeze(*range(1, x.ndim - 1)) for y in (scale, bias))
    return centred * (scale / op.Sqrt((centred * centred).mean(*axes, keepdim=True) + epsilon)) + bias


@lowering("LpNormalization")
@floating
def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    """x over its norm, or 0 where that is 0."""
    check(p in (1, 2), "`p` must be 1 or 2")
    norm = abs(x).sum(axis, keepdim=True) if p == 1 else op.Sqrt((x * x).sum(axis, keepdim=True))
    return x / (norm + (norm == 0).to(x.dtype))


@lowering("LRN")
def local_response_norm(
    x: Images, *, size: Positive, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> Tensor:
    """An AveragePool of the squares, along the channels."""
    wide = widened(x)
    squares = (wide * wide).reshape(x.shape[0], 1, x.shape[1], volume(x.shape[2:]))
    pads = [(size - 1) // 2, 0, size // 2, 0]
    means = op.AveragePool(squares, kernel_shape=[size, 1], pads=pads, count_include_pad=1)
    return (wide / (means.reshape(*x.shape) * alpha + bias) ** beta).to(x.dtype)


@lowering("MatMul")
def matmul_by_gemm(a: Tensor, b: Tensor) -> Tensor | None:
    """With a matrix of floats, a Gemm of all the rows."""
    if b.ndim != 2 or not b.is_floating:
        return None
    return op.Gemm(a.reshape(volume(a.shape[:-1]), a.shape[-1]), b).reshape(*a.shape[:-1], b.shape[1])


@lowering("MatMul", cost=3)
def matmul_by_einsum(a: Tensor, b: Tensor) -> Tensor:
    """An Einsum."""
    x, y = _as_matrices(a, b)
    x, y = (z.unsqueeze(*range(max(x.ndim, y.ndim) - z.ndim)) for z in (x, y))
    return _as_given(op.Einsum(x, y, equation="...ij,...jk->...ik"), a, b)


@lowering("MatMul", cost=4)
def matmul_by_conv(a: Tensor, b: Tensor) -> Tensor | None:
    """With a constant matrix, a Conv of images of one pixel."""
    kernel = derived(lambda b: b.T[:, :, None, None], b) if b.ndim == 2 and b.is_floating else None
    if kernel is None:
        return None
    pixels = a.reshape(volume(a.shape[:-1]), a.shape[-1], 1, 1)
    return op.Conv(pixels, kernel, kernel_shape=[1, 1]).reshape(*a.shape[:-1], b.shape[1])


@lowering("MatMul", cost=12)
def matmul_by_sums(a: Tensor, b: Tensor) -> Tensor:
    """The ReduceSum of all the products, which it holds in memory at once."""
    x, y = _as_matrices(a, b)
    return _as_given((x.unsqueeze(-1) * y.unsqueeze(-3)).sum(-2), a, b)


def _as_matrices(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    return a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b


def _as_given(product: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return product.squeeze(*[-2] * (a.ndim == 1), *[-1] * (b.ndim == 1))
