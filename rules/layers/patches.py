"""Cutting images into patches, adding patches up, and shuffling channels."""

from collections.abc import Sequence
from typing import Annotated, TypeAlias

from graphfix.language import Dim, Tensor, arange, check, linear, loop, maximum, rule, surely

from ..common.checks import check_lengths
from ..common.constraints import NaturalDim, PositiveDim, length, min_rank, not_empty, rank
from ..common.steps import bounded
from ..tensors.padding import constant_pad
from ..tensors.shapes import volume

_Counts: TypeAlias = Annotated[Sequence[PositiveDim], length(1, 2)]
_Widths: TypeAlias = Annotated[Sequence[NaturalDim], length(1, 2)]


@rule("aten::im2col.default")
@linear("x")
def im2col(
    x: Annotated[Tensor, rank(3, 4)],
    kernel_size: _Counts,
    dilation: _Counts,
    padding: _Widths,
    stride: _Counts,
) -> Tensor:
    """A Gather along each axis."""
    kernel_size, dilation, padding, stride = _pairs(kernel_size, dilation, padding, stride)
    *lead, channels, _, _ = x.shape
    # Gather copies whole rows far faster than single elements, so the channels go last.
    y: Tensor = constant_pad(x, [padding[1], padding[1], padding[0], padding[0]]).moveaxis(-3, -1)
    for axis in (1, 0):
        size, spacing, step = kernel_size[axis], dilation[axis], stride[axis]
        count = _count(y.shape[len(lead) + axis], size, spacing, step)
        y = y.take(arange(size)[:, None] * spacing + arange(count) * step, len(lead) + axis)
    y = y.permute(*range(len(lead)), -1, -5, -3, -4, -2)
    return y.reshape(*lead, channels * volume(kernel_size), volume(y.shape[-2:]))


@rule("aten::col2im.default")
@linear("x")
def col2im(
    x: Annotated[Tensor, rank(2, 3)],
    output_size: _Widths,
    kernel_size: _Counts,
    dilation: _Counts,
    padding: _Widths,
    stride: _Counts,
) -> Tensor:
    """Along each axis, the shifted sum of layers within which no patches overlap."""
    sizes, kernel, dilation, padding, stride = _pairs(output_size, kernel_size, dilation, padding, stride)
    batch = x if x.ndim == 3 else x[None]
    images = standard_col2im(batch, sizes, kernel, dilations=dilation, pads=[*padding] * 2, strides=stride)
    return images if x.ndim == 3 else images.squeeze(0)


@rule("Col2Im")
def standard_col2im(
    x: Annotated[Tensor, rank(3)],
    sizes: Annotated[Sequence[NaturalDim], not_empty],
    kernel: Sequence[PositiveDim],
    *,
    dilations: Sequence[PositiveDim] = (),
    pads: Sequence[NaturalDim] = (),
    strides: Sequence[PositiveDim] = (),
) -> Tensor:
    """Along each axis, the shifted sum of layers within which no patches overlap."""
    if x.dtype == bool:
        return (
            standard_col2im(x.to("int32"), sizes, kernel, dilations=dilations, pads=pads, strides=strides) > 0
        )
    n = len(sizes)
    dilations, strides, pads = dilations or [1] * n, strides or [1] * n, pads or [0] * 2 * n
    check_lengths(n, kernel=kernel, dilations=dilations, strides=strides)
    check_lengths(2 * n, pads=pads)
    padded = [size + pads[axis] + pads[n + axis] for axis, size in enumerate(sizes)]
    counts = list(map(_count, padded, kernel, dilations, strides))
    check(volume(counts) == x.shape[2], "the number of patches must fit the output's size")
    y = x.reshape(x.shape[0], x.shape[1] // volume(kernel), *kernel, *counts)
    for axis, size in enumerate(sizes):
        y = _overlap_add(y, axis - n, dilations[axis], strides[axis], pads[axis] + size)
        y = y.narrow(axis - n, pads[axis], size)
    return y


@rule("aten::channel_shuffle.default", "aten::native_channel_shuffle.default")
@linear("x")
def channel_shuffle(x: Annotated[Tensor, min_rank(2)], groups: PositiveDim) -> Tensor:
    """One Gather of the channels."""
    check(x.shape[1] % groups == 0, "`groups` must divide the number of channels")
    places = arange(x.shape[1])
    return x.take(places % groups * (x.shape[1] // groups) + places // groups, 1)


def _overlap_add(x: Tensor, axis: int, dilation: Dim, stride: Dim, least: Dim) -> Tensor:
    """Axis 2 runs within a patch and `axis`, counted from the end, over the patches. They become one.

    A layer holds a stride's worth of each patch, so that none overlap within it.
    """
    if not surely(stride == 1):
        x, dilation = x.unsqueeze(3).pad(3, 0, dilation - 1).flatten(2, 3), 1
    depth = (x.shape[2] + stride - 1) // stride
    layers = x.pad(2, 0, depth * stride - x.shape[2]).unflatten(2, depth, stride)
    room = maximum((depth - 1) * dilation, (least + stride - 1) // stride - x.shape[axis])

    def shifted(index: Dim) -> Tensor:
        return layers.take(index, 2).pad(axis, index * dilation, room - index * dilation)

    total = loop(
        bounded(depth, 32, "the kernel over the stride") - 1,
        lambda index, total: total + shifted(index + 1),
        shifted(0),
    )
    return total.squeeze(2) if surely(stride == 1) else total.moveaxis(2, axis).flatten(axis - 1, axis)


def _count(extent: Dim, size: Dim, dilation: Dim, stride: Dim) -> Dim:
    count = (extent - dilation * (size - 1) - 1) // stride + 1
    check(extent > dilation * (size - 1), "the kernel must not be larger than the padded image")
    return count


def _pairs(*lists: Sequence[Dim]) -> list[Sequence[Dim]]:
    return [[sizes[0], sizes[-1]] for sizes in lists]
