"""Non-maximum suppression of upright boxes [left, top, right, bottom].

From opset 10.
"""

from typing import Annotated

import numpy as np

from graphfix.language import Dim, Tensor, cat, check, full, loop, maximum, minimum, op, rule, where

from ..common.constraints import rank
from ..common.floats import widened
from ..order.sorting import in_order


@rule("torchvision::nms", "aten::nms")
def nms(
    boxes: Annotated[Tensor, rank(2)], scores: Annotated[Tensor, rank(1)], iou_threshold: float
) -> Tensor:
    """One NonMaxSuppression.

    Limits: float64, and a threshold outside 0 to 1, take a Loop.
    """
    check(boxes.shape[0] == scores.shape[0], "each box must have one score")
    check(boxes.shape[1] == 4, "each box must have four coordinates")
    boxes, scores = widened(boxes), widened(scores)
    if boxes.dtype != np.float32 or not 0 <= iou_threshold <= 1:
        return _greedily(boxes, in_order(scores, 0, descending=True)[1], iou_threshold)
    # A box whose corners are the wrong way round overlaps nothing. ONNX would put them in order.
    boxes = cat([boxes[:, :2], maximum(boxes[:, :2], boxes[:, 2:])], 1)
    scores = where(op.IsNaN(scores), np.inf, scores).to(np.float32)
    limits = [boxes.shape[0]], [_rounded_down(iou_threshold)]
    return op.NonMaxSuppression(boxes[None], scores[None, None], *limits)[:, 2]


def _rounded_down(threshold: float) -> float:
    """The float32 that the same overlaps exceed. torchvision compares them in float64."""
    nearest = np.float32(threshold)
    return float(np.nextafter(nearest, np.float32(0)) if float(nearest) > threshold else nearest)


def _greedily(boxes: Tensor, queue: Tensor, threshold: float) -> Tensor:
    """Each step keeps the first box of the queue, and drops those that overlap it."""
    starts, ends = boxes[:, :2], boxes[:, 2:]
    areas = _area(ends - starts)

    def keep_first(_: Dim, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        kept, queue = state
        best, rest = queue[:1], queue[1:]
        start = maximum(starts.take(best, 0), starts.take(rest, 0))
        end = minimum(ends.take(best, 0), ends.take(rest, 0))
        shared = _area(maximum(end - start, 0))
        overlaps = shared / (areas.take(best, 0) + areas.take(rest, 0) - shared)
        return cat([kept, best]), op.Compress(rest, ~(overlaps.to(np.float64) > threshold), axis=0)

    start = full([0], 0), queue
    return loop(queue.shape[0], keep_first, start, until=lambda state: state[1].shape[0] < 1, unroll=0)[0]


def _area(sides: Tensor) -> Tensor:
    return sides[:, 0] * sides[:, 1]
