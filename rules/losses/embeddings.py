"""Losses on the distances between vectors, which lie along the last axis."""

from graphfix.language import Tensor, maximum, minimum, op, rule, where

from ..common.floats import floating
from ..elementwise.arithmetic import sub
from ..elementwise.complex import AnyTensor
from ..reducing.norms import vector_norm
from .reduction import MEAN, Reduction, reduced

_COSINE_EPSILON = 1e-12


@rule("aten::cosine_embedding_loss.default")
@floating
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, reduction: Reduction = MEAN
) -> Tensor:
    """1 less the cosine where the target is 1, and its excess over the margin where that is -1."""
    squares = ((input1 * input1).sum(-1) + _COSINE_EPSILON) * ((input2 * input2).sum(-1) + _COSINE_EPSILON)
    cosine = (input1 * input2).sum(-1) / op.Sqrt(squares)
    losses = where(target == 1, 1 - cosine, where(target == -1, maximum(cosine - margin, 0), 0))
    return reduced(losses, reduction)


@rule("aten::pairwise_distance.default")
def pairwise_distance(
    x1: AnyTensor, x2: AnyTensor, p: float = 2, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The norm of the difference, after `eps` is added to that."""
    return _length(sub(x1, x2), p, eps, keepdim)  # Integers wrap round before they become floats.


@rule("aten::triplet_margin_loss.default")
def triplet_margin_loss(
    anchor: AnyTensor,
    positive: AnyTensor,
    negative: AnyTensor,
    margin: float = 1,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: Reduction = MEAN,
) -> Tensor:
    """What the negative's extra distance lacks of the margin."""
    near, far = (pairwise_distance(anchor, other, p, eps) for other in (positive, negative))
    far = minimum(far, pairwise_distance(positive, negative, p, eps)) if swap else far
    return reduced(maximum(margin + near - far, 0), reduction)


@floating
def _length(offsets: AnyTensor, p: float, eps: float, keepdim: bool) -> Tensor:
    return vector_norm(offsets + eps, p, [-1], keepdim)
