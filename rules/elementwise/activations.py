"""Activations: the standard node, and a formula where the opset or the runtimes lack that.

The formulas of Gelu, Swish and HardSwish are spelt node for node as runtimes look for them, to fuse them.
"""

import math
from typing import Literal, cast

import numpy as np

from graphfix.language import Tensor, check, full, maximum, minimum, op, rule, tensor, where

from ..common.floats import clip, exp_less_one, floating, widened
from ..layers.kernels import has_kernel, precise
from ..special.error import erf
from .logarithms import log_sigmoid, logistic

_Approximation = Literal["none", "tanh"]

_SELU = 1.6732632423543772, 1.0507009873554805
_LINEAR_FROM = 17  # From here on, softplus(x) rounds to x in float32.


@rule("aten::relu.default")
def relu(x: Tensor) -> Tensor:
    """One Relu, or of integers a maximum."""
    return op.Relu(x) if x.is_floating else standard_relu(x)


@rule("aten::hardtanh.default")
def hardtanh(x: Tensor, min_val: Tensor | int | float = -1, max_val: Tensor | int | float = 1) -> Tensor:
    """One Clip, or of integers and float64 a maximum and a minimum."""
    wide = x if x.is_floating else widened(x)
    least, most = (tensor(bound, wide.dtype) for bound in (min_val, max_val))
    return op.Clip(x, least, most) if has_kernel(x) else minimum(maximum(wide, least), most).to(x.dtype)


@rule("aten::relu6.default")
def relu6(x: Tensor) -> Tensor:
    """`hardtanh` from 0 to 6."""
    return hardtanh(x, 0, 6)


@rule("aten::leaky_relu.default")
def leaky_relu(x: Tensor, negative_slope: Tensor | int | float = 0.01) -> Tensor:
    """One LeakyRelu."""
    if isinstance(negative_slope, Tensor) or not has_kernel(x):
        return prelu_kernel(x, tensor(negative_slope, x.dtype))
    return op.LeakyRelu(x, alpha=float(negative_slope))


@rule("aten::prelu.default")
def prelu(x: Tensor, weight: Tensor) -> Tensor:
    """One PRelu, with a slope for each channel or one for all."""
    by_channel = weight.ndim == 1 and x.ndim > 1
    return prelu_kernel(x, weight.unsqueeze(*range(1, x.ndim - 1)) if by_channel else weight.reshape())


@rule("aten::_prelu_kernel.default")
def prelu_kernel(x: Tensor, weight: Tensor) -> Tensor:
    """One PRelu."""
    return op.PRelu(x, weight) if has_kernel(x) else where(x > 0, x, x * weight)


