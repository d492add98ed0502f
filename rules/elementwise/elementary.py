"""Angles, exponentials, logarithms and powers, of real and complex values.

Nothing overflows or vanishes on the way to a result that does not.
"""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from graphfix.language import (
    Complex,
    Dim,
    Refusal,
    Tensor,
    arange,
    full,
    loop,
    maximum,
    minimum,
    op,
    promote,
    rule,
    tensor,
    where,
)

from ..common.dtypes import aten_type
from ..common.floats import (
    Real,
    exp_less_one,
    floating,
    has_minus,
    log_one_plus,
    reflected,
    unit_sign,
    widened,
)
from .complex import AnyTensor, Operand


@rule("aten::atan2.default", "aten::arctan2.default")
@floating
def atan2(y: Tensor, other: Tensor) -> Tensor:
    """The angle of the point (other, y): Atan in the first octant, reflected into the rest."""
    steep, _, ratio = _octant(other, y)
    return reflected(reflected(_atan(ratio), steep, math.pi / 2), has_minus(other), math.pi) * unit_sign(y)


@rule("aten::angle.default")
@floating
def angle(x: AnyTensor) -> Tensor:
    """`atan2` of the halves. That of a real value is 0 or pi."""
    if isinstance(x, Complex):
        return atan2(x.imag, x.real)
    return where(op.IsNaN(x), x, (x < 0).to(x.dtype) * math.pi)


@rule("aten::hypot.default")
@floating
def hypot(x: Tensor, other: Tensor) -> Tensor:
    """The magnitude of the pair as a complex value."""
    return where(op.IsInf(x) | op.IsInf(other), np.inf, abs(Complex(x, other)))


@rule("aten::sgn.default", "aten::sign.default")
def sgn(x: AnyTensor) -> AnyTensor:
    """The value over its magnitude, and 0 at 0."""
    if isinstance(x, Tensor):
        wide = widened(x)
        return ((wide > 0).to(wide.dtype) - (wide < 0).to(wide.dtype)).to(x.dtype)
    length = abs(x)
    return (x / length).map(lambda half: where(length == 0, 0, half))


@rule("aten::exp.default", "Exp")
@floating
def exp(z: AnyTensor) -> AnyTensor:
    """Exp, or Euler's formula."""
    return op.Exp(z) if isinstance(z, Tensor) else grown(op.Cos(z.imag), op.Sin(z.imag), z.real)


@rule("aten::exp2.default", "aten::special_exp2.default")
@floating
def exp2(z: AnyTensor) -> AnyTensor:
    """Pow, which is exact at whole numbers."""
    return 2**z if isinstance(z, Tensor) else exp(z * math.log(2))


@rule("aten::expm1.default", "aten::special_expm1.default", "Expm1")
@floating
def expm1(z: AnyTensor) -> AnyTensor:
    """Exp, with its rounding error near 0 made up for."""
    if isinstance(z, Tensor):
        return exp_less_one(z)
    sine, power = op.Sin(z.imag / 2), grown(op.Cos(z.imag), op.Sin(z.imag), z.real)
    near = exp_less_one(z.real) * op.Cos(z.imag) - 2 * sine * sine
    return Complex(where(z.real < 1, near, power.real - 1), power.imag)


@rule("aten::log.default", "Log")
@floating
def log(z: AnyTensor) -> AnyTensor:
    """Log, or that of the magnitude, by that of the larger half, and the angle."""
    if isinstance(z, Tensor):
        return op.Log(z)
    _, larger, ratio = _octant(z.real, z.imag)
    return Complex(op.Log(larger) + log_one_plus(ratio * ratio) / 2, angle(z))


@rule("aten::log2.default")
@floating
def log2(z: AnyTensor) -> AnyTensor:
    """`log`, scaled."""
    return log(z) / math.log(2)


@rule("aten::log10.default")
@floating
def log10(z: AnyTensor) -> AnyTensor:
    """`log`, scaled."""
    return log(z) / math.log(10)


@rule("aten::log1p.default", "aten::special_log1p.default", "Log1p")
@floating
def log1p(z: AnyTensor) -> AnyTensor:
    """Log, with the rounding error of 1 + x made up for."""
    if isinstance(z, Tensor):
        return log_one_plus(z)
    a, b, far = z.real, z.imag, Complex.of(log(z + 1))
    return Complex(where(abs(a) + abs(b) < 0.5, log_one_plus(a * (2 + a) + b * b) / 2, far.real), far.imag)


@rule("aten::sqrt.default", "Sqrt")
@floating
def sqrt(z: AnyTensor) -> AnyTensor:
    """Sqrt, or the root's larger half from the magnitude and its smaller one by division."""
    if isinstance(z, Tensor):
        return op.Sqrt(z)
    steep, larger, ratio = _octant(z.real, z.imag)
    major = op.Sqrt(larger) * op.Sqrt((where(steep, ratio, 1) + op.Sqrt(1 + ratio * ratio)) / 2)
    height, left = abs(z.imag), z.real < 0
    minor = where((major == 0) | (height == np.inf), height, height / major / 2)
    return Complex(where(left, minor, major), where(left, major, minor) * unit_sign(z.imag))


@rule("aten::rsqrt.default")
@floating
def rsqrt(z: AnyTensor) -> AnyTensor:
    """The reciprocal of `sqrt`."""
    return 1 / sqrt(z)


