"""What simplification does to attention."""

import math
import operator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from graphfix.language import (
    Tensor,
    alone,
    either,
    filled,
    has_operator,
    holds_all_scores,
    is_alone,
    is_constant,
    is_same,
    named,
    op,
    operands_of,
    pattern,
    sizes,
    step_of,
    surely,
    where,
)

from ..common.dtypes import float_limits
from .blocks import in_blocks, may_split
from .forms import Attention, above_lowest, may_hide_all, row_maxima
from .heads import is_grouped, shared_heads, unrepeated
from .masks import Mask, as_bias, shape_of
from .reading import Fill, Scores, einsum_terms, scores_in, ungrouped


def _weights(x: Tensor, axis: Tensor, to: Tensor) -> Tensor:
    soft = op.Softmax(x, axis=axis)
    return either(soft, op.Cast(soft, to=to))


def _guarded(weights: Tensor, zero: Tensor) -> Tensor:
    return alone(op.Where(alone(op.IsNaN(weights)), named(zero, filled(0)), weights))


@pattern(
    lambda weights, x, axis, to, zero, value: _guarded(named(weights, _weights(x, axis, to)), zero) @ value
)
def guard_after_product(weights: Tensor, axis: int, zero: Tensor, value: Tensor) -> Tensor | None:
    """PyTorch's exporters zero the NaNs among the weights. That takes less work on the result."""
    if value.ndim < 2 or weights.axis(axis) != weights.ndim - 1 or math.prod(sizes(zero)) != 1:
        return None
    if weights.ndim < 2 or zero.ndim > weights.ndim or value.dtype != np.float32:
        return None
    queries, keys, width = sizes(weights)[-2], *sizes(unrepeated(value))[-2:]
    is_long = isinstance(queries, int) and isinstance(width, int) and queries > 2 * width
    pays = is_long or (not isinstance(queries, int) and queries == keys)
    if not (pays or has_operator("Attention") or holds_all_scores(declared=True)):
        return None
    # A softmax is NaN in whole rows. Zeroed, they give 0 times the values: NaN, unless all are finite.
    y, source = weights @ value, unrepeated(value)
    zeros = source.sum(-2, keepdim=True) * 0
    return where(op.IsNaN(y), zeros if source is value else shared_heads(zeros, value.shape[1]), y)


def _mixing(weights: Tensor, x: Tensor, axis: Tensor, to: Tensor, shape: Tensor, flag: Tensor) -> Tensor:
    plain = _weights(x, axis, to)
    return named(weights, either(plain, op.Reshape(plain, shape, allowzero=flag)))


