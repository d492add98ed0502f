"""Padding. Widths come in pairs from the last axis backwards, and a negative one crops."""

from collections.abc import Sequence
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

from ..elementwise.complex import AnyTensor

PadMode = Literal["constant", "reflect", "replicate", "circular"]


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
    """A Gather for each axis, at positions mirrored in its ends."""
    for axis, length, before, after in _sides(x, padding):
        check(maximum(before, after) < length, "an axis must be longer than the padding that mirrors it")
        positions = arange(before + length + after) - before
        x = x.take(length - 1 - abs(length - 1 - abs(positions)), axis)
    return x


@rule("aten::replication_pad1d.default", "aten::replication_pad2d.default", "aten::replication_pad3d.default")
@linear("x")
def replication_pad(x: Tensor, padding: Sequence[Dim]) -> Tensor:
    """A Gather for each axis, at positions clamped to its ends."""
    for axis, length, before, after in _sides(x, padding):
        positions = arange(before + length + after) - before
        x = x.take(minimum(maximum(positions, 0), length - 1), axis)
    return x


@rule("aten::_pad_circular.default")
@linear("x")
def pad_circular(x: Tensor, pad: Sequence[Dim]) -> Tensor:
    """A Gather for each axis, at positions that wrap round what is left after cropping."""
    for _, length, before, after in _sides(x, pad):
        check(maximum(before, after) <= length, "the padding must not wrap round an axis more than once")
    return circular_pad(x, pad)


def circular_pad(x: Tensor, widths: Sequence[Dim]) -> Tensor:
    """It wraps round any number of times."""
    for axis, length, before, after in _sides(x, widths):
        positions = arange(before + length + after) - maximum(before, 0)
        kept = length + minimum(before, 0) + minimum(after, 0)
        x = x.take(positions % maximum(kept, 1) + maximum(-before, 0), axis)
    return x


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
