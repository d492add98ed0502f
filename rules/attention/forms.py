"""One attention, and the two ways to write it: ONNX's operator, and its formula."""

import math
import operator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from graphfix.language import (
    Dim,
    Size,
    Tensor,
    has_operator,
    is_native,
    minimum,
    op,
    sizes,
    step_of,
    surely,
    where,
)

from ..common.terms import choice_of_numbers, number, unscaled
from .heads import by_group, is_grouped, unrepeated
from .masks import Band, Mask, as_bias, shape_of
from .ramps import contents

_LOWEST = float(np.finfo(np.float32).min)
_SCALES = 1e-18, 1e18
"""Beyond these, a scale or its root could overflow where its factors did not."""


@dataclass(frozen=True)
class Attention:
    """softmax(query * key.T * scale + mask) * value, on operands of [batch, heads, tokens, channels]."""

    query: Tensor
    key: Tensor
    value: Tensor
    scale: float | None
    """None for 1 over the root of the channels."""
    mask: Tensor | None = None
    """Bools that are true where a key is seen, or a bias."""
    is_causal: bool = False
    softcap: float = 0
    softmax_precision: int | None = None

    @property
    def scores(self) -> list[Size]:
        return [*sizes(self.query)[:3], sizes(self.key)[2]]

    def parsed_mask(self) -> Mask | None:
        """None for a bias that does more than hide keys."""
        return Mask() if self.mask is None else Mask.of(self.mask, self.scores)

    def without_copies(self) -> Self:
        """With each head of the keys and values once. It is the same object if they are so already."""
        key, value = unrepeated(self.key), unrepeated(self.value)
        if key is self.key or value is self.value or sizes(key)[1] != sizes(value)[1]:
            return self
        return replace(self, key=key, value=value) if is_grouped(self.query, key) else self

    def without_factors(self) -> Self:
        """With those of the queries and keys in the scale, or the same object."""
        (query, a), (key, b) = unscaled(self.query), unscaled(self.key)
        if self.scale is None or (a, b) == (1, 1) or not _SCALES[0] < self.scale * a * b < _SCALES[1]:
            return self
        return replace(self, query=query, key=key, scale=self.scale * a * b)

    def without_mask(self) -> Self:
        """If that hides nothing, or only the future. Otherwise the same object."""
        if self.mask is None or (mask := self.parsed_mask()) is None or mask.conditions:
            return self
        if not all(map(self.is_triangle, mask.bands)):
            return self
        return replace(self, mask=None, is_causal=self.is_causal or bool(mask.bands))

    def is_triangle(self, band: Band) -> bool:
        """Whether it is what `is_causal` means."""
        lengths = zip(shape_of(band.source)[-2:], (self.query.shape[2], self.key.shape[2]), strict=True)
        return band.sign > 0 and surely(band.offset == 0) and all(_is_unstretched(*pair) for pair in lengths)

    def fuses(self) -> bool:
        """Whether `fused` gives one node that runs. onnxruntime's kernel takes nothing empty."""
        operands = self.query, self.key, self.value
        if not has_operator("Attention") or any(0 in sizes(x) for x in operands):
            return False
        if self.scale is not None and not _SCALES[0] < self.scale < _SCALES[1]:
            return False
        return self.query.dtype in (np.float32, np.float16) and is_native(self.fused)

    def fused(self) -> Tensor:
        """The operator. It gives zero where a query sees no key."""
        operands, mask = self.broadcast(), self.mask
        if mask is not None:  # onnxruntime broadcasts a mask along neither its queries nor its keys.
            queries, keys = operands[0].shape[2], operands[1].shape[2]
            if sizes(mask)[-2:] != [sizes(x)[2] for x in operands[:2]]:
                mask = mask.expand(queries, keys)
            mask = mask.reshape(*mask.shape[:-1], keys)
        return op.Attention(
            *operands,
            mask,
            is_causal=self.is_causal or None,
            scale=self.scale,
            softcap=self.softcap or None,
            softmax_precision=self.softmax_precision,
        )

    def formula(self) -> Tensor:
        """Of one that is not `is_causal` and has a scale. It gives NaN where a query sees no key."""
        assert self.scale is not None and not self.is_causal
        factor = self.scale / (self.softcap or 1)
        scores = by_group(lambda q, k: (q * factor) @ k.transpose(2, 3), self.query, self.key)
        if self.softcap:
            scores = op.Tanh(scores) * self.softcap
        if (mask := self.mask) is not None:
            scores += as_bias(mask, scores) if mask.dtype == bool else mask
        return by_group(operator.matmul, op.Softmax(scores, axis=-1), self.value)

    def broadcast(self) -> list[Tensor]:
        """A MatMul stretches a batch or a head of 1, and a sum a single query. The operator does neither."""
        query, key, value, mask = self.query, self.key, self.value, self.mask
        is_shared = is_grouped(query, key) and sizes(key)[1] == sizes(value)[1]
        for other in key, value:
            query = _stretched(query, other, 1 if is_shared else 2)
        if mask is not None:
            query = _stretched(query, mask, 3)
        return [query, *(_stretched(x, query, 1 if is_shared else 2) for x in (key, value))]


def above_lowest(bias: Tensor) -> Tensor:
    """For onnxruntime's kernel, which takes float32's lowest number for -inf.

    A query with that for every key gives the mean of the values in the formula, and would give zero there.
    Half of it swallows the scores just as well.
    """
    if bias.dtype != np.float32:
        return bias
    if (sides := choice_of_numbers(bias)) is not None:
        test = step_of(bias).operands[0]
        return where(test, *map(above_lowest, sides)) if _LOWEST in map(number, sides) else bias
    if (array := contents(bias)) is not None and not (np.atleast_1d(array).max(-1) == _LOWEST).any():
        return bias
    return bias * where(row_maxima(bias) == _LOWEST, 0.5, 1.0)


def may_hide_all(bias: Tensor) -> bool:
    """Whether it may be -inf for all of a query's keys."""
    if (array := contents(bias)) is not None:
        return bool((np.atleast_1d(array) == -math.inf).all(-1).any())
    return (sides := choice_of_numbers(bias)) is None or -math.inf in map(number, sides)


def row_maxima(bias: Tensor) -> Tensor:
    return bias.amax(-1, keepdim=True) if bias.ndim else bias


def _is_unstretched(size: Dim, other: Dim) -> bool:
    """Whether the two are equal wherever they broadcast, as for a buffer that is cut to the length."""
    return surely(size == other) or (surely(size <= other) and surely(size >= minimum(other, 2)))


def _stretched(x: Tensor, other: Tensor, count: int) -> Tensor:
    """Broadcast against the other on so many of its first axes, where that may change it."""
    given = [1] * (4 - other.ndim) + sizes(other)
    axes = [axis for axis in range(count) if given[axis] not in (1, sizes(x)[axis])]
    axes = [axis for axis in axes if sizes(x)[axis] == 1 or not isinstance(sizes(x)[axis], int)]
    if not axes:
        return x
    wider = x.expand(*(shape_of(other)[axis - 4] if axis in axes else 1 for axis in range(4)))
    return x if sizes(wider) == sizes(x) else wider
