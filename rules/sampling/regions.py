"""RoI align, upright, rotated and position-sensitive: a fixed number of bins from each region of a map."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal, NamedTuple, TypeAlias

import numpy as np

from graphfix.language import (
    Dim,
    Tensor,
    arange,
    cat,
    check,
    full,
    has_control_flow,
    loop,
    maximum,
    op,
    rule,
    tensor,
    where,
)

from ..common.checks import check_indices
from ..common.constraints import Positive, rank
from ..common.dtypes import working_type
from ..common.steps import check_fits
from .kernels import LINEAR
from .sampler import Sampler

Regions: TypeAlias = Annotated[Tensor, rank(2)]
Images: TypeAlias = Annotated[Tensor, rank(4)]


class Pooling(NamedTuple):
    """How a bin's samples become one value."""

    combine: Callable[[Tensor, Tensor], Tensor]
    reduce: Callable[[Tensor, int], Tensor]
    """The same along an axis."""
    start: float
    blend: Callable[[Tensor, Tensor], Tensor] = Tensor.__add__
    """Of the four weighted pixels of a sample."""


MEAN = Pooling(Tensor.__add__, Tensor.sum, 0)
MAXIMUM = Pooling(maximum, Tensor.amax, float(np.finfo(np.float32).min))


@rule("torchvision::roi_align", "aten::roi_align")
def roi_align(
    x: Tensor,
    rois: Regions,
    spatial_scale: Tensor | float,
    height: Positive,
    width: Positive,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """RoiAlign where the opset has it for this alignment, else gathers."""
    corners = rois[:, 1:]
    if isinstance(spatial_scale, Tensor) or x.dtype == np.float64:  # An attribute is a float32 constant.
        corners, spatial_scale = corners * tensor(spatial_scale, corners.dtype), 1
    return op.RoiAlign(
        x,
        corners,
        rois[:, 0].to(np.int64),
        output_height=height,
        output_width=width,
        spatial_scale=spatial_scale,
        sampling_ratio=max(sampling_ratio, 0),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )


@rule("torchvision::ps_roi_align")
def ps_roi_align(
    x: Images, rois: Regions, spatial_scale: float, height: Positive, width: Positive, sampling_ratio: int
) -> Tensor:
    """Gathers, for one sample of every bin at a time. Each bin reads channels of its own."""
    check_indices(rois[:, 0], x.shape[0], "region's image")
    boxes = upright(rois[:, 1:], spatial_scale, aligned=True)
    images, own = by_bin(x, height * width), arange(height * width)
    pooled = pool_regions(
        images, rois[:, 0] * (height * width), boxes, (height, width), sampling_ratio, MEAN, own
    )
    if sampling_ratio > 0:
        return pooled
    # Unlike `roi_align`, it divides by a count of samples that may be 0.
    grids = op.Ceil(boxes[:, 2:4] / np.array([width, height], boxes.dtype))
    return where((grids[:, 0] * grids[:, 1] == 0).unsqueeze(1, 2, 3), np.nan, pooled)


@rule("mmcv::MMCVRoiAlign", "mmdeploy::MMCVRoiAlign")
def mmcv_roi_align(
    x: Tensor,
    rois: Regions,
    *,
    output_height: Positive,
    output_width: Positive,
    spatial_scale: float,
    sampling_ratio: int,
    mode: Literal["avg", "max"],
    aligned: bool,
) -> Tensor:
    """As torchvision's `roi_align`. A maximum is by gathers: ONNX's is not of interpolated values."""
    if mode == "avg":
        return roi_align(x, rois, spatial_scale, output_height, output_width, sampling_ratio, aligned)
    boxes = upright(rois[:, 1:], spatial_scale, aligned)
    pooling = MAXIMUM._replace(start=-10000)
    return pool_regions(x, rois[:, 0], boxes, (output_height, output_width), sampling_ratio, pooling)


@rule("mmcv::MMCVRoIAlignRotated", "mmdeploy::MMCVRoIAlignRotated")
def roi_align_rotated(
    x: Tensor,
    rois: Regions,
    *,
    output_height: Positive,
    output_width: Positive,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
) -> Tensor:
    """Gathers, for one sample of every bin at a time."""
    rois = rois.to(working_type(rois.dtype))
    centres, sizes = rois[:, 1:3] * spatial_scale - aligned / 2, rois[:, 3:5] * spatial_scale
    boxes = cat(
        [centres, sizes if aligned else maximum(sizes, 1), -rois[:, 5:] if clockwise else rois[:, 5:]], 1
    )
    boxes = boxes.reshape(rois.shape[0], 5)
    return pool_regions(x, rois[:, 0], boxes, (output_height, output_width), sampling_ratio, MEAN)


@rule("RoiAlign")
def standard_roi_align(
    x: Tensor,
    rois: Regions,
    batch_indices: Tensor,
    *,
    output_height: Positive = 1,
    output_width: Positive = 1,
    spatial_scale: float = 1,
    sampling_ratio: int = 0,
    mode: Literal["avg", "max"] = "avg",
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
) -> Tensor:
    """Gathers, for one sample of every bin at a time."""
    boxes = upright(rois, spatial_scale, coordinate_transformation_mode == "half_pixel")
    pool = partial(pool_regions, x, batch_indices, boxes, (output_height, output_width), sampling_ratio)
    if mode == "avg":
        return pool(MEAN)
    # As in onnxruntime and TensorRT, the maximum is over the weighted pixels, and is 0 without a sample.
    highest = pool(Pooling(maximum, Tensor.amax, -np.inf, blend=maximum))
    return where(highest == -np.inf, 0, highest)


def by_bin(x: Tensor, bins: int) -> Tensor:
    """Position-sensitive maps, with the channels of each bin as an image of their own."""
    check(x.shape[1] % bins == 0, "the channels must be a multiple of the number of bins")
    return x.unflatten(1, x.shape[1] // bins, bins).transpose(1, 2).flatten(0, 1)


def upright(corners: Tensor, scale: float, aligned: bool) -> Tensor:
    corners = corners.to(working_type(corners.dtype)) * scale - aligned / 2
    sizes = corners[:, 2:] - corners[:, :2]
    sizes = sizes if aligned else maximum(sizes, 1)
    return cat([corners[:, :2], sizes], 1).reshape(corners.shape[0], 4)


def pool_regions(
    x: Tensor,
    images: Tensor,
    boxes: Tensor,
    bins: tuple[int, int],
    ratio: int,
    pooling: Pooling,
    shifts: Tensor | None = None,
) -> Tensor:
    """Of upright boxes [left, top, width, height], or turned ones [x, y, width, height, angle].

    Without a `ratio`, a bin has about one sample a pixel. `shifts` says how many images behind its region's
    each bin reads.
    """
    check(x.ndim == 4, f"`x` must have rank 4, but has rank {x.ndim}")
    (_, channels, height, width), dtype, count = x.shape, boxes.dtype, boxes.shape[0]
    check_indices(images, x.shape[0], "region's image")
    sampler = Sampler(x.to(dtype).transpose(0, 1)[None], [None, LINEAR, LINEAR], "border")
    per_bin = boxes[:, 2:4] / np.array(bins[::-1], dtype)
    grids = full([count, 2], ratio, dtype) if ratio > 0 else maximum(-op.Floor(-per_bin), 0)
    table, samples = cat([images.to(dtype)[:, None], boxes, grids], 1), grids[:, 0] * grids[:, 1]
    area, start = bins[0] * bins[1], pooling.start
    rows, columns = (places.to(dtype) for places in (arange(area) // bins[1], arange(area) % bins[1]))

    def sample(regions: Tensor, index: Dim) -> Tensor:
        """One of each bin, as [1, channels, regions · bins]."""
        fields = (regions.narrow(1, i, 1) for i in range(int(regions.shape[1])))
        image, x0, y0, w, h, *angle, across, down = fields
        row = op.Floor((index + tensor(0.5, dtype)) / across)
        left, top = (-w / 2, -h / 2) if angle else (x0, y0)
        # In torchvision's order of rounding, since that decides whether a sample on the edge counts.
        u = left + columns * (w / bins[1]) + (index - row * across + 0.5) * (w / bins[1]) / across
        v = top + rows * (h / bins[0]) + (row + 0.5) * (h / bins[0]) / down
        if angle:
            cos, sin = op.Cos(*angle), op.Sin(*angle)
            u, v = x0 + u * cos + v * sin, y0 + v * cos - u * sin
        places = image.expand(1, area) if shifts is None else image + shifts, v, u
        image, ys, xs = (place.flatten()[None, None] for place in places)
        outside = (xs < -1) | (xs > width) | (ys < -1) | (ys > height)
        return sampler(image, ys, xs, scale=(~outside).to(dtype), combine=pooling.blend)

    def lengthened(total: Tensor, regions: Dim) -> Tensor:
        return total.pad(2, 0, regions * area - total.shape[2], start)

    if ratio > 0:
        total = full([1, channels, count * area], start, dtype)
        total = loop(
            ratio**2, lambda index, total: pooling.combine(total, sample(table, index)), total, unroll=4
        )
    elif not has_control_flow():  # Every region takes as many samples as the largest, and ignores the rest.
        most = maximum(samples.pad(0, 0, 1).amax().to(np.int64), 1)
        check_fits(most * count * area * channels, "the samples of all bins")
        indices, regions = arange(most * count) // maximum(count, 1), arange(most * count) % maximum(count, 1)
        is_own = (indices.to(dtype) < samples.take(regions, 0))[:, None]
        sampled = sample(
            cat([images.to(dtype)[:, None], boxes, maximum(grids, 1)], 1).take(regions, 0), indices[:, None]
        )
        sampled = where(is_own, sampled.reshape(1, channels, most * count, area), start)
        total = pooling.reduce(sampled.reshape(1, channels, most, count * area), 2)
    else:  # The regions join in by their number of samples, so that no time goes to ones that have fewer.
        ranked, order = op.TopK(samples, [count], outputs=2)
        table, most = table.take(order, 0), ranked.pad(0, 0, 1)[0].to(np.int64)

        def step(done: Dim, total: Tensor) -> Tensor:
            active = maximum((ranked >= most - done).sum(), 0)
            return pooling.combine(
                lengthened(total, active), sample(table.narrow(0, 0, active), most - done - 1)
            )

        total = lengthened(loop(most, step, full([1, channels, 0], start, dtype), unroll=0), count)
    pooled = total.reshape(1, channels, count, *bins).squeeze(0).transpose(0, 1)
    if ratio <= 0 and has_control_flow():
        pooled = pooled.take(op.ScatterElements(order, order, arange(count)), 0)
    return (pooled / maximum(samples, 1).unsqueeze(1, 2, 3) if pooling is MEAN else pooled).to(x.dtype)
