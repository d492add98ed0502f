"""ONNX's DFT and STFT, by the transforms of `torch.fft`.

An exporter writes one DFT for each axis, with scalings between them, and then picks the halves apart. Each of
those nodes would move all the data, so a spectrum takes them in, and is built as a placeholder would be.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphfix.language import Complex, Dim, Fusible, Refusal, Tensor, op, rule, surely, tensor

from .dtypes import working_type
from .fft import Signal, fftn, ifftn, irfftn, rfftn
from .layout import permute
from .windows import unfold


@rule("DFT")
def dft(
    x: Tensor, length: Dim | None = None, axis: int = -2, *, inverse: bool = False, onesided: bool = False
) -> Tensor:
    """By MatMul. Transforms of several axes in a row become one."""
    axis = x.axis(axis)
    if axis == x.ndim - 1:
        raise Refusal("`axis` is the last one, which holds the real and imaginary parts")
    earlier = x.transform if isinstance(x, _Spectrum) else _Transform(_signal(x), inverse)
    if not earlier.admits(axis, inverse, onesided):
        earlier = _Transform(earlier.result(), inverse, factor=earlier.factor)
    points = earlier.signal.shape[axis]
    if length is None:
        length = 2 * (points - 1) if inverse and onesided else points
    return _Spectrum(earlier.then(axis, length, onesided))


@rule("STFT")
def standard_stft(
    x: Tensor, step: Dim, window: Tensor | None = None, length: Dim | None = None, *, onesided: bool = True
) -> Tensor:
    """Frames by Gather, then a transform of each."""
    signal = x if x.ndim == 2 else _signal(x)  # Exporters have left out the last axis, and runtimes allow it.
    if length is None:
        length = signal.shape[1] if window is None else window.shape[0]
    if signal.ndim != 2 or (window is not None and surely(window.shape[0] != length)):
        raise Refusal("the signal must be [batch, length, 1 or 2], and the window as long as a frame")
    frames = unfold(signal, 1, length, step)
    return _Spectrum(_Transform(frames if window is None else frames * window).then(2, length, onesided))


def _signal(x: Tensor) -> Signal:
    parts = x.shape[-1]
    return x.squeeze(-1) if surely(parts == 1) else Complex.from_packed(x.pad(-1, 0, 2 - parts))


@dataclass(frozen=True)
class _Transform:
    """The transform of a signal along some axes, times a factor. Only the last of them may be one-sided."""

    signal: Signal
    inverse: bool = False
    axes: tuple[int, ...] = ()
    lengths: tuple[Dim, ...] = ()
    onesided: bool = False
    factor: Tensor | None = None

    def admits(self, axis: int, inverse: bool, onesided: bool) -> bool:
        """A one-sided transform comes first, and its inverse last."""
        in_order = not self.onesided if inverse else not (onesided and self.axes)
        return in_order and inverse == self.inverse and axis not in self.axes

    def then(self, axis: int, length: Dim, onesided: bool) -> "_Transform":
        if onesided:
            return replace(self, axes=(*self.axes, axis), lengths=(*self.lengths, length), onesided=True)
        return replace(self, axes=(axis, *self.axes), lengths=(length, *self.lengths))

    def result(self) -> Signal:
        """Without the factor."""
        if self.inverse or not self.onesided:
            function = irfftn if self.onesided else ifftn if self.inverse else fftn
            return function(self.signal, self.lengths, self.axes)
        if isinstance(self.signal, Tensor):
            return rfftn(self.signal, self.lengths, self.axes)
        axis, whole = self.axes[-1], fftn(self.signal, self.lengths, self.axes)
        return whole.map(lambda half: half.narrow(axis, 0, self.shape[axis]))

    def scaled(self, x: Tensor) -> Tensor:
        return x if self.factor is None else x * self.factor

    @property
    def is_real(self) -> bool:
        return self.inverse and self.onesided

    @property
    def shape(self) -> list[Dim]:
        sizes = dict(enumerate(self.signal.shape)) | dict(zip(self.axes, self.lengths, strict=True))
        if self.onesided and not self.inverse:
            sizes[self.axes[-1]] = self.lengths[-1] // 2 + 1
        return [*sizes.values(), 1 if self.is_real else 2]


class _Spectrum(Fusible):
    """A transform's result, with its parts on the last axis as ONNX has them."""

    def __init__(self, transform: _Transform) -> None:
        self.transform, self.value = transform, transform.result()
        if isinstance(self.value, Complex):
            super().__init__(transform.scaled(self.value.packed()))
        else:
            super().__init__(transform.scaled(self.value)[..., None])

    def fusion(self, operator: str) -> Callable[..., Tensor | None] | None:
        return _FUSIONS.get(operator)

    def _part(self, index: int) -> Tensor:
        if isinstance(self.value, Tensor):
            return self.transform.scaled(self.value)
        z = self.value if self.transform.factor is None else self.value * self.transform.factor
        return z.imag if index else z.real

    def _is_last(self, axes: Sequence[int]) -> bool:
        return list(map(self.axis, axes)) == [self.ndim - 1]

    def _times(self, other: Tensor) -> Tensor | None:
        if other.ndim > self.ndim or not all(surely(size == 1) for size in other.shape):
            return None
        if not self.dtype == other.dtype == working_type(self.dtype):  # Scaling float16 late may overflow.
            return None
        return _Spectrum(replace(self.transform, factor=self.transform.scaled(other.reshape())))

    def _over(self, other: Tensor) -> Tensor | None:
        return self._times(1 / other)

    def _gather(self, index: Tensor, *, axis: int = 0) -> Tensor | None:
        parts = range(1 if self.transform.is_real else 2)
        if index.ndim or not self._is_last([axis]) or not -len(parts) <= int(index) < len(parts):
            return None
        return self._part(parts[int(index)])

    def _slice(
        self, starts: list[int], ends: list[int], axes: list[int], steps: Sequence[int] = (1,)
    ) -> Tensor | None:
        if not self._is_last(axes) or list(steps) != [1]:
            return None
        parts = range(1 if self.transform.is_real else 2)[starts[0] : ends[0]]
        return self._part(parts[0])[..., None] if len(parts) == 1 else None

    def _magnitude(
        self, axes: list[int], *, keepdims: bool = True, noop_with_empty_axes: bool = False
    ) -> Tensor | None:
        if self.transform.is_real or not self._is_last(axes) or self.dtype != working_type(self.dtype):
            return None
        real, imag = self._part(0), self._part(1)
        magnitude = op.Sqrt(real * real + imag * imag)
        return magnitude[..., None] if keepdims else magnitude

    def _transpose(self, *, perm: list[int]) -> Tensor | None:
        if not self._is_last(perm[-1:]):
            return None
        signal, axes = permute(self.transform.signal, perm[:-1]), map(perm.index, self.transform.axes)
        return _Spectrum(replace(self.transform, signal=signal, axes=tuple(axes)))

    def _shape(self, *, start: int = 0, end: int | None = None) -> Tensor:
        return tensor(self.transform.shape[start:end], np.int64)


_FUSIONS: dict[str, Callable[..., Tensor | None]] = {
    "Div": _Spectrum._over,
    "Gather": _Spectrum._gather,
    "Mul": _Spectrum._times,
    "ReduceL2": _Spectrum._magnitude,
    "Shape": _Spectrum._shape,
    "Slice": _Spectrum._slice,
    "Transpose": _Spectrum._transpose,
}
