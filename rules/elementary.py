"""Angles, exponentials, logarithms and powers of complex values.

Nothing overflows or vanishes on the way to a result that does not. The sign of a zero is applied by a
product, since onnxruntime's Where can drop it.
"""

import math
from collections.abc import Callable

import numpy as np

from graphfix.language import Complex, Tensor, full, op, promote, rule, where

from .complex import Operand, Value


@rule("aten::atan2", "aten::arctan2")
def atan2(y: Tensor, x: Tensor) -> Tensor:
    """Atan in the first octant, reflected into the others."""
    y, x = promote(y, x, floating=True)
    steep, _, ratio = _octant(x, y)
    turn = _atan(ratio)
    turn = where(steep, math.pi / 2 - turn, turn)
    return where(_has_minus(x), math.pi - turn, turn) * _sign(y)


@rule("aten::angle")
def angle(x: Value) -> Tensor:
    """`atan2` of the halves. That of a real value is 0 or π."""
    if isinstance(x, Complex):
        return atan2(x.imag, x.real)
    (x,) = promote(x, floating=True)
    return where(op.IsNaN(x), x, (x < 0).to(x.dtype) * math.pi)


@rule("aten::hypot")
def hypot(a: Tensor, b: Tensor) -> Tensor:
    """The magnitude of the pair as a complex value."""
    return abs(Complex(a, b))


@rule("aten::sgn")
def sgn(x: Value) -> Value:
    """The value over its magnitude, and 0 at 0."""
    if isinstance(x, Tensor):
        return x if x.dtype == bool else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)
    length = abs(x)
    return (x / length).map(lambda half: where(length == 0, 0, half))


@rule("aten::exp", "Exp")
def exp(z: Complex) -> Complex:
    """Euler's formula."""
    return _grown(op.Cos(z.imag), op.Sin(z.imag), z.real)


@rule("aten::log", "Log")
def log(z: Complex) -> Complex:
    """The logarithm of the magnitude, by that of the larger half, and the angle."""
    _, larger, ratio = _octant(z.real, z.imag)
    return Complex(op.Log(larger) + _log1p(ratio * ratio) / 2, angle(z))


@rule("aten::log2")
def log2(z: Complex) -> Complex:
    """`log`, scaled."""
    return log(z) / math.log(2)


@rule("aten::log10")
def log10(z: Complex) -> Complex:
    """`log`, scaled."""
    return log(z) / math.log(10)


@rule("aten::sqrt", "Sqrt")
def sqrt(z: Complex) -> Complex:
    """The root's larger half from the magnitude, and its smaller one by division, which does not cancel."""
    steep, larger, ratio = _octant(z.real, z.imag)
    major = op.Sqrt(larger) * op.Sqrt((where(steep, ratio, 1) + op.Sqrt(1 + ratio * ratio)) / 2)
    height, left = abs(z.imag), z.real < 0
    minor = where((major == 0) | (height == np.inf), height, height / major / 2)
    return Complex(where(left, minor, major), where(left, major, minor) * _sign(z.imag))


@rule("aten::rsqrt")
def rsqrt(z: Complex) -> Complex:
    """The reciprocal of `sqrt`."""
    return 1 / sqrt(z)


_SIMPLE_POWERS: dict[float, Callable[[Complex], Complex]] = {
    -2: lambda z: 1 / (z * z),
    -1: lambda z: 1 / z,
    -0.5: rsqrt,
    0: lambda z: Complex.of(full(z.shape, 1, z.real_dtype)),
    0.5: sqrt,
    1: lambda z: z,
    2: lambda z: z * z,
    3: lambda z: z * z * z,
}


