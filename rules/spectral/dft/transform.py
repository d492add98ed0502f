"""Applying a transform along one axis of a tensor.

The axis of 2 sits beside the transformed one and inside the MatMul, and a middle axis is multiplied from the
left. So a chain of dense transforms moves no data between its MatMuls.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from graphfix.language import (
    Dim,
    Tensor,
    arange,
    cached,
    cat,
    cond,
    greatest,
    minimum,
    op,
    surely,
    tensor,
    where,
)

from ...tensors.shapes import volume
from .matrices import Layout, Spec, dense
from .planner import is_dense, is_narrow
from .pruning import Bins, Points, pruned_plan, spread

_TYPICAL_SIZE = 8
"""What a dynamic axis counts as among the lines that share a matrix."""


@cached
def transform(
    x: Tensor,
    axis: int,
    n: Dim,
    spec: Spec,
    points: Points | None = None,
    bins: Bins | None = None,
    part: int | None = None,
) -> Tensor:
    """`x` has the points laid out as `spec.source` from `axis` on; the result has `spec.result` there.

    Without `points` they are the first ones. With a `part`, the result is only the real or the imaginary one.
    """
    along = axis + (spec.source is Layout.BEFORE)
    if not (points and (points.runs or points.is_stage_order)) and not surely(
        x.shape[along] <= spec.inputs(n)
    ):
        x = x.narrow(along, 0, spec.inputs(n))
    lead, length, trail = x.shape[:axis], x.shape[along], x.shape[axis + len(spec.source.shape(0)) :]
    is_last = surely((columns := volume(trail)) == 1)
    step = _Step(spec, n, length, points, bins, part, is_last)
    short = step.is_dense(math.prod(d if isinstance(d, int) else _TYPICAL_SIZE for d in (*lead, *trail)))
    flat = x.reshape(*lead, spec.source.size(length), *[columns] * (not is_last))
    if surely(short):
        result = step.by_matrix(flat, short)()
    else:
        by_program = step.by_program(flat)
        result = by_program() if surely(~short) else cond(short, step.by_matrix(flat, short), by_program)
    return result.reshape(*lead, *step.layout.shape(step.count), *trail)


def interleaved_plane(x: Tensor, height: Dim, width: Dim, spec: Spec) -> Tensor:
    """The one-sided transform of the last two axes of a real signal, as [..., height, bins, 2].

    Interleaving the halves afterwards would cost as much as a MatMul, so the last axis goes last. Rows k and
    -k are conjugate by then, so they share their two real products.
    """
    half = transform(x, x.ndim - 2, height, replace(spec, result=Layout.BEFORE))[..., :width]
    rows, length, bins = half.shape[-2], half.shape[-1], spec.outputs(width)
    two_sided = replace(spec, source=Layout.BEFORE, result=Layout.AFTER, hermitian=False, factor=1)
    matrix = dense(two_sided, width, arange(length), arange(bins))
    products = half @ matrix.unflatten(1, 2, length).permute(1, 2, 0)
    both = (tensor([[1, 1], [1, -1]], spec.dtype) @ products.flatten(-2)).reshape(
        *x.shape[:-2], 2 * rows, bins, 2
    )
    k = arange(height)
    return both.take(where(k < rows, k, rows + height - k), -3)


@dataclass(frozen=True)
class _Step:
    """The two methods return a function, so that what depends only on sizes is outside the If, and shared."""

    spec: Spec
    n: Dim
    length: Dim
    points: Points | None
    bins: Bins | None
    part: int | None
    is_last: bool

    @property
    def layout(self) -> Layout:
        return self.spec.result if self.part is None else Layout.REAL

    @property
    def count(self) -> Dim:
        return self.bins.positions.shape[0] if self.bins else self.spec.outputs(self.n)

    @property
    def scattered(self) -> Points | None:
        return self.points if self.points and self.points.runs else None

    def is_dense(self, lines: int) -> Tensor:
        if any(side and side.is_stage_order for side in (self.points, self.bins)):
            return tensor(False)
        is_short = greatest(self.length) is not None and not surely(self.length == self.spec.inputs(self.n))
        if not (self.points or self.bins or is_short):
            return is_dense(self.spec, self.n)
        bounds = [greatest(self.length), *(side.most for side in (self.points, self.bins) if side)]
        most = min((bound for bound in bounds if bound is not None), default=None)
        narrow = is_narrow(self.n, minimum(self.length, self.count), most, lines)
        if surely(narrow) or surely(whole := is_dense(self.spec, self.n)):
            return tensor(True)
        return narrow | whole

    def by_matrix(self, x: Tensor, is_used: Tensor) -> Callable[[], Tensor]:
        """A matrix that the run does not use is next to empty."""

        def used(size: Dim) -> Dim:
            return size if surely(is_used) else where(is_used, size, 1)

        spec, n = self.spec, used(self.n)
        scattered = self.scattered
        points = cat(scattered.runs)[: used(self.length)] if scattered else arange(used(self.length))
        bins = self.bins.positions[: used(self.count)] if self.bins else arange(used(self.count))
        matrix = dense(spec, n, points, bins, self.part)
        matrix = matrix.transpose(0, 1) if self.is_last else matrix

        def run() -> Tensor:
            signal = x
            if scattered and not surely(scattered.length <= spec.inputs(self.n)):  # The rest are cut off.
                is_kept = spec.source.join(points, points) < spec.inputs(n)
                signal = where(is_kept if self.is_last else is_kept[:, None], x, 0)
            return signal @ matrix if self.is_last else matrix @ signal

        return run

    def by_program(self, x: Tensor) -> Callable[[], Tensor]:
        """The batch of a last axis becomes the columns, since each MatMul needs many."""
        spec, is_last, axis = self.spec, self.is_last, x.ndim - 1 - (not self.is_last)
        lead, columns = x.shape[:axis], x.shape[axis + 1 :]
        scattered = self.scattered
        length = minimum(scattered.length, spec.inputs(self.n)) if scattered else self.length
        program, taken = pruned_plan(spec, self.n, length, self.points, self.bins, self.part)
        runner = program.runner(*((1, volume(lead)) if is_last else (volume(lead), *columns)))
        rows, missing = self.layout.size(self.count), taken - length
        result_shape = tensor([rows, *lead] if is_last else [*lead, rows, *columns])

        def run() -> Tensor:
            signal, along = x, axis + (spec.source is Layout.BEFORE)
            if scattered or not surely(missing == 0):
                signal = x.unflatten(axis, *spec.source.shape(self.length))
                signal = spread(signal, along, scattered).narrow(along, 0, length) if scattered else signal
                signal = signal.pad(along, 0, missing).reshape(*lead, spec.source.size(taken), *columns)
            result = runner(signal.moveaxis(-1, 0) if is_last else signal)
            result = op.Reshape(result, result_shape, allowzero=1)
            return result.moveaxis(0, -1) if is_last else result

        return run
