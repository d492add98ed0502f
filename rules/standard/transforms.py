"""Transforms along several axes, collected one at a time and then built as one call of `torch.fft`."""

from dataclasses import dataclass, replace

import numpy as np

from graphfix.language import Dim, Tensor, surely, tensor

from ..spectral.fft import Norm, Signal, fftn, ifftn, irfftn, rfftn
from ..tensors.shapes import volume

_NORMS: list[tuple[Norm, float]] = [("ortho", 0.5), ("forward", 1)]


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

    def times(self, factor: Tensor) -> "Transform":
        return replace(self, factor=factor if self.factor is None else self.factor * factor)

    def result(self) -> tuple[Signal, Tensor | None]:
        """With what is left of the factor. One that is a `norm` goes into the matrices."""
        if self.factor is not None and self.axes and all(isinstance(n, int) for n in self.lengths):
            points = tensor(volume(self.lengths), self.factor.dtype)
            rounding = 4 * float(np.finfo(points.dtype).eps)
            for norm, power in _NORMS:
                if surely(abs(self.factor * points ** (-power if self.inverse else power) - 1) < rounding):
                    return self._with(norm), None
        return self._with(None), self.factor

    def _with(self, norm: Norm) -> Signal:
        if not self.axes:
            return self.signal
        if self.inverse or not self.onesided:
            function = irfftn if self.onesided else ifftn if self.inverse else fftn
            return function(self.signal, self.lengths, self.axes, norm)
        if isinstance(self.signal, Tensor):
            return rfftn(self.signal, self.lengths, self.axes, norm)
        axis, whole = self.axes[-1], fftn(self.signal, self.lengths, self.axes, norm)
        return whole.map(lambda half: half.narrow(axis, 0, self.shape[axis]))

    @property
    def is_real(self) -> bool:
        return self.inverse and self.onesided

    @property
    def shape(self) -> list[Dim]:
        sizes = dict(enumerate(self.signal.shape)) | dict(zip(self.axes, self.lengths, strict=True))
        if self.onesided and not self.inverse:
            sizes[self.axes[-1]] = self.lengths[-1] // 2 + 1
        return [*sizes.values(), 1 if self.is_real else 2]