@pattern(
    lambda y, weights, x, axis, to, shape, flag, value: named(
        y, op.MatMul(_mixing(weights, x, axis, to, shape, flag), value)
    )
)
def attention_by_products(y: Tensor, weights: Tensor, value: Tensor) -> Tensor | None:
    """The formula becomes Attention. For onnxruntime it may also lose its copies of heads, or be split."""
    plain = ungrouped(weights)
    if plain is weights:
        return _rewritten(weights, value)
    if value.ndim != 4 or sizes(weights)[1] != sizes(value)[1] or not is_grouped(plain, value):
        return None
    if (result := _rewritten(weights, value)) is None:
        return None
    batch, heads, queries, width = result.shape
    return result.reshape(batch, value.shape[1], heads // value.shape[1] * queries, width)


def _einsum(weights: Tensor, value: Tensor, equation: Tensor) -> Tensor:
    return either(op.Einsum(weights, value, equation=equation), op.Einsum(value, weights, equation=equation))


@pattern(
    lambda y, weights, x, axis, to, value, equation: named(
        y, _einsum(named(weights, _weights(x, axis, to)), value, equation)
    )
)
def attention_by_einsum(y: Tensor, weights: Tensor, value: Tensor, equation: str) -> Tensor | None:
    """The formula becomes Attention, where Einsum spells its products as in Keras."""
    if (terms := einsum_terms(equation)) is None or not has_operator("Attention"):
        return None
    own, other = terms[:2] if is_same(operands_of(y, "Einsum")[0], weights) else terms[1::-1]
    *lead, row, column = list(own)
    (channel,) = set(other) - set(own)
    if row in other or column in terms[2]:
        return None
    result = _rewritten(weights, value.permute(*map(other.index, (*lead, column, channel))))
    return None if result is None else result.permute(*map((*lead, row, channel).index, terms[2]))


def _rewritten(weights: Tensor, value: Tensor) -> Tensor | None:
    if not (has_operator("Attention") or holds_all_scores()) or (found := scores_in(weights)) is None:
        return None
    scores, soft = found
    operands = [scores.query, scores.key, value]
    if {(x.ndim, x.dtype) for x in operands} != {(soft.ndim, weights.dtype)}:
        return None
    if scores.query.dtype == np.float32 and soft.dtype != np.float32:
        return None
    if soft.ndim == 4:
        return _best_form(scores, value, soft)
    query, key, value = (x.unsqueeze(1) for x in operands)
    biases, fill = tuple(map(_with_head, scores.biases)), scores.fill
    fill = fill and Fill(_with_head(fill.visible), fill.value)
    y = _best_form(scores._replace(query=query, key=key, biases=biases, fill=fill), value, soft)
    return None if y is None else y.squeeze(1)


def _with_head(mask: Tensor) -> Tensor:
    return mask.unsqueeze(1) if mask.ndim == 3 else mask


def _best_form(scores: Scores, value: Tensor, soft: Tensor) -> Tensor | None:
    heads = [sizes(x)[1] for x in (scores.key, value) if is_grouped(scores.query, x)]
    if set(heads) - {1} and sizes(scores.key)[1] != sizes(value)[1]:
        return None  # Only one of the products is by groups, or each by others.
    if sizes(scores.key)[2] == 1 != sizes(value)[2]:
        return None  # A mask may stretch the scores of the one key over all values.
    bias = reduce(operator.add, scores.biases) if scores.biases else None
    precision = None if soft.dtype == value.dtype else 1
    spelt = Attention(scores.query, scores.key, value, scores.scale, bias, False, scores.softcap, precision)
    lean = spelt.without_factors().without_copies()
    if has_operator("Attention"):
        if any(_is_own_work(term, len(scores.biases)) for term in scores.biases):
            return None
        return _fused(lean) if scores.fill is None else _fused_fill(lean, scores.fill)
    if scores.fill is not None or value.dtype != np.float32:
        return None
    if (y := in_blocks(lean, Attention.formula)) is not None:
        return y
    return None if lean.value is value else lean.formula()


def _is_own_work(bias: Tensor, terms: int) -> bool:
    """Whether each layer would pass over it, for each head, more often than the formula does."""
    has_heads = bias.ndim > 2 and sizes(bias)[-3] != 1 and not is_constant(bias)
    return has_heads and (terms > 1 or (bool(step_of(bias).operator) and is_alone(bias)))


def _fused(attention: Attention) -> Tensor | None:
    """With the formula's NaN for a query that sees no key."""
    attention = attention.without_mask()
    bias, mask = attention.mask, attention.parsed_mask()
    if bias is None:
        return attention.fused() if attention.fuses() else None
    if bias.dtype == np.float16 and (mask is None or mask.fill > -math.inf):
        return None  # Such a sum rounds the scores away, unless the runtime computes it in float32.
    attention = replace(attention, mask=above_lowest(bias))
    if not attention.fuses():
        return None
    y = attention.fused()
    if not may_hide_all(bias) or (mask is not None and mask.is_never_blind):
        return y
    if mask is None:
        return where(row_maxima(bias) == -math.inf, np.nan, y)
    return where(row_maxima(bias) < 0, np.nan, y)  # As the guards of our rules, which then take its place.


def _fused_fill(attention: Attention, fill: Fill) -> Tensor | None:
    """Unlike a sum, a `masked_fill` also hides the NaNs of a key. So those must not reach the operator."""
    query, key = attention.query, attention.key
    mask = Mask.of(fill.visible, attention.scores)
    if mask is None or attention.mask is not None or fill.value > float_limits(query.dtype).min:
        return None
    if (fill.value > -math.inf and not mask.is_never_blind) or len(mask.bands) > 1:
        return None
    for row in mask.conditions:
        if row.ndim != 4 or sizes(row)[1:3] != [1, 1]:
            return None
        key = where(row.transpose(2, 3), key, 0)
    bias = as_bias(fill.visible, query)
    if (band := mask.causal) is None:
        return None if mask.bands else _fused(replace(attention, key=key, mask=bias))
    if not attention.is_triangle(band) or sizes(query)[2] != sizes(key)[2]:
        return None
    flaws = (key * 0).sum(3, keepdim=True)  # NaN for a key that is not finite.
    y = _fused(replace(attention, key=where(op.IsNaN(flaws), 0, key), mask=bias))
    seen = op.CumSum(flaws.to(np.float32), 2).to(query.dtype)
    return None if y is None else y + (shared_heads(seen, y.shape[1]) if is_grouped(y, seen) else seen)


@pattern(lambda query, key, value, mask, **rest: op.Attention(query, key, value, mask, **rest))
def trim_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **rest: Any
) -> Tensor | None:
    """Attention takes in factors, repeated heads and a causal mask. For onnxruntime it may be split."""
    if query.ndim != 4 or max(rest.get(f"{side}_window_size", -1) for side in ("left", "right")) >= 0:
        return None
    options = {name: rest[name] for name in ("is_causal", "softcap", "softmax_precision") if name in rest}
    given = Attention(query, key, value, rest.get("scale"), mask, **options)
    if mask is not None and sizes(mask)[-1:] != given.scores[-1:]:
        return None  # A shorter mask is padded, and not broadcast.
    lean = given.without_factors().without_copies().without_mask()
    y = in_blocks(lean, Attention.fused) if holds_all_scores(declared=True) and lean.fuses() else None
    return lean.fused() if y is None and lean is not given and lean.fuses() else y


