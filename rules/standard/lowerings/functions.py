"""Roots, powers and the transcendental functions, to a few roundings of their type."""

import math
from contextlib import suppress
from fractions import Fraction

import numpy as np

from graphfix.language import Refusal, Tensor, check, lowering, maximum, minimum, op, tensor, where

from ...common.dtypes import float_limits
from ...common.floats import (
    clip,
    exp_less_one,
    floating,
    has_minus,
    is_finite,
    log_one_plus,
    times_exp,
    unit_sign,
)
from ...elementwise.elementary import atan2
from ...special.error import erf
from ...special.series import polynomial, power_series

_ERF = 1.12837927, 0.102769056, -1.91830818e-4, -6.19784656e-4, 8.76373294e-5, -5.6684764e-6, 1.4185229e-7
"""atanh(erf(x)) / x in powers of x², fitted up to x = 4 so that erf is within 1e-7 of itself."""
_PI = Fraction(314159265358979323846264338327950288419716939937510, 10**50)
_E = sum(Fraction(1, math.factorial(k)) for k in range(40))
_LOG_2 = Fraction(69314718055994530941723212145817656807550013436025, 10**50)
_MAX_FACTORS = 16


@lowering("Sqrt")
@floating
def sqrt_by_pow(x: Tensor) -> Tensor:
    """x ** 0.5. The second term is NaN for -inf, whose power is inf."""
    return x**0.5 + minimum(x, 0) * 0


@lowering("Sqrt", cost=4)
@floating
def sqrt_by_log(x: Tensor) -> Tensor:
    """Exp of half the Log, and one of Newton's steps."""
    guess, limits = op.Exp(op.Log(x) * 0.5), float_limits(x.dtype)
    return (guess + x / clip(guess, float(limits.tiny), float(limits.max))) * 0.5


