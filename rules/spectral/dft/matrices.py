"""A transform as a real matrix, with the real and imaginary parts interleaved in its rows and columns."""

import math
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from graphfix.language import Dim, Tensor, arange, cached, cat, op, stack, surely, tensor, where


class Layout(Enum):
    """How the points along an axis are stored: alone, or with an axis of 2 before or after them."""

    REAL = "real"
    BEFORE = "before"
    AFTER = "after"

    def shape(self, length: Dim) -> tuple[Dim, ...]:
        return {Layout.REAL: (length,), Layout.BEFORE: (2, length), Layout.AFTER: (length, 2)}[self]

    def size(self, length: Dim) -> Dim:
        return length if self is Layout.REAL else 2 * length

    def join(self, real: Tensor, imag: Tensor, axis: int = -1) -> Tensor:
        """The halves along `axis` (counted from the back) as one axis."""
        if self is Layout.REAL:
            return real
        if self is Layout.BEFORE:
            return cat([real, imag], axis)
        return _interleaved(stack([real, imag], axis), real.axis(axis))

    def rows(self, points: Tensor, length: Dim) -> tuple[Tensor, Tensor]:
        """Where the halves of these points are, along an axis of `length` points."""
        if self is Layout.AFTER:
            return 2 * points, 2 * points + 1
        return points, points + length if self is Layout.BEFORE else points


def _interleaved(pairs: Tensor, axis: int) -> Tensor:
    """Merge this axis with the axis of 2 behind it.

    To Reshape, 0 means "as it is". It cannot work out a -1 beside an empty axis, such as no bins.
    """
    lead, trail = pairs.shape[:axis], pairs.shape[axis + 2 :]
    is_filled = all(surely(size > 0) for size in (*lead, *trail))
    return op.Reshape(pairs, [0] * axis + [-1 if is_filled else 2 * pairs.shape[axis], *trail])


@dataclass(frozen=True)
class Spec:
    """X[k] = factor · n^-scaling · Σ x[j]·exp(sign·2πi·jk/n), for any length n."""

    source: Layout
    result: Layout
    sign: int
    scaling: float
    dtype: np.dtype[Any]
    hermitian: bool = False
    """One side is real, and the other has only its first n // 2 + 1 points."""
    factor: float = 1
    head: int | None = None
    """The radix of Cooley-Tukey's first stage, if the planner is not to choose it."""

    def inputs(self, n: Dim) -> Dim:
        return n // 2 + 1 if self.hermitian and self.result is Layout.REAL else n

    def outputs(self, n: Dim) -> Dim:
        return n // 2 + 1 if self.hermitian and self.source is Layout.REAL else n

    def scale(self, n: Dim) -> Tensor:
        if not self.scaling:
            return tensor(self.factor, self.dtype)
        norm = tensor(n, self.dtype) ** -self.scaling
        return norm if self.factor == 1 else norm * self.factor


@cached
def dense(spec: Spec, n: Dim, points: Tensor, bins: Tensor, part: int | None = None) -> Tensor:
    """The matrix with the columns of these points and the rows of these bins, or of one `part` of them."""
    phases, (cos, sin) = bins[:, None] * points % n, roots(n, spec.sign, spec.scale(n))

    def rows(real: Tensor, imag: Tensor) -> Tensor:
        """For one half of the result. Interleaving is slow, so it is done before the table is spread."""
        if spec.source is Layout.AFTER:
            return _interleaved(stack([real, imag], 1).take(phases, 0), 1)
        return spec.source.join(real.take(phases, 0), imag.take(phases, 0))

    if part is not None:
        return rows(sin, cos) if part else rows(cos, -sin)
    if spec.result is Layout.REAL:
        counts = multiplicity(points, n)
        return rows(cos, -sin) * spec.source.join(counts, counts)
    return spec.result.join(rows(cos, -sin), rows(sin, cos), -2)


def real_form(cos: Tensor, sin: Tensor, source: Layout, result: Layout) -> Tensor:
    """The real matrices that act as the complex ones cos + i·sin do."""
    return result.join(source.join(cos, -sin), source.join(sin, cos), -2)


def roots(n: Dim, sign: int, scale: Tensor) -> tuple[Tensor, Tensor]:
    """scale·exp(sign·2πi·t/n) for t below n."""
    cos, sin = unit_circle(arange(n), n, sign, scale.dtype)
    return cos * scale, sin * scale


def unit_circle(phases: Tensor, n: Dim, sign: int, dtype: np.dtype[Any]) -> tuple[Tensor, Tensor]:
    """exp(sign·2πi·phases/n) for phases below n, with an exact zero where it is real.

    Reducing phases in integers keeps the error at rounding for any n.
    """
    angle = ((phases + n // 2) % n - n // 2).to(dtype) * (sign * 2 * math.pi) / n
    return op.Cos(angle), where(2 * phases % n == 0, 0, op.Sin(angle))


def multiplicity(frequencies: Tensor, n: Dim) -> Tensor:
    """For how many points of a Hermitian signal each of these stands: itself, and its mirror image."""
    return where(2 * frequencies % n == 0, 1, 2)
