"""onnxruntime's transforms and complex products. A complex value is a real one with a last axis of 2."""

from typing import Literal

from graphfix.language import Complex, Tensor, rule

from ..spectral.fft import irfftn, rfftn

_Axes = Literal[1, 2, 3]


@rule("com.microsoft::Rfft")
def rfft(
    x: Tensor, *, signal_ndim: _Axes = 1, onesided: Literal[1] = 1, normalized: Literal[0] = 0
) -> Tensor:
    """`fft.rfftn` over the last axes."""
    return rfftn(x, None, range(-signal_ndim, 0)).packed()


@rule("com.microsoft::Irfft")
def irfft(x: Tensor, *, signal_ndim: _Axes, onesided: Literal[1] = 1, normalized: Literal[0] = 0) -> Tensor:
    """`fft.irfftn` over the last axes, to an even length."""
    return irfftn(Complex.from_packed(x), None, range(-signal_ndim, 0))


@rule("com.microsoft::ComplexMul")
def complex_mul(a: Tensor, b: Tensor) -> Tensor:
    """Four real products."""
    return (Complex.from_packed(a) * Complex.from_packed(b)).packed()


@rule("com.microsoft::ComplexMulConj")
def complex_mul_conj(a: Tensor, b: Tensor) -> Tensor:
    """The first times the conjugate of the second."""
    return (Complex.from_packed(a) * Complex.from_packed(b).conj()).packed()
