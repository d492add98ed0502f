"""The result of a lowered DFT, which takes in the nodes that follow it.

An exporter writes one DFT for each axis, with scalings between them, and then picks the halves apart. Each of
those nodes would move all the data. Taken in, they leave the graph that a placeholder would give.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from graphfix.language import Complex, Fusible, Tensor, cat, op, surely, tensor

from ..common.dtypes import working_type
from ..tensors.layout import permute
from .transforms import Transform

Fusion = Callable[..., Tensor | None]


class Spectrum(Fusible):
    """A transform's result, with its parts on the last axis as ONNX has them."""

    def __init__(self, transform: Transform) -> None:
        self.transform, (self.value, self.factor) = transform, transform.result()
        if isinstance(self.value, Complex):
            super().__init__(
                self.value.packed() if self.factor is None else self.value.packed() * self.factor
            )
        else:
            super().__init__(self._part(0)[..., None])

    def fusion(self, operator: str, position: int) -> Fusion | None:
        return _OF_SPECTRUM.get(operator) if position == 0 else None

    def _part(self, index: int) -> Tensor:
        z = self.value if self.factor is None else self.value * self.factor
        return z if isinstance(z, Tensor) else z.imag if index else z.real

    def _is_last(self, axes: Sequence[int]) -> bool:
        return list(map(self.axis, axes)) == [self.ndim - 1]

    def _times(self, other: Tensor) -> Tensor | None:
        if other.ndim > self.ndim or not all(surely(size == 1) for size in other.shape):
            return None
        if not self.dtype == other.dtype == working_type(self.dtype):  # Scaling float16 late may overflow.
            return None
        return Spectrum(self.transform.times(other.reshape()))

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
        if not self._is_last(axes) or list(steps) != [1] or not len(starts) == len(ends) == 1:
            return None
        parts = range(1 if self.transform.is_real else 2)[starts[0] : ends[0]]
        return _Half(self._part(parts[0])) if len(parts) == 1 else None

    def _magnitude(
        self, axes: list[int], *, keepdims: bool = True, noop_with_empty_axes: bool = False
    ) -> Tensor | None:
        if self.transform.is_real or not self._is_last(axes) or self.dtype != working_type(self.dtype):
            return None
        real, imag = self._part(0), self._part(1)
        magnitude = _Magnitude(real * real + imag * imag)
        return magnitude[..., None] if keepdims else magnitude

    def _transpose(self, *, perm: list[int]) -> Tensor | None:
        if sorted(perm) != [*range(self.ndim)] or not self._is_last(perm[-1:]):
            return None
        signal, axes = permute(self.transform.signal, perm[:-1]), map(perm.index, self.transform.axes)
        return Spectrum(replace(self.transform, signal=signal, axes=tuple(axes)))

    def _shape(self, *, start: int = 0, end: int | None = None) -> Tensor:
        return tensor(self.transform.shape[start:end], np.int64)


class _Magnitude(Fusible):
    """A power spectrum needs no root."""

    def __init__(self, power: Tensor) -> None:
        super().__init__(op.Sqrt(power))
        self.power = power

    def fusion(self, operator: str, position: int) -> Fusion | None:
        return _Magnitude._squared if (operator, position) == ("Pow", 0) else None

    def _squared(self, exponent: Tensor) -> Tensor | None:
        return self.power if not exponent.ndim and surely(exponent == 2) else None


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
    left, right = _plain(a), _plain(b)
    if left is None or right is None:
        return None
    if a.axis(axis) < a.ndim - 1:
        return _Half(cat([left, right], a.axis(axis)))
    return Spectrum(Transform(Complex(left, right)))


def _cut(
    x: Tensor, starts: Tensor, ends: Tensor, axes: list[int], steps: Tensor | None = None
) -> Tensor | None:
    plain, axes = _plain(x), list(map(x.axis, axes))
    return (
        None
        if x.ndim - 1 in axes
        else _Half(op.Slice(plain, starts, ends, tensor(axes, starts.dtype), steps))
    )


_OF_HALF: dict[str, Fusion] = {
    "Add": _elementwise(operator.add),
    "Concat": _joined,
    "Div": _elementwise(operator.truediv),
    "Mul": _elementwise(operator.mul),
    "Slice": _cut,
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
