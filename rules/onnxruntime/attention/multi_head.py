"""Attention in which each head has its own keys, and masks are added to the scores."""

from typing import Annotated

import numpy as np

from graphfix.language import Dim, Refusal, Tensor, arange, cat, check, rule, where

from ...common.checks import check_if_known
from ...common.constraints import Matrix, Positive, Vector, rank
from .heads import Heads, Tokens, check_operands, check_past, in_heads
from .masks import Mask, Scoring


@rule("com.microsoft::MultiHeadAttention")
def multi_head_attention(
    query: Annotated[Tensor, rank(3, 5)],
    key: Annotated[Tensor, rank(3, 4, 5)] | None = None,
    value: Annotated[Tensor, rank(3, 4)] | None = None,
    bias: Vector | None = None,
    mask: Mask | None = None,
    attention_bias: Heads | None = None,
    past_key: Heads | None = None,
    past_value: Heads | None = None,
    past_length: Tensor | None = None,
    beams: Annotated[Tensor, rank(3)] | None = None,
    *,
    num_heads: Positive,
    scale: float = 0,
    mask_filter_value: float = -10000,
    unidirectional: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The standard Attention, over the past keys and the new ones."""
    q, k, v = _operands(query, key, value, bias, num_heads)
    check_operands(q, k, v)
    check_past(past_key, k)
    check_past(past_value, v)
    scoring = Scoring(mask, attention_bias, scale, mask_filter_value, unidirectional)
    if past_key is None or past_value is None:
        check(past_key is past_value, "`past_key` and `past_value` go together")
        y, scores = scoring.attend(q, k, v, 0)
        return y, k, v, scores
    if past_length is None:
        check(beams is None, "`cache_indirection` needs `past_sequence_length`")
        k, v = cat([past_key, k], 2), cat([past_value, v], 2)
        y, scores = scoring.attend(q, k, v, past_key.shape[2])
        return y, k, v, scores

    # The past is a buffer, of which only the start is in use.
    start = past_length.reshape().to(np.int64)
    end = start + k.shape[2]
    check((start >= 0) & (end <= past_key.shape[2]), "the past and the new tokens must fit the buffer")
    check(beams is None or mask is None or mask.ndim == 2, "`cache_indirection` takes only a mask of rank 2")
    keys, values = (
        cat([_remembered(past, start, beams, q.shape[2]), new], 2)
        for past, new in ((past_key, k), (past_value, v))
    )
    y, scores = scoring.attend(q, keys, values, start)
    present_key, present_value = (
        cat([past[:, :, :start], new, past[:, :, end:]], 2).reshape(*past.shape)
        for past, new in ((past_key, k), (past_value, v))
    )
    return y, present_key, present_value, scores


@rule("com.microsoft::DecoderMaskedMultiHeadAttention")
def decoder_masked_multi_head_attention(
    query: Tokens,
    key: Annotated[Tensor, rank(3, 4)] | None = None,
    value: Annotated[Tensor, rank(3, 4)] | None = None,
    mask: Matrix | None = None,
    attention_bias: Heads | None = None,
    past_key: Heads | None = None,
    past_value: Heads | None = None,
    past_length: Tensor | None = None,
    beam_width: Tensor | None = None,
    beams: Annotated[Tensor, rank(3)] | None = None,
    bias: Vector | None = None,
    *,
    num_heads: Positive,
    scale: float = 0,
    mask_filter_value: float = -10000,
    past_present_share_buffer: bool = False,
    output_qk: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """As `MultiHeadAttention`.

    Limits: the keys are cached in the plain order of the CPU's kernel, not in that of CUDA's.
    """
    is_shared = past_present_share_buffer and past_length is not None
    check(past_key is None or is_shared, "a past needs `past_present_share_buffer`, and its length")
    if key is None:
        query, key, value = parts(query)
    return multi_head_attention(
        query,
        key,
        value,
        bias,
        mask,
        attention_bias,
        past_key,
        past_value,
        past_length,
        beams,
        num_heads=num_heads,
        scale=scale,
        mask_filter_value=mask_filter_value,
    )


def parts(x: Tensor, width: Dim | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """The query's, the key's and the value's channels. The first two have this width, or else a third."""
    if width is None:
        check_if_known(x.shape[-1] % 3 == 0, "the query, the key and the value must have the same width")
        width = x.shape[-1] // 3
    return x[..., :width], x[..., width : 2 * width], x[..., 2 * width :]


def _operands(
    query: Tensor, key: Tensor | None, value: Tensor | None, bias: Tensor | None, count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """In heads, from any of the four layouts."""
    if query.ndim == 5 and key is None and value is None:
        query, key, value = (query[:, :, :, i].flatten(2) for i in range(3))
    elif key is not None and key.ndim == 5 and value is None:
        key, value = (key[:, :, :, i].flatten(2) for i in range(2))
    if key is None or value is None or query.ndim != 3 or key.ndim != value.ndim:
        raise Refusal("the query, the key and the value have none of the layouts that the operator takes")
    shifts = (None, None, None) if bias is None else parts(bias, query.shape[2])
    # What is in heads already comes from an earlier step, which has added its bias.
    q, k, v = (
        x if x.ndim == 4 else in_heads(x if shift is None else x + shift, count)
        for x, shift in zip((query, key, value), shifts, strict=True)
    )
    return q, k, v


def _remembered(buffer: Tensor, length: Tensor, beams: Tensor | None, tokens: Dim) -> Tensor:
    """The start of the buffer. In a step of one token, each row comes from the beam that `beams` names."""
    if beams is None:
        return buffer[:, :, :length]
    width, entries = beams.shape[1], arange(buffer.shape[0])[:, None]
    named = beams.flatten(0, 1)[:, :length].to(np.int64)
    check((named >= 0) & (named < width), "`cache_indirection` must name beams that exist")
    sources = where(tokens == 1, entries - entries % width + named, entries)
    rows = buffer.transpose(1, 2).flatten(0, 1)
    return rows.take(sources * buffer.shape[2] + arange(length), 0).transpose(1, 2)
