"""Activations: the standard node, and a formula where the opset or the runtimes lack that.

The formulas of Gelu, Swish and HardSwish are spelt node for node as runtimes look for them, to fuse them.
"""

import math
from typing import Literal

import numpy as np

from graphfix.language import Tensor, check, full, maximum, minimum, op, rule, tensor, where

from ..common.floats import clip, exp_less_one, floating, widened
from ..layers.kernels import has_kernel, runnable
from ..special.error import erf
from .logarithms import log_sigmoid

_Approximation = Literal["none", "tanh"]

_SELU = 1.6732632423543772, 1.0507009873554805
_LINEAR_FROM = 17  # From here on, softplus(x) rounds to x in float32.


@rule("aten::relu.default")
def relu(x: Tensor) -> Tensor:
    """One Relu, or of integers a maximum."""
    return op.Relu(runnable(x)).to(x.dtype) if x.is_floating else standard_relu(x)


@rule("aten::hardtanh.default")
def hardtanh(x: Tensor, min_val: Tensor | int | float = -1, max_val: Tensor | int | float = 1) -> Tensor:
    """One Clip, or of integers and float64 a maximum and a minimum."""
    wide = runnable(x) if x.is_floating else widened(x)
    least, most = (tensor(bound, wide.dtype) for bound in (min_val, max_val))
    y = op.Clip(wide, least, most) if has_kernel(wide) else minimum(maximum(wide, least), most)
    return y.to(x.dtype)


@rule("aten::relu6.default")
def relu6(x: Tensor) -> Tensor:
    """`hardtanh` from 0 to 6."""
    return hardtanh(x, 0, 6)


@rule("aten::leaky_relu.default")
def leaky_relu(x: Tensor, negative_slope: Tensor | int | float = 0.01) -> Tensor:
    """One LeakyRelu."""
    if isinstance(negative_slope, Tensor) or not has_kernel(runnable(x)):
        return prelu_kernel(x, tensor(negative_slope, runnable(x).dtype))
    return op.LeakyRelu(runnable(x), alpha=float(negative_slope)).to(x.dtype)


@rule("aten::prelu.default")
def prelu(x: Tensor, weight: Tensor) -> Tensor:
    """One PRelu, with a slope for each channel or one for all."""
    by_channel = weight.ndim == 1 and x.ndim > 1
    return prelu_kernel(x, weight.unsqueeze(*range(1, x.ndim - 1)) if by_channel else weight.reshape())


@rule("aten::_prelu_kernel.default")
def prelu_kernel(x: Tensor, weight: Tensor) -> Tensor:
    """One PRelu."""
    wide = runnable(x)
    slope = weight.to(wide.dtype)
    return (op.PRelu(wide, slope) if has_kernel(wide) else where(wide > 0, wide, wide * slope)).to(x.dtype)


