"""Making complex values, and taking them apart."""

from typing import TypeAlias

from graphfix.language import Complex, Tensor, op, promote, rule

AnyTensor: TypeAlias = Tensor | Complex
Operand: TypeAlias = Tensor | Complex | bool | int | float


@rule("aten::complex")
def complex_(real: Tensor, imag: Tensor) -> Complex:
    """A pair of real tensors."""
    return Complex(real, imag)


@rule("aten::polar")
def polar(length: Tensor, angle: Tensor) -> Complex:
    """The length times the cosine and the sine."""
    length, angle = promote(length, angle, floating=True)
    return Complex(length * op.Cos(angle), length * op.Sin(angle))


@rule("aten::real")
def real(x: AnyTensor) -> Tensor:
    """The real half."""
    return x.real if isinstance(x, Complex) else x


@rule("aten::imag")
def imag(z: Complex) -> Tensor:
    """The imaginary half."""
    return z.imag


@rule("aten::view_as_real", "aten::view_as_real_copy")
def view_as_real(z: Complex) -> Tensor:
    """Both halves on a last axis of 2."""
    return z.packed()


@rule("aten::view_as_complex", "aten::view_as_complex_copy")
def view_as_complex(x: Tensor) -> Complex:
    """The last axis of 2 as the halves."""
    return Complex.from_packed(x)


@rule("aten::conj", "aten::_conj", "aten::conj_physical", "aten::_conj_physical")
def conj(x: AnyTensor) -> AnyTensor:
    """The imaginary half negated."""
    return x.conj() if isinstance(x, Complex) else x
