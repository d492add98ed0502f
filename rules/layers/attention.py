"""Scaled dot-product attention, and the kernels behind it."""

from typing import Annotated, TypeAlias

import numpy as np

from graphfix.language import Dim, Tensor, arange, check, op, rule, surely, tensor, where

from ..common.checks import check_broadcasts, check_if_known
from ..common.constraints import min_rank
from ..common.dtypes import working_type
from .dropout import dropout
from .softmax import all_hidden

_Tokens: TypeAlias = Annotated[Tensor, min_rank(2)]


@rule("aten::scaled_dot_product_attention.default")
def scaled_dot_product_attention(
    query: _Tokens,
    key: _Tokens,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: Tensor | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """softmax(query * key.T * scale + mask) * value, and zero where a query may see no key.

    Limits: all the scores are in memory at once.
    """
    return math_attention(query, key, value, attn_mask, dropout_p, is_causal, None, scale, enable_gqa)[0]


@rule("aten::_scaled_dot_product_attention_math.default")
def math_attention(
    query: _Tokens,
    key: _Tokens,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    dropout_mask: None = None,
    scale: Tensor | None = None,
    enable_gqa: bool = False,
) -> tuple[Tensor, Tensor]:
    """As `scaled_dot_product_attention`, with the weights."""
    if enable_gqa:
        check(min(query.ndim, key.ndim, value.ndim) >= 3, "`query`, `key` and `value` need an axis of heads")
        key, value = (shared_heads(x, query.shape[-3]) for x in (key, value))
    scores = scaled_scores(query, key, scale)
    bias = None
    if attn_mask is not None:
        bias = as_bias(attn_mask, scores) if attn_mask.dtype == bool else attn_mask.to(scores.dtype)
        # With too many keys, the product with the values fails by itself.
        check_broadcasts(
            attn_mask.shape[:-1], scores.shape[:-1], "the mask must not be larger than the scores"
        )
    if is_causal:
        causal = as_bias(arange(key.shape[-2]) <= arange(query.shape[-2])[:, None], scores)
        bias = causal if bias is None else bias + causal
    weights = op.Softmax(scores if bias is None else scores + bias, axis=-1)
    weights = dropout(weights, dropout_p, True)
    results = [weights @ value.to(scores.dtype), weights]
    if bias is not None and attn_mask is not None:
        results = zero_where_blind(bias, *results, only_hides=attn_mask.dtype == bool)
    return results[0].to(query.dtype), results[1].to(query.dtype)


@rule("aten::_scaled_dot_product_flash_attention_for_cpu.default")
def cpu_flash_attention(
    query: _Tokens,
    key: _Tokens,
    value: Tensor,
    dropout_p: float = 0,
    is_causal: bool = False,
    attn_mask: Tensor | None = None,
    scale: Tensor | None = None,
) -> Tensor:
    """As `scaled_dot_product_attention`.

    Limits: it gives only the first output; the others serve the backward pass.
    """
    return scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, scale, True)


@rule("aten::_scaled_dot_product_flash_attention.default")
def flash_attention(
    query: _Tokens,
    key: _Tokens,
    value: Tensor,
    dropout_p: float = 0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    scale: Tensor | None = None,
) -> Tensor:
    """As `scaled_dot_product_attention`.

    Limits: it gives only the first output; the others serve the backward pass.
    """
    if is_causal:  # This kernel aligns the mask differently.
        check(query.shape[-2] == key.shape[-2], "a causal kernel of the GPU needs as many queries as keys")
    return scaled_dot_product_attention(query, key, value, None, dropout_p, is_causal, scale, True)


@rule("aten::_scaled_dot_product_efficient_attention.default")
@rule("aten::_scaled_dot_product_cudnn_attention.default")
def efficient_attention(
    query: _Tokens,
    key: _Tokens,
    value: Tensor,
    attn_bias: Tensor | None,
    compute_log_sumexp: bool,
    dropout_p: float = 0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    scale: Tensor | None = None,
) -> Tensor:
    """As `scaled_dot_product_attention`.

    Limits: it gives only the first output; the others serve the backward pass.
    """
    return scaled_dot_product_attention(query, key, value, attn_bias, dropout_p, is_causal, scale, True)


def scaled_scores(query: Tensor, key: Tensor, scale: Tensor | None = None) -> Tensor:
    dtype = working_type(query.dtype)
    scale = 1 / op.Sqrt(tensor(query.shape[-1], dtype)) if scale is None else scale.to(dtype)
    return (query.to(dtype) * scale) @ key.to(dtype).transpose(-1, -2)


def as_bias(visible: Tensor, scores: Tensor) -> Tensor:
    """What to add to the scores, to hide the other keys."""
    return where(visible, tensor(0, scores.dtype), -np.inf)


def zero_where_blind(bias: Tensor, *results: Tensor, only_hides: bool = False) -> list[Tensor]:
    """The softmax of a query that sees no key is NaN. A bias that only hides keys is 0 or -inf."""
    blind = bias.amax(-1, keepdim=True) < 0 if only_hides else all_hidden(bias, -1)
    return [x if surely(~blind) else where(blind, 0, x) for x in results]


def shared_heads(x: Tensor, heads: Dim) -> Tensor:
    if surely(x.shape[-3] == heads):
        return x
    message = "the heads of `key` and `value` must divide those of `query`"
    check_if_known(x.shape[-3] > 0, message)
    check_if_known(heads % x.shape[-3] == 0, message)
    return x.take(arange(heads) // (heads // x.shape[-3]), -3)
