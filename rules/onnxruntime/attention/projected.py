"""Attention that computes its own queries, keys and values."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np

from graphfix.language import Tensor, check, op, rule, stack, surely

from ...common.checks import check_if_known
from ...common.constraints import Positive, length, rank
from ..activations import biased
from .heads import Heads, Tokens
from .masks import Mask
from .multi_head import multi_head_attention, parts

_Past: TypeAlias = Annotated[Tensor, rank(5)]
"""The keys and the values, stacked."""
_Weights: TypeAlias = Annotated[Tensor, rank(2)]
_Bias: TypeAlias = Annotated[Tensor, rank(1)]


@rule("com.microsoft::Attention")
def attention(
    x: Tokens,
    weights: _Weights,
    bias: _Bias | None = None,
    mask: Mask | None = None,
    past: _Past | None = None,
    attention_bias: Heads | None = None,
    past_length: Tensor | None = None,
    *,
    num_heads: Positive,
    qkv_hidden_sizes: Annotated[Sequence[Positive], length(3)] | None = None,
    scale: float = 0,
    mask_filter_value: float = -10000,
    unidirectional: bool = False,
    past_present_share_buffer: bool = False,
    do_rotary: bool = False,
    rotary_embedding_dim: int = 0,
) -> tuple[Tensor, Tensor | None]:
    """One MatMul for the queries, the keys and the values, and then as `MultiHeadAttention`.

    Limits: `do_rotary` and a mask of rank 4 are refused, as on onnxruntime's CPU.
    """
    check(not do_rotary, "`do_rotary` is set, which has no defined meaning outside CUDA's kernel")
    check(past_length is not None or not past_present_share_buffer, "a shared buffer needs its length")
    width = None
    if qkv_hidden_sizes is not None:
        width, of_keys, _ = qkv_hidden_sizes
        check(width == of_keys, "`qkv_hidden_sizes` must give the query and the key the same width")
        check_if_known(sum(qkv_hidden_sizes) == weights.shape[1], "`qkv_hidden_sizes` must fit the weights")
    return _self_attention(
        parts(biased(x @ weights, bias), width),
        mask,
        attention_bias,
        past,
        past_length if past_present_share_buffer else None,
        num_heads=num_heads,
        scale=scale,
        mask_filter_value=mask_filter_value,
        unidirectional=unidirectional,
    )


@rule("com.microsoft::QAttention")
def quantised_attention(
    x: Tokens,
    weights: _Weights,
    bias: _Bias,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Mask | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: _Past | None = None,
    *,
    num_heads: Positive,
    scale: float = 0,
    mask_filter_value: float = -10000,
    unidirectional: bool = False,
    past_present_share_buffer: bool = False,
    do_rotary: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """As `Attention`, with a MatMulInteger.

    Limits: `do_rotary` and `past_present_share_buffer` are refused.
    """
    check(not (do_rotary or past_present_share_buffer), "no kernel has `do_rotary` or a shared buffer")
    product = op.MatMulInteger(x, weights, x_zero, weight_zero).to(np.float32)
    projected = product * (x_scale.to(np.float32) * weight_scale.to(np.float32))
    return _self_attention(
        parts(projected.to(bias.dtype) + bias),
        mask,
        None,
        past,
        None,
        num_heads=num_heads,
        scale=scale,
        mask_filter_value=mask_filter_value,
        unidirectional=unidirectional,
    )


def _self_attention(
    operands: tuple[Tensor, Tensor, Tensor],
    mask: Tensor | None,
    bias: Tensor | None,
    past: Tensor | None,
    past_length: Tensor | None,
    **attributes: Any,
) -> tuple[Tensor, Tensor | None]:
    past_key, past_value = (None, None) if past is None else (past[0], past[1])
    y, k, v, _ = multi_head_attention(
        *operands, None, mask, bias, past_key, past_value, past_length, **attributes
    )
    differ = surely(k.shape[3] != v.shape[3])
    return y, None if differ else stack([k, v], 0)
