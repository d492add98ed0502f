"""Making complex values, taking them apart, and their arithmetic.

A scripted model has the standard operators on complex or mismatched operands, so those are named here too.
"""

from typing import TypeAlias

import numpy as np
from onnx import TensorProto

from graphfix.language import Complex, Dim, Refusal, Tensor, op, promote, rule, tensor

Value: TypeAlias = Tensor | Complex
Operand: TypeAlias = Tensor | Complex | bool | int | float


@rule("aten::complex")
def complex_(real: Tensor, imag: Tensor) -> Complex:
    """A pair of real tensors."""
    return Complex(real, imag)


@rule("aten::real")
def real(x: Value) -> Tensor:
    """The real half."""
    return x.real if isinstance(x, Complex) else x


@rule("aten::imag")
def imag(z: Complex) -> Tensor:
    """The imaginary half."""
    return z.imag


@rule("aten::view_as_real")
def view_as_real(z: Complex) -> Tensor:
    """Both halves on a last axis of 2."""
    return z.packed()


@rule("aten::view_as_complex")
def view_as_complex(x: Tensor) -> Complex:
    """The last axis of 2 as the halves."""
    return Complex.from_packed(x)


@rule("aten::conj", "aten::_conj", "aten::conj_physical")
def conj(x: Value) -> Value:
    """The imaginary half negated."""
    return x.conj() if isinstance(x, Complex) else x


@rule("aten::size")
def size(x: Value, dim: int | None = None) -> Dim:
    """The shape of a complex value, or one size."""
    return tensor(x.shape, np.int64) if dim is None else x.shape[x.axis(dim)]


@rule("Shape")
def shape(z: Complex, *, start: int = 0, end: int | None = None) -> Tensor:
    """The shape of a complex value."""
    return tensor(z.shape[start:end], np.int64)


@rule("Identity", "aten::resolve_conj", "aten::resolve_neg")
def identity(x: Value) -> Value:
    """The value itself."""
    return x


@rule("Cast")
def cast(x: Value, *, to: int, saturate: int = 1) -> Complex:
    """To a complex type."""
    if to not in (TensorProto.COMPLEX64, TensorProto.COMPLEX128):
        raise Refusal(
            "it casts a complex value to a real type, as the exporter does when a scripted model hides "
            "the type from it; trace the model instead, or take `.real`"
        )
    return Complex.of(x.to(np.float32 if to == TensorProto.COMPLEX64 else np.float64))


@rule("aten::add", "Add")
def add(a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    """With complex or mismatched operands."""
    return _value(a + _times(b, alpha))


@rule("aten::sub", "Sub")
def sub(a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    """With complex or mismatched operands."""
    return _value(a - _times(b, alpha))


@rule("aten::mul", "Mul")
def mul(a: Operand, b: Operand) -> Value:
    """With complex or mismatched operands."""
    return _value(a * b)


@rule("aten::div")
def div(a: Operand, b: Operand, rounding_mode: None = None) -> Value:
    """With complex or mismatched operands."""
    return _value(a / b)


@rule("Div")
def standard_div(a: Operand, b: Operand) -> Value:
    """With complex or mismatched operands. Between integers it rounds towards zero."""
    return div(a, b) if isinstance(a, Complex) or isinstance(b, Complex) else op.Div(*promote(a, b))


@rule("aten::neg", "Neg")
def neg(z: Complex) -> Complex:
    """Of a complex value."""
    return -z


@rule("aten::abs", "Abs")
def abs_(z: Complex) -> Tensor:
    """Of a complex value, without overflow."""
    return abs(z)


def _times(x: Operand, alpha: Operand) -> Operand:
    return x if isinstance(alpha, int | float) and alpha == 1 else x * alpha


def _value(x: Operand) -> Value:
    return x if isinstance(x, Tensor | Complex) else tensor(x)
