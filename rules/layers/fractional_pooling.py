"""Max pooling at strides that are no whole numbers, with an offset for each plane."""

from collections.abc import Sequence

import numpy as np

from graphfix.language import Dim, Tensor, arange, check, maximum, op, rule, tensor, where

from ..common.checks import check_lengths
from ..common.constraints import PositiveDim
from ..common.floats import widened
from ..common.positions import raveled
from ..reducing.reductions import extreme


@rule("aten::fractional_max_pool2d.default", "aten::fractional_max_pool3d.default")
def fractional_max_pool(
    x: Tensor, kernel_size: Sequence[PositiveDim], output_size: Sequence[PositiveDim], random_samples: Tensor
) -> tuple[Tensor, Tensor]:
    """A GatherElements of every window, and its first maximum or last NaN."""
    rank = len(output_size)
    check_lengths(rank, kernel_size=kernel_size)
    check(x.ndim - rank in (1, 2) and random_samples.ndim == 3, "it takes images, and samples for each plane")
    images = x if x.ndim == rank + 2 else x[None]
    lengths, coordinates = images.shape[2:], []
    for axis, (length, kernel, count) in enumerate(zip(lengths, kernel_size, output_size, strict=True)):
        offsets = random_samples[: images.shape[0], :, 1 - axis if rank == 2 else axis]
        window = _starts(offsets, length, kernel, count)[..., None] + arange(kernel)
        others = (2 + place for place in range(2 * rank) if place % rank != axis)
        coordinates.append(window.unsqueeze(*others))
    places = raveled(coordinates, lengths).flatten(2 + rank)
    values = op.GatherElements(widened(images).flatten(2), places.flatten(2), axis=2).reshape(*places.shape)
    largest = extreme(Tensor.amax, values, -1)
    first = where(values == largest[..., None], places, places.amax()).amin(-1)
    indices = where(op.IsNaN(largest), where(op.IsNaN(values), places, 0).amax(-1), first)
    lead = range(images.ndim - x.ndim)
    return largest.squeeze(*lead).to(x.dtype), indices.squeeze(*lead)


def _starts(offsets: Tensor, length: Dim, kernel: Dim, count: Dim) -> Tensor:
    check(count + kernel - 1 <= length, "the windows must fit into the input")
    index, offsets = arange(count), widened(offsets)[..., None]
    stride = tensor(length - kernel, offsets.dtype) / maximum(count - 1, 1)
    starts = ((index + offsets) * stride).to(np.int64) - (offsets * stride).to(np.int64)
    return where(index == count - 1, length - kernel, starts)
