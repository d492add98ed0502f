"""RoI align, as TensorRT has it, and over the levels of a feature pyramid as mmdeploy has it."""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal, TypeAlias

import numpy as np

from graphfix.language import Tensor, arange, cat, check, full, maximum, op, rule

from ..common.constraints import Natural, Positive, not_empty, rank
from ..common.dtypes import working_type
from ..sampling.boxes import area
from ..sampling.regions import MAXIMUM, MEAN, Images, Regions, pool_regions, roi_align, upright
from .names import TwoVersions, openmmlab, tensorrt

_Strides: TypeAlias = Annotated[Sequence[float], not_empty]

_MOST_LEVELS = 10  # As in the kernel.


@rule(*tensorrt("ROIAlign_TRT"))
def tensorrt_roi_align(
    x: Images,
    rois: Regions,
    batch_indices: Annotated[Tensor, rank(1)],
    *,
    output_height: Positive = 1,
    output_width: Positive = 1,
    sampling_ratio: Natural = 0,
    spatial_scale: float = 1,
    mode: Literal[0, 1] = 1,
    coordinate_transformation_mode: Literal[0, 1] = 1,
    plugin_version: TwoVersions = "1",
    plugin_namespace: str = "",
) -> Tensor:
    """RoiAlign where the opset has it for this alignment, else gathers."""
    wide = x.to(working_type(x.dtype))
    return op.RoiAlign(
        wide,
        rois.to(wide.dtype),
        batch_indices.to(np.int64),
        output_height=output_height,
        output_width=output_width,
        sampling_ratio=sampling_ratio,
        spatial_scale=spatial_scale,
        mode="avg" if mode else "max",
        coordinate_transformation_mode="half_pixel"
        if coordinate_transformation_mode
        else "output_half_pixel",
    ).to(x.dtype)


@rule(*openmmlab("MMCVMultiLevelRoiAlign"))
def multi_level_roi_align(
    rois: Regions,
    *levels: Images,
    featmap_strides: _Strides,
    output_height: Positive = 7,
    output_width: Positive = 7,
    pool_mode: Literal[0, 1] = 0,
    sampling_ratio: int = 2,
    roi_scale_factor: float = -1,
    finest_scale: Positive = 56,
    aligned: bool = False,
) -> Tensor:
    """A `roi_align` at each level, of the regions whose size belongs to it."""
    check(rois.shape[1] == 5, "each region must have an image and four coordinates")
    rois, bins = rois.to(working_type(rois.dtype)), (output_height, output_width)
    starts, ends = rois[:, 1:3], rois[:, 3:]
    sizes = ends - starts
    if roi_scale_factor > 0:
        centres, halves = (starts + ends) / 2, (sizes + 1) * (roi_scale_factor / 2) - 0.5
        starts, ends = centres - halves, centres + halves

    def pool(x: Tensor, own: Tensor, scale: float) -> Tensor:
        if pool_mode:
            return roi_align(x, own, scale, *bins, sampling_ratio, aligned)
        return pool_regions(x, own[:, 0], upright(own[:, 1:], scale, aligned), bins, sampling_ratio, MAXIMUM)

    rois = cat([rois[:, :1], starts, maximum(starts, ends)], 1)
    return _by_level(pool, rois, sizes, levels, featmap_strides, finest_scale)


@rule(*openmmlab("MMCVMultiLevelRotatedRoiAlign"))
def multi_level_rotated_roi_align(
    rois: Regions,
    *levels: Images,
    featmap_strides: _Strides,
    output_height: Positive = 7,
    output_width: Positive = 7,
    clockwise: bool = False,
    sampling_ratio: int = 2,
    roi_scale_factor: float = -1,
    finest_scale: Positive = 56,
    aligned: bool = False,
) -> Tensor:
    """Gathers at each level, for the regions whose size belongs to it."""
    check(rois.shape[1] == 6, "each region must have an image, a centre, a size and an angle")
    rois, bins = rois.to(working_type(rois.dtype)), (output_height, output_width)

    def pool(x: Tensor, own: Tensor, scale: float) -> Tensor:
        sizes = own[:, 3:5] * (roi_scale_factor if roi_scale_factor > 0 else 1) * scale
        angles = -own[:, 5:] if clockwise else own[:, 5:]
        boxes = cat([own[:, 1:3] * scale - aligned / 2, maximum(sizes, 1), angles], 1)
        return pool_regions(x, own[:, 0], boxes.reshape(own.shape[0], 5), bins, sampling_ratio, MEAN)

    return _by_level(pool, rois, rois[:, 3:5], levels, featmap_strides, finest_scale)


def _by_level(
    pool: Callable[[Tensor, Tensor, float], Tensor],
    rois: Tensor,
    sizes: Tensor,
    levels: Sequence[Tensor],
    strides: Sequence[float],
    finest: int,
) -> Tensor:
    """A region goes up a level each time that the root of its area doubles, from `finest`."""
    check(len(strides) <= _MOST_LEVELS, f"there must be at most {_MOST_LEVELS} levels")
    check(len(levels) >= len(strides), "each of `featmap_strides` must have a feature map")
    check(all(stride > 0 for stride in strides), "`featmap_strides` must be positive")
    relative = op.Sqrt(area(sizes)) / finest + 1e-6
    level = sum((relative >= 2.0**step for step in range(1, len(strides))), full(relative.shape, 0))
    members = [op.NonZero(level == index)[0] for index in range(len(strides))]
    pooled = [
        pool(x.to(rois.dtype), rois.take(own, 0), 1 / stride)
        for x, own, stride in zip(levels, members, strides, strict=False)
    ]
    places = arange(rois.shape[0])
    return cat(pooled).take(op.ScatterElements(places, cat(members), places), 0).to(levels[0].dtype)
