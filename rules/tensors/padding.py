"""Padding. Widths come in pairs from the last axis backwards, and a negative one crops."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from graphfix.language import (
    Dim,
    Refusal,
    Tensor,
    arange,
    check,
    linear,
    maximum,
    minimum,
    op,
    rule,
    surely,
    tensor,
)

from ..common.checks import check_if_known
from ..elementwise.complex import AnyTensor

PadMode = Literal["constant", "reflect", "replicate", "circular"]

_PADDED_TYPES = "float16", "float32", "float64", "int32", "int64", "int8", "uint8"
_MIRRORED = "an axis must be longer than the padding that mirrors it"


@rule("aten::pad.default")
def pad(
    x: AnyTensor,
    pad: Sequence[Dim],
    mode: PadMode = "constant",
    value: AnyTensor | None = None,
) -> AnyTensor:
    """By the rule for the mode."""
    copying = {"reflect": reflection_pad, "replicate": replication_pad, "circular": pad_circular}
    padded: AnyTensor = copying[mode](x, pad) if mode in copying else constant_pad(x, pad, value)
    return padded


@rule("aten::constant_pad_nd.default")
@linear("x", "value")
def constant_pad(x: Tensor, pad: Sequence[Dim], value: Tensor | None = None) -> Tensor:
    """A Slice for what is cropped, and one Pad."""
    pads: list[Dim] = [0] * (2 * x.ndim)
    for axis, _, before, after in _sides(x, pad):
        x = _cropped(x, axis, before, after)
        pads[axis :: x.ndim] = maximum(before, 0), maximum(after, 0)
    return op.Pad(x, pads, tensor(0 if value is None else value, x.dtype).reshape())


@rule("aten::reflection_pad1d.default", "aten::reflection_pad2d.default", "aten::reflection_pad3d.default")
@linear("x")
def reflection_pad(x: Tensor, padding: Sequence[Dim]) -> Tensor:
    """One Pad. Where it also crops, a Gather for each axis, at positions mirrored in its ends."""
    for _, length, before, after in _sides(x, padding):
        check_if_known(maximum(before, after) < length, _MIRRORED)
    if (padded := _standard(x, padding, "reflect")) is not None:
        return padded
    for axis, length, before, after in _sides(x, padding):
        check(maximum(before, after) < length, _MIRRORED)
        positions = arange(before + length + after) - before
        x = x.take(length - 1 - abs(length - 1 - abs(positions)), axis)
    return x


@rule("aten::replication_pad1d.default", "aten::replication_pad2d.default", "aten::replication_pad3d.default")
@linear("x")
def replication_pad(x: Tensor, padding: Sequence[Dim]) -> Tensor:
    """One Pad. Where it also crops, a Gather for each axis, at positions clamped to its ends."""
    if (padded := _standard(x, padding, "edge")) is not None:
        return padded
    for axis, length, before, after in _sides(x, padding):
        positions = arange(before + length + after) - before
        x = x.take(minimum(maximum(positions, 0), length - 1), axis)
    return x


@rule("aten::_pad_circular.default")
@linear("x")
def pad_circular(x: Tensor, pad: Sequence[Dim]) -> Tensor:
    """One Pad from opset 19. Else a Gather for each axis, at places that wrap round what is not cropped.

    Limits: onnxruntime fails in that Pad if a dynamic axis is empty.
    """
    for _, length, before, after in _sides(x, pad):
        # Beyond what is not cropped, PyTorch copies memory that it has not written.
        kept = length + minimum(before, 0) + minimum(after, 0)
        check(maximum(before, after) <= kept, "the padding must not wrap round an axis more than once")
    is_empty = any(surely(size == 0) for size in x.shape)  # onnxruntime's Pad cannot wrap such a tensor.
    padded = None if is_empty else _standard(x, pad, "wrap")
    return circular_pad(x, pad) if padded is None else padded


def circular_pad(x: Tensor, widths: Sequence[Dim]) -> Tensor:
    """It wraps round any number of times."""
    for axis, length, before, after in _sides(x, widths):
        positions = arange(before + length + after) - maximum(before, 0)
        kept = length + minimum(before, 0) + minimum(after, 0)
        x = x.take(positions % maximum(kept, 1) + maximum(-before, 0), axis)
    return x


def _standard(x: Tensor, widths: Sequence[Dim], mode: str) -> Tensor | None:
    """None if it may crop, which Pad does first and PyTorch last, or if the opset's Pad cannot do it."""
    pads: list[Dim] = [0] * (2 * x.ndim)
    for axis, _, before, after in _sides(x, widths):
        pads[axis :: x.ndim] = before, after
    if all(surely(width >= 0) for width in pads) and x.dtype.name in _PADDED_TYPES:
        with suppress(Refusal):
            return op.Pad(x, pads, mode=mode)
    return None


def _sides(x: Tensor, widths: Sequence[Dim]) -> list[tuple[int, Dim, Dim, Dim]]:
    """The axis, its length and its two widths, for each axis that changes."""
    if len(widths) % 2 or len(widths) > 2 * x.ndim:
        raise Refusal(f"the widths in `pad` must be pairs, at most one for each axis of {x}")
    rows = zip(reversed(range(x.ndim)), reversed(x.shape), widths[::2], widths[1::2], strict=False)
    return [row for row in rows if not (surely(row[2] == 0) and surely(row[3] == 0))]


def _cropped(x: Tensor, axis: int, before: Dim, after: Dim) -> Tensor:
    kept = x.shape[axis] + minimum(before, 0) + minimum(after, 0)
    check(kept >= 0, "a negative padding must not crop more than the axis has")
    return x.narrow(axis, maximum(-before, 0), kept)