@pattern(lambda scores, bias, axis: op.Softmax(alone(scores + bias), axis=axis))
def trim_mask(scores: Tensor, bias: Tensor, axis: int) -> Tensor | None:
    """A mask that is the same for all queries is added as one row."""
    mask = Mask.of(bias, sizes(scores)) if bias.is_floating else None
    if mask is None or not mask.is_trimmed:
        return None
    visible = mask.whole()
    return op.Softmax(scores if visible is None else scores + as_bias(visible, bias, mask.fill), axis=axis)


@pattern(
    lambda bias, axes, other, y: op.Where(op.ReduceMax(bias, axes, keepdims=1) < 0, other, y),
)
def find_blind_queries(bias: Tensor, axes: list[int], other: Tensor, y: Tensor) -> Tensor | None:
    """Whether a query sees no key is told without the square mask, and often at once."""
    is_over_keys = axes in ([-1], [bias.ndim - 1])
    if not bias.is_floating or not is_over_keys or not 2 <= bias.ndim <= y.ndim or other.ndim:
        return None
    mask = Mask.of(bias, [*sizes(y)[:-1], sizes(bias)[-1]])
    if mask is None or not (mask.bands or mask.is_trimmed):
        return None
    queries, keys = shape_of(bias)[-2:]
    if mask.is_never_blind and (surely(keys >= queries) or surely(keys > 0)):
        return y if sizes(bias)[-2] in (1, sizes(y)[-2]) else None
    if mask.bands and not may_split(queries):
        return None  # The square is built anyway.
    if not mask.bands and sizes(bias)[-1:] not in [sizes(x)[-1:] for x in mask.conditions]:
        return None  # There may be no key at all.
    return None if (blind := mask.blind()) is None else where(blind, other, y)


@pattern(lambda test, a, b, y: op.Where(test, a, op.Where(test, b, y)))
def merge_choices(test: Tensor, a: Tensor, b: Tensor, y: Tensor) -> Tensor | None:
    """Of two choices by one condition, the inner one has nothing left to choose."""
    return None if b.ndim else op.Where(test, a, y)
