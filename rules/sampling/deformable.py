"""Deformable convolution, as torchvision, mmcv, mmdeploy and ONNX write it. All share one meaning."""

from collections.abc import Sequence
from typing import Literal

from graphfix.language import Dim, Refusal, Tensor, arange, check, op, rule, stack, surely, tensor

from ..common.checks import check_lengths, check_shape
from ..common.constraints import Natural, Positive, PositiveDim
from ..common.dtypes import working_type
from ..tensors.shapes import volume
from .grids import grid_sample, grid_sampler


@rule("torchvision::deform_conv2d", "ai.onnx.contrib::DeformConv")
@rule("aten::deform_conv2d")  # ONNX_ATEN_FALLBACK loses the namespace.
def deform_conv2d(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    stride_h: Positive,
    stride_w: Positive,
    pad_h: int,
    pad_w: int,
    dilation_h: Positive,
    dilation_w: Positive,
    groups: PositiveDim,
    offset_groups: PositiveDim,
    use_mask: bool,
) -> Tensor:
    """DeformConv from opset 19, else a `grid_sample` of all the taps and one MatMul."""
    known = isinstance(groups, int) and isinstance(offset_groups, int)
    mask = mask if use_mask else None
    _check(x, weight, offset, bias, mask, groups, offset_groups)
    return (op.DeformConv if known else deform_conv)(
        x,
        weight,
        offset,
        bias,
        mask,
        strides=[stride_h, stride_w],
        pads=[pad_h, pad_w] * 2,
        dilations=[dilation_h, dilation_w],
        group=groups,
        offset_group=offset_groups,
    )


@rule("mmcv::MMCVModulatedDeformConv2d", "mmdeploy::MMCVModulatedDeformConv2d", "MMCVModulatedDeformConv2d")
def mmcv_modulated_deform_conv(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Sequence[Positive],
    padding: Sequence[int],
    dilation: Sequence[Positive],
    groups: Positive,
    deform_groups: Natural | None = None,
    deformable_groups: Positive = 1,
) -> Tensor:
    """As torchvision's `deform_conv2d`."""
    if len(padding) == 4 and padding[::2] == padding[1::2]:  # mmdeploy writes each axis's width twice.
        padding = padding[::2]
    if any(len(sizes) not in (1, 2) for sizes in (stride, padding, dilation)):
        raise Refusal("`stride`, `padding` and `dilation` must each have one size for an axis")
    (sh, sw), (ph, pw), (dh, dw) = ((sizes[0], sizes[-1]) for sizes in (stride, padding, dilation))
    offset_groups = deform_groups or deformable_groups  # The latter is mmdeploy's early name.
    return deform_conv2d(x, weight, offset, mask, bias, sh, sw, ph, pw, dh, dw, groups, offset_groups, True)


@rule("mmcv::MMCVDeformConv2d", "mmdeploy::MMCVDeformConv2d", "MMCVDeformConv2d")
def mmcv_deform_conv(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    *,
    stride: Sequence[Positive],
    padding: Sequence[int],
    dilation: Sequence[Positive],
    groups: Positive,
    deform_groups: Natural | None = None,
    deformable_groups: Positive = 1,
    bias: Literal[0] = 0,
    im2col_step: int = 32,
) -> Tensor:
    """As torchvision's `deform_conv2d`, without a mask or a bias."""
    return mmcv_modulated_deform_conv(
        x,
        offset,
        None,
        weight,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        deform_groups=deform_groups or deformable_groups,
    )


@rule("DeformConv")
def deform_conv(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    strides: Sequence[Positive] = (),
    pads: Sequence[int] = (),
    dilations: Sequence[Positive] = (),
    group: PositiveDim = 1,
    offset_group: PositiveDim = 1,
    kernel_shape: Sequence[int] = (),
) -> Tensor:
    """A `grid_sample` of all the taps, and one MatMul."""
    _check(x, weight, offset, bias, mask, group, offset_group)
    rank, dtype = x.ndim - 2, working_type(x.dtype)
    (batch, channels, *sizes), (filters, depth, *kernel), counts = x.shape, weight.shape, offset.shape[2:]
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    check_lengths(rank, strides=strides, dilations=dilations)
    check_lengths(2 * rank, pads=pads)
    for axis, size in enumerate(sizes):
        room = size + pads[axis] + pads[rank + axis] - dilations[axis] * (kernel[axis] - 1) - 1
        check(counts[axis] == room // strides[axis] + 1, "the offsets must have the size of the output")
    if mask is not None:
        check_shape(mask.shape[2:], counts, "the mask must have the size of the output")
    images, taps, points = batch * offset_group, volume(kernel), volume(counts)

    shifts = offset.to(dtype).reshape(images, taps, rank, points)
    coordinates = []
    for axis, size in enumerate(sizes):
        within = (_coordinate(kernel, axis) * dilations[axis]).to(dtype)
        corners = (_coordinate(counts, axis) * strides[axis] - pads[axis]).to(dtype)
        position = within[:, None] + corners + shifts[:, :, axis]
        coordinates.append((position + (1 - tensor(size, dtype)) / 2) / (tensor(size, dtype) / 2))
    grid = stack(coordinates[::-1], 1).moveaxis(1, -1).reshape(images, *_in_axes(taps, points, rank), rank)

    planes = x.to(dtype).reshape(images, channels // offset_group, *sizes)
    columns = grid_sampler(planes, grid, align_corners=False) if rank == 2 else grid_sample(planes, grid)
    if mask is not None:
        columns = columns * mask.to(dtype).reshape(images, 1, *grid.shape[1:-1])
    matrices = weight.to(dtype).reshape(group, filters // group, depth * taps)
    y = (matrices @ columns.reshape(batch, group, depth * taps, points)).reshape(batch, filters, *counts)
    return (y if bias is None else y + bias.unsqueeze(*range(1, rank + 1))).to(x.dtype)


def _in_axes(taps: Dim, points: Dim, rank: int) -> list[Dim]:
    """A grid has as many axes as the image."""
    return [taps * points] if rank == 1 else [*[1] * (rank - 2), taps, points]


def _coordinate(sizes: Sequence[Dim], axis: int) -> Tensor:
    """That along the axis, of each element of a flattened block."""
    return arange(volume(sizes)) // volume(sizes[axis + 1 :]) % sizes[axis]


def _check(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    groups: Dim,
    offset_groups: Dim,
) -> None:
    """Hand-written symbolics often give the operands in another order, or leave out the groups."""
    check(x.ndim >= 3, "`x` must have a batch, channels and at least one more axis")
    ranks = {operand.ndim for operand in (x, weight, offset, mask) if operand is not None}
    if len(ranks) > 1 or (bias is not None and bias.ndim != 1):
        raise Refusal("the bias must have one axis, and the other operands as many as the image")
    taps = volume(weight.shape[2:]) * offset_groups
    channels = [(x, weight.shape[1] * groups), (offset, taps * (x.ndim - 2)), (mask, taps)]
    if any(operand is not None and surely(operand.shape[1] != wanted) for operand, wanted in channels):
        raise Refusal("the channels of the image, offset or mask do not fit the weight and the groups")
