"""RoI pooling: the maximum or the mean of the whole pixels in each bin of a region.

From opset 10.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

import numpy as np

from graphfix.language import (
    Dim,
    Tensor,
    arange,
    full,
    has_control_flow,
    loop,
    maximum,
    minimum,
    op,
    rule,
    where,
)

from ..common.checks import check_indices
from ..common.constraints import Positive, length
from ..common.dtypes import working_type
from ..common.steps import check_fits
from ..tensors.shapes import volume
from .regions import Images, Regions, by_bin


class _Spans(NamedTuple):
    """The pixels of each bin of each region, along one axis."""

    first: Tensor
    length: Tensor


class _Reduction(NamedTuple):
    pair: Callable[[Tensor, Tensor], Tensor]
    many: Callable[[Tensor], Tensor]
    """Over the first axis."""
    unit: float


@rule("torchvision::roi_pool", "aten::roi_pool")
def roi_pool(x: Images, rois: Regions, spatial_scale: float, height: Positive, width: Positive) -> Tensor:
    """One MaxRoiPool, but for float64, which runtimes lack."""
    pool = max_roi_pool if x.dtype == np.float64 else op.MaxRoiPool
    return pool(x, rois, pooled_shape=[height, width], spatial_scale=spatial_scale)


@rule("MaxRoiPool")
def max_roi_pool(
    x: Images,
    rois: Regions,
    *,
    pooled_shape: Annotated[Sequence[Positive], length(2)],
    spatial_scale: float = 1,
) -> Tensor:
    """Gathers, for one pixel of every bin at a time."""
    wide, images = x.to(working_type(x.dtype)), _images(rois, x)
    rows, columns = _bins(rois, spatial_scale, pooled_shape, x.shape[2:], inclusive=True)
    least = float(np.finfo(np.float32).min)

    def largest(pixels: Tensor) -> Tensor:
        return where(pixels > least, pixels, least).amax(0)

    pooled = _reduced(
        wide, images, rows, columns, _Reduction(lambda a, b: where(b > a, b, a), largest, least)
    )
    return where((rows.length * columns.length > 0)[:, None], pooled, 0).to(x.dtype)


@rule("torchvision::ps_roi_pool")
def ps_roi_pool(x: Images, rois: Regions, spatial_scale: float, height: Positive, width: Positive) -> Tensor:
    """Gathers, for one pixel of every bin at a time. Each bin reads channels of its own."""
    wide, bins = x.to(working_type(x.dtype)), height * width
    images = _images(rois, x) * bins + arange(bins).reshape(height, width)
    limits = [size - 1 for size in x.shape[2:]]  # torchvision never reads the last row or column here.
    rows, columns = _bins(rois, spatial_scale, [height, width], limits, inclusive=False)
    totals = _reduced(
        by_bin(wide, bins), images, rows, columns, _Reduction(Tensor.__add__, lambda y: y.sum(0), 0)
    )
    return (totals / maximum(rows.length * columns.length, 1)[:, None]).to(x.dtype)


def _images(rois: Tensor, x: Tensor) -> Tensor:
    check_indices(rois[:, 0], x.shape[0], "region's image")
    return rois[:, 0].to(np.int64)[:, None, None]


def _bins(
    rois: Tensor, scale: float, counts: Sequence[int], limits: Sequence[Dim], inclusive: bool
) -> tuple[_Spans, _Spans]:
    """The rows [regions, bins, 1] and the columns [regions, 1, bins]."""
    corners = rois[:, 1:].to(working_type(rois.dtype)) * scale
    corners = (corners + where(corners < 0, -0.5, 0.5)).to(np.int64)  # A half rounds away from zero.

    def spans(axis: int) -> _Spans:
        start, end = corners.narrow(1, 1 - axis, 1), corners.narrow(1, 3 - axis, 1)
        size = maximum(end - start + int(inclusive), 1).to(working_type(rois.dtype)) / counts[axis]
        edges = arange(counts[axis] + 1) * size
        first, stop = (
            minimum(maximum(edge.to(np.int64) + start, 0), limits[axis]).unsqueeze(2 - axis)
            for edge in (op.Floor(edges[:, :-1]), op.Ceil(edges[:, 1:]))
        )
        return _Spans(first, stop - first)

    return spans(0), spans(1)


def _reduced(x: Tensor, images: Tensor, rows: _Spans, columns: _Spans, reduction: _Reduction) -> Tensor:
    """[regions, channels, *bins]. A bin that has no more pixels reads the `unit`, behind them all."""
    count, channels, height, width = x.shape
    pixels = x.moveaxis(1, -1).flatten(0, 2).pad(0, 0, 1, reduction.unit)
    corners = (images * height + rows.first) * width + columns.first
    down, across = (spans.length.flatten().pad(0, 0, 1).amax() for spans in (rows, columns))

    def read(index: Dim) -> Tensor:
        row, column = index // across, index % across
        inside = (row < rows.length) & (column < columns.length)
        places = where(inside, corners + (row * width + column), count * height * width)
        return pixels.take(places, 0)

    if not has_control_flow():
        down, across = maximum(down, 1), maximum(across, 1)
        check_fits(volume([down, across, *corners.shape, channels]), "the pixels of all bins")
        return reduction.many(read(arange(down * across).unsqueeze(1, 2, 3))).moveaxis(-1, 1)

    start = full([*corners.shape, channels], reduction.unit, x.dtype)
    return loop(down * across, lambda i, total: reduction.pair(total, read(i)), start, unroll=0).moveaxis(
        -1, 1
    )
