"""GroupQueryAttention."""

from typing import Annotated, Literal, TypeAlias

import numpy as np

from graphfix.language import (
    Dim,
    Refusal,
    Tensor,
    arange,
    cat,
    check,
    maximum,
    minimum,
    op,
    rule,
    surely,
    tensor,
    where,
)

from ...common.constraints import Matrix, Positive, Vector, at_least
from ...common.positions import unsigned
from ...layers.normalisation import rms_norm
from ...standard.attention import standard_attention
from ..rotary import Angles, turned
from .caches import Coding, Step, evicted, step_of
from .heads import (
    Heads,
    Tokens,
    above_lowest,
    attend,
    check_alike,
    check_operands,
    check_past,
    for_keys,
    in_heads,
)

_Quantisation: TypeAlias = Literal["NONE", "PER_TENSOR", "PER_CHANNEL"]


@rule("com.microsoft::GroupQueryAttention")
def group_query_attention(
    query: Tokens,
    key: Tokens | None,
    value: Tokens | None,
    past_key: Heads | None,
    past_value: Heads | None,
    last_positions: Tensor,
    total: Tensor,
    cos: Angles | None = None,
    sin: Angles | None = None,
    position_ids: Matrix | None = None,
    bias: Heads | None = None,
    sinks: Vector | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm: Vector | None = None,
    k_norm: Vector | None = None,
    counts: Vector | None = None,
    *,
    num_heads: Positive,
    kv_num_heads: Positive,
    scale: float = 0,
    softcap: float = 0,
    causal: bool = True,
    local_window_size: Annotated[int, at_least(-1)] = -1,
    sliding_window_cache: bool = False,
    do_rotary: bool = False,
    rotary_interleaved: bool = False,
    smooth_softmax: int = -1,
    qk_output: Literal[0, 1, 2] = 0,
    k_quant_type: _Quantisation = "NONE",
    v_quant_type: _Quantisation = "NONE",
    kv_cache_bit_width: Literal[0, 4, 8] = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """A GatherND puts each sequence's new keys behind its past ones, for the standard Attention.

    Limits: the present is a copy, even of a buffer that is bound to both. A cache of float8 is refused.
    """
    check(num_heads % kv_num_heads == 0, "`kv_num_heads` must divide `num_heads`")
    check((past_key is None) == (past_value is None), "`past_key` and `past_value` go together")
    check(causal or local_window_size < 0, "a window needs `causal`")
    q, k, v = _operands(query, key, value, num_heads, kv_num_heads)
    check_operands(q, k, v)
    tokens, total = q.shape[2], total.reshape().to(np.int64)
    # A layer that shares another's cache has no keys of its own.
    check((k.shape[2] == tokens) | (k.shape[2] == 0), "there must be a key for each query, or none")
    step = step_of(last_positions, total, tokens, k.shape[2], counts)
    check_alike(step.ends, q, [0], "`seqlens_k` must have an element for each sequence")

    if q_norm is not None:
        q = rms_norm(q, q.shape[3:], q_norm, q_norm_epsilon or qk_norm_epsilon)
    if k_norm is not None:
        k = rms_norm(k, k.shape[3:], k_norm, k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        if cos is None or sin is None:
            raise Refusal("`do_rotary` needs `cos_cache` and `sin_cache`")
        positions = _positions(step, tokens, total, position_ids, counts, cos.shape[0])
        q = turned(q, cos, sin, positions, rotary_interleaved)
        if not surely(k.shape[2] == 0):
            k = turned(k, cos, sin, positions[:, : k.shape[2]], rotary_interleaved)

    dropped: Dim = 0
    capacity = 0 if past_key is None else past_key.shape[2]
    if sliding_window_cache:
        check(local_window_size > 0 and not qk_output, "a windowed cache needs a window, and no `qk_output`")
        check(capacity >= local_window_size, "the cache must hold a whole window")
        dropped = evicted(step.first_key, capacity, local_window_size)
        places = dropped + arange(capacity + k.shape[2])
    else:
        places = arange(total)[None]

    def extended(past: Tensor | None, new: Tensor, coding: Coding) -> tuple[Tensor, Tensor]:
        """What the queries may see, and the present."""
        new = coding.stored(new)
        check_past(past, new)
        rows = step.rows(past, new, places, dropped)
        if sliding_window_cache:
            kept = evicted(step.ends, capacity, local_window_size) + arange(capacity)
            present = step._replace(last_row=step.ends).rows(past, new, kept, dropped)
        else:
            present = rows.pad(2, 0, maximum(capacity - total, 0))
        return coding.read(rows).to(q.dtype), present

    k, present_key = extended(past_key, k, _coding(k_quant_type, k_scale, kv_cache_bit_width, k))
    v, present_value = extended(past_value, v, _coding(v_quant_type, v_scale, kv_cache_bit_width, v))

    has_sink = sinks is not None or smooth_softmax == 1
    # The CPU has two kernels, which differ only in where the window of a prompt's padding starts.
    is_flash = not (has_sink or softcap > 0 or qk_output) and (
        q.dtype == np.float32 or kv_cache_bit_width > 0
    )
    visible = _visible(step, tokens, places, causal, local_window_size, is_flash)
    mask = visible = for_keys(visible, k.shape[2])
    if bias is not None:
        bias = _at_places(bias, places) if sliding_window_cache else bias
        mask = where(visible, above_lowest(for_keys(bias, k.shape[2])), -np.inf)
    count = k.shape[2]
    if has_sink:
        k, v, mask = k.pad(2, 0, 1), v.pad(2, 0, 1), for_keys(_with_sink(mask, sinks), count + 1)
    y = attend(q, k, v, mask, scale, softcap=softcap if softcap > 0 else None)
    if counts is not None:  # The kernel leaves these rows unspecified.
        y = where((arange(tokens) < step.ends - step.first_query).unsqueeze(2), y, 0)
    if not qk_output:
        return y, present_key, present_value, None
    stage = standard_attention(
        q, k, v, mask, scale=scale or None, softcap=softcap, qk_matmul_output_mode=2 if qk_output == 1 else 3
    )[3]
    return y, present_key, present_value, where(visible, stage[..., :count], 0)


def _operands(
    query: Tensor, key: Tensor | None, value: Tensor | None, heads: int, kv_heads: int
) -> tuple[Tensor, Tensor, Tensor]:
    if key is not None and value is not None:
        return in_heads(query, heads), in_heads(key, kv_heads), in_heads(value, kv_heads)
    check(key is value, "`key` and `value` go together")
    packed = in_heads(query, heads + 2 * kv_heads)
    return packed[:, :heads], packed[:, heads : heads + kv_heads], packed[:, heads + kv_heads :]


def _positions(
    step: Step, tokens: Dim, total: Tensor, given: Tensor | None, counts: Tensor | None, limit: Dim
) -> Tensor:
    """Those by which the tokens turn."""
    offsets = arange(tokens)
    if given is None:
        positions = step.first_query + offsets
    elif counts is None:  # For a prompt, the kernel reads only the first.
        positions = unsigned(where(total == tokens, given[:1, :1] + offsets, given), limit)
    else:
        positions = unsigned(given, limit)
    # Padding may lie beyond the tables.
    return positions if counts is None else where(offsets < step.ends - step.first_query, positions, 0)


def _coding(kind: str, scale: Tensor | None, bits: int, heads: Tensor) -> Coding:
    if kind == "NONE":
        return Coding(None, 0)
    if scale is None or not bits:
        raise Refusal("a quantised cache needs its scales and `kv_cache_bit_width`")
    shape = () if kind == "PER_TENSOR" else (heads.shape[1], 1, heads.shape[3])
    return Coding(scale.to(np.float32).reshape(*shape), bits)


def _visible(
    step: Step, tokens: Dim, places: Tensor, is_causal: bool, window: int, slides_on: bool
) -> Tensor:
    """[batch, 1, queries, keys]. Behind a sequence's end the window stays, unless it `slides_on`."""
    keys, end = places.unsqueeze(1, 2), (step.ends - 1).unsqueeze(1, 3)
    own = (step.first_query + arange(tokens)).unsqueeze(1, 3)
    last = minimum(own, end) if is_causal else end
    return keys <= last if window < 0 else (keys <= last) & (keys > (own if slides_on else last) - window)


def _at_places(bias: Tensor, places: Tensor) -> Tensor:
    """The columns of these positions. Those beyond the last are never seen."""
    bias = bias.expand(places.shape[0], 1, 1, 1)
    columns = minimum(places, bias.shape[3] - 1).unsqueeze(1, 2).expand(*bias.shape[:3], 1)
    return op.GatherElements(bias, columns, axis=3)


def _with_sink(mask: Tensor, sinks: Tensor | None) -> Tensor:
    """A sink is one more key, whose score is given and whose value is 0."""
    shift = where(mask, tensor(0.0), -np.inf) if mask.dtype == bool else mask
    if sinks is None:
        return shift.pad(3, 0, 1)
    shift = shift.expand(sinks.shape[0], 1, 1)
    return cat([shift, sinks.to(np.float32).reshape(-1, 1, 1).expand(*shift.shape[:3], 1)], 3)