@rule("aten::pow", "Pow")
def pow_(base: Operand, exponent: Operand) -> Value:
    """exp(exponent · log(base)), but for the exponents that PyTorch treats apart."""
    if isinstance(base, Complex) and isinstance(exponent, int | float) and exponent in _SIMPLE_POWERS:
        return _SIMPLE_POWERS[exponent](base)
    a, b = promote(*(x.real if isinstance(x, Complex) else x for x in (base, exponent)))
    if not isinstance(base, Complex) and not isinstance(exponent, Complex):
        return a**b
    z = base.to(a.dtype) if isinstance(base, Complex) else Complex.of(a)
    power = log(z) * (exponent.to(b.dtype) if isinstance(exponent, Complex) else b)
    # A power of 0 can have an infinite angle, which does not matter where the magnitude vanishes.
    return exp(Complex(power.real, where(power.real == -np.inf, 0, power.imag)))


@rule("aten::cosh", "Cosh")
def cosh(z: Complex) -> Complex:
    """cosh a cos b + i sinh a sin b."""
    return _times_cosh(op.Cos(z.imag), op.Tanh(z.real) * op.Sin(z.imag), z.real)


@rule("aten::sinh", "Sinh")
def sinh(z: Complex) -> Complex:
    """sinh a cos b + i cosh a sin b."""
    return _times_cosh(op.Tanh(z.real) * op.Cos(z.imag), op.Sin(z.imag), z.real)


@rule("aten::tanh", "Tanh")
def tanh(z: Complex) -> Complex:
    """The addition theorem, in terms that stay bounded."""
    slope, sine, cosine, decay = op.Tanh(z.real), op.Sin(z.imag), op.Cos(z.imag), op.Exp(-2 * abs(z.real))
    sech_squared = 4 * decay / ((1 + decay) * (1 + decay))
    return Complex(slope, sine * cosine * sech_squared) / (cosine * cosine + slope * slope * sine * sine)


@rule("aten::cos", "Cos")
def cos(z: Complex) -> Complex:
    """cosh(iz)."""
    return cosh(Complex(-z.imag, z.real))


@rule("aten::sin", "Sin")
def sin(z: Complex) -> Complex:
    """`sinh`, with the halves swapped before and after."""
    return _swapped(sinh(_swapped(z)))


@rule("aten::tan", "Tan")
def tan(z: Complex) -> Complex:
    """`tanh`, with the halves swapped before and after."""
    return _swapped(tanh(_swapped(z)))


def _swapped(z: Complex) -> Complex:
    return Complex(z.imag, z.real)


def _has_minus(x: Tensor) -> Tensor:
    """The sign bit. Only the reciprocal shows that of a zero."""
    return (x < 0) | (1 / x < 0)


def _sign(x: Tensor) -> Tensor:
    return 1 - 2 * _has_minus(x).to(x.dtype)


def _octant(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Whether |y| is the larger, the larger magnitude, and the smaller over it: 0 for 0/0, 1 for ∞/∞."""
    x, y = abs(x), abs(y)
    steep = y > x
    smaller, larger = where(steep, x, y), where(steep, y, x)
    return steep, larger, where(x == y, (x > 0).to(x.dtype), smaller / larger)


def _atan(x: Tensor) -> Tensor:
    """Of 0 to 1. onnxruntime has no float64 Atan, but one Newton step cubes the error of the float32 one."""
    guess = op.Atan(x.to(np.float32)).to(x.dtype)
    if x.dtype != np.float64:
        return guess
    sine, cosine = op.Sin(guess), op.Cos(guess)
    return guess + (x * cosine - sine) / (cosine + x * sine)


def _log1p(x: Tensor) -> Tensor:
    """Of 0 to 1. The second term makes up for what rounding took from 1 + x."""
    rounded = 1 + x
    return op.Log(rounded) + (x - (rounded - 1)) / rounded


def _grown(real: Tensor, imag: Tensor, exponent: Tensor) -> Complex:
    """Each half times exp(exponent), in two steps since that alone may overflow. A zero stays one."""
    root = op.Exp(exponent / 2)

    def grow(half: Tensor) -> Tensor:
        factor = where(half == 0, 1, root)
        return half * factor * factor

    return Complex(grow(real), grow(imag))


def _times_cosh(real: Tensor, imag: Tensor, x: Tensor) -> Complex:
    share = (1 + op.Exp(-2 * abs(x))) / 2
    return _grown(real * share, imag * share, abs(x))
