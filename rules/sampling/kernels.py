"""Interpolation kernels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphfix.language import Tensor, maximum, op, where


@dataclass(frozen=True)
class Kernel:
    pieces: tuple[Callable[[Tensor], Tensor], ...]
    """Piece i gives the weight of a pixel at a distance between i and i + 1."""

    @property
    def radius(self) -> int:
        return len(self.pieces)

    def __call__(self, distance: Tensor) -> Tensor:
        weight = distance * 0
        for index, piece in reversed(list(enumerate(self.pieces))):
            weight = where(distance < index + 1, piece(distance), weight)
        return weight

    def around(self, fraction: Tensor) -> list[Tensor]:
        """The weights of the 2·radius pixels around a point that lies `fraction` past a pixel."""
        before = [piece(fraction + i if i else fraction) for i, piece in enumerate(self.pieces)]
        return before[::-1] + [piece(i + 1 - fraction) for i, piece in enumerate(self.pieces)]


def cubic(a: float) -> Kernel:
    """Keys's kernel, whose slope at a distance of 1 is `a`."""
    return Kernel((lambda d: ((a + 2) * d - (a + 3)) * d * d + 1, lambda d: a * (d - 1) * (d - 2) * (d - 2)))


def _lanczos(distance: Tensor) -> Tensor:
    angle = maximum(distance, 1e-10) * np.pi
    return 3 * op.Sin(angle) * op.Sin(angle / 3) / (angle * angle)


LINEAR = Kernel((lambda d: 1 - d,))
CUBIC = cubic(-0.75)
LANCZOS = Kernel((_lanczos,) * 3)
