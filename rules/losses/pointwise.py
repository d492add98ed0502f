"""Losses that compare each element with its own target."""

import math

from graphfix.language import Tensor, maximum, minimum, op, rule, where

from ..common.checks import check_broadcasts
from ..common.floats import floating, log_one_plus
from ..elementwise.arithmetic import mul, neg, sub
from ..elementwise.complex import AnyTensor
from ..elementwise.logarithms import log_sigmoid, xlogy
from .reduction import MEAN, Reduction, reduced

_LEAST_LOG = -100


@rule("aten::l1_loss.default")
@floating
def l1_loss(x: AnyTensor, target: AnyTensor, reduction: Reduction = MEAN) -> Tensor:
    """The distance."""
    return reduced(abs(x - target), reduction)


@rule("aten::mse_loss.default")
@floating
def mse_loss(x: Tensor, target: Tensor, reduction: Reduction = MEAN) -> Tensor:
    """The squared distance."""
    return reduced((x - target) * (x - target), reduction)


@rule("aten::huber_loss.default")
@floating
def huber_loss(x: Tensor, target: Tensor, reduction: Reduction = MEAN, delta: float = 1) -> Tensor:
    """A parabola up to `delta`, and its tangent from there."""
    distance = abs(x - target)
    slope = minimum(distance, delta)
    return reduced(slope * (distance - slope / 2), reduction)


@rule("aten::smooth_l1_loss.default")
@floating
def smooth_l1_loss(x: Tensor, target: Tensor, reduction: Reduction = MEAN, beta: float = 1) -> Tensor:
    """`huber_loss`, scaled to a slope of 1."""
    distance = abs(x - target)
    bend = minimum(distance, beta)
    return reduced(bend / beta * (distance - bend / 2) if beta else distance, reduction)


@rule("aten::binary_cross_entropy.default")
@floating
def binary_cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: Reduction = MEAN
) -> Tensor:
    """The logarithms of both outcomes, each at least -100, weighed by the target."""
    losses = (target - 1) * maximum(log_one_plus(-x), _LEAST_LOG) - target * maximum(op.Log(x), _LEAST_LOG)
    return reduced(losses if weight is None else losses * weight, reduction)


@rule("aten::binary_cross_entropy_with_logits.default")
@floating
def binary_cross_entropy_with_logits(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: Reduction = MEAN,
) -> Tensor:
    """By `log_sigmoid`, so that a confident logit stays finite."""
    gain = log_sigmoid(x) if pos_weight is None else log_sigmoid(x) * ((pos_weight - 1) * target + 1)
    losses = (1 - target) * x - gain
    return reduced(losses if weight is None else losses * weight, reduction)


@rule("aten::kl_div.default")
@floating
def kl_div(x: Tensor, target: Tensor, reduction: Reduction = MEAN, log_target: bool = False) -> Tensor:
    """The difference of the logarithms, weighed by the target."""
    return reduced(
        op.Exp(target) * (target - x) if log_target else xlogy(target, target) - target * x, reduction
    )


@rule("aten::poisson_nll_loss.default")
@floating
def poisson_nll_loss(
    x: Tensor, target: Tensor, log_input: bool, full: bool, eps: float, reduction: Reduction
) -> Tensor:
    """The rate less the target times its logarithm, and Stirling's term if `full`."""
    losses = op.Exp(x) - target * x if log_input else x - target * op.Log(x + eps)
    if full:
        losses += where(target <= 1, 0, target * op.Log(target) - target + op.Log(2 * math.pi * target) / 2)
    return reduced(losses, reduction)


@rule("aten::soft_margin_loss.default")
@floating
def soft_margin_loss(x: Tensor, target: Tensor, reduction: Reduction = MEAN) -> Tensor:
    """log1p(exp(-target * x))."""
    check_broadcasts(target.shape, x.shape, "the target must not be larger than the input")
    return reduced(log_one_plus(op.Exp(-target * x)), reduction)


@rule("aten::hinge_embedding_loss.default")
@floating
def hinge_embedding_loss(x: Tensor, target: Tensor, margin: float = 1, reduction: Reduction = MEAN) -> Tensor:
    """The input where the target is 1, and what it lacks of the margin where that is -1."""
    return reduced(where(target == 1, 0, maximum(margin - x, 0)) + where(target == -1, 0, x), reduction)


@rule("aten::margin_ranking_loss.default")
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, reduction: Reduction = MEAN
) -> Tensor:
    """What the signed difference lacks of the margin."""
    lead = mul(neg(target), sub(input1, input2))  # Integers wrap round before they become floats.
    return _hinge(lead, margin, reduction)


@floating
def _hinge(x: Tensor, margin: float, reduction: Reduction) -> Tensor:
    return reduced(maximum(x + margin, 0), reduction)