@rule("aten::rrelu.default", "aten::rrelu_with_noise.default", "aten::rrelu_with_noise_functional.default")
def rrelu(
    x: Tensor, noise: Tensor | None = None, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> tuple[Tensor, Tensor | None]:
    """`leaky_relu` with the mean slope, or in training with a random one for each element."""
    if not training:
        return leaky_relu(x, (lower + upper) / 2), noise
    drawn = op.RandomUniformLike(full(x.shape, 0, np.float32), low=lower, high=upper)
    slopes = where(x > 0, 1, drawn).to(x.dtype)
    return x * slopes, slopes


@rule("aten::elu.default")
def elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    """One Elu or Selu."""
    if input_scale != 1 or not has_kernel(x):
        return _elu(x, alpha, scale, input_scale)
    return op.Elu(x, alpha=alpha) if scale == 1 else op.Selu(x, alpha=alpha, gamma=scale)


@rule("aten::selu.default")
def selu(x: Tensor) -> Tensor:
    """One Selu."""
    return elu(x, *_SELU)


@rule("aten::celu.default")
def celu(x: Tensor, alpha: float = 1) -> Tensor:
    """One Celu."""
    check(alpha != 0, "`alpha` must not be 0")
    return op.Celu(x, alpha=alpha) if has_kernel(x) and alpha > 0 else standard_celu(x, alpha)


@rule("aten::gelu.default")
def gelu(x: Tensor, approximate: _Approximation = "none") -> Tensor:
    """One Gelu, or below opset 20 its formula."""
    return op.Gelu(x, approximate=approximate) if has_kernel(x) else standard_gelu(x, approximate=approximate)


@rule("aten::silu.default")
def silu(x: Tensor) -> Tensor:
    """The input times its Sigmoid, which more runtimes fuse than have Swish."""
    return swish(x)


@rule("aten::mish.default")
def mish(x: Tensor) -> Tensor:
    """One Mish, or below opset 18 its formula."""
    return op.Mish(x) if has_kernel(x) else standard_mish(x)


@rule("aten::hardsigmoid.default")
def hardsigmoid(x: Tensor) -> Tensor:
    """One HardSigmoid."""
    return op.HardSigmoid(x, alpha=1 / 6, beta=0.5) if has_kernel(x) else clip(x + 3, 0, 6) / 6


@rule("aten::hardswish.default")
def hardswish(x: Tensor) -> Tensor:
    """One HardSwish, or below opset 14 its formula."""
    return op.HardSwish(x) if has_kernel(x) else standard_hard_swish(x)


@rule("aten::softplus.default")
def softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    """One Softplus. With other arguments, its formula, and the input itself above the threshold."""
    is_standard = has_kernel(x) and beta == 1 and threshold >= _LINEAR_FROM
    return op.Softplus(x) if is_standard else _softplus(x, beta, threshold)


@rule("aten::log_sigmoid_forward.default")
def log_sigmoid_forward(x: Tensor) -> tuple[Tensor, Tensor]:
    """`log_sigmoid`, and the power that the backward pass reuses."""
    return log_sigmoid(x), op.Exp(-abs(x))


@rule("aten::glu.default")
def glu(x: Tensor, dim: int = -1) -> Tensor:
    """The first half times the Sigmoid of the second."""
    length = x.shape[x.axis(dim)]
    check(length % 2 == 0, "the axis `dim` must have an even length")
    values, gates = op.Split(x, axis=x.axis(dim), num_outputs=2, outputs=2)
    return values * _gate(gates)


@rule("aten::hardshrink.default")
@floating
def hardshrink(x: Tensor, lambd: float = 0.5) -> Tensor:
    """Zero up to `lambd` from zero. Shrink would also make zero of a NaN."""
    return where(abs(x) <= lambd, 0, x)


@rule("aten::softshrink.default")
@floating
def softshrink(x: Tensor, lambd: float = 0.5) -> Tensor:
    """What a clip to `lambd` from zero cuts off."""
    check(lambd >= 0, "`lambd` must be at least 0")
    return x - hardtanh(x, -lambd, lambd)


@rule("Relu")
def standard_relu(x: Tensor) -> Tensor:
    """A maximum, which old opsets have for more types."""
    return maximum(widened(x), 0).to(x.dtype)


@rule("Celu")
def standard_celu(x: Tensor, alpha: float = 1) -> Tensor:
    """The positive part, plus a scaled `expm1` of the negative part."""
    return _elu(x, alpha, 1, 1 / alpha if alpha else math.inf)


@rule("Softplus")
@floating
def standard_softplus(x: Tensor) -> Tensor:
    """`log_sigmoid`, turned round."""
    return -log_sigmoid(-x)


@rule("Mish")
@floating
def standard_mish(x: Tensor) -> Tensor:
    """x * tanh(softplus(x))."""
    return x * op.Tanh(op.Softplus(x) if has_kernel(x) else standard_softplus(x))


@rule("Gelu")
def standard_gelu(x: Tensor, *, approximate: _Approximation = "none") -> Tensor:
    """By Erf, or by Tanh of a cubic."""
    wide = precise(x)
    if approximate == "tanh":
        curve = op.Tanh((wide + wide**3 * 0.044715) * math.sqrt(2 / math.pi))
        return (wide * 0.5 * (curve + 1)).to(x.dtype)
    curve = (op.Erf if has_kernel(wide) else erf)(wide / math.sqrt(2))
    return (wide * (curve + 1) * 0.5).to(x.dtype)


@rule("HardSwish")
def standard_hard_swish(x: Tensor) -> Tensor:
    """The input times its HardSigmoid."""
    return (precise(x) * hardsigmoid(precise(x))).to(x.dtype)


@rule("Swish")
def swish(x: Tensor, *, alpha: float = 1) -> Tensor:
    """The input times the logistic function."""
    wide = precise(x)
    return (wide * _gate(wide if alpha == 1 else wide * alpha)).to(x.dtype)


@floating
def _softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    return where(x * beta > threshold, x, standard_softplus(x * beta) / beta)


@floating
def _elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    y = maximum(x, 0) + alpha * exp_less_one(minimum(x, 0) * input_scale)
    return y if scale == 1 else y * scale


def _gate(x: Tensor) -> Tensor:
    return cast(Tensor, logistic(x))
