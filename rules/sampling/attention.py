"""The attention of Deformable DETR, which samples each level of a feature pyramid at a few points."""

from typing import Annotated

import numpy as np

from graphfix.language import Dim, Tensor, full, loop, maximum, rule

from ..common.constraints import rank
from ..common.dtypes import working_type
from ..common.steps import bounded
from .grids import grid_sampler


@rule("mmdeploy::MMCVMultiScaleDeformableAttention")
def deformable_attention(
    value: Annotated[Tensor, rank(4)],
    sizes: Annotated[Tensor, rank(2)],
    starts: Annotated[Tensor, rank(1)],
    locations: Annotated[Tensor, rank(6)],
    weights: Annotated[Tensor, rank(5)],
    *,
    im2col_step: int = 64,
) -> Tensor:
    """A `grid_sample` for each level, and the samples' weighted sum."""
    (batch, _, heads, channels), (_, queries, _, levels, _) = value.shape, weights.shape
    dtype = working_type(value.dtype)
    pixels = value.to(dtype).permute(0, 2, 3, 1).flatten(0, 1)
    grids, weights = (
        x.transpose(1, 2).flatten(0, 1) for x in (2 * locations.to(dtype) - 1, weights.to(dtype))
    )

    def add_level(level: Dim, total: Tensor) -> Tensor:
        height, width = (maximum(sizes[level, axis].to(np.int64), 0) for axis in (0, 1))
        images = pixels.narrow(2, starts[level].to(np.int64), height * width).unflatten(2, height, width)
        samples = grid_sampler(images, grids[:, :, level], align_corners=False)
        return total + (samples * weights[:, None, :, level]).sum(3)

    total = loop(
        bounded(levels, 8, "the number of levels"),
        add_level,
        full([batch * heads, channels, queries], 0, dtype),
    )
    return total.reshape(batch, heads * channels, queries).transpose(1, 2).to(value.dtype)
