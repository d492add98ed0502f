"""Arithmetic and equality.

A scripted model has the standard operators on complex or mismatched operands, so those are named here too.
"""

import operator
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from graphfix.language import (
    Complex,
    Refusal,
    Tensor,
    check,
    maximum,
    minimum,
    op,
    promote,
    rule,
    tensor,
    where,
)

from ..common.floats import Real, is_finer_scalar, is_half, rounded_once, widened
from .complex import AnyTensor, Operand
from .division import floor_divide, truncated_divide
from .mixed import complex_sum, divided, scaled


@rule("aten::add.Tensor", "aten::add.Scalar", "Add")
def add(x: Operand, other: Operand, alpha: Operand = 1) -> AnyTensor:
    """One Add, in the operands' common type."""
    return _sum(x, _times(other, alpha), 1)


@rule("aten::sub.Tensor", "aten::sub.Scalar", "aten::subtract.Tensor", "aten::subtract.Scalar", "Sub")
def sub(x: Operand, other: Operand, alpha: Operand = 1) -> AnyTensor:
    """One Sub, in the operands' common type."""
    return _sum(x, _times(other, alpha), -1)


@rule("aten::rsub.Tensor", "aten::rsub.Scalar")
def rsub(x: Operand, other: Operand, alpha: Operand = 1) -> AnyTensor:
    """`sub`, turned round."""
    return sub(other, x, alpha)


@rule("aten::mul.Tensor", "aten::mul.Scalar", "aten::multiply.Tensor", "aten::multiply.Scalar", "Mul")
def mul(x: Operand, other: Operand) -> AnyTensor:
    """One Mul, in the operands' common type."""
    for z, factor in (x, other), (other, x):
        if isinstance(z, Complex) and not isinstance(factor, Complex):
            return scaled(z, factor)
    if is_half(x) and is_finer_scalar(other, x) and not _suits_half(other, x):
        return (widened(x) * tensor(other, np.float32)).to(x.dtype)
    return _apply(operator.mul, x, other)


@rule("aten::square.default")
def square(x: AnyTensor) -> AnyTensor:
    """The value times itself."""
    return mul(x, x.to(np.int64) if isinstance(x, Tensor) and x.dtype == bool else x)


@rule("aten::addcmul.default")
@rounded_once
def addcmul(x: AnyTensor, tensor1: AnyTensor, tensor2: AnyTensor, value: Operand = 1) -> AnyTensor:
    """A product, scaled and added."""
    return add(x, mul(tensor1, tensor2), value)


@rule("aten::addcdiv.default")
@rounded_once
def addcdiv(x: AnyTensor, tensor1: AnyTensor, tensor2: AnyTensor, value: Operand = 1) -> AnyTensor:
    """A quotient, scaled and added."""
    return add(x, div(_times(tensor1, value), tensor2))


@rule("aten::lerp.Tensor", "aten::lerp.Scalar")
@rounded_once
def lerp(start: AnyTensor, end: AnyTensor, weight: Operand) -> AnyTensor:
    """From `start`, this share of the way to `end`. It is measured from the nearer, so both are exact."""
    if isinstance(start, Complex) or isinstance(end, Complex) or isinstance(weight, Complex):
        return add(start, end - start, weight)
    if not isinstance(weight, Tensor):
        return add(start, end - start, weight) if abs(weight) < 0.5 else add(end, end - start, weight - 1)
    is_near = abs(weight) < 0.5
    return where(is_near, start, end) + (end - start) * where(is_near, weight, weight - 1)


@rule("aten::div.Tensor", "aten::div.Tensor_mode", "aten::div.Scalar", "aten::div.Scalar_mode")
@rule("aten::divide.Tensor", "aten::divide.Tensor_mode", "aten::divide.Scalar", "aten::divide.Scalar_mode")
@rule("aten::true_divide.Tensor", "aten::true_divide.Scalar")
def div(x: Operand, other: Operand, rounding_mode: Literal["floor", "trunc"] | None = None) -> AnyTensor:
    """One Div of floats, or a rounded quotient."""
    if rounding_mode is None:
        return _quotient(x, other)
    if isinstance(x, Complex) or isinstance(other, Complex):
        raise Refusal("a complex quotient cannot be rounded")
    return floor_divide(x, other) if rounding_mode == "floor" else truncated_divide(x, other)


