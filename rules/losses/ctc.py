"""Connectionist temporal classification."""

from typing import Annotated

import numpy as np

from graphfix.language import Dim, Tensor, arange, cat, check, full, loop, maximum, op, rule, tensor, where

from ..common.checks import check_indices
from ..common.constraints import rank
from ..common.floats import widened
from ..elementwise.logarithms import logaddexp
from .reduction import MEAN, Reduction, reduced


@rule("aten::ctc_loss.Tensor", "aten::ctc_loss.IntList")
def ctc_loss(
    log_probs: Annotated[Tensor, rank(2, 3)],
    targets: Annotated[Tensor, rank(1, 2)],
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = 0,
    reduction: Reduction = MEAN,
    zero_infinity: bool = False,
) -> Tensor:
    """The forward algorithm in logarithms, a frame at a time."""
    frames = widened(log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1))
    durations, lengths = (x.to(np.int64).reshape(-1)[:, None] for x in (input_lengths, target_lengths))
    for given in (durations, lengths):
        check(given.shape[0] == frames.shape[1], "each sample must have one length of each kind")
    states = _states(targets.to(np.int64), lengths, blank)
    check_indices(durations, frames.shape[0] + 1, "length of an input")
    check_indices(states, frames.shape[2], "label")
    place = arange(states.shape[1])
    barrier = where(states == _moved(states, 2, blank), -np.inf, tensor(0, frames.dtype))

    def advance(time: Dim, paths: Tensor) -> Tensor:
        arriving = logaddexp(paths, logaddexp(_moved(paths, 1), _moved(paths, 2) + barrier))
        return where(durations > time, arriving + op.GatherElements(frames[time], states, axis=1), paths)

    # Before the first frame every path is in the first blank, where it may stay or which it may leave.
    start = full(states.shape, where(place == 0, tensor(0, frames.dtype), -np.inf))
    paths = loop(frames.shape[0], advance, start, unroll=0)
    ends = (op.GatherElements(x, 2 * lengths, axis=1) for x in (paths, _moved(paths, 1)))
    losses = -logaddexp(*ends)
    losses = where(losses == np.inf, 0, losses) if zero_infinity else losses
    losses = losses / maximum(lengths, 1) if reduction == MEAN else losses
    losses = losses.squeeze(1) if log_probs.ndim == 3 else losses.reshape()
    return reduced(losses, reduction).to(log_probs.dtype)


def _states(targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """Each target's labels with blanks before, between and after them. Targets are rows, or end to end."""
    check_indices(lengths, targets.shape[-1] + 1, "length of a target")
    if targets.ndim == 2:
        check(targets.shape[0] == lengths.shape[0], "each sample must have one target")
        starts = arange(targets.shape[0])[:, None] * targets.shape[1]
    else:
        check(lengths.sum() == targets.shape[0], "the targets' lengths must add up to the number of labels")
        starts = op.CumSum(lengths, tensor(0)) - lengths
    place = arange(2 * lengths.amax() + 1)
    labelled = (place % 2 == 1) & (place < 2 * lengths)
    labels = cat([tensor([blank]), targets.flatten()])
    return labels.take(where(labelled, starts + place // 2 + 1, 0), 0)


def _moved(x: Tensor, by: int, fill: float = -np.inf) -> Tensor:
    """Each state's value, in the state that is so many later."""
    return cat([full([x.shape[0], by], fill, x.dtype), x], 1)[:, : x.shape[1]]
