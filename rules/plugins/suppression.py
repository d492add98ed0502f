"""Non-maximum suppression that gives each image a fixed number of detections, as the plugins do."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from graphfix.language import Dim, Tensor, arange, check, full, loop, maximum, minimum, op, surely, where

from ..common.positions import batch_gather
from ..order.sorting import first_in_order

Overlap: TypeAlias = Callable[[Tensor, Tensor], Tensor]
"""Of one box [images, 1, fields] and others [images, n, fields]."""

NO_SCORE = float(np.finfo(np.float32).min)
"""The score of a box that is out of the running."""


class Detections(NamedTuple):
    """Each field begins with [images, count]. Rows that are not `found` come last, and hold anything."""

    found: Tensor
    boxes: Tensor
    scores: Tensor
    labels: Tensor
    indices: Tensor

    @property
    def counts(self) -> Tensor:
        return self.found.sum(1).to(np.int32)

    def padded(self, field: Tensor, filler: int = 0) -> Tensor:
        return where(self.found.unsqueeze(*range(2, field.ndim)), field, filler)


def candidates(boxes: Tensor, scores: Tensor, fields: int = 4) -> tuple[Tensor, Tensor]:
    """In float32: boxes [images, n, 1 or classes, fields], and scores [images, n, classes]."""
    check(boxes.is_floating and scores.is_floating, "the boxes and the scores must be floats")
    if scores.ndim == 4:
        check(scores.shape[3] == 1, "a fourth axis of the scores must have length 1")
        scores = scores.squeeze(3)
    boxes = boxes.unsqueeze(2) if boxes.ndim == 3 else boxes
    check(boxes.shape[3] == fields, f"each box must have {fields} coordinates")
    for axis in (0, 1):
        check(boxes.shape[axis] == scores.shape[axis], "each box of each image must have its scores")
    check(
        (boxes.shape[2] == 1) | (boxes.shape[2] == scores.shape[2]),
        "the boxes must be shared, or there must be one for each class",
    )
    return boxes.to(np.float32), scores.to(np.float32)


def eligible(scores: Tensor, passes: Tensor, background: int) -> Tensor:
    """The scores that pass, outside the background class, and else `NO_SCORE`."""
    if background >= 0:
        passes = passes & (arange(scores.shape[2]) != background)
    return never_empty(where(passes, scores, NO_SCORE), NO_SCORE)


def never_empty(x: Tensor, filler: float = 0) -> Tensor:
    """With one more box, unless there surely is one, so that there is always a row to gather."""
    return x if surely(x.shape[1] > 0) else x.pad(1, 0, 1, filler)


def boxes_at(boxes: Tensor, indices: Tensor, labels: Tensor) -> Tensor:
    kinds = boxes.shape[2]
    return batch_gather(
        boxes.flatten(1, 2), indices if surely(kinds == 1) else indices * kinds + labels % kinds
    )


def survivors(boxes: Tensor, members: Tensor, threshold: float, count: int) -> Tensor:
    """Whether each of the boxes [groups, n, 4] is kept, by one NonMaxSuppression. The best comes first.

    `members` [groups, classes, n] says in which class each competes. An overlap above the threshold drops it.
    """
    groups, _, n = members.shape
    if threshold >= 1:
        return members.to(np.float32).amax(1) > 0
    # Ranks in place of scores leave no ties to the runtime.
    ranks = members.to(np.float32) * (n - arange(n)).to(np.float32)
    chosen = op.NonMaxSuppression(boxes, ranks, [count], [threshold], [0.5])
    places = chosen[:, 0] * n + chosen[:, 2]
    marks = op.ScatterElements(full([groups * n], 0), places, places + 1)
    return marks.reshape(groups, n) > 0


def best(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` highest of each row, and their places. Where there are too few, `NO_SCORE` follows."""
    ranked, places = first_in_order(scores.pad(1, 0, count, NO_SCORE), count, 1, largest=True)
    return ranked, minimum(places, scores.shape[1] - 1)


def greedily(
    boxes: Tensor, scores: Tensor, overlap: Overlap, threshold: float, count: int
) -> tuple[Tensor, Tensor]:
    """As `best` of the survivors, for any measure of overlap. The scores are [images, classes, n].

    Each step of a Loop takes every image's best box, and drops those of its class that overlap it.
    """
    images, classes, n = scores.shape
    boxes, first_rows = boxes.flatten(0, 1), arange(images) * classes

    def step(index: Dim, state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        live, ranked, places = state
        place = op.ArgMax(live.reshape(images, classes * n), axis=1)
        row, column = first_rows + (place // n).squeeze(1), place % n
        rivals, own = boxes.take(row, 0), live.take(row, 0)
        is_dropped = (overlap(batch_gather(rivals, column), rivals) > threshold) | (arange(n) == column)
        rest = op.ScatterND(live, row[:, None], where(is_dropped, NO_SCORE, own))
        is_next = arange(count) == index
        return rest, where(is_next, batch_gather(own, column), ranked), where(is_next, place, places)

    start: tuple[Tensor, ...] = (
        scores.flatten(0, 1),
        full([images, count], NO_SCORE),
        full([images, count], 0),
    )
    _, ranked, places = loop(count, step, start, until=lambda state: state[0].amax() <= NO_SCORE, unroll=0)
    return ranked, places


def ordered_corners(boxes: Tensor, axis: int) -> list[Tensor]:
    """The lower and the upper corner, from any two opposite ones."""
    first, second = boxes.narrow(axis, 0, 2), boxes.narrow(axis, 2, 2)
    return [minimum(first, second), maximum(first, second)]
