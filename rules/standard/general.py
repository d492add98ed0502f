"""Standard operators that an older opset lacks, or lacks for some types, out of ones that it has."""

from collections.abc import Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np

from graphfix.language import (
    Complex,
    Dim,
    Refusal,
    Tensor,
    arange,
    cat,
    check,
    full,
    maximum,
    minimum,
    op,
    promote,
    rule,
    surely,
    where,
)

from ..common.dtypes import float_limits
from ..common.floats import widened
from ..elementwise.elementary import whole_power
from ..tensors.padding import circular_pad

Side: TypeAlias = tuple[int, Dim, Dim]
"""An axis, and the widths before and behind it."""


@rule("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    """The positions of the elements in a vector of ones. Of 16-bit floats, a Range in float32."""
    if start.dtype.name in ("float16", "bfloat16"):
        return op.Range(*(x.to(np.float32) for x in (start, limit, delta))).to(start.dtype)
    positions = op.NonZero(full([range_length(start, limit, delta)], True)).squeeze(0)
    return positions.to(start.dtype) * delta + start


def range_length(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    if start.is_floating:  # onnxruntime counts in float64.
        first, last, step = (x.to(np.float64) for x in (start, limit, delta))
        count = -op.Floor((first - last) / step)
    else:
        span = limit if surely(start == 0) else limit - start
        count = span if surely(delta == 1) else -((start - limit) // delta)
    return maximum(count.to(np.int64), 0)


@rule("Equal")
def equal(a: Tensor, b: Tensor) -> Tensor:
    """Neither is less than the other, and neither is NaN."""
    if a.dtype == object:
        raise Refusal("it compares strings")
    a, b = promote(a, b)
    if not a.is_floating:
        return a.to(np.int64) == b.to(np.int64)
    return ~((a < b) | (a > b) | op.IsNaN(a) | op.IsNaN(b))


@rule("LessOrEqual")
def less_or_equal(a: Tensor, b: Tensor) -> Tensor:
    """Not greater, or for floats (which may be NaN) less or equal."""
    return (a < b) | (a == b) if a.is_floating or b.is_floating else ~(a > b)


@rule("GreaterOrEqual")
def greater_or_equal(a: Tensor, b: Tensor) -> Tensor:
    """LessOrEqual, turned round."""
    return less_or_equal(b, a)


@rule("Min")
def min_(*operands: Tensor) -> Tensor:
    """Of integers, by Where."""
    return reduce(lambda a, b: op.Min(a, b) if a.is_floating else where(a < b, a, b), promote(*operands))


@rule("Max")
def max_(*operands: Tensor) -> Tensor:
    """Of integers, by Where."""
    return reduce(lambda a, b: op.Max(a, b) if a.is_floating else where(a < b, b, a), promote(*operands))


@rule("Clip-6", "Clip-11", "Clip-12", "Clip-13")
def standard_clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    """A maximum and a minimum. Unlike in `clamp`, a float's missing bound is the largest finite number."""
    if x.is_floating:
        largest = float(float_limits(x.dtype).max)
        min, max = -largest if min is None else min, largest if max is None else max
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


@rule("Pow-12", "Pow-13", "Pow-15")
def standard_pow(base: Tensor, exponent: Tensor) -> Tensor:
    """In one float type, or for int64 by products. The result has the type of the base.

    Limits: below opset 12, an int64 base needs a whole exponent.
    """
    if base.dtype.itemsize == 8 and not base.is_floating:  # float64 would round it.
        if exponent.is_floating and not surely(op.Floor(exponent) == exponent):
            raise Refusal("an int64 base needs a whole exponent")
        return whole_power(base, exponent)
    double = not base.is_floating or np.float64 in (base.dtype, exponent.dtype)
    dtype = np.float64 if double else np.float32
    return (base.to(dtype) ** exponent.to(dtype)).to(base.dtype)


@rule("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: bool = False) -> Tensor:
    """In a wider type. Of floats, with the divisor's sign, by the remainder that has the dividend's."""
    x, y = widened(a), widened(b)
    return (op.Mod(x, y, fmod=1) if fmod else x % y).to(a.dtype)


@rule("Pad")
def standard_pad(
    x: Tensor | Complex,
    pads: list[Dim],
    value: Tensor | None = None,
    axes: list[int] | None = None,
    *,
    mode: str = "constant",
) -> Tensor | Complex:
    """Of a complex value, with `axes`, by Concat for a constant, or by a Gather along each axis."""
    if isinstance(x, Complex):
        return Complex(
            op.Pad(x.real, pads, value, axes, mode=mode), op.Pad(x.imag, pads, None, axes, mode=mode)
        )
    if axes is not None:
        if len(pads) != 2 * len(axes):
            raise Refusal("`pads` must have two widths for each of `axes`")
        widths: list[Dim] = [0] * (2 * x.ndim)
        for index, axis in enumerate(axes):
            widths[x.axis(axis) :: x.ndim] = pads[index :: len(axes)]
        return op.Pad(x, widths, value, mode=mode)
    if mode == "wrap":
        wrapped: Tensor = circular_pad(x, [n for axis in range(x.ndim)[::-1] for n in pads[axis :: x.ndim]])
        return wrapped
    if mode == "constant":
        return pad(x, pads, value)
    if mode not in ("edge", "reflect"):
        raise Refusal(f"ONNX has no mode {mode!r}")
    sides = widths_by_axis(x, pads, None)
    x = cropped(x, sides)
    for axis, before, after in sides:
        before, after, last = maximum(before, 0), maximum(after, 0), x.shape[axis] - 1
        positions = arange(before + last + 1 + after) - before
        if mode == "edge":
            x = x.take(minimum(maximum(positions, 0), last), axis)
        else:  # It is mirrored again at each end that it meets.
            x = x.take(last - abs(abs(positions) % maximum(2 * last, 1) - last), axis)
    return x


def widths_by_axis(x: Tensor, pads: Sequence[Dim], axes: Sequence[int] | None) -> list[Side]:
    """For each axis that Pad may change."""
    places = range(x.ndim) if axes is None else [*map(x.axis, axes)]
    check(len(pads) == 2 * len(places), "`pads` must have two widths for each axis")
    rows = zip(places, pads[: len(places)], pads[len(places) :], strict=True)
    return [row for row in rows if not (surely(row[1] == 0) and surely(row[2] == 0))]


def cropped(x: Tensor, sides: Sequence[Side]) -> Tensor:
    """By the widths that are negative."""
    for axis, before, after in sides:
        end = min(after, 0) or None if isinstance(after, int) else x.shape[axis] + minimum(after, 0)
        x = x[*(slice(None),) * axis, maximum(-before, 0) : end]
    return x


def pad(x: Tensor, pads: list[Dim], value: Tensor | None = None) -> Tensor:
    """With a constant and run-time widths, by Concat. A negative width crops."""
    if len(pads) != 2 * x.ndim:
        raise Refusal("`pads` must have two widths for each axis")
    for axis, (before, after) in enumerate(zip(pads[: x.ndim], pads[x.ndim :], strict=True)):
        head, length, tail = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        blocks = [
            full([*head, maximum(n, 0), *tail], 0 if value is None else value, x.dtype)
            for n in (before, after)
        ]
        pieces = [blocks[0], x, blocks[1]]
        x = cat([piece for piece in pieces if not surely(piece.shape[axis] == 0)] or pieces, axis)
        if not (surely(before >= 0) and surely(after >= 0)):  # Last, as it may crop the other end's padding.
            x = x.narrow(axis, maximum(-before, 0), before + length + after)
    return x
