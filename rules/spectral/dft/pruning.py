"""Which points a transform is given and which bins it gives, and the programs that make use of that."""

from dataclasses import dataclass

import numpy as np

from graphfix.language import Dim, Tensor, arange, full, op, surely

from .cooley_tukey import factorise
from .matrices import Layout, Spec
from .planner import is_dense, plan
from .programs import Listed, Program


@dataclass(frozen=True, eq=False)
class Points:
    """Where the elements along an axis belong among `length` points. The others are zero."""

    runs: tuple[Tensor, ...]
    """The positions of one run of elements after another. Those that two runs share get the sum.

    Without any runs, the elements are the first points.
    """
    length: Dim
    most: int | None = None
    """A bound on the number of elements."""
    is_stage_order: bool = False
    """They are the whole signal, as `stage_order` lists it."""


@dataclass(frozen=True, eq=False)
class Bins:
    """The outputs that are wanted along an axis, in any order."""

    positions: Tensor
    most: int | None = None
    """A bound on their number."""
    is_stage_order: bool = False


def stage_order(spec: Spec, n: Dim) -> Tensor | None:
    """The bins as Cooley-Tukey's stages leave them, and this inverse takes them. None for other methods."""
    if not isinstance(n, int) or surely(is_dense(spec, n)) or not surely(factorise(n)[0] == 1):
        return None
    program = plan(spec, n)
    assert isinstance(program, Listed)
    return program.steps[0][::2] // 2


def spread(x: Tensor, axis: int, points: Points) -> Tensor:
    """The whole signal, with each element at its position."""
    count, terms = x.shape[axis], list[Tensor]()
    start: Dim = 0
    for run in points.runs:
        origins = op.ScatterElements(
            full([points.length], count, np.int64), run, arange(run.shape[0]) + start
        )
        terms.append(x.pad(axis, 0, 1).take(origins, axis))
        start = start + run.shape[0]
    return sum(terms[1:], terms[0])


def pruned_plan(
    spec: Spec, n: Dim, length: Dim, points: Points | None, bins: Bins | None, part: int | None
) -> tuple[Program, Dim]:
    """A program from `length` inputs to these bins, and the number of inputs that it must be padded to."""
    program, taken = plan(spec, n), spec.inputs(n)
    if isinstance(program, Listed):
        steps = list(program.steps)
        if points and points.is_stage_order:
            steps, taken = steps[1:], length
        if spec.source is Layout.REAL and steps[0].ndim == 3 and isinstance(length, int):
            # The first stage of a real signal mixes equal runs of it, and those that are padding add nothing.
            run = n // steps[0].shape[2]
            taken = max(-(-length // run), 1) * run if isinstance(run, int) else taken
            steps[0] = steps[0][:, :, : taken // run]
        if bins and bins.is_stage_order:
            return Listed(tuple(steps[:-1])), taken
        if spec.result is Layout.REAL and steps[-1].ndim == 3 and bins:  # Likewise for runs that are cut off.
            run = n // steps[-1].shape[1]
            for count in range(1, int(steps[-1].shape[1]) + 1) if isinstance(run, int) else ():
                if surely(bins.positions < count * run):
                    steps[-1] = steps[-1][:, :count]
                    if surely(bins.positions.shape[0] == count * run) and _is_in_order(bins.positions):
                        return Listed(tuple(steps)), taken
                    break
        program = Listed(tuple(steps))
    if bins is None and part is None:
        return program, taken
    rows = spec.result.rows(bins.positions if bins else arange(spec.outputs(n)), spec.outputs(n))
    return program.gather(spec.result.join(*rows) if part is None else rows[part]), taken


def _is_in_order(positions: Tensor) -> bool:
    return surely(positions == arange(positions.shape[0]))
