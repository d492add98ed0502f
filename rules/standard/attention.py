"""ONNX's Attention and RotaryEmbedding."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Annotated, Literal, TypeAlias

import numpy as np

from graphfix.language import Dim, Refusal, Tensor, arange, cat, op, operands_of, rule, stack, surely, tensor

from ..attention.heads import by_group, is_grouped, shared_heads
from ..attention.masks import as_bias
from ..common.constraints import min_rank, rank
from ..common.dtypes import working_type
from ..layers.attention import scaled_scores, zero_where_blind

_Tokens: TypeAlias = Annotated[Tensor, rank(3, 4)]
_Cache: TypeAlias = Annotated[Tensor, rank(4)]


@rule("Attention")
def standard_attention(
    query: _Tokens,
    key: _Tokens,
    value: _Tokens,
    mask: Annotated[Tensor, min_rank(1)] | None = None,
    past_key: _Cache | None = None,
    past_value: _Cache | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: bool = False,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0,
    softmax_precision: int | None = None,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """softmax(query * key.T * scale + mask) * value, and zero where a query may see no key.

    Limits: all the scores are in memory at once. They are float32, or float64 for such a query, whatever
    `softmax_precision` says.
    """
    if (past_key is None) != (past_value is None) or (past_key is not None and lengths is not None):
        raise Refusal("`past_key` and `past_value` go together, and not with `nonpad_kv_seqlen`")
    q, k, v = _in_heads(query, q_num_heads), _in_heads(key, kv_num_heads), _in_heads(value, kv_num_heads)
    offset: Dim = 0
    if past_key is not None and past_value is not None:
        k, v, offset = cat([past_key, k], 2), cat([past_value, v], 2), past_key.shape[2]
    factor = None if scale is None else tensor(scale, working_type(q.dtype))
    raw = _by_group(lambda a, b: scaled_scores(a, b, factor), q, k)
    capped = op.Tanh(raw / softcap) * softcap if softcap > 0 else raw

    keys, limits = arange(k.shape[2]), []
    if lengths is not None:
        limits.append(keys < lengths.reshape(-1, 1, 1, 1))
        offset = lengths.reshape(-1, 1, 1, 1) - q.shape[2]
    queries = arange(q.shape[2])[:, None] + offset
    if is_causal or right_window_size >= 0:
        limits.append(keys <= (queries if is_causal else queries + right_window_size))
    if left_window_size >= 0:
        limits.append(keys >= queries - left_window_size)
    biases = [as_bias(reduce(operator.and_, limits), raw)] if limits else []
    if mask is not None:
        mask = _unexpanded(mask)
        given = as_bias(mask, raw) if mask.dtype == bool else mask.to(raw.dtype)
        biases.append(given.pad(-1, 0, k.shape[2] - mask.shape[-1], -np.inf))

    bias = reduce(operator.add, biases) if biases else None
    scores = capped if bias is None else capped + bias
    weights = op.Softmax(scores, axis=-1)
    y = _by_group(operator.matmul, weights, v.to(raw.dtype))
    may_hide = mask is not None and not (_is_finite(mask) and surely(mask.shape[-1] == k.shape[2]))
    if bias is not None and (may_hide or lengths is not None or left_window_size >= 0):
        y, weights = zero_where_blind(bias, y, weights, only_hides=mask is None or mask.dtype == bool)
    stage = [raw, capped, scores, weights][qk_matmul_output_mode]
    return _like(query, y.to(query.dtype)), k, v, stage.to(query.dtype)


@rule("Attention-23")
def attention_23(
    query: _Tokens,
    key: _Tokens,
    value: _Tokens,
    mask: Tensor | None = None,
    past_key: _Cache | None = None,
    past_value: _Cache | None = None,
    *,
    is_causal: bool = False,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0,
    softmax_precision: int | None = None,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """As later versions, but a mask of one key stands for all of them."""
    if mask is not None:
        mask = mask.expand(key.shape[-2] + (0 if past_key is None else past_key.shape[2]))
    return standard_attention(
        query,
        key,
        value,
        mask,
        past_key,
        past_value,
        is_causal=is_causal,
        q_num_heads=q_num_heads,
        kv_num_heads=kv_num_heads,
        scale=scale,
        softcap=softcap,
        softmax_precision=softmax_precision,
        qk_matmul_output_mode=qk_matmul_output_mode,
    )


@rule("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: bool = False,
    num_heads: Dim = 0,
    rotary_embedding_dim: Dim = 0,
) -> Tensor:
    """Each pair of channels, turned by its angle."""
    heads, across = (x, 1) if x.ndim == 4 else (_split_heads(x, num_heads), 2)
    cos, sin = ((t if positions is None else t.take(positions, 0)).unsqueeze(across) for t in (cos, sin))
    width = heads.shape[3] if surely(rotary_embedding_dim == 0) else rotary_embedding_dim
    if cos.ndim != 4 or surely(cos.shape[3] != width // 2):
        raise Refusal("the caches must have an angle for each token and each pair of channels that turns")
    if interleaved:
        a, b = heads[..., 0:width:2], heads[..., 1:width:2]
        pieces = [stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(-2)]
    else:
        a, b = heads[..., : width // 2], heads[..., width // 2 : width]
        pieces = [a * cos - b * sin, a * sin + b * cos]
    rest = [] if surely(width == heads.shape[3]) else [heads[..., width:]]
    return cat(pieces + rest, 3).reshape(*x.shape)


def _by_group(product: Callable[[Tensor, Tensor], Tensor], x: Tensor, shared: Tensor) -> Tensor:
    return by_group(product, x, shared if is_grouped(x, shared) else shared_heads(shared, x.shape[1]))


def _unexpanded(mask: Tensor) -> Tensor:
    """Adding it to the scores broadcasts it anyway."""
    source = next(iter(operands_of(mask, "Expand")), mask)
    return source if source.ndim == mask.ndim and surely(source.shape[-1] == mask.shape[-1]) else mask


def _is_finite(mask: Tensor) -> bool:
    """Whether it is a choice among a few finite numbers."""
    first = operands_of(mask, "Where")[1:] or [mask]
    choices = [y for x in first for y in operands_of(x, "Where")[1:] or [x]]
    return mask.is_floating and all(not x.ndim and surely(x > -np.inf) for x in choices)


def _split_heads(x: Tensor, count: Dim) -> Tensor:
    if x.ndim != 3 or surely(count < 1):
        raise Refusal("an operand must have four axes, or three with the number of heads as an attribute")
    return x.unflatten(2, count, x.shape[2] // count)


def _in_heads(x: Tensor, count: int) -> Tensor:
    """As [batch, heads, tokens, channels]."""
    return x if x.ndim == 4 else _split_heads(x, count).transpose(1, 2)


def _like(query: Tensor, heads: Tensor) -> Tensor:
    return heads if query.ndim == 4 else heads.transpose(1, 2).flatten(2)
