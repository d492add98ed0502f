"""Sums and products with logarithms, and the logistic function."""

import math

import numpy as np

from graphfix.language import Complex, Tensor, maximum, minimum, op, rule, where

from ..common.floats import floating, log_one_plus
from .complex import AnyTensor
from .elementary import exp


@rule("aten::logaddexp")
@floating
def logaddexp(a: Tensor, b: Tensor) -> Tensor:
    """The larger, plus `log1p` of the other's share."""
    return maximum(a, b) + log_one_plus(op.Exp(-_distance(a, b)))


@rule("aten::logaddexp2")
@floating
def logaddexp2(a: Tensor, b: Tensor) -> Tensor:
    """`logaddexp` to the base 2."""
    return maximum(a, b) + log_one_plus(0.5 ** _distance(a, b)) / math.log(2)


@rule("aten::xlogy", "aten::special_xlogy")
@floating
def xlogy(x: Tensor, y: Tensor) -> Tensor:
    """x · log(y), and 0 where x is 0."""
    return where((x == 0) & ~op.IsNaN(y), 0, x * op.Log(y))


@rule("aten::special_xlog1py")
@floating
def xlog1py(x: Tensor, y: Tensor) -> Tensor:
    """x · log1p(y), and 0 where x is 0."""
    return where((x == 0) & ~op.IsNaN(y), 0, x * log_one_plus(y))


@rule("aten::special_entr")
@floating
def entr(x: Tensor) -> Tensor:
    """-x · log(x), and -∞ below 0."""
    return where(x < 0, -np.inf, xlogy(-x, x))


@rule("aten::sigmoid", "aten::special_expit", "Sigmoid")
@floating
def sigmoid(z: AnyTensor) -> AnyTensor:
    """1 / (1 + exp(-x)), which keeps the small results that onnxruntime's Sigmoid rounds away."""
    if isinstance(z, Tensor):
        return 1 / (1 + op.Exp(-z))
    # On the left it is exp(z) / (1 + exp(z)), so that no power overflows.
    left = z.real < 0
    power = Complex.of(exp(z * where(left, 1, -1)))
    return Complex(where(left, power.real, 1), where(left, power.imag, 0)) / (1 + power)


@rule("aten::log_sigmoid")
@floating
def log_sigmoid(x: Tensor) -> Tensor:
    """min(x, 0) - log1p(exp(-|x|))."""
    return minimum(x, 0) - log_one_plus(op.Exp(-abs(x)))


@rule("aten::logit", "aten::special_logit")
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
