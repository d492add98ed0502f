"""Scaled dot-product attention, and the kernels behind it."""

import numpy as np

from graphfix.language import Dim, Refusal, Tensor, arange, check, op, rule, surely, tensor, where

from ..common.checks import check_broadcasts
from ..common.dtypes import working_type


@rule("aten::scaled_dot_product_attention")
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: Tensor | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """softmax(query · keyᵀ · scale + mask) · value, and zero where a query may see no key.

    Limits: dropout is refused. All the scores are in memory at once.
    """
    return math_attention(query, key, value, mask, dropout_p, is_causal, None, scale, enable_gqa)[0]


@rule("aten::_scaled_dot_product_attention_math")
def math_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    dropout_mask: None = None,
    scale: Tensor | None = None,
    enable_gqa: bool = False,
) -> tuple[Tensor, Tensor]:
    """As `scaled_dot_product_attention`, with the weights."""
    if dropout_p:
        raise Refusal("dropout is random; export the model in eval mode, with `dropout_p=0`")
    if enable_gqa:
        key, value = (shared_heads(x, query.shape[-3]) for x in (key, value))
    scores = scaled_scores(query, key, scale)
    bias = None if mask is None else as_bias(mask, scores) if mask.dtype == bool else mask.to(scores.dtype)
    if mask is not None:
        check_broadcasts(mask.shape, scores.shape, "the mask must not be larger than the scores")
    if is_causal:
        causal = as_bias(arange(key.shape[-2]) <= arange(query.shape[-2])[:, None], scores)
        bias = causal if bias is None else bias + causal
    weights = op.Softmax(scores if bias is None else scores + bias, axis=-1)
    results = [weights @ value.to(scores.dtype), weights]
    if bias is not None and mask is not None:
        results = zero_where_blind(bias, *results)
    return results[0].to(query.dtype), results[1].to(query.dtype)


@rule("aten::_scaled_dot_product_flash_attention_for_cpu", "aten::_scaled_dot_product_flash_attention")
def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0,
    is_causal: bool = False,
    mask: bool | Tensor | None = None,
    scale: Tensor | None = None,
) -> Tensor:
    """As `scaled_dot_product_attention`.

    Limits: it gives only the first output; the others serve the backward pass.
    """
    if isinstance(mask, bool):  # The GPU's kernel has a debugging flag here.
        if is_causal:  # Those kernels align the mask differently.
            check(
                query.shape[-2] == key.shape[-2], "a causal kernel of the GPU needs as many queries as keys"
            )
        mask = None
    return scaled_dot_product_attention(query, key, value, mask, dropout_p, is_causal, scale, True)


@rule("aten::_scaled_dot_product_efficient_attention", "aten::_scaled_dot_product_cudnn_attention")
def efficient_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    compute_log_sumexp: bool,
    dropout_p: float = 0,
    is_causal: bool = False,
    *rest: Tensor | None,
) -> Tensor:
    """As `scaled_dot_product_attention`.

    Limits: it gives only the first output; the others serve the backward pass.
    """
    scale = rest[-1] if rest else None  # cuDNN's has a debugging flag before it.
    return scaled_dot_product_attention(query, key, value, bias, dropout_p, is_causal, scale, True)


def scaled_scores(query: Tensor, key: Tensor, scale: Tensor | None = None) -> Tensor:
    dtype = working_type(query.dtype)
    scale = 1 / op.Sqrt(tensor(query.shape[-1], dtype)) if scale is None else scale.to(dtype)
    return (query.to(dtype) * scale) @ key.to(dtype).transpose(-1, -2)


def as_bias(visible: Tensor, scores: Tensor) -> Tensor:
    """What to add to the scores, to hide the other keys."""
    return where(visible, tensor(0, scores.dtype), -np.inf)


def zero_where_blind(bias: Tensor, *results: Tensor) -> list[Tensor]:
    """The softmax of a query that sees no key is NaN."""
    blind = (bias != -np.inf).to(np.float32).sum(-1, keepdim=True) < 1
    return [x if surely(~blind) else where(blind, 0, x) for x in results]


def shared_heads(x: Tensor, heads: Dim) -> Tensor:
    return x if surely(x.shape[-3] == heads) else x.take(arange(heads) // (heads // x.shape[-3]), -3)
