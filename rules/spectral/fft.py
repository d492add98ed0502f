"""`torch.fft`: its arguments, reduced to transforms along one axis. From opset 10."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from graphfix.language import (
    Complex,
    Dim,
    Tensor,
    arange,
    check,
    promote,
    rule,
    surely,
    tensor,
    where,
)

from ..common.checks import distinct_axes
from ..common.constraints import NaturalDim
from ..common.dtypes import float_type, working_type
from .dft import Layout, Spec, interleaved_plane, is_dense, transform

Signal: TypeAlias = Tensor | Complex
Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None
Sizes: TypeAlias = Sequence[Dim] | None
Axes: TypeAlias = Sequence[int] | None

_FORWARD, _INVERSE = -1, 1  # The sign in the exponent.
_OPPOSITE: dict[Norm, Norm] = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": None}


@rule("aten::fft_fft.default")
def fft(x: Signal, n: Dim | None = None, dim: int = -1, norm: Norm = None) -> Complex:
    """The DFT along one axis, by MatMul."""
    return fftn(x, None if n is None else [n], [dim], norm)


@rule("aten::fft_ifft.default")
def ifft(x: Signal, n: Dim | None = None, dim: int = -1, norm: Norm = None) -> Complex:
    """The inverse DFT along one axis, by MatMul."""
    return ifftn(x, None if n is None else [n], [dim], norm)


@rule("aten::fft_rfft.default")
def rfft(x: Tensor, n: Dim | None = None, dim: int = -1, norm: Norm = None) -> Complex:
    """The one-sided DFT of a real signal along one axis, by MatMul."""
    return rfftn(x, None if n is None else [n], [dim], norm)


@rule("aten::fft_irfft.default")
def irfft(x: Signal, n: Dim | None = None, dim: int = -1, norm: Norm = None) -> Tensor:
    """The real signal of a one-sided spectrum along one axis, by MatMul."""
    return irfftn(x, None if n is None else [n], [dim], norm)


@rule("aten::fft_hfft.default")
def hfft(x: Signal, n: Dim | None = None, dim: int = -1, norm: Norm = None) -> Tensor:
    """The real spectrum of a Hermitian signal along one axis, by MatMul."""
    return hfftn(x, None if n is None else [n], [dim], norm)


@rule("aten::fft_ihfft.default")
def ihfft(x: Tensor, n: Dim | None = None, dim: int = -1, norm: Norm = None) -> Complex:
    """The Hermitian signal of a real spectrum along one axis, by MatMul."""
    return ihfftn(x, None if n is None else [n], [dim], norm)


@rule("aten::fft_fftn.default", "aten::fft_fft2.default")
def fftn(x: Signal, s: Sizes, dim: Axes, norm: Norm = None) -> Complex:
    """The DFT, by MatMul."""
    return _to_complex(x, _lengths(x, s, dim), _FORWARD, norm)


@rule("aten::fft_ifftn.default", "aten::fft_ifft2.default")
def ifftn(x: Signal, s: Sizes, dim: Axes, norm: Norm = None) -> Complex:
    """The inverse DFT, by MatMul."""
    return _to_complex(x, _lengths(x, s, dim), _INVERSE, norm)


@rule("aten::fft_rfftn.default", "aten::fft_rfft2.default")
def rfftn(x: Tensor, s: Sizes, dim: Axes, norm: Norm = None) -> Complex:
    """The one-sided DFT of a real signal, by MatMul."""
    return _to_complex(x, _lengths(x, s, dim), _FORWARD, norm, hermitian=True)


@rule("aten::fft_irfftn.default", "aten::fft_irfft2.default")
def irfftn(x: Signal, s: Sizes, dim: Axes, norm: Norm = None) -> Tensor:
    """The real signal of a one-sided spectrum, by MatMul."""
    return _to_real(x, _lengths(x, s, dim, hermitian=True), _INVERSE, norm)


@rule("aten::fft_hfftn.default", "aten::fft_hfft2.default")
def hfftn(x: Signal, s: Sizes, dim: Axes, norm: Norm = None) -> Tensor:
    """The real spectrum of a Hermitian signal, by MatMul."""
    return _to_real(x, _lengths(x, s, dim, hermitian=True), _FORWARD, norm)


@rule("aten::fft_ihfftn.default", "aten::fft_ihfft2.default")
def ihfftn(x: Tensor, s: Sizes, dim: Axes, norm: Norm = None) -> Complex:
    """The Hermitian signal of a real spectrum, by MatMul."""
    return _to_complex(x, _lengths(x, s, dim), _INVERSE, norm, hermitian=True)


@rule("aten::fft_fftfreq.default")
def fftfreq(n: NaturalDim, d: float | Tensor = 1.0, dtype: int | None = None) -> Tensor:
    """The frequency of each bin."""
    return _frequencies((arange(n) + n // 2) % n - n // 2, n, d, dtype)


@rule("aten::fft_rfftfreq.default")
def rfftfreq(n: NaturalDim, d: float | Tensor = 1.0, dtype: int | None = None) -> Tensor:
    """The frequency of each bin of a one-sided spectrum."""
    return _frequencies(arange(n // 2 + 1), n, d, dtype)


def _frequencies(bins: Tensor, n: Dim, spacing: float | Tensor, code: int | None) -> Tensor:
    dtype = float_type(code)
    return (bins.to(working_type(dtype)) / (tensor(n, working_type(dtype)) * spacing)).to(dtype)


def _to_complex(
    x: Signal, lengths: list[tuple[int, Dim]], sign: int, norm: Norm, hermitian: bool = False
) -> Complex:
    """From the last axis to the first, so that each result is packed beside the next axis."""
    if isinstance(x, Tensor) and sign == _INVERSE:  # As in PyTorch, whose zeros are thus negative.
        return _to_complex(x, lengths, _FORWARD, _OPPOSITE[norm], hermitian).conj()
    check(bool(lengths) or not hermitian, "`dim` must not be empty")
    x, dtype = _widened(x)
    one_sided = lengths[-1:] if hermitian else []
    order = one_sided + sorted(lengths[: len(lengths) - len(one_sided)], key=lambda pair: -pair[0])
    z = x
    for axis, n in order:
        along = partial(_along, z, axis, n, sign=sign, norm=norm, hermitian=hermitian and z is x)
        interleaved = partial(along, Layout.AFTER) if axis == x.ndim - 1 else None
        z = Complex.from_packed(along(Layout.BEFORE), axis, interleaved)
    if hermitian and isinstance(x, Tensor) and [x.ndim - axis for axis, _ in order] == [1, 2]:
        (_, width), (axis, height) = order
        spec = Spec(Layout.REAL, Layout.AFTER, sign, _scaling(sign, norm), x.dtype, hermitian)
        if surely(is_dense(spec, width)):
            z = Complex.from_packed(
                Complex.of(z).packed(axis), axis, partial(interleaved_plane, x, height, width, spec)
            )
    return Complex.of(z).to(dtype)


def _to_real(x: Signal, lengths: list[tuple[int, Dim]], sign: int, norm: Norm) -> Tensor:
    """From the first axis to the last, likewise."""
    *others, (last, length) = lengths
    x, dtype = _widened(x)
    for axis, n in sorted(others, key=lambda pair: pair[0]):
        x = Complex.from_packed(_along(x, axis, n, Layout.AFTER, sign, norm), axis + 1)
    return _along(Complex.of(x), last, length, Layout.REAL, sign, norm, hermitian=True).to(dtype)


def _along(
    x: Signal, axis: int, n: Dim, result: Layout, sign: int, norm: Norm, hermitian: bool = False
) -> Tensor:
    source = Layout.REAL
    if isinstance(x, Complex):
        source = Layout.AFTER if x.packed_axis == axis + 1 else Layout.BEFORE
        x = x.packed(axis + (source is Layout.AFTER))
    return transform(x, axis, n, Spec(source, result, sign, _scaling(sign, norm), x.dtype, hermitian))


def _scaling(sign: int, norm: Norm) -> float:
    return 0.5 if norm == "ortho" else float((norm == "forward") == (sign == _FORWARD))


def _lengths(x: Signal, s: Sizes, dim: Axes, hermitian: bool = False) -> list[tuple[int, Dim]]:
    """Each axis to transform, with the length of its signal."""
    dims = range(-(x.ndim if s is None else len(s)), 0) if dim is None else dim
    axes = distinct_axes(x, dims, "dim")
    check(s is None or len(s) == len(axes), "`s` must give a length for each axis in `dim`")
    lengths = [x.shape[axis] for axis in axes]
    if hermitian:
        check(bool(axes), "`dim` must not be empty")
        lengths[-1] = 2 * (lengths[-1] - 1)
    for index, n in enumerate(s or ()):
        if not surely(n == -1):
            lengths[index] = n if surely(n != -1) else where(n == -1, lengths[index], n)
    for n in lengths:
        if surely(n == 0) or not surely(n >= 0):  # At a run-time length of 0, the tables fail by themselves.
            check(n > 0, "a transform needs at least one point")
    return list(zip(axes, lengths, strict=True))


def _widened(x: Signal) -> tuple[Signal, np.dtype[Any]]:
    """`x` in the type to compute in, since float16 sums overflow, and the type of the result."""
    dtype = x.real_dtype if isinstance(x, Complex) else promote(x, floating=True)[0].dtype
    return x.to(working_type(dtype)), dtype
