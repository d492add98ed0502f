"""Counts of values, and histograms."""

from collections.abc import Sequence

import numpy as np

from graphfix.language import (
    Dim,
    Refusal,
    Tensor,
    arange,
    cat,
    check,
    full,
    maximum,
    minimum,
    op,
    rule,
    surely,
    tensor,
    where,
)

from ..common.checks import check_shape
from ..common.floats import is_finite, widened
from ..common.positions import along, raveled
from ..reducing.reductions import extreme
from ..tensors.shapes import volume
from .searching import searchsorted
from .segments import combine_elements


@rule("aten::bincount")
def bincount(x: Tensor, weights: Tensor | None = None, minlength: Dim = 0) -> Tensor:
    """A scatter that adds."""
    x = x.to(np.int64)
    check(x > -1, "`bincount` counts no negative numbers")
    length = maximum(cat([x + 1, tensor([minlength])]).amax(), 0)
    if weights is not None and weights.dtype != np.float32:
        weights = weights.to(np.float64)
    return _tally(x, length, weights)


@rule("aten::histc")
def histc(x: Tensor, bins: Dim = 100, least: Tensor | None = None, most: Tensor | None = None) -> Tensor:
    """Each value's bin by division, and a scatter that adds."""
    values = widened(x).reshape(-1)
    low, high = (tensor(0 if bound is None else bound, values.dtype) for bound in (least, most))
    if not surely(low != high):
        found = _range_of(values, (low, high))
        low, high = where(low == high, found[0], low), where(low == high, found[1], high)
    low, high = _opened(low, high, by=1)
    places = minimum(((values - low) * bins / (high - low)).to(np.int64), bins - 1)
    return _tally(where((values >= low) & (values <= high), places, bins), bins + 1)[:bins].to(x.dtype)


@rule("aten::histogram")
def histogram(x: Tensor, bins: Tensor, *options: Tensor | None) -> tuple[Tensor, Tensor]:
    """`histogramdd` on one axis."""
    limits, weight, density = [None, *options][-3:]  # The overload with edges has no range.
    ends = None if limits is None else list(limits)
    counts, (edges,) = histogramdd(x.reshape(-1)[:, None], [bins], ends, weight, bool(density))
    return counts, edges


@rule("aten::histogramdd")
def histogramdd(
    x: Tensor,
    bins: Tensor | Sequence[Tensor],
    limits: Sequence[Tensor] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> tuple[Tensor, list[Tensor]]:
    """Each point's bin by a binary search on each axis, and a scatter that adds.

    Limits: with one count of bins for all axes and no range, the last axis must have a known length.
    """
    if isinstance(bins, Tensor) and not bins.ndim:
        if not isinstance(rank := len(limits) // 2 if limits else x.shape[-1], int):
            raise Refusal("with one count of bins for all axes, the last axis must have a known length")
        if rank > 32:
            raise Refusal(f"its result would have {rank} axes")
        bins = [bins] * rank
    bins = list(bins)
    check(x.shape[-1] == len(bins), "there must be bins for each coordinate")
    columns, edges = [], []
    for axis, given in enumerate(bins):
        columns.append(column := widened(x)[..., axis].reshape(-1))
        ends = limits and limits[2 * axis : 2 * axis + 2]
        edges.append(given.to(column.dtype) if given.ndim else _edges(column, given, ends))
    places, shape = list(map(_bin, columns, edges)), [e.shape[0] for e in edges]
    counts = _tally(raveled(places, shape), volume(shape), None if weight is None else weight.reshape(-1))
    counts = counts.reshape(*shape)[(slice(1, None),) * len(shape)].to(columns[0].dtype)
    if density:
        counts = counts / counts.sum()
        for axis, e in enumerate(edges):
            counts = counts / along(e[1:] - e[:-1], counts, axis)
    return counts.to(x.dtype), [e.to(x.dtype) for e in edges]


def _tally(places: Tensor, length: Dim, weights: Tensor | None = None) -> Tensor:
    weights = full(places.shape, 1) if weights is None else weights
    check_shape(weights.shape, places.shape, "each value must have one weight")
    return combine_elements(full([length], 0, weights.dtype), 0, places, weights, "add")


def _bin(values: Tensor, edges: Tensor) -> Tensor:
    """Counted from 1, with 0 for what is outside. The last bin includes its end."""
    inside = (values >= edges[0]) & (values <= edges[-1])
    return where(inside, minimum(searchsorted(edges, values, right=True), edges.shape[0] - 1), 0)


def _range_of(values: Tensor, of_nothing: tuple[Tensor | int, Tensor | int]) -> tuple[Tensor, Tensor]:
    is_empty, least, most = values.shape[0] == 0, extreme(Tensor.amin, values), values.amax()
    return where(is_empty, of_nothing[0], least), where(is_empty, of_nothing[1], most)


def _opened(low: Tensor, high: Tensor, by: float) -> tuple[Tensor, Tensor]:
    """A range that is only a point, made wider."""
    check(
        (low <= high) & is_finite(low) & is_finite(high), "the range of a histogram must be finite, and rise"
    )
    margin = (low == high).to(low.dtype) * by
    return low - margin, high + margin


def _edges(values: Tensor, bins: Tensor, limits: Sequence[Tensor] | None) -> Tensor:
    """Evenly spaced, and rounded as by `linspace`: from the nearer end, with a fused multiply and add."""
    low, high = limits or _range_of(values, (0, 1))
    low, high = _opened(low, high, by=0.5)
    low, high, steps = low.to(values.dtype), high.to(values.dtype), arange(bins + 1)
    width = ((high - low) / bins).to(np.float64)
    edges = op.Where(steps < (bins + 1) // 2, low + width * steps, high - width * (bins - steps))
    return edges.to(values.dtype)
