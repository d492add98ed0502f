"""onnxruntime's operators on images: the group norms of diffusion models, crops, and a masked pool."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np

from graphfix.language import Dim, Tensor, arange, check, maximum, op, rule, tensor, where

from ..common.checks import check_indices, check_lengths, check_shape
from ..common.constraints import Matrix, Natural, Positive, Vector, at_least, length, rank
from ..common.dtypes import float_limits
from ..elementwise.activations import swish
from ..layers.normalisation import group_norm
from ..standard.windows import AutoPad
from ..tensors.shapes import volume
from ..tensors.windows import unfold
from .activations import biased

_Images = Annotated[Tensor, rank(4)]


@rule("com.microsoft::GroupNorm")
def activated_group_norm(
    x: _Images,
    gamma: Tensor,
    beta: Tensor,
    *,
    groups: Positive,
    activation: Literal[0, 1],
    epsilon: float = 1e-5,
    channels_last: bool = True,
) -> Tensor:
    """`group_norm` with the channels first, and then SiLU if asked."""
    channels = -1 if channels_last else 1
    y = group_norm(x.moveaxis(channels, 1), groups, gamma, beta, epsilon)
    return (swish(y) if activation else y).moveaxis(1, channels)


@rule("com.microsoft::SkipGroupNorm")
def skip_group_norm(
    x: _Images,
    gamma: Tensor,
    beta: Tensor,
    skip: Annotated[Tensor, rank(2, 4)],
    bias: Tensor | None = None,
    *,
    groups: Positive,
    activation: Literal[0, 1],
    epsilon: float = 1e-5,
    channels_last: Literal[1] = 1,
) -> tuple[Tensor, Tensor]:
    """`GroupNorm` of the sum, and the sum.

    Limits: the channels must be last, as for onnxruntime's kernel.
    """
    total = x + biased(skip if skip.ndim == 4 else skip.unsqueeze(1, 2), bias)
    y = activated_group_norm(total, gamma, beta, groups=groups, activation=activation, epsilon=epsilon)
    return y, total


@rule("com.microsoft::CropAndResize")
def crop_and_resize(
    x: _Images,
    boxes: Matrix,
    batch_indices: Vector,
    crop_size: Annotated[Sequence[Annotated[Dim, at_least(1)]], length(2)],
    *,
    mode: Literal["bilinear", "nearest"] = "bilinear",
    extrapolation_value: float = 0,
) -> Tensor:
    """A Gather of pixels for each corner. A point outside the image gets the extrapolation value."""
    batch, _, height, width = x.shape
    check_shape(
        boxes.shape, [batch_indices.shape[0], 4], "there must be four coordinates for each batch index"
    )
    check_indices(batch_indices, batch, "batch index")
    rows, in_rows = _points(boxes[:, 0:1], boxes[:, 2:3], height, crop_size[0])
    columns, in_columns = _points(boxes[:, 1:2], boxes[:, 3:4], width, crop_size[1])
    pixels, first_rows = x.moveaxis(1, -1).flatten(0, 2), batch_indices.to(np.int64)[:, None] * height

    def at(row: Tensor, column: Tensor) -> Tensor:
        starts = (first_rows + row.to(np.int64)) * width
        return pixels.take(starts[:, :, None] + column.to(np.int64)[:, None], 0)

    top, left = op.Floor(rows), op.Floor(columns)
    down, across = rows - top, columns - left
    if mode == "nearest":
        y = at(top + (down >= 0.5), left + (across >= 0.5))
    else:
        upper, lower = (
            _between(at(row, left), at(row, op.Ceil(columns)), across[:, None, :, None])
            for row in (top, op.Ceil(rows))
        )
        y = _between(upper, lower, down[:, :, None, None])
    return where((in_rows[:, :, None] & in_columns[:, None])[:, None], y.moveaxis(-1, 1), extrapolation_value)


def _points(start: Tensor, end: Tensor, size: Dim, count: Dim) -> tuple[Tensor, Tensor]:
    """Along one axis, with whether each is inside. Rounding decides that, so the steps are the kernel's."""
    last, steps = tensor(size - 1, start.dtype), arange(count)
    points = start * last + steps.to(start.dtype) * ((end - start) * last / maximum(count - 1, 1))
    points = where(steps == count - 1, where(count > 1, end, (start + end) * 0.5) * last, points)
    is_inside = (points >= 0) & (points <= last)
    return where(is_inside, points, 0), is_inside


def _between(a: Tensor, b: Tensor, fraction: Tensor) -> Tensor:
    return a + (b - a) * fraction


@rule("com.microsoft::MaxpoolWithMask")
def masked_max_pool(
    x: Annotated[Tensor, rank(3, 4, 5)],
    mask: Tensor,
    *,
    kernel_shape: Sequence[Positive],
    pads: Sequence[Natural] = (),
    strides: Sequence[Positive] = (),
    auto_pad: AutoPad = "NOTSET",
    storage_order: int = 0,
) -> Tensor:
    """Along the last axis, the maximum of each window up to its first masked element. Then a MaxPool."""
    spatial, lowest = x.ndim - 2, float(float_limits(x.dtype).min)
    pads, strides = pads if pads and auto_pad == "NOTSET" else [0] * 2 * spatial, strides or [1] * spatial
    check_lengths(spatial, kernel_shape=kernel_shape, strides=strides)
    check_lengths(2 * spatial, pads=pads)
    check_shape(mask.shape[2:], x.shape[2:], "the mask must have the spatial sizes of the input")
    # The kernel wraps a plane's offset, in elements, by the number of the mask's planes.
    places = arange(area := volume(x.shape[2:]))
    offsets = arange(volume(x.shape[:2])) * area % volume(mask.shape[:2])
    stops = mask.reshape(-1).take(offsets[:, None] + places, 0) == 0
    stops = stops & (places > 0) if spatial > 1 else stops
    size, step, is_same = kernel_shape[-1], strides[-1], auto_pad.startswith("SAME")
    check(not is_same or all(map(int.__ge__, kernel_shape, strides)), "`auto_pad` must not crop the input")
    room = size - 1 - (x.shape[-1] - 1) % step if is_same else pads[spatial - 1] + pads[-1]
    before = (room + (auto_pad == "SAME_LOWER")) // 2 if is_same else pads[spatial - 1]

    def windows(y: Tensor, padding: float) -> Tensor:
        result: Tensor = unfold(y.pad(-1, before, room - before, padding), -1, size, step)
        return result

    is_read = op.CumSum(windows(stops.to(x.dtype).reshape(*x.shape), 0), x.ndim) < 1
    values = windows(x, lowest)
    rows = where(is_read & (values > lowest), values, lowest).amax(-1)
    others: dict[str, Any] = (
        {"auto_pad": auto_pad} if is_same else {"pads": [*pads[: spatial - 1], 0, *pads[spatial:-1], 0]}
    )
    pooled: Tensor = op.MaxPool(
        rows, kernel_shape=[*kernel_shape[:-1], 1], strides=[*strides[:-1], 1], **others
    )
    return pooled
