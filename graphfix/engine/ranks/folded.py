"""A tensor of any rank, held with axes merged, and the moves from which operators on it are built."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import TypeAlias

from ...graph.sizes import Size
from ...language import Dim, Tensor, op, reinterpreted, where
from ...tensors.tensor import aval_of, product, size_of, vector

Groups: TypeAlias = Sequence[Sequence[int]]
"""Runs of axes, in order, each of which becomes one axis."""
Step: TypeAlias = Callable[[Tensor, Sequence[int], Sequence[int]], Tensor]
"""Changes the lengths of some axes. It gets a tensor, their places in that, and the axes themselves."""

_USUAL_LENGTH = 32
"""What a run-time size counts as, in choosing what to copy."""


@dataclass(frozen=True, eq=False)
class Folded:
    """`data` has the elements in the same order, in whatever shape its producer left them."""

    data: Tensor
    shape: Sequence[Dim]
    sizes: Sequence[Size]
    """The shape in symbols, for comparing."""

    @staticmethod
    def of(data: Tensor, shape: Sequence[Dim] | None = None) -> Folded:
        shape = data.shape if shape is None else shape
        return Folded(data, shape, [*map(size_of, shape)])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def picked(self, axes: Sequence[int | None], data: Tensor | None = None) -> Folded:
        """With these of its axes, and one of length 1 for each None."""
        shape = [1 if axis is None else self.shape[axis] for axis in axes]
        sizes = [1 if axis is None else self.sizes[axis] for axis in axes]
        return Folded(self.data if data is None else data, shape, sizes)

    def at_rank(self, rank: int) -> Folded:
        return self.picked([*[None] * (rank - self.ndim), *range(self.ndim)])

    def replaced(self, data: Tensor, lengths: dict[int, Dim]) -> Folded:
        """Other data, in which these axes have other lengths."""
        shape = [lengths.get(axis, n) for axis, n in enumerate(self.shape)]
        sizes = [size_of(lengths[axis]) if axis in lengths else n for axis, n in enumerate(self.sizes)]
        return Folded(data, shape, sizes)

    def grouped(self, groups: Groups) -> Tensor:
        shape = [product([self.shape[axis] for axis in group]) for group in groups]
        held, sizes = aval_of(self.data), [math.prod(self.sizes[axis] for axis in group) for group in groups]
        if held.shape == tuple(sizes):
            return self.data
        if held.data and self.data.dtype.kind != "O":
            weight = reinterpreted(self.data, self.data.dtype, shape)  # A Reshape of it may not be folded.
            if weight is not None:
                return weight
        fixed = [n for n in shape if isinstance(n, int)]
        if len(fixed) == len(shape) - 1 and all(fixed):
            shape = [n if isinstance(n, int) else -1 for n in shape]
        return self.data.reshape(*shape)

    def whole(self) -> Tensor:
        return self.grouped([[axis] for axis in range(self.ndim)])

    def flat(self) -> Tensor:
        return self.grouped([range(self.ndim)])


def around(rank: int, axes: Sequence[int]) -> tuple[Groups, list[int]]:
    """The groups that keep these axes apart and merge all between them, and the places of those axes."""
    groups = [[*run] for _, run in groupby(range(rank), lambda axis: axis if axis in axes else None)]
    return groups, [groups.index([axis]) for axis in axes]


def stepwise(x: Folded, axes: Sequence[int], max_rank: int, step: Step) -> Folded:
    """Apply the step to as many of the axes at a time as the rank allows."""
    left = sorted(axes)
    while left:
        count = max(n for n in range(1, len(left) + 1) if len(around(x.ndim, left[:n])[0]) <= max_rank)
        taken, left = left[:count], left[count:]
        groups, places = around(x.ndim, taken)
        y = step(x.grouped(groups), places, taken)
        x = x.replaced(y, {axis: y.shape[place] for axis, place in zip(taken, places, strict=True)})
    return x


def expanded(x: Folded, lengths: dict[int, Dim], max_rank: int) -> Folded:
    def step(y: Tensor, places: Sequence[int], axes: Sequence[int]) -> Tensor:
        return y.expand(*(lengths[axes[places.index(p)]] if p in places else 1 for p in range(y.ndim)))

    axes = [axis for axis, n in lengths.items() if size_of(n) not in (1, x.sizes[axis])]
    return stepwise(x, axes, max_rank, step)


def tiled(x: Folded, repeats: Sequence[Dim], max_rank: int) -> Folded:
    def step(y: Tensor, places: Sequence[int], axes: Sequence[int]) -> Tensor:
        times = [repeats[axes[places.index(p)]] if p in places else 1 for p in range(y.ndim)]
        return op.Tile(y, vector(times))

    return stepwise(x, [axis for axis, n in enumerate(repeats) if size_of(n) != 1], max_rank, step)


def permuted(x: Folded, order: Sequence[int], max_rank: int) -> Folded:
    """Axes that stay neighbours move as one. While too many runs are left, one more is put in its place."""
    goal = [axis for axis in order if x.sizes[axis] != 1]
    current, data = sorted(goal), x.data
    while current != goal:
        runs = _runs(current, goal)
        wanted = sorted(runs, key=lambda run: goal.index(run[0]))
        if len(runs) > max_rank:
            start = next(i for i, run in enumerate(runs) if run != wanted[i])
            place = runs.index(wanted[start])
            parts = runs[:start], runs[start:place], [runs[place]], runs[place + 1 :]
            done, skipped, moved, rest = ([axis for run in part for axis in run] for part in parts)
            runs, wanted = (
                [*filter(None, (done, *pair, rest))] for pair in ((skipped, moved), (moved, skipped))
            )
        held = x.picked(current, data).grouped([[*map(current.index, run)] for run in runs])
        current, data = [axis for run in wanted for axis in run], held.permute(*map(runs.index, wanted))
    return x.picked(order, data)


def _runs(current: Sequence[int], goal: Sequence[int]) -> list[list[int]]:
    shifts = groupby(current, lambda axis: goal.index(axis) - current.index(axis))
    return [[*run] for _, run in shifts]


def aligned(operands: Sequence[Folded], max_rank: int, core: int = 0) -> tuple[list[Tensor], Sequence[Dim]]:
    """Tensors that broadcast as the operands do, and the shape that they broadcast to.

    The last `core` axes of each take no part, and stay apart.
    """
    rank = max(x.ndim for x in operands)
    xs = [x.at_rank(rank) for x in operands]
    common = [_broadcast([(x.shape[axis], x.sizes[axis]) for x in xs]) for axis in range(rank - core)]
    # For each axis and operand: True if it has the full length, False for 1, and None if it may be either.
    fills = {
        axis: [True if x.sizes[axis] == size else False if x.sizes[axis] == 1 else None for x in xs]
        for axis, (_, size) in enumerate(common)
        if size != 1
    }

    def differing(axes: Sequence[int]) -> Iterator[int]:
        kinds = ({fills[axis][index] for axis in axes} for index in range(len(xs)))
        return (index for index, kind in enumerate(kinds) if kind not in ({True}, {False}))

    def copied(axes: Sequence[int]) -> int:
        shapes = (
            [common[a][1] if a in axes else n for a, n in enumerate(xs[i].sizes)] for i in differing(axes)
        )
        return sum(math.prod(n if isinstance(n, int) else _USUAL_LENGTH for n in shape) for shape in shapes)

    while True:
        alike = groupby(fills, lambda axis: axis if None in fills[axis] else fills[axis])
        groups = [[*run] for _, run in alike]
        if len(groups) + core <= max_rank:
            break
        merged = min((a + b for a, b in pairwise(groups)), key=copied)
        for index in [*differing(merged)]:
            xs[index] = expanded(xs[index], {axis: common[axis][0] for axis in merged}, max_rank)
            for axis in merged:
                fills[axis][index] = True
    groups += [[axis] for axis in range(rank - core, rank)]
    pairs = zip(xs, operands, strict=True)
    return [x.grouped(groups) if own.ndim else own.data for x, own in pairs], [length for length, _ in common]


def _broadcast(lengths: Sequence[tuple[Dim, Size]]) -> tuple[Dim, Size]:
    others = {size: length for length, size in lengths if size != 1}
    size = next((size for size in others if isinstance(size, int)), next(iter(others), 1))
    length = others.pop(size, 1)
    if isinstance(size, int) or not others:
        return length, size
    for other in others.values():
        length = where(length == 1, other, length)
    return length, size_of(length)
