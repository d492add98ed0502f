"""Arithmetic and equality.

A scripted model has the standard operators on complex or mismatched operands, so those are named here too.
"""

import operator
from collections.abc import Callable
from typing import Any, Literal

from graphfix.language import Complex, Refusal, Tensor, maximum, minimum, op, promote, rule, tensor

from ..common.floats import widened
from .complex import AnyTensor, Operand
from .division import floor_divide, truncated_divide
from .mixed import complex_sum, divided, scaled


@rule("aten::add", "Add")
def add(a: Operand, b: Operand, alpha: Operand = 1) -> AnyTensor:
    """With complex, mismatched or narrow operands."""
    return _sum(a, _times(b, alpha), 1)


@rule("aten::sub", "Sub")
def sub(a: Operand, b: Operand, alpha: Operand = 1) -> AnyTensor:
    """With complex, mismatched or narrow operands."""
    return _sum(a, _times(b, alpha), -1)


@rule("aten::rsub")
def rsub(a: Operand, b: Operand, alpha: Operand = 1) -> AnyTensor:
    """`sub`, turned round."""
    return sub(b, a, alpha)


@rule("aten::mul")
def mul(a: Operand, b: Operand) -> AnyTensor:
    """With complex, mismatched or narrow operands."""
    for z, factor in (a, b), (b, a):
        if isinstance(z, Complex) and not isinstance(factor, Complex):
            return scaled(z, factor)
    return _apply(operator.mul, a, b)


@rule("Mul")
def standard_mul(a: Operand, b: Operand) -> AnyTensor:
    """With complex, mismatched or narrow operands."""
    if isinstance(a, Complex) and a is b:
        raise Refusal(
            "it multiplies a complex value by itself, which in a scripted model the exporter also writes for "
            "the squared magnitude in `var`, `std` and `norm`; trace the model instead, or write `z ** 2`"
        )
    return mul(a, b)


@rule("aten::square")
def square(x: AnyTensor) -> AnyTensor:
    """The value times itself."""
    return mul(x, x)


@rule("aten::addcmul")
def addcmul(x: AnyTensor, a: AnyTensor, b: AnyTensor, value: Operand = 1) -> AnyTensor:
    """A product, scaled and added."""
    return add(x, a * b, value)


@rule("aten::addcdiv")
def addcdiv(x: AnyTensor, a: AnyTensor, b: AnyTensor, value: Operand = 1) -> AnyTensor:
    """A quotient, scaled and added."""
    return add(x, div(_times(a, value), b))


@rule("aten::lerp")
def lerp(a: AnyTensor, b: AnyTensor, weight: Operand) -> AnyTensor:
    """From `a`, this share of the way to `b`."""
    return add(a, b - a, weight)


@rule("aten::div", "aten::true_divide")
def div(a: Operand, b: Operand, rounding_mode: Literal["floor", "trunc"] | None = None) -> AnyTensor:
    """With complex or mismatched operands, or rounded."""
    if rounding_mode is None:
        return divided(a, b) if isinstance(a, Complex) and not isinstance(b, Complex) else _value(a / b)
    if isinstance(a, Complex) or isinstance(b, Complex):
        raise Refusal("a complex quotient cannot be rounded")
    return floor_divide(a, b) if rounding_mode == "floor" else truncated_divide(a, b)


@rule("Div")
def standard_div(a: Operand, b: Operand) -> AnyTensor:
    """With complex, mismatched or narrow operands. Between integers it rounds towards zero."""
    return div(a, b) if isinstance(a, Complex) or isinstance(b, Complex) else _apply(op.Div, a, b)


@rule("aten::reciprocal", "Reciprocal")
def reciprocal(z: AnyTensor) -> AnyTensor:
    """A division, which does not overflow for a complex value."""
    return 1 / z


@rule("aten::neg", "Neg")
def neg(z: AnyTensor) -> AnyTensor:
    """Of a complex or unsigned value too."""
    return sub(0, z) if isinstance(z, Tensor) and z.dtype.kind == "u" else -z


@rule("aten::abs", "Abs")
def abs_(z: AnyTensor) -> Tensor:
    """Of a complex value too, without overflow."""
    return abs(z)


@rule("aten::eq")
def eq(a: Operand, b: Operand) -> Tensor:
    """Both halves are equal."""
    (p, q), (r, s) = ((x.real, x.imag) if isinstance(x, Complex) else (x, 0) for x in (a, b))
    return tensor(p == r) & tensor(q == s)


@rule("aten::ne")
def ne(a: Operand, b: Operand) -> Tensor:
    """Either half differs."""
    return ~eq(a, b)


@rule("Less")
def less(a: Tensor, b: Tensor) -> Tensor:
    """With mismatched operands."""
    return a < b


@rule("Greater")
def greater(a: Tensor, b: Tensor) -> Tensor:
    """With mismatched operands."""
    return a > b


@rule("aten::clamp", "aten::clip", "Clip")
def clamp(
    x: Tensor, least: Tensor | int | float | None = None, most: Tensor | int | float | None = None
) -> Tensor:
    """A maximum and a minimum."""
    x = x if least is None else maximum(x, least)
    return x if most is None else minimum(x, most)


@rule("aten::isnan", "IsNaN")
def isnan(z: AnyTensor) -> Tensor:
    """IsNaN, or whether the value differs from itself."""
    return op.IsNaN(widened(z)) if isinstance(z, Tensor) and z.is_floating else ne(z, z)


def _apply(function: Callable[[Any, Any], Any], a: Operand, b: Operand) -> AnyTensor:
    """Arithmetic on integers of under 32 bits needs opset 14, and no opset has it on bool."""
    if isinstance(a, Complex) or isinstance(b, Complex):
        return _value(function(a, b))
    a, b = promote(a, b)
    return _value(function(a, b) if a.is_floating else function(widened(a), widened(b))).to(a.dtype)


def _sum(a: Operand, b: Operand, sign: int) -> AnyTensor:
    if isinstance(a, Complex) or isinstance(b, Complex):
        return complex_sum(a, b, sign)
    return _apply(operator.add if sign > 0 else operator.sub, a, b)


def _times(x: Operand, alpha: Operand) -> Operand:
    return x if isinstance(alpha, int | float) and alpha == 1 else x * alpha


def _value(x: Operand) -> AnyTensor:
    return x if isinstance(x, Tensor | Complex) else tensor(x)
