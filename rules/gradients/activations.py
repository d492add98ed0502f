"""Gradients of activations. At a kink and at NaN they take the side that PyTorch takes."""

import math
from typing import Literal

from graphfix.language import Tensor, cat, op, rule, where

from ..common.floats import floating
from ..elementwise.logarithms import log_sigmoid
from ..special.error import erf


@rule("aten::threshold_backward.default")
def threshold_backward(grad: Tensor, self: Tensor, threshold: float) -> Tensor:
    """The gradient, above the threshold."""
    return where(self <= threshold, 0, grad)


@rule("aten::hardtanh_backward.default")
def hardtanh_backward(grad: Tensor, self: Tensor, min_val: float, max_val: float) -> Tensor:
    """The gradient, between the bounds."""
    return where((self > min_val) & (self < max_val), grad, 0)


@rule("aten::hardshrink_backward.default", "aten::softshrink_backward.default")
def shrink_backward(grad: Tensor, self: Tensor, lambd: float) -> Tensor:
    """The gradient, outside the band around 0."""
    return where(abs(self) > lambd, grad, 0)


@rule("aten::hardsigmoid_backward.default")
def hardsigmoid_backward(grad: Tensor, self: Tensor) -> Tensor:
    """A sixth of the gradient, between -3 and 3."""
    return where(abs(self) < 3, grad / 6, 0)


@rule("aten::hardswish_backward.default")
def hardswish_backward(grad: Tensor, self: Tensor) -> Tensor:
    """A slope of 0, of x / 3 + 1/2, or of 1."""
    return where(self > -3, where(self < 3, grad * (self / 3 + 0.5), grad), 0)


@rule("aten::leaky_relu_backward.default")
def leaky_relu_backward(grad: Tensor, self: Tensor, negative_slope: float, self_is_result: bool) -> Tensor:
    """A slope of 1, or the negative one."""
    return where(self > 0, grad, grad * negative_slope)


@rule("aten::_prelu_kernel_backward.default")
def prelu_backward(grad: Tensor, self: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """`leaky_relu_backward`, and the weight's gradient for each element."""
    return where(self > 0, grad, grad * weight), where(self > 0, 0, grad * self)


@rule("aten::elu_backward.default")
@floating
def elu_backward(
    grad: Tensor, alpha: float, scale: float, input_scale: float, is_result: bool, self_or_result: Tensor
) -> Tensor:
    """Below 0 the slope is the exponential, which the result holds already."""
    x = self_or_result
    power = x + alpha * scale if is_result else alpha * scale * op.Exp(x * input_scale)
    return grad * where(x > 0, scale, power * input_scale)


@rule("aten::sigmoid_backward.default")
def sigmoid_backward(grad: Tensor, output: Tensor) -> Tensor:
    """A slope of y (1 - y)."""
    return grad * (1 - output) * output


@rule("aten::tanh_backward.default")
def tanh_backward(grad: Tensor, output: Tensor) -> Tensor:
    """A slope of 1 - y * y."""
    return grad * (1 - output * output)


@rule("aten::log_sigmoid_backward.default")
@floating
def log_sigmoid_backward(grad: Tensor, self: Tensor, buffer: Tensor | None) -> Tensor:
    """A slope of sigmoid(-x)."""
    return grad * _logistic(-self)


@rule("aten::softplus_backward.default")
@floating
def softplus_backward(grad: Tensor, self: Tensor, beta: float, threshold: float) -> Tensor:
    """A slope of sigmoid(beta x), and of 1 above the threshold."""
    return where(self * beta > threshold, grad, grad * _logistic(self * beta))


@rule("aten::silu_backward.default")
@floating
def silu_backward(grad: Tensor, self: Tensor) -> Tensor:
    """The product rule on x sigmoid(x)."""
    gate = _logistic(self)
    return grad * gate * (1 + self * (1 - gate))


@rule("aten::mish_backward.default")
@floating
def mish_backward(grad: Tensor, self: Tensor) -> Tensor:
    """The product rule on x tanh(softplus(x))."""
    gate = op.Tanh(-log_sigmoid(-self))
    return grad * (gate + self * _logistic(self) * (1 - gate * gate))


@rule("aten::gelu_backward.default")
@floating
def gelu_backward(grad: Tensor, self: Tensor, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """The normal distribution function, plus x times its density."""
    x, square = self, self * self
    if approximate == "none":
        return grad * ((erf(x / math.sqrt(2)) + 1) / 2 + x * op.Exp(square / -2) / math.sqrt(2 * math.pi))
    factor = math.sqrt(2 / math.pi)
    gate = op.Tanh(factor * x * (1 + 0.044715 * square))
    return grad * (1 + gate + x * (1 - gate * gate) * factor * (1 + 3 * 0.044715 * square)) / 2


@rule("aten::glu_backward.default")
@floating
def glu_backward(grad: Tensor, self: Tensor, dim: int) -> Tensor:
    """The product rule on the two halves."""
    half = grad.shape[grad.axis(dim)]
    values, gate = self.narrow(dim, 0, half), _logistic(self.narrow(dim, half, half))
    return cat([grad * gate, sigmoid_backward(grad * values, gate)], dim)


@rule("aten::_softmax_backward_data.default")
@floating
def softmax_backward(grad: Tensor, output: Tensor, dim: int, input_dtype: int) -> Tensor:
    """y (g - sum(g y))."""
    return output * (grad - _total(grad * output, dim))


@rule("aten::_log_softmax_backward_data.default")
@floating
def log_softmax_backward(grad: Tensor, output: Tensor, dim: int, input_dtype: int) -> Tensor:
    """g - exp(y) sum(g)."""
    return grad - op.Exp(output) * _total(grad, dim)


def _total(x: Tensor, dim: int) -> Tensor:
    return x.sum(dim, keepdim=True) if x.ndim else x


def _logistic(x: Tensor) -> Tensor:
    """onnxruntime's Sigmoid has an absolute error, which a small slope cannot take."""
    return 1 / (1 + op.Exp(-x))
