"""ONNX's pools with what old opsets lack, and its unpooling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

import numpy as np

from graphfix.language import (
    Dim,
    Refusal,
    Tensor,
    arange,
    check,
    maximum,
    minimum,
    op,
    rule,
    surely,
    tensor,
    where,
)

from ..common.checks import check_lengths
from ..common.constraints import Positive, min_rank
from ..common.dtypes import working_type
from ..layers.pool_windows import weighted_sum
from ..layers.unpooling import max_unpool

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
_Images: TypeAlias = Annotated[Tensor, min_rank(3)]


@rule("AveragePool")
def average_pool(
    x: _Images,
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
    if count_include_pad and ceil_mode and any(n > 1 for n in dilations):
        raise Refusal("ONNX's reference and onnxruntime disagree about a dilated window beyond the padding")
    y = x.to(working_type(x.dtype))
    for axis, taps, (before, after) in _Geometry(
        kernel_shape, strides, dilations, pads, auto_pad, ceil_mode
    ).taps(x):
        first, end = (-before, x.shape[axis] + after) if count_include_pad else (0, x.shape[axis])
        counts = ((taps >= first) & (taps < end)).sum(1, keepdim=True)
        y = _sums(y, taps, 1 / maximum(counts, 1).to(y.dtype), axis)
    return y.to(x.dtype)


@rule("LpPool")
def lp_pool(
    x: _Images,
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
    for axis, taps, _ in _Geometry(kernel_shape, strides, dilations, pads, auto_pad, ceil_mode).taps(x):
        y = _sums(y, taps, 1, axis)
    return (y ** (1 / p)).to(x.dtype)


@rule("MaxPool")
def standard_max_pool(
    x: _Images,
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
    for axis, taps, _ in _Geometry(kernel_shape, strides, dilations, pads, auto_pad, ceil_mode).taps(x):
        y = y.pad(axis, 0, 1, -np.inf).take(_inside(taps, x.shape[axis]), axis).amax(axis + 1)
    return y.to(x.dtype)


@rule("MaxUnpool")
def standard_max_unpool(
    x: _Images,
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


@dataclass(frozen=True)
class _Geometry:
    """The attributes that place a pool's windows."""

    kernel_shape: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[int]
    auto_pad: AutoPad
    ceil_mode: bool

    def taps(self, x: Tensor) -> Iterator[tuple[int, Tensor, tuple[Dim, Dim]]]:
        """Each axis, with the positions [window, tap] along it and its padding."""
        ones = [1] * len(self.kernel_shape)
        strides, dilations = self.strides or ones, self.dilations or ones
        check_lengths(x.ndim - 2, kernel_shape=self.kernel_shape, strides=strides, dilations=dilations)
        rows = zip(x.shape[2:], self.kernel_shape, strides, dilations, strict=True)
        for index, (length, size, stride, dilation) in enumerate(rows):
            span = (size - 1) * dilation + 1
            before, after = self._padding(index, length, span, stride)
            room = length + before + after - span
            if self.auto_pad.startswith("SAME"):
                count = (length + stride - 1) // stride
            elif self.ceil_mode:  # The last window may not start in the padding.
                count = minimum((room + stride - 1) // stride, (length + before - 1) // stride) + 1
            else:  # onnxruntime rounds towards zero, so a kernel may overhang by less than a stride.
                count = room // stride + 1 if surely(room >= 0) else op.Div(tensor(room), stride) + 1
            if surely(count < 1):
                raise Refusal("the kernel is larger than the input")
            yield (
                2 + index,
                arange(count)[:, None] * stride - before + arange(size) * dilation,
                (before, after),
            )

    def _padding(self, index: int, length: Dim, span: int, stride: int) -> tuple[Dim, Dim]:
        if self.auto_pad.startswith("SAME"):
            if span > self.kernel_shape[index]:
                raise Refusal("ONNX and onnxruntime pad a dilated window differently; give it `pads`")
            total = (length - 1) // stride * stride + span - length
            if span < stride - 1:  # onnxruntime crops by half of a negative total, and others do not.
                check(total >= -1 - (self.auto_pad == "SAME_LOWER"), "`auto_pad` may not crop the input")
            total = maximum(total, 0)
            before = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
            return before, total - before
        pads = self.pads if self.auto_pad == "NOTSET" else ()
        if not pads:
            return 0, 0
        check_lengths(2 * len(self.kernel_shape), pads=pads)
        return pads[index], pads[len(self.kernel_shape) + index]


def _inside(taps: Tensor, length: Dim) -> Tensor:
    """A tap outside the input reads the one element of padding that is put behind it."""
    return where((taps >= 0) & (taps < length), taps, length)


def _sums(x: Tensor, taps: Tensor, weights: Tensor | int, axis: int) -> Tensor:
    spread = tensor(weights, x.dtype).expand(*taps.shape)
    return weighted_sum(x.pad(axis, 0, 1), _inside(taps, x.shape[axis]), spread, axis)
