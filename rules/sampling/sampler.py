"""Reading images at any points, by gathers."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Literal, TypeAlias

import numpy as np

from graphfix.language import Dim, Tensor, arange, maximum, minimum, op, tensor, where

from ..layers.pool_windows import take
from .kernels import Kernel

Padding: TypeAlias = Literal["zeros", "border", "reflection"]


class Sampler:
    """Images [batch, channels, *sizes] with a kernel for each axis. None stands for the nearest pixel.

    They get a margin of padding once. Then no tap needs a test of bounds, and all the taps of a point lie at
    fixed offsets from its first.
    """

    def __init__(
        self, x: Tensor, kernels: Sequence[Kernel | None], padding: Padding = "zeros", aligned: bool = False
    ) -> None:
        self.kernels, self.sizes, self.padding, self.aligned = kernels, x.shape[2:], padding, aligned
        self.margins = [2 * kernel.radius if kernel else int(padding == "zeros") for kernel in kernels]
        if padding == "zeros" or max(self.margins) <= 2:  # Only a cubic tap has weight beyond the edge.
            x = op.Pad(x, [0, 0, *self.margins] * 2)
        else:
            for axis, (size, margin) in enumerate(zip(self.sizes, self.margins, strict=True), 2):
                pixels = self._folded((arange(size + 2 * margin) - margin).to(x.dtype), size)
                x = take(x, _clamp(pixels, 0, size - 1).to(np.int64), axis)
        self.padded_sizes, self.flat = x.shape[2:], x.flatten(2)

    def __call__(
        self,
        *positions: Tensor,
        scale: Tensor | None = None,
        combine: Callable[[Tensor, Tensor], Tensor] = Tensor.__add__,
    ) -> Tensor:
        """The values [batch, channels, points], from each axis's positions [batch, 1, points] in pixels."""
        firsts, weights = zip(*map(self._taps, range(len(positions)), positions), strict=True)
        index = firsts[0]
        for first, size in zip(firsts[1:], self.padded_sizes[1:], strict=True):
            index = index * size + first

        def blend(axis: int, offset: Dim, weight: Tensor | None) -> Tensor:
            if axis == len(weights):
                indices = (index + offset).expand(*self.flat.shape[:2], 1)
                values = op.GatherElements(self.flat, indices, axis=2)
                return values if weight is None else values * weight
            start = offset * self.padded_sizes[axis]
            terms = [blend(axis + 1, start + i, _times(weight, w)) for i, w in enumerate(weights[axis])]
            return reduce(combine, terms)

        return blend(0, 0, scale)

    def _taps(self, axis: int, position: Tensor) -> tuple[Tensor, Sequence[Tensor | None]]:
        """The first tap's place in the padded image, and the weight of each."""
        kernel, size, margin = self.kernels[axis], self.sizes[axis], self.margins[axis]
        radius = margin // 2
        position = self._folded(position, size)
        if self.padding == "zeros" or radius > 1:
            position = _clamp(position, -radius - 1, size + max(radius - 1, 0))
        else:
            position = _clamp(position, 0, size - 1)
        if kernel is None:
            return op.Round(position).to(np.int32) + margin, [None]
        pixel = op.Floor(position)
        return pixel.to(np.int32) + (radius + 1), kernel.around(position - pixel)

    def _folded(self, position: Tensor, size: Dim) -> Tensor:
        """Mirrored in the outer pixels' centres if aligned, else in their edges."""
        if self.padding != "reflection":
            return position
        edge, span = (0, maximum(size - 1, 1)) if self.aligned else (-0.5, size)
        distance = abs(position - edge)
        rest = distance - op.Floor(distance / (2 * span)) * (2 * span)
        return minimum(rest, 2 * span - rest) + edge


def _clamp(x: Tensor, low: Dim | float, high: Dim | float) -> Tensor:
    """A NaN becomes `low`, so that the result is safe as an index."""
    least = tensor(low, x.dtype)
    return minimum(where(x > least, x, least), tensor(high, x.dtype))


def _times(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    return b if a is None else a if b is None else a * b
