"""Circular and hyperbolic functions and their inverses, of real and complex values.

onnxruntime has few of the standard nodes in float64, so that type goes by formula.
"""

import math

import numpy as np

from graphfix.language import Complex, Tensor, op, rule, where

from ..common.floats import exp_less_one, floating, log_one_plus, times_exp, unit_sign
from .complex import AnyTensor
from .elementary import atan2, grown, log1p, sqrt

_HUGE = 2.0**30
"""From here on, 1 is lost beside the square."""


@rule("aten::cosh.default", "Cosh")
@floating
def cosh(z: AnyTensor) -> AnyTensor:
    """Cosh, or cosh a cos b + i sinh a sin b."""
    if isinstance(z, Complex):
        return _times_cosh(op.Cos(z.imag), op.Tanh(z.real) * op.Sin(z.imag), z.real)
    return op.Cosh(z) if z.dtype == np.float32 else times_exp(_cosh_share(z), abs(z))


@rule("aten::sinh.default", "Sinh")
@floating
def sinh(z: AnyTensor) -> AnyTensor:
    """Sinh, or sinh a cos b + i cosh a sin b."""
    if isinstance(z, Complex):
        return _times_cosh(op.Tanh(z.real) * op.Cos(z.imag), op.Sin(z.imag), z.real)
    if z.dtype == np.float32:
        return op.Sinh(z)
    return times_exp(abs(exp_less_one(-2 * abs(z))) / 2, abs(z)) * unit_sign(z)


@rule("aten::tanh.default", "Tanh")
@floating
def tanh(z: AnyTensor) -> AnyTensor:
    """Tanh, or the addition theorem in terms that stay bounded."""
    if isinstance(z, Tensor):
        return op.Tanh(z)
    slope, sine, cosine, decay = op.Tanh(z.real), op.Sin(z.imag), op.Cos(z.imag), op.Exp(-2 * abs(z.real))
    sech_squared = 4 * decay / ((1 + decay) * (1 + decay))
    return Complex(slope, sine * cosine * sech_squared) / (cosine * cosine + slope * slope * sine * sine)


@rule("aten::cos.default", "Cos")
@floating
def cos(z: AnyTensor) -> AnyTensor:
    """Cos, or cosh(iz)."""
    return op.Cos(z) if isinstance(z, Tensor) else cosh(Complex(-z.imag, z.real))


@rule("aten::sin.default", "Sin")
@floating
def sin(z: AnyTensor) -> AnyTensor:
    """Sin, or `sinh` with the halves swapped before and after."""
    return op.Sin(z) if isinstance(z, Tensor) else _swapped(sinh(_swapped(z)))


@rule("aten::tan.default", "Tan")
@floating
def tan(z: AnyTensor) -> AnyTensor:
    """Tan, or `tanh` with the halves swapped before and after."""
    if isinstance(z, Complex):
        return _swapped(tanh(_swapped(z)))
    return op.Tan(z) if z.dtype == np.float32 else op.Sin(z) / op.Cos(z)


@rule("aten::sinc.default", "aten::special_sinc.default")
@floating
def sinc(z: AnyTensor) -> AnyTensor:
    """sin(pi x) / pi x, and 1 at 0."""
    if isinstance(z, Tensor):
        return where(z == 0, 1, op.Sin(z * math.pi) / (z * math.pi))
    zero, ratio = (z.real == 0) & (z.imag == 0), Complex.of(sin(z * math.pi)) / (z * math.pi)
    return Complex(where(zero, 1, ratio.real), where(zero, 0, ratio.imag))


@rule("aten::asinh.default", "aten::arcsinh.default", "Asinh")
@floating
def asinh(z: AnyTensor) -> AnyTensor:
    """Asinh, or `asin` with the halves swapped before and after."""
    if isinstance(z, Complex):
        return _swapped(asin(_swapped(z)))
    if z.dtype == np.float32:
        return op.Asinh(z)
    x = abs(z)
    return _unless_huge(x, log_one_plus(x + x * x / (1 + op.Sqrt(1 + x * x)))) * unit_sign(z)


@rule("aten::acosh.default", "aten::arccosh.default", "Acosh")
@floating
def acosh(z: AnyTensor) -> AnyTensor:
    """Acosh, or `acos` turned by a right angle."""
    if isinstance(z, Complex):
        turned = Complex.of(acos(z))
        return Complex(abs(turned.imag), turned.real * unit_sign(z.imag))
    if z.dtype == np.float32:
        return op.Acosh(z)
    return _unless_huge(z, log_one_plus(z - 1 + op.Sqrt(z - 1) * op.Sqrt(z + 1)))


@rule("aten::atanh.default", "aten::arctanh.default", "Atanh")
@floating
def atanh(z: AnyTensor) -> AnyTensor:
    """Atanh, or half the difference of two `log1p`."""
    return op.Atanh(z) if isinstance(z, Tensor) and z.dtype == np.float32 else (log1p(z) - log1p(-z)) / 2


@rule("aten::asin.default", "aten::arcsin.default", "Asin")
@floating
def asin(z: AnyTensor) -> AnyTensor:
    """Asin, or Kahan's formula in the roots of 1 - z and 1 + z."""
    if isinstance(z, Tensor):
        return op.Asin(z) if z.dtype == np.float32 else atan2(z, op.Sqrt((1 - z) * (1 + z)))
    below, above = _roots(z)
    return Complex(atan2(z.real, (below * above).real), _real_asinh((below.conj() * above).imag))


@rule("aten::acos.default", "aten::arccos.default", "Acos")
@floating
def acos(z: AnyTensor) -> AnyTensor:
    """Acos, or Kahan's formula in the roots of 1 - z and 1 + z."""
    if isinstance(z, Tensor):
        return op.Acos(z) if z.dtype == np.float32 else atan2(op.Sqrt((1 - z) * (1 + z)), z)
    below, above = _roots(z)
    return Complex(2 * atan2(below.real, above.real), _real_asinh((above.conj() * below).imag))


@rule("aten::atan.default", "aten::arctan.default", "Atan")
@floating
def atan(z: AnyTensor) -> AnyTensor:
    """Atan, or `atanh` with the halves swapped before and after."""
    if isinstance(z, Complex):
        return _swapped(atanh(_swapped(z)))
    return op.Atan(z) if z.dtype == np.float32 else atan2(z, 1)


@rule("aten::deg2rad.default")
@floating
def deg2rad(x: Tensor) -> Tensor:
    """Times pi / 180."""
    return x * (math.pi / 180)


@rule("aten::rad2deg.default")
@floating
def rad2deg(x: Tensor) -> Tensor:
    """Times 180 / pi."""
    return x * (180 / math.pi)


def _swapped(z: AnyTensor) -> Complex:
    z = Complex.of(z)
    return Complex(z.imag, z.real)


def _roots(z: Complex) -> tuple[Complex, Complex]:
    return Complex.of(sqrt(1 - z)), Complex.of(sqrt(1 + z))


def _real_asinh(x: Tensor) -> Tensor:
    result = asinh(x)
    assert isinstance(result, Tensor)
    return result


def _unless_huge(x: Tensor, inverse: Tensor) -> Tensor:
    return where(x > _HUGE, op.Log(x) + math.log(2), inverse)


def _cosh_share(x: Tensor) -> Tensor:
    """cosh(x) / exp(|x|)."""
    return (1 + op.Exp(-2 * abs(x))) / 2


def _times_cosh(real: Tensor, imag: Tensor, x: Tensor) -> Complex:
    return grown(real * _cosh_share(x), imag * _cosh_share(x), abs(x))
