"""Losses on the distances between vectors, which lie along the last axis."""

from typing import cast

from graphfix.language import Tensor, maximum, minimum, op, promote, rule, where

from ..common.dtypes import working_type
from ..common.floats import floating, widened
from ..elementwise.arithmetic import mul, sub
from ..elementwise.complex import AnyTensor
from ..reducing.norms import vector_norm
from ..reducing.reductions import sum_
from .reduction import MEAN, Reduction, reduced

_COSINE_EPSILON = 1e-12


@rule("aten::cosine_embedding_loss.default")
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, reduction: Reduction = MEAN
) -> Tensor:
    """1 less the cosine where the target is 1, and its excess over the margin where that is -1."""
    dtype = promote(input1, input2, floating=True)[0].dtype

    def dot(a: Tensor, b: Tensor) -> Tensor:
        """Integers wrap round before they become floats."""
        products = mul(*(widened(x) if x.is_floating else x for x in (a, b)))
        return cast(Tensor, sum_(products, [-1])).to(working_type(dtype))

    squares = (dot(input1, input1) + _COSINE_EPSILON) * (dot(input2, input2) + _COSINE_EPSILON)
    cosine = dot(input1, input2) / op.Sqrt(squares)
    losses = where(target == 1, 1 - cosine, where(target == -1, maximum(cosine - margin, 0), 0))
    return reduced(losses, reduction).to(dtype)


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
