"""What every rule takes for granted and opsets 7 to 9 lack. These serve only there. From opset 7."""

from functools import reduce

import numpy as np

from graphfix.language import Refusal, Tensor, arange, cat, check, op, rule, surely, tensor, where

from ..common.floats import widened
from ..special.error import erfc
from ..tensors.shapes import volume

_ENDLESS = 2**62


@rule("Slice-early")
def slice_(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    """With steps or run-time bounds, a Gather along each axis."""
    for index, (start, end) in enumerate(zip(starts.to(np.int64), ends.to(np.int64), strict=True)):
        axis, step = index if axes is None else int(axes[index]), 1 if steps is None else int(steps[index])
        check(step != 0, "a step must not be 0")
        size, is_back = tensor(x.shape[x.axis(axis)]), step < 0
        first, last = _bound(start, size, 0, size - is_back), _bound(end, size, -is_back, size - is_back)
        span = (first - last if is_back else last - first) * (size > 0)
        x = x.take(arange(where(span > 0, (span - 1) // abs(step) + 1, 0)) * step + first, axis)
    return x


def _bound(index: Tensor, size: Tensor, least: int, most: Tensor) -> Tensor:
    if surely(index < -_ENDLESS) or surely(index > _ENDLESS):  # A target with 32 bits could not add these.
        return tensor(least) if surely(index < 0) else most
    index = where(index < 0, index + size, index)
    return where(index < least, least, where(index > most, most, index))


@rule("Where-early")
def where_(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Of integers, a sum of products. Of floats, a Gather from the elements of both.

    Limits: for floats, the sizes of the operands must be known.
    """
    if not a.is_floating:
        return (widened(a) * condition + widened(b) * ~condition).to(a.dtype)
    first, second = (arange(volume(x.shape)).reshape(*x.shape) for x in (a, b))
    return cat([a.reshape(-1), b.reshape(-1)]).take(where(condition, first, second + volume(a.shape)), 0)


@rule("Expand-early")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    """A Tile along the axes of length 1."""
    sizes = list(shape)
    x = x.unsqueeze(*range(len(sizes) - x.ndim))
    repeats = (
        where(own == 1, size, 1) for own, size in zip(x.shape[x.ndim - len(sizes) :], sizes, strict=True)
    )
    return op.Tile(x, [*[1] * (x.ndim - len(sizes)), *repeats]) if sizes else x


@rule("ConstantOfShape-early")
def constant_of_shape(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    """An Expand."""
    return op.Expand(tensor(0.0) if value is None else value.reshape(), shape)


@rule("Max-early")
def maximum_(*operands: Tensor) -> Tensor:
    """Of operands that are broadcast first."""
    return reduce(lambda a, b: op.Max(*_alike(a, b)), operands)


@rule("Min-early")
def minimum_(*operands: Tensor) -> Tensor:
    """Of operands that are broadcast first."""
    return reduce(lambda a, b: op.Min(*_alike(a, b)), operands)


def _alike(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    if not a.is_floating:
        raise Refusal("it takes floats")
    wide = a.expand(*b.shape)
    return wide, b.expand(*wide.shape).reshape(*wide.shape)


@rule("Less-early")
def less(a: Tensor, b: Tensor) -> Tensor:
    """Of integers, in float64. Where they round to the same, their difference decides."""
    if a.dtype.kind not in "iu":
        raise Refusal("it takes integers")
    x, y = a.to(np.float64), b.to(np.float64)
    return (x < y) | (~(y < x) & ((a.to(np.int64) - b.to(np.int64)).to(np.float64) < 0))


@rule("Greater-early")
def greater(a: Tensor, b: Tensor) -> Tensor:
    """Less, turned round."""
    return less(b, a)


@rule("Mod-early")
def mod(a: Tensor, b: Tensor, *, fmod: bool = False) -> Tensor:
    """Of integers, what Div leaves."""
    if a.is_floating:
        raise Refusal("it takes integers")
    x, y = widened(a), widened(b)
    rest = x - op.Div(x, y) * y
    is_opposed = rest < 0 if surely(y > 0) else (rest != 0) & ((rest < 0) ^ (y < 0))
    return (rest if fmod else rest + y * is_opposed).to(a.dtype)


@rule("IsNaN-early")
def is_nan(x: Tensor) -> Tensor:
    """Neither above 0 nor below 1."""
    return ~((x > 0) | (x < 1))


@rule("Sign-early")
def sign(x: Tensor) -> Tensor:
    """The difference of two comparisons."""
    return ((x > 0).to(np.float32) - (x < 0).to(np.float32)).to(x.dtype)


@rule("Erf-early")
def error_function(x: Tensor) -> Tensor:
    """1 less `erfc`."""
    return 1 - erfc(x)
