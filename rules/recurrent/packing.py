"""Packed sequences: the steps of a batch, longest first, in order of time and without their padding.

A recurrent node takes the padded form, so that goes along with the packed one. If nothing else reads the
packed form, it is never computed.

From opset 10.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Annotated, Literal, TypeAlias

import numpy as np

from graphfix.language import (
    Dim,
    Fusible,
    Tensor,
    arange,
    cat,
    check,
    full,
    linear,
    maximum,
    minimum,
    op,
    rule,
    stack,
    surely,
    where,
)

from ..common.constraints import min_rank, not_empty, rank

Counts: TypeAlias = Annotated[Tensor, rank(1)]


class BatchSizes(Fusible):
    """How many sequences reach each time."""

    def __init__(self, counts: Tensor, lengths: Tensor) -> None:
        super().__init__(counts)
        self.lengths = lengths

    @staticmethod
    def given(counts: Tensor) -> "BatchSizes":
        if (known := BatchSizes.of(counts)) is not None:
            return known
        _check_descending(counts, "the batch sizes must not grow")
        return BatchSizes(counts, _exceeding(counts))

    def reached(self, times: Dim) -> Tensor:
        """Whether each sequence has a step at each time: [times, batch]."""
        return arange(times)[:, None] < self.lengths


class Packed(Fusible):
    """The steps of a padded batch, which has time first and may hold anything behind each sequence."""

    def __init__(self, padded: Tensor, batch_sizes: BatchSizes) -> None:
        taken = batch_sizes.reached(padded.shape[0]).reshape(-1)
        super().__init__(op.Compress(padded.flatten(0, 1), taken, axis=0))
        self.padded, self.batch_sizes = padded, batch_sizes


def unpacked(data: Tensor, batch_sizes: BatchSizes) -> Tensor:
    """What `Packed` would make this data of."""
    if (packed := Packed.of(data)) is not None and packed.batch_sizes is batch_sizes:
        return packed.padded
    ends = op.CumSum(batch_sizes, 0)
    check(batch_sizes.sum() == data.shape[0], "the data must have as many steps as the batch sizes count")
    places = (ends - batch_sizes)[:, None] + arange(batch_sizes.lengths.shape[0])
    return data.take(minimum(places, ends[:, None] - 1), 0)


@rule("aten::_pack_padded_sequence.default", "prim::PackPadded")
def pack_padded(
    x: Annotated[Tensor, min_rank(2)], lengths: Counts, batch_first: bool = False
) -> tuple[Tensor, Tensor]:
    """The steps within each length, and how many sequences reach each time."""
    x, lengths = x.transpose(0, 1) if batch_first else x, lengths.to(np.int64)
    check(lengths.shape[0] == x.shape[1], "each sequence must have one length")
    check((lengths > 0) & (lengths <= x.shape[0]), "each length must be from 1 to that of the padded axis")
    _check_descending(lengths, "the longest sequences must come first, unless `enforce_sorted` is False")
    # Another pack by these lengths may have made them already, and later rules will find that one.
    batch_sizes = BatchSizes.given(BatchSizes(_exceeding(lengths), lengths))
    return Packed(x, batch_sizes), batch_sizes


@rule("aten::_pad_packed_sequence.default")
def pad_packed(
    data: Annotated[Tensor, min_rank(1)],
    batch_sizes: Counts,
    batch_first: bool,
    padding_value: Tensor,
    total_length: Dim,
) -> tuple[Tensor, Tensor]:
    """The padded form, cut or lengthened, and filled behind each sequence."""
    batch_sizes = BatchSizes.given(batch_sizes)
    padded, times = unpacked(data, batch_sizes), batch_sizes.shape[0]
    if not surely(total_length == times):
        longest, times = times, where(total_length > 0, total_length, times)
        check(times >= longest, "`total_length` must not be less than the longest sequence")
    if not surely(times == padded.shape[0]):
        padded = padded.take(minimum(arange(times), padded.shape[0] - 1), 0)
    reached = batch_sizes.reached(times).unsqueeze(*range(2, padded.ndim))
    padded = where(reached, padded, padding_value.to(data.dtype))
    return padded.transpose(0, 1) if batch_first else padded, batch_sizes.lengths


@rule("aten::pad_sequence.default")
@linear("sequences", "padding_value")
def pad_sequence(
    sequences: Annotated[Sequence[Tensor], not_empty],
    batch_first: bool,
    padding_value: Tensor,
    padding_side: Literal["left", "right"] = "right",
) -> Tensor:
    """A stack, with each filled up to the longest. The first gives the type and the other sizes."""
    check(all(x.ndim for x in sequences), "each sequence must have an axis of time")
    dtype, longest = sequences[0].dtype, reduce(maximum, (x.shape[0] for x in sequences))
    step = sequences[0].shape[1:]

    def filled(x: Tensor) -> Tensor:
        x = x.to(dtype).expand(x.shape[0], *step)
        filling = full([longest - x.shape[0], *step], padding_value, dtype)
        return cat([filling, x] if padding_side == "left" else [x, filling]).reshape(longest, *step)

    return stack(list(map(filled, sequences)), 0 if batch_first else 1)


def _exceeding(counts: Tensor) -> Tensor:
    """How many of these descending counts exceed 0, 1, and so on: batch sizes of lengths, and the reverse."""
    return (arange(maximum(counts[0], 0))[:, None] < counts).sum(1)


def _check_descending(counts: Tensor, message: str) -> None:
    check(counts[1:] <= counts[:-1], message)
