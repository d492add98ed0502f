"""The cache of `GroupQueryAttention`, in which each sequence of a batch has a length of its own."""

from typing import NamedTuple

import numpy as np

from graphfix.language import Dim, Tensor, cached, cat, check, maximum, op, stack, where

from ...common.floats import clip


class Step(NamedTuple):
    """Where the tokens of one call lie in their sequences. Each tensor is [batch, 1]."""

    ends: Tensor
    """The length of each sequence after the call."""
    first_query: Tensor
    first_key: Tensor
    """The position of the first new key. All before it are in the past."""
    last_row: Tensor
    """Where the new rows end. A prompt's padding is stored too."""

    def rows(self, past: Tensor | None, new: Tensor, positions: Tensor, dropped: Dim = 0) -> Tensor:
        """The keys or values at these positions, and 0 behind the last. The past starts at `dropped`."""
        is_new = where(positions < self.last_row, positions - self.first_key + 1, 0)
        places = where(positions < self.first_key, positions + (new.shape[2] + 1 - dropped), is_new)
        known = [new.pad(2, 1, 0)] if past is None else [new.pad(2, 1, 0), past]
        return op.GatherND(cat(known, 2), places.unsqueeze(1, 3).expand(new.shape[1], 1, 1), batch_dims=2)


@cached
def step_of(last_positions: Tensor, total: Tensor, queries: Dim, keys: Dim, counts: Tensor | None) -> Step:
    """`counts` says how many of each sequence's queries are not padding."""
    ends = last_positions.reshape(-1, 1).to(np.int64) + 1
    fits = (ends > 0) & (ends <= total)
    if counts is not None:
        counts = counts.reshape(-1, 1).to(np.int64)
        fits &= (counts >= 0) & (counts <= queries) & (counts <= ends)
        check(fits, "`seqlens_k` and `query_seqlens` must fit the tokens and `total_sequence_length`")
        return Step(ends, ends - counts, ends - counts, ends)
    check(
        fits & ((ends >= queries) | (total == queries)),
        "each sequence must have from 1 to `total_sequence_length` tokens, and only a prompt may be padded",
    )
    first_key = maximum(ends - keys, 0)
    return Step(ends, maximum(ends - queries, 0), first_key, first_key + keys)


def evicted(length: Tensor, capacity: Dim, window: int) -> Tensor:
    """How many of its first tokens a windowed cache has dropped. When it is full, all but a window go."""
    block = capacity - window + 1
    return (maximum(length - capacity, 0) + block - 1) // block * block


class Coding(NamedTuple):
    """How a cache holds its numbers: as they are, as int8, or as pairs of 4 bits."""

    scale: Tensor | None
    """It broadcasts against the heads."""
    bits: int

    def stored(self, x: Tensor) -> Tensor:
        if self.scale is None:
            return x
        half = 1 << (self.bits - 1)
        steps = clip(op.Round(x.to(np.float32) * (1 / self.scale)), -half, half - 1)
        if self.bits == 8:
            return steps.to(np.int8)
        return (steps[..., 0::2] + steps[..., 1::2] * 16 + 17 * half).to(np.uint8)

    def read(self, stored: Tensor) -> Tensor:
        if self.scale is None:
            return stored
        steps = stored.to(np.float32)
        if self.bits == 4:
            high = op.Floor(steps / 16)
            steps = stack([steps - high * 16, high], -1).flatten(-2) - 8
        return steps * self.scale
