"""The result of a lowered DFT, which takes in the nodes that follow it.

An exporter writes one DFT for each axis, with scalings between them, and then picks the halves apart. Each of
those nodes would move all the data. Taken in, they leave the graph that a placeholder would give.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphfix.language import Complex, Dim, Fusible, Tensor, op, surely, tensor

from .dtypes import working_type
from .fft import Signal, fftn, ifftn, irfftn, rfftn
from .layout import permute

Fusion = Callable[..., Tensor | None]


@dataclass(frozen=True)
class Transform:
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

    def then(self, axis: int, length: Dim, onesided: bool) -> "Transform":
        if onesided:
            return replace(self, axes=(*self.axes, axis), lengths=(*self.lengths, length), onesided=True)
        return replace(self, axes=(axis, *self.axes), lengths=(length, *self.lengths))

    def result(self) -> Signal:
        """Without the factor."""
        if not self.axes:
            return self.signal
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


class Spectrum(Fusible):
    """A transform's result, with its parts on the last axis as ONNX has them."""

    def __init__(self, transform: Transform) -> None:
        self.transform, self.value = transform, transform.result()
        if isinstance(self.value, Complex):
            super().__init__(transform.scaled(self.value.packed()))
        else:
            super().__init__(transform.scaled(self.value)[..., None])

    def fusion(self, operator: str, position: int) -> Fusion | None:
        return _OF_SPECTRUM.get(operator) if position == 0 else None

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
        return Spectrum(replace(self.transform, factor=self.transform.scaled(other.reshape())))

    def _over(self, other: Tensor) -> Tensor | None:
        return self._times(1 / other)

    def _gather(self, index: Tensor, *, axis: int = 0) -> Tensor | None:
        parts = range(1 if self.transform.is_real else 2)
        if index.ndim or not self._is_last([axis]) or not -len(parts) <= int(index) < len(parts):
            return None
        return self._part(parts[int(index)])

    def _sliced(
        self, starts: list[int], ends: list[int], axes: list[int], steps: Sequence[int] = (1,)
    ) -> Tensor | None:
        if not self._is_last(axes) or list(steps) != [1]:
            return None
        parts = range(1 if self.transform.is_real else 2)[starts[0] : ends[0]]
        return _Half(self._part(parts[0])) if len(parts) == 1 else None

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
        return Spectrum(replace(self.transform, signal=signal, axes=tuple(axes)))

    def _shape(self, *, start: int = 0, end: int | None = None) -> Tensor:
        return tensor(self.transform.shape[start:end], np.int64)


class _Half(Fusible):
    """One part, with a last axis of 1. onnxruntime computes on such a tensor an element at a time."""

    def __init__(self, plain: Tensor) -> None:
        super().__init__(plain[..., None])
        self.plain = plain

    def fusion(self, operator: str, position: int) -> Fusion | None:
        return _OF_HALF.get(operator)


def _plain(x: Tensor) -> Tensor | None:
    if (half := _Half.of(x)) is not None:
        return half.plain
    return x if not x.ndim else x.squeeze(-1) if surely(x.shape[-1] == 1) else None


def _elementwise(function: Callable[[Tensor, Tensor], Tensor]) -> Fusion:
    def fused(a: Tensor, b: Tensor) -> Tensor | None:
        left, right = _plain(a), _plain(b)
        return None if left is None or right is None else _Half(function(left, right))

    return fused


def _joined(a: Tensor, b: Tensor, *, axis: int) -> Tensor | None:
    real, imag = _plain(a), _plain(b)
    if real is None or imag is None or a.axis(axis) != a.ndim - 1:
        return None
    return Spectrum(Transform(Complex(real, imag)))


_OF_HALF: dict[str, Fusion] = {
    "Add": _elementwise(operator.add),
    "Concat": _joined,
    "Div": _elementwise(operator.truediv),
    "Mul": _elementwise(operator.mul),
    "Sub": _elementwise(operator.sub),
}
_OF_SPECTRUM: dict[str, Fusion] = {
    "Div": Spectrum._over,
    "Gather": Spectrum._gather,
    "Mul": Spectrum._times,
    "ReduceL2": Spectrum._magnitude,
    "Shape": Spectrum._shape,
    "Slice": Spectrum._sliced,
    "Transpose": Spectrum._transpose,
}