@rule("aten::rrelu.default", "aten::rrelu_with_noise.default", "aten::rrelu_with_noise_functional.default")
def rrelu(
    x: Tensor, noise: Tensor | None = None, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> tuple[Tensor, Tensor | None]:
    """`leaky_relu` with the mean slope, or in training with a random one for each element."""
    if not training:
        return leaky_relu(x, (lower + upper) / 2), noise
    drawn = op.RandomUniformLike(full(x.shape, 0, np.float32), low=lower, high=upper)
    slopes = where(runnable(x) <= 0, drawn, 1).to(runnable(x).dtype)
    return (runnable(x) * slopes).to(x.dtype), slopes.to(x.dtype)


@rule("aten::elu.default")
def elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    """One Elu or Selu."""
    wide = runnable(x)
    if input_scale != 1 or not has_kernel(wide):
        return _elu(x, alpha, scale, input_scale)
    return (op.Elu(wide, alpha=alpha) if scale == 1 else op.Selu(wide, alpha=alpha, gamma=scale)).to(x.dtype)


@rule("aten::selu.default")
def selu(x: Tensor) -> Tensor:
    """One Selu."""
    return elu(x, *_SELU)


@rule("aten::celu.default")
def celu(x: Tensor, alpha: float = 1) -> Tensor:
    """One Celu."""
    check(alpha != 0, "`alpha` must not be 0")
    if x.dtype == np.float64 or alpha < 0:
        return standard_celu(x, alpha)
    return op.Celu(x.to(np.float32), alpha=alpha).to(x.dtype)


@rule("aten::gelu.default")
def gelu(x: Tensor, approximate: _Approximation = "none") -> Tensor:
    """One Gelu, or below opset 20 its formula."""
    function = op.Gelu if has_kernel(runnable(x)) else standard_gelu
    return function(runnable(x), approximate=approximate).to(x.dtype)


@rule("aten::silu.default")
def silu(x: Tensor) -> Tensor:
    """The input times its Sigmoid, which more runtimes fuse than have Swish."""
    return swish(x)


@rule("aten::mish.default")
def mish(x: Tensor) -> Tensor:
    """One Mish, or below opset 18 its formula."""
    return op.Mish(runnable(x)).to(x.dtype) if has_kernel(runnable(x)) else standard_mish(x)


@rule("aten::hardsigmoid.default")
def hardsigmoid(x: Tensor) -> Tensor:
    """One HardSigmoid."""
    if not has_kernel(runnable(x)):
        return clip(x + 3, 0, 6) / 6
    return op.HardSigmoid(runnable(x), alpha=1 / 6, beta=0.5).to(x.dtype)


@rule("aten::hardswish.default")
def hardswish(x: Tensor) -> Tensor:
    """One HardSwish, or below opset 14 its formula."""
    return op.HardSwish(runnable(x)).to(x.dtype) if has_kernel(runnable(x)) else standard_hard_swish(x)


@rule("aten::softplus.default")
def softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    """One Softplus, and the input itself above the threshold."""
    wide = runnable(x) if beta == 1 else x.to(np.promote_types(runnable(x).dtype, np.float32))
    scaled = wide * beta if beta != 1 else wide
    y = op.Softplus(scaled) if has_kernel(wide) else standard_softplus(scaled)
    y = y / beta if beta != 1 else y
    return (y if has_kernel(wide) and threshold >= _LINEAR_FROM else where(scaled > threshold, wide, y)).to(
        x.dtype
    )


@rule("aten::log_sigmoid_forward.default")
def log_sigmoid_forward(x: Tensor) -> tuple[Tensor, Tensor]:
    """`log_sigmoid`, and the power that the backward pass reuses."""
    return log_sigmoid(x), op.Exp(-abs(runnable(x))).to(x.dtype)


@rule("aten::glu.default")
def glu(x: Tensor, dim: int = -1) -> Tensor:
    """The first half times the Sigmoid of the second."""
    length = x.shape[x.axis(dim)]
    check(length % 2 == 0, "the axis `dim` must have an even length")
    values, gates = op.Split(runnable(x), axis=x.axis(dim), num_outputs=2, outputs=2)
    return (values * _logistic(gates)).to(x.dtype)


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
    wide = runnable(x)
    if approximate == "tanh":
        curve = op.Tanh((wide + wide**3 * 0.044715) * math.sqrt(2 / math.pi))
        return (wide * 0.5 * (curve + 1)).to(x.dtype)
    curve = (op.Erf if has_kernel(wide) else erf)(wide / math.sqrt(2))
    return (wide * (curve + 1) * 0.5).to(x.dtype)


@rule("HardSwish")
def standard_hard_swish(x: Tensor) -> Tensor:
    """The input times its HardSigmoid."""
    return (runnable(x) * hardsigmoid(runnable(x))).to(x.dtype)


@rule("Swish")
def swish(x: Tensor, *, alpha: float = 1) -> Tensor:
    """The input times the logistic function."""
    wide = runnable(x)
    return (wide * _logistic(wide if alpha == 1 else wide * alpha)).to(x.dtype)


@floating
def _elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    y = maximum(x, 0) + alpha * exp_less_one(minimum(x, 0) * input_scale)
    return y if scale == 1 else y * scale


def _logistic(x: Tensor) -> Tensor:
    return op.Sigmoid(x) if has_kernel(x) else 1 / (1 + op.Exp(-x))