@rule("Div")
def standard_div(a: Operand, b: Operand) -> AnyTensor:
    """With complex, mismatched or narrow operands. Between integers it rounds towards zero."""
    return div(a, b) if isinstance(a, Complex) or isinstance(b, Complex) else _apply(op.Div, a, b)


@rule("aten::reciprocal.default", "Reciprocal")
def reciprocal(z: AnyTensor) -> AnyTensor:
    """A division, which does not overflow for a complex value."""
    return 1 / z


@rule("aten::neg.default", "aten::negative.default", "aten::_neg_view.default", "Neg")
def neg(z: AnyTensor) -> AnyTensor:
    """Of a complex or unsigned value too."""
    return sub(0, z) if isinstance(z, Tensor) and z.dtype.kind == "u" else -z


@rule("aten::abs.default", "aten::absolute.default", "Abs")
def abs_(z: AnyTensor) -> Tensor:
    """Of a complex value too, without overflow."""
    return z if isinstance(z, Tensor) and z.dtype == bool else abs(z)


@rule("aten::eq.Tensor", "aten::eq.Scalar")
def eq(x: Operand, other: Operand) -> Tensor:
    """One Equal, or one for each half."""
    if not isinstance(x, Complex) and not isinstance(other, Complex):
        a, b = promote(x, other)
        return a == b if a.is_floating or a.dtype == bool else widened(a) == widened(b)
    (p, q), (r, s) = ((z.real, z.imag) if isinstance(z, Complex) else (z, 0) for z in (x, other))
    return tensor(p == r) & tensor(q == s)


@rule("aten::ne.Tensor", "aten::ne.Scalar", "aten::not_equal.Tensor", "aten::not_equal.Scalar")
def ne(x: Operand, other: Operand) -> Tensor:
    """Either half differs."""
    return ~eq(x, other)


@rule("Less")
def less(a: Tensor, b: Tensor) -> Tensor:
    """With mismatched operands."""
    return a < b


@rule("Greater")
def greater(a: Tensor, b: Tensor) -> Tensor:
    """With mismatched operands."""
    return a > b


@rule("aten::clamp.Tensor", "aten::clamp.default", "aten::clip.Tensor", "aten::clip.default")
def clamp(x: Tensor, min_: Real | None = None, max_: Real | None = None) -> Tensor:
    """One Clip between two numbers. With one bound alone, Clip would make an infinity finite."""
    if (
        isinstance(min_, int | float)
        and isinstance(max_, int | float)
        and x.dtype in (np.float16, np.float32)
    ):
        return op.Clip(x, min_, max_) if min_ <= max_ else bounded(x, min_, max_)
    return bounded(x, min_, max_)


@rule("Clip")
def bounded(x: Tensor, min_: Real | None = None, max_: Real | None = None) -> Tensor:
    """A maximum and a minimum."""
    dtype = promote(*(y for y in (x, min_, max_) if y is not None))[0].dtype
    x = x.to(dtype) if "float" in dtype.name else widened(x.to(dtype))
    x = x if min_ is None else maximum(x, tensor(min_, dtype))
    return (x if max_ is None else minimum(x, tensor(max_, dtype))).to(dtype)


@rule("aten::isnan.default", "IsNaN")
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


def _quotient(a: Operand, b: Operand) -> AnyTensor:
    if isinstance(a, int | float) and isinstance(b, int | float):
        check(b != 0, "`other` must not be 0 in a quotient of two numbers")
    if is_half(a) and is_finer_scalar(b, a) and not _suits_half(b, a):
        return (widened(a) / tensor(b, np.float32)).to(a.dtype)
    return divided(a, b) if isinstance(a, Complex) and not isinstance(b, Complex) else _value(a / b)


def _suits_half(number: Real, x: Tensor) -> bool:
    """Whether it may be rounded to keep one node: to itself, or to a float16 that has all its digits."""
    if isinstance(number, Tensor):
        return False
    if x.dtype == np.float16:
        return number == 0 or 2**-14 <= abs(number) < 2**16 - 16
    return float(tensor(number, x.dtype).numpy()) == number


def _times(x: Operand, alpha: Operand) -> Operand:
    if isinstance(alpha, int | float) and alpha == 1:
        return x
    return x * alpha if isinstance(x, int | float) else mul(x, alpha)


def _value(x: Operand) -> AnyTensor:
    return x if isinstance(x, Tensor | Complex) else tensor(x)
