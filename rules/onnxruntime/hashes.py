"""onnxruntime's hashes of numbers and of n-grams."""

from typing import Annotated, NamedTuple

import numpy as np

from graphfix.language import Tensor, arange, cat, check, full, minimum, op, rule, stack, tensor, where

from ..common.checks import check_shape
from ..common.constraints import Matrix, Positive, Vector, at_least
from ..common.dtypes import aten_code
from ..common.positions import batch_gather
from ..elementwise.reinterpretation import view_as_type
from .ragged import Capacity, Ragged, captured

_WORD = 2**32
_Order = Annotated[int, at_least(2)]


@rule("com.microsoft::MurmurHash3")
def murmur_hash(x: Tensor, *, seed: int = 0, positive: bool = True) -> Tensor:
    """MurmurHash3 of 32 bits over each element's bytes, in int64 arithmetic.

    Limits: strings are refused, and the model fails on a NaN below opset 26.
    """
    check(
        x.dtype.kind in "iuf" and x.dtype.itemsize >= 4, "it hashes numbers of 32 or 64 bits, and no strings"
    )
    words = view_as_type(x[..., None], aten_code(np.dtype(np.int32))).to(np.int64) % _WORD
    state = tensor(seed % _WORD)
    for index in range(x.dtype.itemsize // 4):
        mixed = _times(_rotated(_times(words[..., index], 0xCC9E2D51), 15), 0x1B873593)
        state = (_rotated(op.BitwiseXor(mixed, state), 13) * 5 + 0xE6546B64) % _WORD
    state = op.BitwiseXor(state, x.dtype.itemsize)
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
        state = _times(op.BitwiseXor(state, state // 2**shift), factor)
    return state.to(np.uint32) if positive else ((state + _WORD // 2) % _WORD - _WORD // 2).to(np.int32)


def _times(word: Tensor, factor: int) -> Tensor:
    """The factor counts as signed, so that the product fits 64 bits."""
    return word * (factor - _WORD * (factor >= _WORD // 2)) % _WORD


def _rotated(word: Tensor, places: int) -> Tensor:
    return word * (1 << places) % _WORD + word // (_WORD >> places)


class _NGrams(NamedTuple):
    """How the n-grams that end at each token are hashed."""

    multipliers: Tensor
    vocab_sizes: Tensor
    head_offsets: Tensor | None
    heads: int
    reach: int
    """How many earlier tokens the longest takes in."""
    fill: Tensor
    """What stands for a token before the start."""
    resets: bool
    """Whether that token starts the history anew."""

    def joined(self, past: Tensor | None, ids: Tensor) -> Tensor:
        check(
            self.multipliers.shape[0] > self.reach, "`multipliers` must have one for each token of an n-gram"
        )
        check(
            self.vocab_sizes.shape[0] == self.reach * self.heads, "`vocab_sizes` must have one for each head"
        )
        if past is not None:
            check_shape(
                past.shape, [ids.shape[0], self.reach], "the past must have `max_ngram_size` - 1 tokens"
            )
        return cat([full([ids.shape[0], self.reach], self.fill) if past is None else past, ids], 1)

    def hashes(self, joined: Tensor, segments: Tensor | None) -> Tensor:
        def back(x: Tensor, steps: int) -> Tensor:
            return x.narrow(1, self.reach - steps, joined.shape[1] - self.reach)

        check(self.vocab_sizes > 0, "`vocab_sizes` must be positive")
        mixes, is_cut = [back(joined, 0) * self.multipliers[0]], tensor(False)
        for steps in range(1, self.reach + 1):
            token = back(joined, steps)
            is_cut = is_cut | (token == self.fill) if self.resets else is_cut
            is_cut = is_cut if segments is None else is_cut | (back(segments, steps) != back(segments, 0))
            mixes.append(op.BitwiseXor(mixes[-1], where(is_cut, self.fill, token) * self.multipliers[steps]))
        hashed = stack(mixes[1:], 2).take(arange(self.reach * self.heads) // self.heads, 2) % self.vocab_sizes
        return hashed if self.head_offsets is None else hashed + self.head_offsets


@rule("com.microsoft::NGramHashMapping")
def ngram_hashes(
    ids: Matrix,
    multipliers: Vector,
    vocab_sizes: Vector,
    past: Tensor | None = None,
    head_offsets: Vector | None = None,
    eos: Tensor | None = None,
    segments: Matrix | None = None,
    *,
    max_ngram_size: _Order,
    n_head_per_ngram: Positive,
    pad_id: int,
    reset_on_eos: bool = False,
) -> tuple[Tensor, Tensor]:
    """The BitwiseXor of each n-gram's tokens, each times its multiplier, modulo each head's vocabulary."""
    reach, fill = max_ngram_size - 1, tensor(pad_id, ids.dtype) if eos is None else eos.reshape()
    resets = reset_on_eos and eos is not None
    ngrams = _NGrams(multipliers, vocab_sizes, head_offsets, n_head_per_ngram, reach, fill, resets)
    joined = ngrams.joined(past, ids)
    segments = None if segments is None else _continued(None, segments, reach)
    return ngrams.hashes(joined, segments), joined.narrow(1, ids.shape[1], reach)


@rule("com.microsoft::VarlenNGramHashMapping")
def ragged_ngram_hashes(
    ids: Vector,
    multipliers: Vector,
    vocab_sizes: Vector,
    edges: Tensor,
    past: Tensor | None = None,
    head_offsets: Vector | None = None,
    eos: Tensor | None = None,
    segments: Vector | None = None,
    past_segments: Matrix | None = None,
    capture_count: Tensor | None = None,
    *,
    max_ngram_size: _Order,
    n_head_per_ngram: Positive,
    pad_id: int,
    reset_on_eos: bool = False,
    state_update_capacity: Capacity = 0,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor]:
    """`NGramHashMapping` for each of the sequences, as a padded batch."""
    reach, fill = max_ngram_size - 1, tensor(pad_id, ids.dtype) if eos is None else eos.reshape()
    resets, ragged = reset_on_eos and eos is not None, Ragged(edges, ids.shape[0])
    ngrams = _NGrams(multipliers, vocab_sizes, head_offsets, n_head_per_ngram, reach, fill, resets)
    joined = ngrams.joined(past, batch := ragged.batched(ids))
    segments = None if segments is None else _continued(past_segments, ragged.batched(segments), reach)
    ends = ragged.lengths[:, None] + arange(reach)
    states = joined.take(arange(batch.shape[1])[:, None] + 1 + arange(reach), 1)
    counts = ragged.lengths if capture_count is None else minimum(ragged.lengths, capture_count)
    return (
        ragged.packed(ngrams.hashes(joined, segments)),
        batch_gather(joined, ends),
        None if segments is None else batch_gather(segments, ends),
        captured(states, counts, state_update_capacity, pad_id),
    )


def _continued(past: Tensor | None, segments: Tensor, reach: int) -> Tensor:
    """With the segments of the history in front. If those are not given, it belongs to the first token's."""
    return cat([segments[:, :1].expand(1, reach) if past is None else past, segments], 1)
