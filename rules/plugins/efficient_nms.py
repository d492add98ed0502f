"""TensorRT's EfficientNMS, with which the end-to-end exports of YOLO and EfficientDet end."""

from typing import Annotated, Literal

import numpy as np

from graphfix.language import Tensor, arange, cat, check, minimum, op, rule, where

from ..common.checks import check_shape
from ..common.constraints import Positive, at_least, rank
from ..common.positions import batch_gather
from ..order.sorting import first_in_order
from .names import FirstVersion, tensorrt
from .suppression import (
    NO_SCORE,
    Detections,
    best,
    boxes_at,
    candidates,
    eligible,
    never_empty,
    ordered_corners,
    survivors,
)

_CANDIDATES = 5000  # The kernel looks at no more scores of an image than these.
_LEAST_LOGIT = -(2**15)


@rule(*tensorrt("EfficientNMS_TRT"))
def efficient_nms(
    boxes: Annotated[Tensor, rank(3, 4)],
    scores: Annotated[Tensor, rank(3, 4)],
    anchors: Annotated[Tensor, rank(3)] | None = None,
    *,
    score_threshold: Annotated[float, at_least(0)] = 0.5,
    iou_threshold: float = 0.5,
    max_output_boxes: Positive = 100,
    background_class: int = -1,
    score_activation: Literal[0, 1] = 0,
    class_agnostic: Literal[0, 1] = 0,
    box_coding: Literal[0, 1] = 0,
    plugin_version: FirstVersion = "1",
    plugin_namespace: str = "",
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A TopK of the scores of all classes, one NonMaxSuppression, and the survivors padded with zeros."""
    check(iou_threshold > 0, "`iou_threshold` must be positive")
    dtype, least = boxes.dtype, _logit(score_threshold) if score_activation else score_threshold
    least = np.array(least).astype(np.float16 if scores.dtype == np.float16 else np.float32).item()
    boxes, scores = candidates(boxes, scores)
    classes, scores = scores.shape[2], eligible(scores, scores >= least, background_class).flatten(1)
    scores, pairs = first_in_order(scores, minimum(scores.shape[1], _CANDIDATES), 1, largest=True)
    indices, labels = pairs // classes, pairs % classes

    priors = None if anchors is None else _anchors_at(anchors, indices, boxes)
    corners = _decoded(boxes_at(never_empty(boxes), indices, labels), priors, bool(box_coding))
    members = (scores > NO_SCORE)[:, None]
    if not class_agnostic:
        members = members & (labels[:, None] == arange(classes)[:, None])
    # An overlap that equals the threshold drops a box too.
    below = float(np.nextafter(np.float32(iou_threshold), np.float32(0)))
    is_kept = survivors(corners, members, below, max_output_boxes)

    scores, places = best(where(is_kept, scores, NO_SCORE), max_output_boxes)
    kept = Detections(
        scores > NO_SCORE, batch_gather(corners, places), scores, batch_gather(labels, places), places
    )
    return (
        kept.counts[:, None],
        kept.padded(kept.boxes).to(dtype),
        kept.padded(op.Sigmoid(scores) if score_activation else scores).to(dtype),
        kept.padded(kept.labels).to(np.int32),
    )


def _logit(probability: float) -> float:
    if not 0 < probability < 1:
        return np.inf if probability else _LEAST_LOGIT
    return float(np.log(np.float32(probability) / np.float32(1 - probability)))


def _anchors_at(anchors: Tensor, indices: Tensor, boxes: Tensor) -> Tensor:
    message = "each box must have an anchor, of its own image or shared"
    check_shape(anchors.shape[1:], [boxes.shape[1], 4], message)
    check((anchors.shape[0] == 1) | (anchors.shape[0] == boxes.shape[0]), message)
    return batch_gather(never_empty(anchors.to(np.float32)).expand(boxes.shape[0], 1, 1), indices)


def _decoded(boxes: Tensor, anchors: Tensor | None, is_centred: bool) -> Tensor:
    """Corners, from corners or from centres and sizes. With anchors, the boxes are relative to those."""
    if not is_centred:
        if anchors is None:
            return boxes
        return cat(ordered_corners(boxes, 2), 2) + cat(ordered_corners(anchors, 2), 2)
    centres, sizes = boxes[..., :2], boxes[..., 2:]
    if anchors is not None:
        centres, sizes = centres * anchors[..., 2:] + anchors[..., :2], anchors[..., 2:] * op.Exp(sizes)
    return cat([centres - sizes / 2, centres + sizes / 2], -1)
