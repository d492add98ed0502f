"""Spreading maxima: back to where a pool found them, or along an axis."""

from collections.abc import Sequence
from typing import Annotated, Literal

from graphfix.language import Dim, Tensor, full, op, rule

from ..common.checks import check_indices, check_shape
from ..common.constraints import NaturalDim, length, rank
from ..order.scans import running_max
from ..tensors.shapes import volume


@rule("aten::max_unpool2d.default", "aten::max_unpool3d.default")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_size: Annotated[Sequence[NaturalDim], length(2, 3)],
    stride: Sequence[Dim] = (),
    padding: Sequence[Dim] = (),
) -> Tensor:
    """A ScatterElements into each plane, within which PyTorch's indices count."""
    first = x.axis(-len(output_size))
    check_shape(indices.shape, x.shape, "there must be an index for each value")
    check_indices(indices, volume(output_size))
    zeros = full([*x.shape[:first], volume(output_size)], 0, x.dtype)
    planes = op.ScatterElements(zeros, indices.flatten(first), x.flatten(first), axis=first)
    return planes.unflatten(first, *output_size)


@rule("mmcv::MMCVCornerPool")
def corner_pool(x: Annotated[Tensor, rank(4)], *, mode: Literal[0, 1, 2, 3]) -> Tensor:
    """A running maximum towards the top, bottom, left or right."""
    axis = 2 + mode // 2
    return running_max(x, axis) if mode % 2 else running_max(x.flip(axis), axis).flip(axis)
