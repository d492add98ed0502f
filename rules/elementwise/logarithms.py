"""Sums and products with logarithms, and the logistic function."""

import math

import numpy as np

from graphfix.language import Complex, Tensor, maximum, minimum, op, rule, where

from ..common.floats import floating, log_one_plus
from ..layers.kernels import has_kernel
from .complex import AnyTensor
from .elementary import exp


@rule("aten::logaddexp.default")
@floating
def logaddexp(x: Tensor, other: Tensor) -> Tensor:
    """The larger, plus `log1p` of the other's share."""
    return maximum(x, other) + log_one_plus(op.Exp(-_distance(x, other)))


@rule("aten::logaddexp2.default")
@floating
def logaddexp2(x: Tensor, other: Tensor) -> Tensor:
    """`logaddexp` to the base 2."""
    return maximum(x, other) + log_one_plus(0.5 ** _distance(x, other)) / math.log(2)


@rule("aten::xlogy.Tensor", "aten::xlogy.Scalar_Other", "aten::xlogy.Scalar_Self")
@rule("aten::special_xlogy.default", "aten::special_xlogy.other_scalar", "aten::special_xlogy.self_scalar")
@floating
def xlogy(x: Tensor, other: Tensor) -> Tensor:
    """x * log(other), and 0 where x is 0."""
    return where((x == 0) & ~op.IsNaN(other), 0, x * op.Log(other))


@rule(
    "aten::special_xlog1py.default", "aten::special_xlog1py.other_scalar", "aten::special_xlog1py.self_scalar"
)
@floating
def xlog1py(x: Tensor, other: Tensor) -> Tensor:
    """x * log1p(other), and 0 where x is 0."""
    return where((x == 0) & ~op.IsNaN(other), 0, x * log_one_plus(other))


@rule("aten::special_entr.default")
@floating
def entr(x: Tensor) -> Tensor:
    """-x * log(x), and -inf below 0."""
    return where(x < 0, -np.inf, xlogy(-x, x))


@rule("aten::sigmoid.default", "aten::special_expit.default")
def logistic(z: AnyTensor) -> AnyTensor:
    """One Sigmoid, or of other types its formula."""
    return op.Sigmoid(z) if isinstance(z, Tensor) and has_kernel(z) else sigmoid(z)


@rule("Sigmoid")
@floating
def sigmoid(z: AnyTensor) -> AnyTensor:
    """1 / (1 + exp(-x)), which keeps the small results that onnxruntime's Sigmoid rounds away."""
    if isinstance(z, Tensor):
        return 1 / (1 + op.Exp(-z))
    # On the left it is exp(z) / (1 + exp(z)), so that no power overflows.
    left = z.real < 0
    power = Complex.of(exp(z * where(left, 1, -1)))
    return Complex(where(left, power.real, 1), where(left, power.imag, 0)) / (1 + power)


@rule("aten::log_sigmoid.default")
@floating
def log_sigmoid(x: Tensor) -> Tensor:
    """min(x, 0) - log1p(exp(-|x|))."""
    return minimum(x, 0) - log_one_plus(op.Exp(-abs(x)))


@rule("aten::logit.default", "aten::special_logit.default")
@floating
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    """The logarithm of the odds."""
    if eps is not None and eps >= 0:
        least = x.dtype.type(eps)
        x = where(x < least, least, minimum(x, 1 - least))
    return op.Log(x / (1 - x))


def _distance(a: Tensor, b: Tensor) -> Tensor:
    """0 between equal infinities."""
    return where(a == b, 0, abs(a - b))
