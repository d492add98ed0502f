"""Counts of values, and histograms."""

from collections.abc import Sequence
from typing import Annotated, TypeAlias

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
    widest_float,
)

from ..common.checks import check_shape
from ..common.constraints import PositiveDim, min_rank, rank
from ..common.floats import is_finite, widened
from ..common.positions import along, raveled
from ..reducing.reductions import extreme
from ..tensors.shapes import volume
from .searching import searchsorted
from .segments import combine_elements

_Points: TypeAlias = Annotated[Tensor, min_rank(2)]
_Edges: TypeAlias = Annotated[Tensor, rank(1)]
_Range: TypeAlias = Sequence[Tensor] | None
_Histogram: TypeAlias = tuple[Tensor, list[Tensor]]
"""The counts, and the edges on each axis."""


@rule("aten::bincount.default")
def bincount(x: Annotated[Tensor, rank(1)], weights: Tensor | None = None, minlength: Dim = 0) -> Tensor:
    """A scatter that adds.

    Limits: with weights the result is always of floats. PyTorch's is int64 if the input is empty.
    """
    x = x.to(np.int64)
    check(x > -1, "`bincount` counts no negative numbers")
    length = maximum(cat([x + 1, tensor([minlength])]).amax(), 0)
    if weights is not None and weights.dtype != np.float32:
        weights = weights.to(np.float64)
    return _tally(x, length, weights)


@rule("aten::histc.default")
def histc(x: Tensor, bins: PositiveDim, min_: Tensor, max_: Tensor) -> Tensor:
    """Each value's bin by division, and a scatter that adds."""
    values = widened(x).reshape(-1)
    low, high = min_.to(values.dtype), max_.to(values.dtype)
    if not surely(low != high):
        found = _range_of(values, (low, high))
        low, high = where(low == high, found[0], low), where(low == high, found[1], high)
    low, high = _opened(low, high, by=1)
    places = minimum(((values - low) * bins / (high - low)).to(np.int64), bins - 1)
    return _tally(where((values >= low) & (values <= high), places, bins), bins + 1)[:bins].to(x.dtype)


@rule("aten::histogram.bin_ct")
def histogram(
    x: Tensor,
    bins: PositiveDim = 100,
    range_: _Range = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> tuple[Tensor, Tensor]:
    """`histogramdd` on one axis."""
    counts, (edges,) = histogramdd(x.reshape(-1)[:, None], [bins], range_, weight, density)
    return counts, edges


@rule("aten::histogram.bins_tensor")
def histogram_of_edges(
    x: Tensor, bins: _Edges, weight: Tensor | None = None, density: bool = False
) -> tuple[Tensor, Tensor]:
    """`histogramdd` on one axis, with given edges."""
    counts, (edges,) = histogramdd_of_edges(x.reshape(-1)[:, None], [bins], None, weight, density)
    return counts, edges


@rule("aten::histogramdd.default")
def histogramdd(
    x: _Points,
    bins: Sequence[PositiveDim],
    range_: _Range = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> _Histogram:
    """Each point's bin by a binary search on each axis, and a scatter that adds."""
    columns = _columns(x, len(bins))
    check(range_ is None or len(range_) == 2 * len(bins), "`range` must have two numbers for each coordinate")
    edges = [
        _edges(column, bins[axis], range_ and range_[2 * axis : 2 * axis + 2])
        for axis, column in enumerate(columns)
    ]
    return _histogram(x, columns, edges, weight, density)


@rule("aten::histogramdd.int_bins")
def histogramdd_of_one_count(
    x: _Points, bins: PositiveDim, range_: _Range = None, weight: Tensor | None = None, density: bool = False
) -> _Histogram:
    """`histogramdd` with as many bins on each axis.

    Limits: without a range, the last axis must have a known length.
    """
    if not isinstance(count := len(range_) // 2 if range_ else x.shape[-1], int):
        raise Refusal("with one count of bins for all axes, the last axis must have a known length")
    check(count <= 32, f"its result would have {count} axes")
    return histogramdd(x, [bins] * count, range_, weight, density)


@rule("aten::histogramdd.TensorList_bins")
def histogramdd_of_edges(
    x: _Points,
    bins: Sequence[_Edges],
    range_: _Range = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> _Histogram:
    """`histogramdd` with given edges, beside which a range has no effect."""
    columns = _columns(x, len(bins))
    return _histogram(x, columns, [edges.to(columns[0].dtype) for edges in bins], weight, density)


def _columns(points: Tensor, count: int) -> list[Tensor]:
    check(count > 0, "`bins` must not be empty")
    check(points.shape[-1] == count, "there must be bins for each coordinate")
    return [widened(points)[..., axis].reshape(-1) for axis in range(count)]


def _histogram(
    x: Tensor, columns: list[Tensor], edges: list[Tensor], weight: Tensor | None, density: bool
) -> _Histogram:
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


def _edges(values: Tensor, bins: Dim, limits: Sequence[Tensor] | None) -> Tensor:
    """Evenly spaced, and rounded as by `linspace`: from the nearer end, with a fused multiply and add."""
    low, high = limits or _range_of(values, (0, 1))
    low, high = _opened(low, high, by=0.5)
    low, high, steps = low.to(values.dtype), high.to(values.dtype), arange(bins + 1)
    width = ((high - low) / bins).to(np.promote_types(values.dtype, widest_float()))
    edges = op.Where(steps < (bins + 1) // 2, low + width * steps, high - width * (bins - steps))
    return edges.to(values.dtype)
