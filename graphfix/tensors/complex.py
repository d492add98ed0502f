"""`Complex`: a complex tensor, held as real ones."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from ml_dtypes import finfo
from numpy.typing import DTypeLike

from ..builder.builder import current
from .functions import full, maximum, minimum, stack, where
from .guards import check
from .operators import op
from .promotion import DType
from .tensor import Dim, Tensor, promote, wrap_axis


class Complex:
    """A pair of tensors, or one tensor with an axis of 2. It changes form only when asked for the other."""

    __array_ufunc__ = None
    _form: tuple[Tensor, Tensor | int]
    _interleaved: Callable[[], Tensor] | None = None

    def __init__(self, real: Tensor, imag: Tensor) -> None:
        """The halves are promoted to one float type, and broadcast."""
        real, imag = promote(real, imag, floating=True)
        if real._value.aval.shape != imag._value.aval.shape:
            real, imag = real.expand(*imag.shape), imag.expand(*real.shape)
        self._form = real, imag

    @staticmethod
    def of(x: Tensor | Complex) -> Complex:
        """`x` itself, or a real one with a zero imaginary half."""
        return x if isinstance(x, Complex) else Complex(x, full(x.shape, 0, x.dtype))

    @staticmethod
    def from_packed(
        packed: Tensor, axis: int = -1, interleaved: Callable[[], Tensor] | None = None
    ) -> Complex:
        """From a tensor that has the real and imaginary parts along `axis`.

        `interleaved` builds the same with those on the last axis, if that beats a Transpose.
        """
        check(packed.shape[packed.axis(axis)] == 2, "a complex view needs an axis of length 2")
        z = Complex.__new__(Complex)
        z._form, z._interleaved = (packed, packed.axis(axis)), interleaved
        return z

    def packed(self, axis: int = -1) -> Tensor:
        """As one tensor, with the real and imaginary parts along the new axis `axis`."""
        first, second = self._form
        if self._interleaved and wrap_axis(axis, self.ndim + 1) == self.ndim:
            return current().once(self._interleaved, self._interleaved)
        return first.moveaxis(second, axis) if isinstance(second, int) else stack([first, second], axis)

    @property
    def packed_axis(self) -> int | None:
        """The axis for which `packed` costs nothing, if there is one."""
        return self._form[1] if isinstance(self._form[1], int) else None

    @property
    def real(self) -> Tensor:
        first, second = self._form
        return first.take(0, second) if isinstance(second, int) else first

    @property
    def imag(self) -> Tensor:
        first, second = self._form
        return first.take(1, second) if isinstance(second, int) else second

    @property
    def real_dtype(self) -> DType:
        return self._form[0].dtype

    @property
    def ndim(self) -> int:
        return self._form[0].ndim - (self.packed_axis is not None)

    @property
    def shape(self) -> tuple[Dim, ...]:
        return tuple(dim for axis, dim in enumerate(self._form[0].shape) if axis != self.packed_axis)

    def axis(self, axis: int) -> int:
        return wrap_axis(axis, self.ndim)

    def __repr__(self) -> str:
        return f"complex {self.real}"

    def map(self, function: Callable[[Tensor], Tensor]) -> Complex:
        """Apply a function that is linear over the reals to each half."""
        return Complex(function(self.real), function(self.imag))

    def to(self, real_dtype: DTypeLike) -> Complex:
        """With halves of this float type."""
        first, second = self._form
        if np.dtype(real_dtype) == first.dtype:
            return self
        if isinstance(second, int):
            return Complex.from_packed(first.to(real_dtype), second)
        return Complex(first.to(real_dtype), second.to(real_dtype))

    def conj(self) -> Complex:
        return Complex(self.real, -self.imag)

    def __neg__(self) -> Complex:
        return self.map(lambda half: -half)

    def __abs__(self) -> Tensor:
        # Scaled to about 1, since the squares can overflow or vanish where the result does not.
        limits = finfo(self.real_dtype)  # type: ignore[no-untyped-call]
        scale = minimum(maximum(abs(self.real) + abs(self.imag), float(limits.tiny)), float(limits.max))
        a, b = self.real / scale, self.imag / scale
        return op.Sqrt(a * a + b * b) * scale

    def __add__(self, other: Number) -> Complex:
        real, imag = _halves(other)
        return Complex(self.real + real, self.imag if imag is None else self.imag + imag)

    def __sub__(self, other: Number) -> Complex:
        real, imag = _halves(other)
        return Complex(self.real - real, self.imag if imag is None else self.imag - imag)

    def __rsub__(self, other: Number) -> Complex:
        return -self + other

    def __mul__(self, other: Number) -> Complex:
        if not isinstance(other, Complex | complex):
            return self._scaled(operator.mul, other)
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Complex(a * c - b * d, a * d + b * c)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Number) -> Complex:
        if isinstance(other, Complex):
            return other.__rtruediv__(self)
        return self * (1 / other) if isinstance(other, complex) else self._scaled(operator.truediv, other)

    def __rtruediv__(self, other: Number) -> Complex:
        """Smith's method, as in PyTorch. The divisor over its larger half is p + iq."""
        (a, b), c, d = _halves(other), self.real, self.imag
        b = 0.0 if b is None else b
        # onnxruntime's Where keeps the sign of a zero only in its last operand.
        p, q = where(abs(c) >= abs(d), 1, c / d), where(abs(d) > abs(c), 1, d / where(c == 0, 1, c))
        length = c * p + d * q
        return Complex((a * p + b * q) / length, (b * p - a * q) / length)

    def _scaled(
        self, function: Callable[[Tensor, Tensor | float], Tensor], factor: Tensor | float
    ) -> Complex:
        """Both halves at once where they are packed, which saves splitting and joining them."""
        packed, axis = self._form
        if not isinstance(axis, int) or not self.ndim:
            return self.map(lambda half: function(half, factor))
        behind = self.ndim - axis
        if isinstance(factor, Tensor) and factor.ndim > behind:
            factor = factor.unsqueeze(-1 - behind)
        return Complex.from_packed(function(packed, factor), -1 - behind)


Number: TypeAlias = Complex | Tensor | complex


def _halves(x: Number) -> tuple[Tensor | float, Tensor | float | None]:
    return (x.real, x.imag) if isinstance(x, Complex | complex) else (x, None)
