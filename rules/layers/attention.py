"""Scaled dot-product attention, and the kernels behind it."""

from dataclasses import replace
from typing import Annotated, TypeAlias

from graphfix.language import Tensor, arange, check, has_operator, op, rule, surely, tensor, where

from ..attention.forms import Attention, above_lowest
from ..attention.heads import is_grouped, shared_heads
from ..attention.masks import as_bias, shape_of
from ..common.checks import check_broadcasts
from ..common.constraints import min_rank
from ..common.dtypes import working_type
from ..common.terms import number
from .dropout import dropout
from .softmax import all_hidden

_Tokens: TypeAlias = Annotated[Tensor, min_rank(2)]
_SMALLER_MASK = "the mask must not be larger than the scores"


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
    """Attention, or softmax(query * key.T * scale + mask) * value, with zero where a query sees no key.

    Limits: all the scores are in memory at once, unless the queries are split into blocks.
    """
    y = None if dropout_p else _fused(query, key, value, attn_mask, is_causal, scale, enable_gqa)
    if y is not None:
        return y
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
        check_broadcasts(shape_of(attn_mask)[:-1], scores.shape[:-1], _SMALLER_MASK)
    if is_causal:
        causal = _causal_bias(scores, key)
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


def _fused(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: Tensor | None,
    enable_gqa: bool,
) -> Tensor | None:
    """One Attention, in the working type: onnxruntime's half kernel rounds the scores, unlike PyTorch's."""
    if not has_operator("Attention") or not query.ndim == key.ndim == value.ndim in (3, 4):
        return None
    if not query.is_floating or (mask is not None and mask.ndim > query.ndim):
        return None
    # With three axes, the first may be one of heads.
    q, k, v = (x.to(working_type(query.dtype)).unsqueeze(*range(4 - x.ndim)) for x in (query, key, value))
    if not (enable_gqa and is_grouped(q, k) and surely(k.shape[1] == v.shape[1])):
        if enable_gqa:
            k, v = (shared_heads(x, q.shape[1]) for x in (k, v))
        elif any(is_grouped(q, x) and x.shape[1] != 1 for x in (k, v)):
            return None  # PyTorch raises, and so does the formula.
    factor = None if scale is None else number(scale)
    if scale is not None and factor is None:
        q, factor = q * scale.to(q.dtype), 1
    if mask is not None and mask.dtype != bool:
        mask = mask.to(q.dtype)
        if is_causal:
            mask, is_causal = mask + _causal_bias(q, k), False
        mask = above_lowest(mask)
    attention = Attention(q, k, v, factor, mask, is_causal)
    if not attention.fuses():
        return None
    if mask is not None:
        scores = replace(attention, mask=None).broadcast()[0].shape[:-1]
        check_broadcasts(shape_of(mask)[:-1], scores, _SMALLER_MASK)
    return attention.fused().squeeze(*range(4 - query.ndim)).to(query.dtype)


def _causal_bias(query: Tensor, key: Tensor) -> Tensor:
    return as_bias(arange(key.shape[-2]) <= arange(query.shape[-2])[:, None], query)


def scaled_scores(query: Tensor, key: Tensor, scale: Tensor | None = None) -> Tensor:
    dtype = working_type(query.dtype)
    scale = 1 / op.Sqrt(tensor(query.shape[-1], dtype)) if scale is None else scale.to(dtype)
    return (query.to(dtype) * scale) @ key.to(dtype).transpose(-1, -2)


def zero_where_blind(bias: Tensor, *results: Tensor, only_hides: bool = False) -> list[Tensor]:
    """The softmax of a query that sees no key is NaN. A bias that only hides keys is 0 or -inf."""
    blind = bias.amax(-1, keepdim=True) < 0 if only_hides else all_hidden(bias, -1)
    return [x if surely(~blind) else where(blind, 0, x) for x in results]