@lowering("Sqrt", cost=8)
@floating
def sqrt_by_newton(x: Tensor) -> Tensor:
    """Newton's steps, once x is scaled by a power of 4."""
    near, root = x, tensor(1, x.dtype)
    for bits in _halvings(x)[:-1]:
        up, down = _number(x, bits // 2), _number(x, -bits // 2)
        factor = where(near >= 2.0**bits, up, 1) * where(near < 2.0**-bits, down, 1)
        near, root = near / factor / factor, root * factor
    guess = (near + 1) * 0.5
    for _ in range(3 if x.dtype == np.float32 else 4):
        guess = (guess + near / guess) * 0.5
    return where((x > 0) & (x < np.inf), guess * root, where(x < 0, np.nan, x))


@lowering("Pow")
def pow_by_products(x: Tensor, exponent: Tensor) -> Tensor | None:
    """For a small whole or half exponent, products and a root."""
    power = None
    with suppress(Refusal):
        power = float(exponent)
    if power is None or not x.is_floating or exponent.ndim > x.ndim:
        return None
    if not (0 < abs(power) <= _MAX_FACTORS and (2 * power).is_integer()):
        return None
    # A power of -inf is positive unless it is whole, and that of -0 is +0.
    base = x if power.is_integer() else op.Sqrt(where(x == -np.inf, np.inf, x) + 0.0)
    result = base = base if power > 0 else 1 / base
    for bit in f"{int(abs(power) * (1 if power.is_integer() else 2)):b}"[1:]:
        result = result * result * base if bit == "1" else result * result
    return result


@lowering("Pow", cost=4)
def pow_by_log(base: Tensor, exponent: Tensor) -> Tensor | None:
    """Of floats, Exp of the exponent times the Log, with the sign that an odd exponent keeps."""
    if not base.is_floating:
        return None
    x, y = (z.to(np.float64 if base.dtype == np.float64 else np.float32) for z in (base, exponent))
    size = where((y == 0) | (x == 1) | ((x == -1) & (abs(y) == np.inf)), 1, op.Exp(y * op.Log(abs(x))))
    is_whole = op.Floor(y) == y
    is_odd = is_whole & (op.Floor(y * 0.5) != y * 0.5)
    signed = size * (1 - 2 * (is_odd & has_minus(x)).to(x.dtype))
    return where((x < 0) & is_finite(x) & ~is_whole, np.nan, signed).to(base.dtype)


@lowering("Exp", cost=3)
@floating
def exp_by_pow(x: Tensor) -> Tensor:
    """A power of e, with a factor for the rounding of e."""
    base = float(x.dtype.type(math.e))
    return base**x * (1 + clip(x, -750, 750) * float(1 - Fraction(base) / _E))


@lowering("Exp", cost=6)
@floating
def exp_by_series(x: Tensor) -> Tensor:
    """Taylor's series near 0, times a power of 2 from a table."""
    reach = float_limits(x.dtype).maxexp * 5 // 8
    bounded = clip(x, -2 * reach * math.log(2), 2 * reach * math.log(2))
    count = op.Floor(bounded * (1 / math.log(2)) + 0.5)
    series = power_series(_less_multiple(bounded, count, _LOG_2), lambda k: 1 / math.factorial(k), 0.35)
    # In two factors, since the power alone may overflow. NaN must not become an index.
    count = where(count > -2 * reach, count, -2 * reach)
    table, half = tensor(2.0 ** np.arange(-reach, reach + 1), x.dtype), op.Floor(count * 0.5)
    first, second = (table.take((part + reach).to(np.int32), 0) for part in (half, count - half))
    return series * first * second


@lowering("Log", cost=8)
@floating
def log_by_series(x: Tensor) -> Tensor:
    """The series of atanh, once x is scaled by a power of 2."""
    near, count = x, tensor(0, x.dtype)
    for bits in _halvings(x):
        above, below = near >= 2.0 ** (bits - 0.5), near < 2.0 ** (0.5 - bits)
        near = near * where(above, _number(x, -bits), 1) * where(below, _number(x, bits), 1)
        count = count + (above.to(x.dtype) - below.to(x.dtype)) * bits
    near = clip(near, 0.5, 2)
    ratio = (near - 1) / (near + 1)
    result = count * math.log(2) + ratio * power_series(ratio * ratio, lambda k: 2 / (2 * k + 1), 0.03)
    # A division by 0 gives the infinities and NaN, since a Where may be dear on such a target.
    flags = x > 0, x < 0, x > float(float_limits(x.dtype).max)
    positive, negative, infinite = (flag.to(x.dtype) for flag in flags)
    return result + (infinite + positive + negative - 1) / (positive - infinite)


@lowering("Erf")
@floating
def erf_by_tanh(x: Tensor) -> Tensor:
    """Tanh of a polynomial, or in float64 series for `erfc`."""
    if x.dtype == np.float64:
        return erf(x)
    near = clip(x, -4, 4)
    return op.Tanh(near * polynomial(near * near, _ERF))


@lowering("Tanh", cost=3)
@floating
def tanh_by_fraction(x: Tensor) -> Tensor:
    """Lambert's continued fraction."""
    reach, depth = (9, 14) if x.dtype == np.float32 else (19, 32)
    near = clip(x, -reach, reach)
    fraction = tensor(2 * depth + 1, x.dtype)
    for k in reversed(range(depth)):
        fraction = near * near / fraction + (2 * k + 1)
    return clip(near / fraction, -1, 1)


@lowering("Sigmoid")
@floating
def sigmoid_by_tanh(x: Tensor) -> Tensor:
    """Tanh, scaled. As in onnxruntime's own, the error is a rounding of 1."""
    return op.Tanh(x * 0.5) * 0.5 + 0.5


@lowering("Cos")
@floating
def cos_by_sin(x: Tensor) -> Tensor:
    """1 - 2 sin(x / 2) ** 2."""
    return 1 - 2 * op.Sin(x * 0.5) * op.Sin(x * 0.5)


@lowering("Sin", cost=5)
@floating
def sin_by_series(x: Tensor) -> Tensor:
    """Taylor's series, once half turns are taken off. x is below 100,000."""
    return _wave(x, 0)


@lowering("Cos", cost=5)
@floating
def cos_by_series(x: Tensor) -> Tensor:
    """The series of the sine, a quarter turn on. x is below 100,000."""
    return _wave(x, 0.5)


@lowering("Tan")
@floating
def tan_by_sin(x: Tensor) -> Tensor:
    """Sin over Cos."""
    return op.Sin(x) / op.Cos(x)


@lowering("Atan", cost=5)
@floating
def atan_by_series(x: Tensor) -> Tensor:
    """Taylor's series, around the nearest multiple of an eighth of a turn."""
    size = abs(x)
    is_steep, is_flat = size > 1 + math.sqrt(2), size < math.sqrt(2) - 1
    near = where(is_flat, size, where(is_steep, -1 / size, (size - 1) / (size + 1)))
    eighths = 1 + is_steep.to(x.dtype) - is_flat.to(x.dtype)
    series = power_series(near * near, lambda k: (-1) ** k / (2 * k + 1), 0.172)
    return (eighths * (math.pi / 4) + near * series) * unit_sign(x)


@lowering("Asin")
@floating
def asin_by_atan(x: Tensor) -> Tensor:
    """The angle of a point on the unit circle."""
    return atan2(x, op.Sqrt((1 - x) * (1 + x)))


@lowering("Acos")
@floating
def acos_by_atan(x: Tensor) -> Tensor:
    """The angle of a point on the unit circle."""
    return atan2(op.Sqrt((1 - x) * (1 + x)), x)


@lowering("Sinh")
@floating
def sinh_by_exp(x: Tensor) -> Tensor:
    """By `expm1`, without overflow on the way."""
    return times_exp(abs(exp_less_one(-2 * abs(x))) * 0.5, abs(x)) * unit_sign(x)


@lowering("Cosh")
@floating
def cosh_by_exp(x: Tensor) -> Tensor:
    """By Exp, without overflow on the way."""
    return times_exp((1 + op.Exp(-2 * abs(x))) * 0.5, abs(x))


@lowering("Asinh")
@floating
def asinh_by_log(x: Tensor) -> Tensor:
    """By `log1p`."""
    near = minimum(abs(x), 2.0**30)
    return (log_one_plus(near + near * near / (1 + op.Sqrt(1 + near * near))) + _beyond(abs(x))) * unit_sign(
        x
    )


@lowering("Acosh")
@floating
def acosh_by_log(x: Tensor) -> Tensor:
    """By `log1p`."""
    near = minimum(x, 2.0**30)
    return log_one_plus(near - 1 + op.Sqrt(near - 1) * op.Sqrt(near + 1)) + _beyond(x)


@lowering("Atanh")
@floating
def atanh_by_log(x: Tensor) -> Tensor:
    """Half the difference of two `log1p`."""
    return (log_one_plus(x) - log_one_plus(-x)) * 0.5


def _beyond(x: Tensor) -> Tensor:
    """From 2**30 on, the inverse hyperbolic functions grow as the logarithm does."""
    return op.Log(maximum(x * 2.0**-30, 1))


def _number(like: Tensor, exponent: int) -> Tensor:
    return tensor(2.0**exponent, like.dtype)


def _halvings(x: Tensor) -> list[int]:
    """Powers of 2 down to 1, of which some add up to the exponent of any float of this type."""
    most = int(float_limits(x.dtype).maxexp) // 2
    return [most, *(most >> shift for shift in range(most.bit_length()))]


def _less_multiple(x: Tensor, count: Tensor, unit: Fraction) -> Tensor:
    """x - count * unit, by Cody and Waite's method: in parts so short that no product rounds."""
    bits = int(float_limits(x.dtype).nmant) - 15
    for _ in range(3):
        fraction, exponent = math.frexp(unit)
        part = math.ldexp(round(math.ldexp(fraction, bits)), exponent - bits)
        x, unit = x - count * part, unit - Fraction(part)
    return x - count * float(unit)


def _wave(x: Tensor, shift: float) -> Tensor:
    """sin(x + shift * pi)."""
    check(~(is_finite(x) & (abs(x) > 100_000)), "the angle must be below 100,000")
    turns = op.Floor(x * (1 / math.pi) + (0.5 + shift))
    near = _less_multiple(x, turns - shift, _PI)
    series = power_series(near * near, lambda k: (-1) ** k / math.factorial(2 * k + 1), 2.6)
    return near * series * (1 - 2 * turns + 4 * op.Floor(turns * 0.5))
