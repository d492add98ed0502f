"""Arithmetic with a complex operand, down to the sign of a zero.

PyTorch makes a real operand complex, and multiplies an addend by ±1 + 0i. The products with those zeros
decide the sign of a zero half, and so whether a following angle is π or -π.
"""

from graphfix.language import Complex, Tensor, op, promote, surely

from .complex import Operand


def complex_sum(a: Operand, b: Operand, sign: int) -> Complex:
    """a + sign · b. onnxruntime drops the addition of a constant 0, so a difference stands in for that."""
    if not isinstance(b, Complex):
        assert isinstance(a, Complex)
        real, b = promote(a.real, b)
        if sign > 0 or surely(b > 0):
            return Complex(real + b if sign > 0 else real - b, 0 - -a.imag)
        return Complex(real - b, b * 0 - -a.imag)
    c, d = b.real, b.imag
    real, imag = (c - d * 0, d + c * 0) if sign > 0 else (-c - d * 0, c * 0 - d)
    return Complex(a.real + real, a.imag + imag) if isinstance(a, Complex) else Complex(real + a, 0 - -imag)


def scaled(z: Complex, factor: Tensor | float) -> Complex:
    """A positive constant moves nothing across the negative axis, so packed halves can stay so."""
    if z.packed_axis is not None and surely(factor > 0):
        return z * factor
    return Complex(z.real * factor - z.imag * 0, z.imag * factor + z.real * 0)


def divided(z: Complex, divisor: Tensor | float) -> Complex:
    if z.packed_axis is not None and surely(divisor > 0):  # As in `scaled`.
        return z / divisor
    a, b, c = promote(z.real, z.imag, divisor)
    zero = op.Sign(c) * 0
    return Complex((a + b * zero) / (c + zero), (b - a * zero) / (c + zero))
