"""Whole parts, and the sign, exponent and neighbours of a float."""

import math
import sys

import numpy as np

from graphfix.language import Tensor, check, maximum, op, promote, rule, where

from ..common.dtypes import float_limits
from ..common.floats import clip, floating, has_minus, is_finite, unit_sign, widened
from .complex import AnyTensor
from .elementary import exp2


@rule("aten::floor.default")
def floor(x: Tensor) -> Tensor:
    """One Floor."""
    return op.Floor(x) if x.is_floating else x


@rule("aten::ceil.default")
def ceil(x: Tensor) -> Tensor:
    """One Ceil."""
    return op.Ceil(x) if x.is_floating else x


@rule("aten::trunc.default", "aten::fix.default")
def trunc(x: Tensor) -> Tensor:
    """The floor of the magnitude, with the sign."""
    return copysign(op.Floor(abs(x)), x) if x.is_floating else x


@rule("aten::frac.default")
def frac(x: Tensor) -> Tensor:
    """What `trunc` takes away."""
    return x - trunc(x)


@rule("aten::round.default", "aten::round.decimals", "aten::special_round.default")
def round_(x: Tensor, decimals: int = 0) -> Tensor:
    """Round, between a product and a division by a power of ten."""
    if not x.is_floating:
        return x
    if not decimals:
        return op.Round(x)
    check(abs(decimals) <= sys.float_info.max_10_exp, "10 to the power of `decimals` must fit in float64")
    wide, scale = widened(x), 10.0 ** abs(decimals)
    return (op.Round(wide * scale) / scale if decimals > 0 else op.Round(wide / scale) * scale).to(x.dtype)


@rule("Round")
def standard_round(x: Tensor) -> Tensor:
    """The floor of the magnitude, plus 1 above a half, or at a half if the floor is odd."""
    if not x.is_floating:
        return x
    size = abs(widened(x))
    whole = op.Floor(size)
    rest, odd = size - whole, op.Floor(whole / 2) * 2 < whole
    return copysign(whole + ((rest > 0.5) | (odd & ~(rest < 0.5))), x).to(x.dtype)


@rule("aten::signbit.default")
def signbit(x: Tensor) -> Tensor:
    """Whether the value or its reciprocal is negative.

    Limits: NaN counts as positive.
    """
    return has_minus(widened(x)) if x.is_floating else widened(x) < 0


@rule("aten::copysign.Tensor", "aten::copysign.Scalar")
@floating
def copysign(x: Tensor, other: Tensor) -> Tensor:
    """The magnitude times 1 or -1.

    Limits: NaN counts as positive.
    """
    return abs(x) * unit_sign(other)


@rule("aten::ldexp.Tensor")
def ldexp(x: AnyTensor, other: AnyTensor) -> AnyTensor:
    """A product with a power of two, in steps if that is whole and may overflow alone."""
    if isinstance(x, Tensor) and isinstance(other, Tensor) and x.is_floating and not other.is_floating:
        wide = widened(x)
        return _scaled(wide, other.to(wide.dtype)).to(x.dtype)
    return x * exp2(other)


@rule("aten::frexp.Tensor")
def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    """The exponent from the logarithm, corrected by the mantissa that it gives."""
    check(x.is_floating, f"`x` must have a float type, but is {x.dtype}")
    mantissa, exponent = _split(widened(x))
    return mantissa.to(x.dtype), exponent.to(np.int32)


@rule("aten::nextafter.default")
def nextafter(x: Tensor, other: Tensor) -> Tensor:
    """A step of one unit in the last place, which `frexp` gives."""
    x, target = promote(x, other)
    check(x.is_floating, f"`x` must have a float type, but is {x.dtype}")
    dtype, limits = x.dtype, float_limits(x.dtype)
    x, target = widened(x), widened(target)
    start = clip(x, float(limits.min), float(limits.max))
    mantissa, exponent = _split(start)
    direction = (target > x).to(x.dtype) - (target < x).to(x.dtype)
    finer = mantissa * direction == -0.5  # Below a power of two, floats are twice as dense.
    unit = 2 ** (exponent - finer - (limits.nmant + 1)) * (is_finite(x) & (x != 0))
    moved = start + direction * maximum(unit, float(limits.smallest_subnormal))
    sign = where(x == 0, unit_sign(target), unit_sign(x))
    return copysign(where(direction == 0, maximum(x, target), moved), sign).to(dtype)


def _scaled(x: Tensor, exponent: Tensor) -> Tensor:
    """x · 2 ** exponent. A third of any exponent that matters is within the type's range."""
    most = 3 * (np.finfo(x.dtype).maxexp - 3)
    exponent = clip(exponent, -most, most)
    third = op.Floor(exponent / 3 + 0.5)
    return x * 2 ** (exponent - 2 * third) * 2**third * 2**third


def _split(x: Tensor) -> tuple[Tensor, Tensor]:
    regular = is_finite(x) & (x != 0)
    exponent = where(regular, op.Floor(op.Log(abs(x)) / math.log(2) + 0.5), 0)
    mantissa = _scaled(x, -exponent)
    over = (regular & ~(abs(mantissa) < 1)).to(x.dtype)
    return mantissa / (1 + over), exponent + over
