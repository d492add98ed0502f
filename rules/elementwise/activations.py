"""Activations that old opsets lack, or that the exporter writes inexactly."""

import math
from typing import Literal

from graphfix.language import Tensor, maximum, minimum, op, rule, where

from ..common.floats import clip, exp_less_one, floating, widened
from ..special.error import erf
from .logarithms import log_sigmoid


@rule("aten::relu.default", "Relu")
def relu(x: Tensor) -> Tensor:
    """A maximum, which old opsets have for more types."""
    return maximum(widened(x), 0).to(x.dtype)


@rule("aten::celu.default", "Celu")
@floating
def celu(x: Tensor, alpha: float = 1) -> Tensor:
    """The positive part, plus a scaled `expm1` of the negative part."""
    return maximum(x, 0) + alpha * exp_less_one(minimum(x, 0) / alpha)


@rule("aten::softplus.default")
@floating
def softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    """`log_sigmoid`, turned round, and the input itself above the threshold."""
    return where(x * beta > threshold, x, log_sigmoid(x * -beta) / -beta)


@rule("Mish")
@floating
def mish(x: Tensor) -> Tensor:
    """x * tanh(softplus(x))."""
    return x * op.Tanh(-log_sigmoid(-x))


@rule("Gelu")
@floating
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """By Erf, or by Tanh of a cubic."""
    if approximate == "none":
        return x * (erf(x / math.sqrt(2)) + 1) * 0.5
    return x * (op.Tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)) + 1) * 0.5


@rule("HardSwish")
@floating
def hard_swish(x: Tensor) -> Tensor:
    """The input times a clipped line."""
    return x * clip(x / 6 + 0.5, 0, 1)


@rule("Swish")
@floating
def swish(x: Tensor, *, alpha: float = 1) -> Tensor:
    """The input times the logistic function."""
    return x / (1 + op.Exp(x * -alpha))
