"""Making complex values, and taking them apart."""

from typing import Annotated, TypeAlias

import numpy as np

from graphfix.language import Complex, Tensor, check, op, promote, rule

AnyTensor: TypeAlias = Tensor | Complex
Operand: TypeAlias = Tensor | Complex | bool | int | float


def ieee_float(x: AnyTensor, name: str) -> None:
    """A constraint for the types whose limits NumPy knows."""
    dtype = x.real_dtype if isinstance(x, Complex) else x.dtype
    check(np.issubdtype(dtype, np.floating), f"`{name}` must be float16, float32 or float64, but is {dtype}")


Float: TypeAlias = Annotated[Tensor, ieee_float]


@rule("aten::complex.default")
def complex_(real: Float, imag: Float) -> Complex:
    """A pair of real tensors."""
    return Complex(real, imag)


@rule("aten::polar.default")
def polar(length: Float, angle: Float) -> Complex:
    """The length times the cosine and the sine."""
    length, angle = promote(length, angle)
    return Complex(length * op.Cos(angle), length * op.Sin(angle))


@rule("aten::real.default")
def real(x: AnyTensor) -> Tensor:
    """The real half."""
    return x.real if isinstance(x, Complex) else x


@rule("aten::imag.default")
def imag(z: Complex) -> Tensor:
    """The imaginary half."""
    return z.imag


@rule("aten::view_as_real.default", "aten::view_as_real_copy.default")
def view_as_real(z: Complex) -> Tensor:
    """Both halves on a last axis of 2."""
    return z.packed()


@rule("aten::view_as_complex.default", "aten::view_as_complex_copy.default")
def view_as_complex(x: Float) -> Complex:
    """The last axis of 2 as the halves."""
    return Complex.from_packed(x)


@rule("aten::conj.default", "aten::_conj.default", "aten::conj_physical.default")
@rule("aten::_conj_physical.default")
def conj(x: AnyTensor) -> AnyTensor:
    """The imaginary half negated."""
    return x.conj() if isinstance(x, Complex) else x
