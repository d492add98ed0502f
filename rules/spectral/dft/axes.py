"""A transform along several axes, as one along each in turn."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from graphfix.language import Complex, Dim, Tensor, arange, cat, surely, where

from .matrices import Layout, Spec
from .planner import is_dense
from .pruning import Bins, Points
from .transform import interleaved_plane, transform

Signal: TypeAlias = Tensor | Complex

_TYPICAL_LENGTH = 128
"""What a run-time length counts as, for putting the axes in order."""


@dataclass(frozen=True, eq=False)
class Transform:
    lengths: Mapping[int, Dim]
    """For each axis, in the order in which to take them where nothing is pruned."""
    sign: int
    scaling: float
    one_sided: int | None = None
    """The axis that has half a spectrum. It comes first, or last if the result `is_real`."""
    is_real: bool = False
    factor: float = 1
    points: Mapping[int, Points] = field(default_factory=dict)
    bins: Mapping[int, Bins] = field(default_factory=dict)
    part: int | None = None
    """0 or 1 if only the real or the imaginary part is wanted."""
    head: int | None = None
    """As in `Spec`, where there is one axis."""

    def outputs(self, axis: int) -> Dim:
        """Before any are picked."""
        n = self.lengths[axis]
        return n // 2 + 1 if axis == self.one_sided and not self.is_real else n

    def moved(self, axis: int, place: int) -> "Transform":
        """For a signal whose only transformed axis has been moved."""
        points = {place: self.points[axis]} if self.points else {}
        bins = {place: self.bins[axis]} if self.bins else {}
        one_sided = None if self.one_sided is None else place
        return replace(
            self, lengths={place: self.lengths[axis]}, one_sided=one_sided, points=points, bins=bins
        )

    def interleaves(self, x: Signal) -> bool:
        """Whether the halves can end up on the last axis without a Transpose."""
        return self._order()[-1] == x.ndim - 1 or self._is_plane(x)

    def packed(self, x: Signal, halves: int | None) -> Tensor:
        """The result as one tensor, with its halves, or its one part, along the new axis `halves`."""
        order = self._order()
        if halves == x.ndim and isinstance(x, Tensor) and self._is_plane(x):
            width, height = self.lengths.values()
            return interleaved_plane(x, height, width, self._spec(x.ndim - 1, x, Layout.AFTER))
        result = self.of(x, Layout.AFTER if halves == order[-1] + 1 else Layout.BEFORE)
        if isinstance(result, Complex):
            return result.packed(-1 if halves is None else halves)
        return result if halves is None else result.unsqueeze(halves)

    def of(self, x: Signal, last: Layout = Layout.BEFORE) -> Signal:
        """Each step leaves the halves on the side of the next axis, and the last step where `last` says."""
        order = self._order()
        is_whole = not self.points and not self.bins and self.one_sided is None
        if isinstance(x, Tensor) and self.part == 0 and is_whole and max(order) - min(order) == 1:
            return self._mirrored(x, min(order))
        for axis, following in zip(order, [*order[1:], None], strict=True):
            result = last if following is None else Layout.AFTER if following > axis else Layout.BEFORE
            x = self._along(x, axis, result, self.part if following is None else None)
        return x

    def _order(self) -> list[int]:
        """What shrinks the data most goes first, and what grows it most goes last."""

        def growth(axis: int) -> float:
            if axis == self.one_sided:
                return np.inf if self.is_real else -np.inf
            n = n if isinstance(n := self.lengths[axis], int) else _TYPICAL_LENGTH
            given, wanted = (side[axis].most or n if axis in side else n for side in (self.points, self.bins))
            return wanted / given

        return sorted(self.lengths, key=growth)

    def _along(self, x: Signal, axis: int, result: Layout, part: int | None = None) -> Signal:
        spec = self._spec(axis, x, result)
        if isinstance(x, Complex):
            x = x.packed(axis + (spec.source is Layout.AFTER))
        y = transform(x, axis, self.lengths[axis], spec, self.points.get(axis), self.bins.get(axis), part)
        if spec.result is Layout.REAL or part is not None:
            return y
        return Complex.from_packed(y, axis + (spec.result is Layout.AFTER))

    def _spec(self, axis: int, x: Signal, result: Layout) -> Spec:
        dtype: np.dtype[Any] = x.dtype if isinstance(x, Tensor) else x.real_dtype
        source = Layout.REAL
        if isinstance(x, Complex):
            source = Layout.AFTER if x.packed_axis == axis + 1 else Layout.BEFORE
        is_half = axis == self.one_sided
        result = Layout.REAL if is_half and self.is_real else result
        factor = self.factor if axis == self._order()[0] else 1
        return Spec(source, result, self.sign, self.scaling, dtype, is_half, factor, self.head)

    def _is_plane(self, x: Signal) -> bool:
        is_whole = not (self.points or self.bins or self.is_real) and self.part is None
        if not is_whole or self.one_sided is None or [x.ndim - axis for axis in self.lengths] != [1, 2]:
            return False
        return surely(is_dense(self._spec(self.one_sided, x, Layout.AFTER), self.lengths[self.one_sided]))

    def _mirrored(self, x: Tensor, axis: int) -> Tensor:
        """The real part for a real plane is the same at (k, l) and (-k, -l), so half the rows give all."""
        height, width = self.lengths[axis], self.lengths[axis + 1]
        rows, columns, kept = arange(height), arange(width), height // 2 + 1
        both_ways = {axis + 1: Bins(cat([columns, (width - columns) % width]))}
        half = replace(self, one_sided=axis, bins=both_ways).of(x)
        assert isinstance(half, Tensor)
        half = half.reshape(*half.shape[:axis], 2 * kept, width, *half.shape[axis + 2 :])
        return half.take(where(rows < kept, 2 * rows, 2 * (height - rows) + 1), axis)
