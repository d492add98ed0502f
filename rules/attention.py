"""Fused attention, and the layers around it."""

from typing import Literal

import numpy as np

from graphfix.language import Dim, Refusal, Tensor, arange, op, rule, surely, tensor, where

from .dtypes import working_type
from .special.error import erf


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
        key, value = (_shared_heads(x, query.shape[-3]) for x in (key, value))
    scores = _scores(query, key, scale)
    bias = None if mask is None else _bias(mask, scores) if mask.dtype == bool else mask.to(scores.dtype)
    if is_causal:
        causal = _bias(arange(key.shape[-2]) <= arange(query.shape[-2])[:, None], scores)
        bias = causal if bias is None else bias + causal
    weights = op.Softmax(scores if bias is None else scores + bias, axis=-1)
    results = [weights @ value.to(scores.dtype), weights]
    if bias is not None and mask is not None:
        blind = (bias != -np.inf).to(np.float32).sum(-1, keepdim=True) < 1
        results = results if surely(~blind) else [where(blind, 0, x) for x in results]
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
        if is_causal and not surely(query.shape[-2] == key.shape[-2]):
            raise Refusal("the GPU's kernels align a causal mask differently unless the lengths are equal")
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


@rule("aten::_native_multi_head_attention")
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: Literal[0, 1, 2] | None = None,
) -> tuple[Tensor, Tensor]:
    """Three projections, attention within each head, and a fourth projection."""

    def project(x: Tensor, part: int) -> Tensor:
        weight, bias = (p.narrow(0, part * embed_dim, embed_dim) for p in (qkv_weight, qkv_bias))
        return _linear(x, weight, bias).unflatten(2, heads, embed_dim // heads).transpose(1, 2)

    scores = _scores(project(query, 0), project(key, 1))
    if mask is not None:  # Any value but zero hides a key, and a query that sees none gets NaN.
        of_padding = mask.ndim == 2 and mask_type != 0
        scores = scores + _bias(~(mask[:, None, None] if of_padding else mask).to(bool), scores)
    weights = op.Softmax(scores, axis=-1).to(query.dtype)
    mixed = (weights @ project(value, 2)).transpose(1, 2).flatten(2)
    return _linear(mixed, proj_weight, proj_bias), weights.mean(1) if average_weights else weights


@rule("aten::_transformer_encoder_layer_fwd")
def encoder_layer(
    x: Tensor,
    embed_dim: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    weight_1: Tensor,
    bias_1: Tensor,
    weight_2: Tensor,
    bias_2: Tensor,
    mask: Tensor | None = None,
    mask_type: Literal[0, 1, 2] | None = None,
) -> Tensor:
    """Self-attention and a feed-forward block, each with a residual and a layer norm."""

    def attend(y: Tensor) -> Tensor:
        weights = qkv_weight, qkv_bias, proj_weight, proj_bias
        return multi_head_attention(y, y, y, embed_dim, heads, *weights, mask, mask_type=mask_type)[0]

    def feed_forward(y: Tensor) -> Tensor:
        hidden = _linear(y, weight_1, bias_1)
        return _linear(_gelu(hidden) if use_gelu else op.Relu(hidden), weight_2, bias_2)

    for block, *affine in (attend, norm_weight_1, norm_bias_1), (feed_forward, norm_weight_2, norm_bias_2):
        if norm_first:
            x = x + block(op.LayerNormalization(x, *affine, epsilon=eps))
        else:
            x = op.LayerNormalization(x + block(x), *affine, epsilon=eps)
    return x


def _scores(query: Tensor, key: Tensor, scale: Tensor | None = None) -> Tensor:
    dtype = working_type(query.dtype)
    scale = 1 / op.Sqrt(tensor(query.shape[-1], dtype)) if scale is None else scale.to(dtype)
    return (query.to(dtype) * scale) @ key.to(dtype).transpose(-1, -2)


def _bias(visible: Tensor, scores: Tensor) -> Tensor:
    return where(visible, tensor(0, scores.dtype), -np.inf)


def _shared_heads(x: Tensor, heads: Dim) -> Tensor:
    return x if surely(x.shape[-3] == heads) else x.take(arange(heads) // (heads // x.shape[-3]), -3)


def _linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return x @ weight.transpose(0, 1) + bias


def _gelu(x: Tensor) -> Tensor:
    gate: Tensor = erf(x / 2**0.5) + 1
    return x * gate * 0.5
