"""ONNX's pools with what old opsets lack, and its unpooling."""

from collections.abc import Sequence

import numpy as np

from graphfix.language import (
    Dim,
    Refusal,
    Tensor,
    rule,
    tensor,
    where,
)

from ..common.checks import check_lengths
from ..common.constraints import Positive
from ..common.dtypes import working_type
from ..layers.pool_windows import weighted_sum
from ..layers.unpooling import max_unpool
from .windows import AutoPad, Geometry, Images


@rule("AveragePool")
def average_pool(
    x: Images,
    *,
    count_include_pad: bool = False,
    kernel_shape: Sequence[Positive],
    strides: Sequence[Positive] = (),
    dilations: Sequence[Positive] = (),
    pads: Sequence[int] = (),
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
) -> Tensor:
    """Along each axis, a Gather of the taps and their mean.

    Limits: not with all of dilations, `ceil_mode` and `count_include_pad`.
    """
    geometry = Geometry(kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    check_undisputed(geometry, count_include_pad)
    y = x.to(working_type(x.dtype))
    for sliding in geometry.axes(x):
        y = _sums(y, sliding.taps, 1 / sliding.divisors(count_include_pad)[:, None].to(y.dtype), sliding.axis)
    return y.to(x.dtype)


@rule("LpPool")
def lp_pool(
    x: Images,
    *,
    p: Positive = 2,
    kernel_shape: Sequence[Positive],
    strides: Sequence[Positive] = (),
    dilations: Sequence[Positive] = (),
    pads: Sequence[int] = (),
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
) -> Tensor:
    """Along each axis, a Gather of the taps' powers and their sum."""
    y = abs(x.to(working_type(x.dtype))) ** p
    for sliding in Geometry(kernel_shape, strides, dilations, pads, auto_pad, ceil_mode).axes(x):
        axis, taps = sliding.axis, sliding.taps
        y = _sums(y, taps, 1, axis)
    return (y ** (1 / p)).to(x.dtype)


@rule("MaxPool")
def standard_max_pool(
    x: Images,
    *,
    storage_order: int = 0,
    kernel_shape: Sequence[Positive],
    strides: Sequence[Positive] = (),
    dilations: Sequence[Positive] = (),
    pads: Sequence[int] = (),
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
) -> Tensor:
    """Along each axis, a Gather of the taps and their maximum.

    Limits: it gives no indices.
    """
    y = x.to(working_type(x.dtype))  # Its integers have only 8 bits.
    for sliding in Geometry(kernel_shape, strides, dilations, pads, auto_pad, ceil_mode).axes(x):
        axis, taps = sliding.axis, sliding.taps
        y = y.pad(axis, 0, 1, -np.inf).take(_inside(taps, x.shape[axis]), axis).amax(axis + 1)
    return y.to(x.dtype)


@rule("MaxUnpool")
def standard_max_unpool(
    x: Images,
    indices: Tensor,
    shape: Sequence[Dim] = (),
    *,
    kernel_shape: Sequence[Positive],
    strides: Sequence[Positive] = (),
    pads: Sequence[int] = (),
) -> Tensor:
    """A ScatterElements into all elements in a row, along which ONNX's indices count."""
    rank = len(kernel_shape)
    strides, pads = strides or [1] * rank, pads or [0] * 2 * rank
    check_lengths(x.ndim - 2, kernel_shape=kernel_shape, strides=strides)
    check_lengths(2 * rank, pads=pads)
    axes = zip(x.shape[2:], kernel_shape, strides, pads[:rank], pads[rank:], strict=True)
    sizes = [(count - 1) * stride + size - before - after for count, size, stride, before, after in axes]
    return max_unpool(x, indices, shape or [*x.shape[:2], *sizes])


def check_undisputed(geometry: Geometry, count_include_pad: bool) -> None:
    if count_include_pad and geometry.ceil_mode and any(n > 1 for n in geometry.dilations):
        raise Refusal("ONNX's reference and onnxruntime disagree about a dilated window beyond the padding")


def _inside(taps: Tensor, length: Dim) -> Tensor:
    """A tap outside the input reads the one element of padding that is put behind it."""
    return where((taps >= 0) & (taps < length), taps, length)


def _sums(x: Tensor, taps: Tensor, weights: Tensor | int, axis: int) -> Tensor:
    spread = tensor(weights, x.dtype).expand(*taps.shape)
    return weighted_sum(x.pad(axis, 0, 1), _inside(taps, x.shape[axis]), spread, axis)
