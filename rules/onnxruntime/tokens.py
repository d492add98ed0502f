"""onnxruntime's operators on sequences of tokens: the helpers of decoding, and word embeddings."""

from typing import Annotated

import numpy as np

from graphfix.language import (
    Dim,
    Tensor,
    arange,
    cat,
    check,
    full,
    maximum,
    minimum,
    op,
    rule,
    scan,
    stack,
    tensor,
    where,
)

from ..common.checks import check_indices
from ..common.constraints import Matrix, Positive, Vector, at_most, rank


@rule("com.microsoft::NGramRepeatBlock")
def block_repeats(ids: Matrix, scores: Matrix, *, ngram_size: Positive) -> Tensor:
    """A scatter of -inf to each token that has followed the last n - 1 before."""
    vocabulary, followers = scores.shape[1], ids[:, ngram_size - 1 :]
    is_banned = _occurrences(ids[:, :-1], ids, ngram_size - 1)[:, : followers.shape[1]]
    check_indices(where(is_banned, followers, 0), vocabulary, "token")
    places = where(is_banned, followers, vocabulary)  # The others go to a spare column.
    blocked = op.ScatterElements(
        scores.pad(1, 0, 1), places, full(places.shape, -np.inf, scores.dtype), axis=1
    )
    return blocked[:, :-1]


@rule("com.microsoft::BifurcationDetector")
def detect_bifurcation(
    source: Vector,
    tokens: Vector,
    previous: Tensor,
    predicted: Vector | None = None,
    *,
    min_ngram_size: Positive = 1,
    max_ngram_size: Annotated[Positive, at_most(256)] = 3,
) -> tuple[Tensor, Tensor]:
    """The prediction up to its first difference from the source, and a search there for each last n-gram."""
    length = source.shape[0]
    if predicted is not None:
        start = previous.reshape()
        check((start >= 0) & (start <= length), "the previous index must be within the source")
        check(
            predicted.shape[0] == length + 1 - start,
            "the prediction must be one longer than the source's rest",
        )
        tokens = cat([tokens, predicted[: _first(predicted[:-1] != source[start:]) + 1]])
    index, goes_on = tensor(-1), tensor(True)
    for n in range(min_ngram_size, max_ngram_size + 1):
        matches = _occurrences(source[None], tokens[None], n)[0]
        count, end = matches.sum(), _first(matches) + n
        goes_on = goes_on & (count > 0) & (tokens.shape[0] >= n)
        index = where(goes_on, where(count > 1, -1, end), index)
        goes_on = goes_on & (end < length)
    return tokens, index.reshape(*previous.shape)


def _occurrences(rows: Tensor, ending: Tensor, n: int) -> Tensor:
    """Whether the last n tokens of `ending` stand at each place in its row of `rows`."""
    offsets = arange(n)
    windows = rows.take(arange(maximum(rows.shape[1] - n + 1, 0))[:, None] + offsets, 1)
    tail = ending.pad(1, n, 0).take(offsets + ending.shape[1], 1)
    return (windows != tail[:, None]).to(np.float32).pad(2, 0, 1).sum(2) < 1


def _first(flags: Tensor) -> Tensor:
    """The place of the first that is true, or else their number."""
    return op.ArgMax(flags.to(np.float32).pad(0, 0, 1, 1), keepdims=0)


@rule("com.microsoft::WordConvEmbedding")
def word_embedding(
    characters: Matrix,
    weight: Annotated[Tensor, rank(4)],
    bias: Tensor,
    table: Matrix,
    *,
    embedding_size: int = -1,
    conv_window_size: int = -1,
    char_embedding_size: int = -1,
) -> Tensor:
    """A Conv over the embedded characters, and the largest Tanh in each word. An empty word gives zeros."""
    check_indices(characters, table.shape[0], "character")
    features = op.Conv(table.take(characters, 0).unsqueeze(1), weight, bias.reshape(-1)).squeeze(3)
    lengths = (characters > 0).sum(1, keepdim=True)
    is_within = arange(features.shape[2]) <= maximum(lengths - weight.shape[2], 0)
    return where(characters[:, :1] > 0, op.Tanh(where(is_within[:, None], features, -np.inf).amax(2)), 0)


@rule("com.microsoft::DynamicTimeWarping")
def time_warping(x: Annotated[Tensor, rank(2, 3)]) -> Tensor:
    """One Loop over the antidiagonals for the cheapest move into each cell, and one back along the path."""
    height, width = x.shape[-2:]
    costs, rows, steps = x.reshape(height * width), arange(height), height + width - 1

    def forward(diagonal: Dim, totals: tuple[Tensor, Tensor]) -> tuple[tuple[Tensor, Tensor], Tensor]:
        """The totals of the last two antidiagonals start with the row above the matrix."""
        both, above, left, columns = totals[0][:-1], totals[1][:-1], totals[1][1:], diagonal - rows
        takes_both, takes_above = (both < above) & (both < left), (above < both) & (above < left)
        total = where(takes_both, both, where(takes_above, above, left))
        total += costs.take(rows * width + minimum(maximum(columns, 0), width - 1), 0)
        moves = stack([takes_both | takes_above, ~takes_above], 1).to(np.int64)
        return (totals[1], where(columns < 0, np.inf, total).pad(0, 1, 0, np.inf)), moves

    far = full([height], np.inf, x.dtype)
    _, moves = scan(steps, forward, (far.pad(0, 1, 0), far.pad(0, 1, 0, np.inf)))

    def backward(_: Dim, cell: Tensor) -> tuple[Tensor, Tensor]:
        inside = maximum(cell, 0)
        return cell - moves.take(inside.sum(), 0).take(inside[0], 0), cell

    path = scan(steps, backward, tensor([height - 1, width - 1]))[1].flip(0)
    return path.take(op.NonZero(path.amin(1) >= 0).squeeze(0), 0).transpose(0, 1).to(np.int32)
