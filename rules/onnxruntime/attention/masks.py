"""The masks of `Attention` and `MultiHeadAttention`, which lower a key's score by a finite amount."""

from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from graphfix.language import Dim, Tensor, arange, surely, tensor, where

from ...common.constraints import rank
from ...layers.attention import scaled_scores
from .heads import LOWEST, NEARLY_LOWEST, above_lowest, attend, for_keys

Mask: TypeAlias = Annotated[Tensor, rank(1, 2, 3)]


class Scoring(NamedTuple):
    mask: Tensor | None
    bias: Tensor | None
    scale: float
    filler: float
    """What is added to the score of a key that the mask hides."""
    is_causal: bool

    def attend(self, q: Tensor, k: Tensor, v: Tensor, past: Dim) -> tuple[Tensor, Tensor]:
        """The result and the scores. So many of the keys are those of earlier steps."""
        scores = scaled_scores(q, k, tensor(self.scale) if self.scale else None)
        if (shift := self._shift(q, k, past, LOWEST)) is not None:
            scores += shift
        is_plain = self.mask is None and self.bias is None
        if is_plain and surely(past == 0) and surely(q.shape[2] == k.shape[2]):
            y = attend(q, k, v, None, self.scale, is_causal=int(self.is_causal))
        else:
            y = attend(q, k, v, self._shift(q, k, past, NEARLY_LOWEST), self.scale)
        return y, scores.to(q.dtype)

    def _shift(self, q: Tensor, k: Tensor, past: Dim, lowest: float) -> Tensor | None:
        """What is added to the scores."""
        shift, tokens, keys = None, q.shape[2], k.shape[2]
        if self.mask is not None:
            filler = lowest if self.filler == LOWEST else self.filler
            shift = where(_visible(self.mask, q.shape[0], keys), tensor(0.0), filler)
        if self.is_causal:
            rows = arange(tokens)[:, None]
            is_seen = arange(keys) <= rows + past
            if not surely(past + tokens == keys):  # The kernel hides nothing from the last query.
                is_seen |= rows == tokens - 1
            shift = where(is_seen, tensor(0.0) if shift is None else shift, lowest)
        if self.bias is not None:
            bias = for_keys(self.bias, keys)
            bias = bias.to(np.float32) if lowest == LOWEST else above_lowest(bias)
            shift = bias if shift is None else shift + bias
        return shift


def _visible(mask: Tensor, batch: Dim, keys: Dim) -> Tensor:
    """[batch, 1, 1 or queries, keys]."""
    if mask.ndim == 3:
        return for_keys(mask > 0, keys).unsqueeze(1)
    if mask.ndim == 2:
        is_visible = mask > 0
        if not surely(mask.shape[1] == keys):  # A single column for several keys stands for no mask.
            is_visible = for_keys((is_visible | (mask.shape[1] < keys)).expand(keys), keys)
        return is_visible.unsqueeze(1, 2)
    # Each sequence's end. The starts follow only if there are just twice as many numbers.
    places, bounds = arange(keys), mask.to(np.int64)
    if surely(mask.shape[0] == batch):
        return (places < bounds[:, None]).unsqueeze(1, 2)
    has_starts, entries = tensor(mask.shape[0] == 2 * batch), arange(batch)[:, None]
    starts = where(has_starts, bounds.take(where(has_starts, entries + batch, 0), 0), 0)
    return ((places < bounds.take(entries, 0)) & (places >= starts)).unsqueeze(1, 2)
