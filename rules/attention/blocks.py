"""Long attention in blocks of queries, so that neither all the scores nor a square mask are ever in memory.

Under a causal mask a block also leaves out the keys that lie in the future of all its queries.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from graphfix.language import (
    Dim,
    Tensor,
    cat,
    cond,
    full,
    has_control_flow,
    holds_all_scores,
    is_nested,
    loop,
    maximum,
    minimum,
    sizes,
    surely,
    tensor,
)

from .forms import Attention
from .heads import is_grouped
from .masks import Band, Mask, as_bias, shape_of, window

_BLOCK = 256
_LONG = 2048
"""The fewest queries that are split."""
_MAX_UNROLLED = 16

_Write = Callable[[Attention], Tensor]


def may_split(queries: Dim) -> bool:
    """Whether so many queries are split, at least when the model runs."""
    if not holds_all_scores() or is_nested() or surely(queries < _LONG):
        return False
    return _may_loop() or isinstance(queries, int)


def _may_loop() -> bool:
    """Only for a target that asks for blocks, as a model without one may go to any runtime."""
    return holds_all_scores(declared=True) and has_control_flow()


def in_blocks(attention: Attention, write: _Write) -> Tensor | None:
    """With each block written by `write`. None where that would not pay."""
    if not may_split(queries := attention.query.shape[2]):
        return None
    blocks = _Blocks(attention, write)
    if _may_loop():
        doubts = [tensor(demand) for demand in blocks.demands() if not surely(demand)]
        pays = reduce(operator.and_, doubts, tensor(queries >= _LONG))
        return None if surely(~pays) else cond(pays, blocks.looped, blocks.whole)
    size = max(_BLOCK, -(-int(queries) // _MAX_UNROLLED))
    if size >= _LONG or not all(map(surely, blocks.demands())):  # Such a block would be split again.
        return None
    return cat([blocks.one(start, min(start + size, int(queries))) for start in range(0, queries, size)], 2)


class _Blocks:
    def __init__(self, attention: Attention, write: _Write) -> None:
        self.attention, self.write = attention, write
        self.queries, self.keys = attention.query.shape[2], attention.key.shape[2]
        parsed = attention.parsed_mask()
        if parsed and attention.is_causal and parsed.fill > -math.inf:  # The two hide by different numbers.
            parsed = None
        self.bias = attention.mask if parsed is None else None
        self.mask = parsed or Mask()
        self.reach: Dim | None = None
        """How far ahead of itself a query may see, if what lies beyond has no weight at all."""
        if attention.is_causal:
            self.reach = 0
        elif (band := self.mask.causal) and (self.mask.fill == -math.inf or self.mask.is_never_blind):
            self.reach = band.offset

    def demands(self) -> list[bool | Tensor]:
        """That the queries set the result's sizes, and that no axis which is cut is broadcast."""
        query, key, value = self.attention.query, self.attention.key, self.attention.value
        parts = [*self.mask.conditions, *([] if self.bias is None else [self.bias])]
        spans = [(x, axis) for x in parts for axis in range(-x.ndim, 0) if sizes(x)[axis] != 1]
        spans += [(band.source, axis) for band in self.mask.bands for axis in (-2, -1)]
        spans += [(x, axis) for x in (key, value) for axis in ((-4,) if is_grouped(query, x) else (-4, -3))]
        pairs = [(shape_of(x)[axis], (*query.shape[:3], self.keys)[axis], axis) for x, axis in spans]
        return [size == wanted if axis >= -2 else _is_within(size, wanted) for size, wanted, axis in pairs]

    def whole(self) -> Tensor:
        """The mask is built anew, so that it is not built for the blocks too."""
        if not self.mask.bands:
            return self.write(self.attention)
        return self.write(replace(self.attention, mask=self._filled(self.mask.whole(anew=True))))

    def looped(self) -> Tensor:
        def step(index: Dim, done: Tensor) -> Tensor:
            start = index * _BLOCK
            return cat([done, self.one(start, minimum(start + _BLOCK, self.queries))], 2)

        query, value = self.attention.query, self.attention.value
        nothing = full([*query.shape[:2], 0, value.shape[3]], 0, query.dtype)
        return loop((self.queries + _BLOCK - 1) // _BLOCK, step, nothing, unroll=0)

    def one(self, start: Dim, stop: Dim) -> Tensor:
        attention, mask, keys = self.attention, self.mask, self.keys
        if self.reach is not None:
            keys = minimum(maximum(stop + self.reach, 1), keys)
        if attention.is_causal:
            mask = replace(mask, bands=[*mask.bands, Band(1, 0, attention.query)])
        query = attention.query[:, :, start:stop]
        key, value = (x[:, :, :keys] for x in (attention.key, attention.value))
        part = start, query.shape[2], key.shape[2]
        given = self._filled(mask.window(*part))
        if self.bias is not None:
            bias = window(self.bias, *part)
            given = bias if given is None else bias + as_bias(given, bias)
        return self.write(replace(attention, query=query, key=key, value=value, mask=given, is_causal=False))

    def _filled(self, visible: Tensor | None) -> Tensor | None:
        if visible is None or self.mask.fill == -math.inf:
            return visible
        return as_bias(visible, self.attention.query, self.mask.fill)


def _is_within(size: Dim, wanted: Dim) -> bool | Tensor:
    return surely(size == wanted) or tensor(size == wanted) | (size == 1)
