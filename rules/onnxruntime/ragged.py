"""Sequences of several lengths that lie end to end along one axis."""

from typing import Annotated

import numpy as np

from graphfix.language import Dim, Tensor, arange, check, minimum, op, where

from ..common.constraints import at_least, at_most

Capacity = Annotated[int, at_least(0), at_most(8)]
"""How many past states a layer keeps for speculative decoding."""


class Ragged:
    """It makes a batch of them, as long as the longest, so that one rule serves both layouts."""

    def __init__(self, edges: Tensor, total: Dim, shortest: int = 1) -> None:
        check(edges.ndim == 1, "the cumulative lengths must be a vector")
        edges = edges.to(np.int64)
        self.lengths = edges[1:] - edges[:-1]
        check(
            (edges[0] == 0) & (edges[-1] == total), "the cumulative lengths must run from 0 to all the tokens"
        )
        check(self.lengths >= shortest, f"each sequence must have a length of at least {shortest}")
        steps = arange(self.lengths.amax())
        self.is_token = steps < self.lengths[:, None]
        self._places, self._total = minimum(edges[:-1, None] + steps, total - 1), total

    def batched(self, tokens: Tensor) -> Tensor:
        """[tokens, ...] as [batch, steps, ...]. What follows a sequence's end means nothing."""
        return tokens.take(self._places, 0)

    def packed(self, batch: Tensor) -> Tensor:
        places = op.NonZero(self.is_token.flatten()).reshape(self._total)
        return batch.flatten(0, 1).take(places, 0)


def captured(batch: Tensor, counts: Tensor, capacity: int, fill: int = 0) -> Tensor:
    """The first steps of each sequence, as many as its count, filled up to `capacity`."""
    slots = arange(capacity)
    is_used = (slots < counts.to(np.int64)[:, None]).unsqueeze(*range(2, batch.ndim))
    return where(is_used, batch.take(minimum(slots, batch.shape[1] - 1), 1), fill)
