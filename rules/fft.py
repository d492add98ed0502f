"""`torch.fft`: its arguments, reduced to transforms along one axis."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from graphfix.language import Complex, Dim, Refusal, Tensor, op, promote, rule, surely, tensor, where

from .dft import complex_to_complex, complex_to_real, real_to_complex

Signal: TypeAlias = Tensor | Complex
Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None
Sizes: TypeAlias = Sequence[Dim] | None
Axes: TypeAlias = Sequence[int] | None

_FORWARD, _INVERSE = -1, 1  # The sign in the exponent.


@rule("aten::fft_fft")
def fft(x: Signal, n: Dim | None = None, dim: int = -1, norm: Norm = None) -> Complex:
    """The DFT along one axis, by MatMul."""
    return fftn(x, None if n is None else [n], [dim], norm)


@rule("aten::fft_ifft")
def ifft(x: Signal, n: Dim | None = None, dim: int = -1, norm: Norm = None) -> Complex:
    """The inverse DFT along one axis, by MatMul."""
    return ifftn(x, None if n is None else [n], [dim], norm)


@rule("aten::fft_rfft")
def rfft(x: Tensor, n: Dim | None = None, dim: int = -1, norm: Norm = None) -> Complex:
    """The one-sided DFT of a real signal along one axis, by MatMul."""
    return rfftn(x, None if n is None else [n], [dim], norm)


@rule("aten::fft_irfft")
def irfft(x: Signal, n: Dim | None = None, dim: int = -1, norm: Norm = None) -> Tensor:
    """The real signal of a one-sided spectrum along one axis, by MatMul."""
    return irfftn(x, None if n is None else [n], [dim], norm)


@rule("aten::fft_fftn", "aten::fft_fft2")
def fftn(x: Signal, s: Sizes = None, dim: Axes = None, norm: Norm = None) -> Complex:
    """The DFT, by a MatMul for each axis."""
    return _to_complex(x, _lengths(x, s, dim), _FORWARD, norm)


@rule("aten::fft_ifftn", "aten::fft_ifft2")
def ifftn(x: Signal, s: Sizes = None, dim: Axes = None, norm: Norm = None) -> Complex:
    """The inverse DFT, by a MatMul for each axis."""
    return _to_complex(x, _lengths(x, s, dim), _INVERSE, norm)


@rule("aten::fft_rfftn", "aten::fft_rfft2")
def rfftn(x: Tensor, s: Sizes = None, dim: Axes = None, norm: Norm = None) -> Complex:
    """The one-sided DFT of a real signal, by a MatMul for each axis."""
    return _to_complex(x, _lengths(x, s, dim), _FORWARD, norm, one_sided=True)


@rule("aten::fft_irfftn", "aten::fft_irfft2")
def irfftn(x: Signal, s: Sizes = None, dim: Axes = None, norm: Norm = None) -> Tensor:
    """The real signal of a one-sided spectrum, by a MatMul for each axis."""
    *others, (last, n) = _lengths(x, s, dim, hermitian=True)
    x, dtype = _widened(x)
    z = Complex.of(x)
    for axis, length in sorted(others, key=lambda pair: pair[0]):
        z = complex_to_complex(
            z, axis, length, _INVERSE, _scale(length, _INVERSE, norm, dtype), pack_after=True
        )
    return complex_to_real(z, last, n, _INVERSE, _scale(n, _INVERSE, norm, dtype)).to(dtype)


def _to_complex(
    x: Signal, lengths: list[tuple[int, Dim]], sign: int, norm: Norm, one_sided: bool = False
) -> Complex:
    """From the last axis to the first, so that each result is packed beside the next axis."""
    x, dtype = _widened(x)
    first = [lengths.pop()] if one_sided else []
    for axis, n in first + sorted(lengths, key=lambda pair: -pair[0]):
        scale = _scale(n, sign, norm, dtype)
        if isinstance(x, Complex):
            x = complex_to_complex(x, axis, n, sign, scale, pack_after=False)
        else:
            x = real_to_complex(x, axis, n, n // 2 + 1 if one_sided else n, sign, scale)
    return Complex.of(x).to(dtype)


def _lengths(x: Signal, s: Sizes, dim: Axes, hermitian: bool = False) -> list[tuple[int, Dim]]:
    """Each axis to transform, with the length of its signal."""
    axes = list(map(x.axis, range(-(x.ndim if s is None else len(s)), 0) if dim is None else dim))
    if len(set(axes)) < len(axes) or (s is not None and len(s) != len(axes)):
        raise Refusal("`dim` must name each axis once, and `s` give a length for each")
    lengths = [x.shape[axis] for axis in axes]
    if hermitian:
        lengths[-1] = 2 * (lengths[-1] - 1)
    for index, n in enumerate(s or ()):
        if not surely(n == -1):
            lengths[index] = n if surely(n != -1) else where(n == -1, lengths[index], n)
    if any(surely(n < 1) for n in lengths):
        raise Refusal("a transform needs at least one point")
    return list(zip(axes, lengths, strict=True))


def _widened(x: Signal) -> tuple[Signal, np.dtype[Any]]:
    """`x` in the type to compute in, since float16 sums overflow, and the type of the result."""
    dtype = x.real_dtype if isinstance(x, Complex) else promote(x, floating=True)[0].dtype
    return x.to(_working_type(dtype)), dtype


def _working_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype == np.float64 else np.dtype(np.float32)


def _scale(n: Dim, sign: int, norm: Norm, dtype: np.dtype[Any]) -> Tensor:
    length = tensor(n, _working_type(dtype))
    if norm == "ortho":
        return 1 / op.Sqrt(length)
    return 1 / length if (norm == "forward") == (sign == _FORWARD) else tensor(1, length.dtype)
