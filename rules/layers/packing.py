"""Packed sequences: the steps of a batch, longest first, in order of time and without their padding."""

from typing import Annotated

import numpy as np

from graphfix.language import Dim, Tensor, arange, cat, check, full, op, rule, where

from ..common.constraints import min_rank, rank


@rule("prim::PackPadded")
def pack_padded(x: Annotated[Tensor, min_rank(2)], lengths: Tensor) -> tuple[Tensor, Tensor]:
    """The steps within each length, and how many sequences reach each time. `x` has time first."""
    lengths = lengths.to(np.int64)
    check((lengths > 0) & (lengths <= x.shape[0]), "each length must be from 1 to that of the padded axis")
    reached = arange(x.shape[0])[:, None] < lengths
    counts = reached.sum(1)
    return op.Compress(x.flatten(0, 1), reached.reshape(-1), axis=0), op.Compress(counts, counts > 0, axis=0)


@rule("aten::_pad_packed_sequence.default")
def pad_packed(
    data: Tensor,
    batch_sizes: Annotated[Tensor, rank(1)],
    batch_first: bool,
    padding_value: Tensor,
    total_length: Dim,
) -> tuple[Tensor, Tensor]:
    """Each place that a sequence reaches takes the next step, by a running count."""
    times = batch_sizes.shape[0]
    spare = where(total_length > 0, total_length - times, 0)
    check(spare >= 0, "`total_length` must not be less than the longest sequence")
    counts = cat([batch_sizes, full([spare], 0)])
    places = arange(batch_sizes[0])
    reached = places < counts[:, None]
    ranks = where(reached, (op.CumSum(counts, 0) - counts + 1)[:, None] + places, 0)
    padded = cat([full([1, *data.shape[1:]], padding_value, data.dtype), data]).take(ranks, 0)
    return padded.transpose(0, 1) if batch_first else padded, reached.sum(0)
