"""Non-maximum suppression of upright boxes [left, top, right, bottom].

From opset 10.
"""

from typing import Annotated

import numpy as np

from graphfix.language import (
    Dim,
    Tensor,
    arange,
    cat,
    check,
    full,
    has_control_flow,
    loop,
    maximum,
    minimum,
    op,
    rule,
    where,
)

from ..common.constraints import rank
from ..common.floats import widened
from ..common.steps import check_fits
from ..order.sorting import in_order

_LONGEST_CHAIN = 32


@rule("torchvision::nms", "aten::nms")
def nms(
    boxes: Annotated[Tensor, rank(2)], scores: Annotated[Tensor, rank(1)], iou_threshold: float
) -> Tensor:
    """One NonMaxSuppression.

    Limits: float64, and a threshold outside 0 to 1, take a Loop. A target without one compares all pairs.
    """
    check(boxes.shape[0] == scores.shape[0], "each box must have one score")
    check(boxes.shape[1] == 4, "each box must have four coordinates")
    boxes, scores = widened(boxes), widened(scores)
    if boxes.dtype != np.float32 or not 0 <= iou_threshold <= 1:
        return _greedily(boxes, in_order(scores, 0, descending=True)[1], iou_threshold)
    scores = where(op.IsNaN(scores), np.inf, scores).to(np.float32)
    limits = [boxes.shape[0]], [_rounded_down(iou_threshold)]
    return op.NonMaxSuppression(without_reversed(boxes)[None], scores[None, None], *limits)[:, 2]


def without_reversed(boxes: Tensor) -> Tensor:
    """A box whose corners are the wrong way round overlaps nothing. ONNX would put them in order."""
    return cat([boxes[..., :2], maximum(boxes[..., :2], boxes[..., 2:])], -1)


def _rounded_down(threshold: float) -> float:
    """The float32 that the same overlaps exceed. torchvision compares them in float64."""
    nearest = np.float32(threshold)
    return float(np.nextafter(nearest, np.float32(0)) if float(nearest) > threshold else nearest)


def _greedily(boxes: Tensor, queue: Tensor, threshold: float) -> Tensor:
    """Each step keeps the first box of the queue, and drops those that overlap it."""
    if not has_control_flow():
        ranked, places = boxes.take(queue, 0), arange(queue.shape[0])
        check_fits(queue.shape[0] * queue.shape[0], "all pairs of boxes")
        drops = (overlaps(ranked[:, None], ranked).to(np.float64) > threshold) & (places[:, None] < places)
        return queue.take(op.NonZero(unsuppressed(drops, places > -1))[0], 0)

    def keep_first(_: Dim, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        kept, queue = state
        best, rest = queue[:1], queue[1:]
        overlap = overlaps(boxes.take(best, 0), boxes.take(rest, 0))
        return cat([kept, best]), op.Compress(rest, ~(overlap.to(np.float64) > threshold), axis=0)

    start = full([0], 0), queue
    return loop(queue.shape[0], keep_first, start, until=lambda state: state[1].shape[0] < 1, unroll=0)[0]


def unsuppressed(drops: Tensor, candidates: Tensor) -> Tensor:
    """Which of the candidates [..., n] stay, if a box i that stays drops each j for which drops[..., i, j].

    Each pass settles one more link of every chain of boxes that drop one another.
    """
    weights, kept = drops.to(np.float32), candidates
    for _ in range(_LONGEST_CHAIN):
        before, kept = kept, candidates & ((kept.to(np.float32)[..., None, :] @ weights).squeeze(-2) < 0.5)
    check(
        ~(kept ^ before), f"without a Loop, a chain of overlapping boxes must be under {_LONGEST_CHAIN} long"
    )
    return kept


def overlaps(box: Tensor, others: Tensor) -> Tensor:
    """The intersection over the union, of boxes [..., 4] that broadcast."""
    (start, end), (starts, ends) = ((x[..., :2], x[..., 2:]) for x in (box, others))
    shared = area(maximum(minimum(end, ends) - maximum(start, starts), 0), -1)
    return shared / (area(end - start, -1) + area(ends - starts, -1) - shared)


def area(sides: Tensor, axis: int = 1) -> Tensor:
    """From the two sides along this axis."""
    return sides.take(0, axis) * sides.take(1, axis)
