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
from .dft import Signal as Signal
from .dft import Transform
from .fusion import fusible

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
    signal, dtype = _widened(x)
    if not lengths:
        return Complex.of(signal).to(dtype)
    one_sided = lengths[-1:] if hermitian else []
    order = one_sided + sorted(lengths[: len(lengths) - len(one_sided)], key=lambda pair: -pair[0])
    transform = Transform(dict(order), sign, _scaling(sign, norm), one_sided[0][0] if hermitian else None)
    last = order[-1][0]
    planar = fusible(transform, signal, last)
    interleaved = (
        partial(fusible, transform, signal, x.ndim, planar) if transform.interleaves(signal) else None
    )
    return Complex.from_packed(planar, last, interleaved).to(dtype)


def _to_real(x: Signal, lengths: list[tuple[int, Dim]], sign: int, norm: Norm) -> Tensor:
    """From the first axis to the last, likewise."""
    *others, last = lengths
    x, dtype = _widened(x)
    order = [*sorted(others, key=lambda pair: pair[0]), last]
    transform = Transform(dict(order), sign, _scaling(sign, norm), last[0], is_real=True)
    return fusible(transform, Complex.of(x), None).to(dtype)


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