_SIMPLE_POWERS: dict[float, Callable[[Complex], AnyTensor]] = {
    -2: lambda z: 1 / (z * z),
    -1: lambda z: 1 / z,
    -0.5: rsqrt,
    0: lambda z: Complex.of(full(z.shape, 1, z.real_dtype)),
    0.5: sqrt,
    1: lambda z: z,
    2: lambda z: z * z,
    3: lambda z: z * z * z,
}


@rule("aten::pow.Tensor_Tensor", "aten::pow.Tensor_Scalar", "aten::pow.Scalar", "Pow")
def pow_(base: Operand, exponent: Operand) -> AnyTensor:
    """One Pow of floats, products of integers, and exp(exponent * log(base)) of complex values."""
    if isinstance(base, Complex) and isinstance(exponent, int | float) and exponent in _SIMPLE_POWERS:
        return _SIMPLE_POWERS[exponent](base)
    a, b = promote(*(x.real if isinstance(x, Complex) else x for x in (base, exponent)))
    if not isinstance(base, Complex) and not isinstance(exponent, Complex):
        return a**b if a.is_floating else whole_power(a, b)
    z = base.to(a.dtype) if isinstance(base, Complex) else Complex.of(a)
    power = Complex.of(log(z) * (exponent.to(b.dtype) if isinstance(exponent, Complex) else b))
    # A power of 0 can have an infinite angle, which does not matter where the magnitude vanishes.
    return exp(Complex(power.real, where(power.real == -np.inf, 0, power.imag)))


@rule("aten::float_power.Tensor_Tensor", "aten::float_power.Tensor_Scalar", "aten::float_power.Scalar")
def float_power(base: Operand, exponent: Operand) -> AnyTensor:
    """`pow` in float64."""
    base = base.to(np.float64) if isinstance(base, Complex) else tensor(base, np.float64)
    return pow_(base, exponent.to(np.float64) if isinstance(exponent, Tensor | Complex) else exponent)


@rule(
    "aten::logspace.Tensor_Tensor",
    "aten::logspace.default",
    "aten::logspace.Tensor_Scalar",
    "aten::logspace.Scalar_Tensor",
)
def logspace(start: Real, end: Real, steps: Dim, base: float = 10, dtype: int | None = None) -> AnyTensor:
    """Powers of evenly spaced exponents, which are counted from the nearer end."""
    wanted = np.dtype(np.float32) if dtype is None else aten_type(dtype)
    if wanted.kind == "c":
        return Complex.of(logspace(start, end, steps, base, 7).to(np.finfo(wanted).dtype))
    working = np.float32 if wanted in (np.float16, np.float32) else np.float64
    first, last = (tensor(x, wanted).to(working) for x in (start, end))
    index, gaps = arange(steps).to(working), tensor(maximum(steps - 1, 1), working)
    step = (last - first) / gaps
    return (base ** where(2 * index < gaps, first + step * index, last - step * (gaps - index))).to(wanted)


def whole_power(base: Tensor, exponent: Tensor) -> Tensor:
    """By squaring, since Pow goes through floats. A negative power is 0, but for those of 1 and -1."""
    x, count = widened(base), exponent.to(np.int64)
    if (known := _constant(count)) is not None and known >= 0:
        result = x if known else full(x.shape, 1, x.dtype)
        for bit in f"{known:b}"[1:]:
            result = result * result * x if bit == "1" else result * result
        return result.to(base.dtype)

    def step(_: Dim, state: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        result, square, rest = state
        base = where(
            rest > 1, square, 1
        )  # A square that is not needed must not overflow, which a guard may watch.
        return result * where(rest % 2 == 1, square, 1), base * base, op.Div(rest, 2)

    start = where((count < 0) & (abs(x) != 1), tensor(0, x.dtype), 1), x, where(count < 0, count % 2, count)
    return loop(63, step, start, until=lambda state: (state[2] != 0).sum() == 0, unroll=63)[0].to(base.dtype)


def _constant(count: Tensor) -> int | None:
    with suppress(Refusal):
        return None if count.ndim else int(count)
    return None


def grown(real: Tensor, imag: Tensor, exponent: Tensor) -> Complex:
    """Each half times exp(exponent), in two steps since that alone may overflow. A zero stays one."""
    root = op.Exp(exponent / 2)

    def grow(half: Tensor) -> Tensor:
        factor = where(half == 0, 1, root)
        return half * factor * factor

    return Complex(grow(real), grow(imag))


def _octant(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Whether |y| is the larger, the larger magnitude, and the smaller over it: 0 for 0/0, 1 for ∞/∞."""
    x, y = abs(x), abs(y)
    return y > x, maximum(x, y), where(x == y, (x > 0).to(x.dtype), minimum(x, y) / maximum(x, y))


def _atan(x: Tensor) -> Tensor:
    """Of 0 to 1. onnxruntime has no float64 Atan, but one Newton step cubes the error of the float32 one."""
    guess = op.Atan(x.to(np.float32)).to(x.dtype)
    if x.dtype != np.float64:
        return guess
    sine, cosine = op.Sin(guess), op.Cos(guess)
    return guess + (x * cosine - sine) / (cosine + x * sine)
