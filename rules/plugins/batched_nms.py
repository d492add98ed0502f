"""TensorRT's BatchedNMS, and mmdeploy's versions of it for upright and for rotated boxes."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, TypeAlias

import numpy as np

from graphfix.language import Tensor, arange, cat, check, maximum, minimum, rule, where

from ..common.constraints import Positive, at_least, rank
from ..common.floats import clip
from ..common.positions import batch_gather
from ..order.sorting import first_in_order
from ..sampling.boxes import area, without_reversed
from ..sampling.rotated_boxes import LEAST_AREA, NOISE, rotated_overlap
from .names import FirstVersion, openmmlab, tensorrt
from .suppression import (
    NO_SCORE,
    Detections,
    best,
    boxes_at,
    candidates,
    eligible,
    greedily,
    never_empty,
    ordered_corners,
    survivors,
)

_Boxes: TypeAlias = Annotated[Tensor, rank(4)]
_Scores: TypeAlias = Annotated[Tensor, rank(3, 4)]
_Threshold: TypeAlias = Annotated[float, at_least(0)]
_Suppress: TypeAlias = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""From each class's sorted boxes and scores, each image's best scores and their places."""


def _batched_nms(name: str, count_axes: tuple[int, ...]) -> Callable[..., tuple[Tensor, ...]]:
    @rule(*tensorrt(name))
    def batched_nms(
        boxes: _Boxes,
        scores: _Scores,
        *,
        numClasses: Positive,
        topK: Positive,
        keepTopK: Positive,
        shareLocation: bool,
        backgroundLabelId: int,
        scoreThreshold: float,
        iouThreshold: _Threshold,
        isNormalized: bool = True,
        clipBoxes: bool = True,
        scoreBits: int = 16,
        caffeSemantics: bool = True,
        plugin_version: FirstVersion = "1",
        plugin_namespace: str = "",
    ) -> tuple[Tensor, ...]:
        """A TopK for each class, one NonMaxSuppression, and a TopK of the survivors.

        Limits: without `isNormalized` it takes a Loop. In float16, `scoreBits` from 1 to 10 is refused.
        """
        is_coarse = scores.dtype == np.float16 and 0 < scoreBits <= 10
        check(
            not is_coarse, "with `scoreBits` up to 10, the kernel rounds the scores of float16; set it to 16"
        )
        check(boxes.shape[2] == (1 if shareLocation else numClasses), "the boxes must fit `shareLocation`")
        if isNormalized:
            suppress = partial(_by_operator, threshold=iouThreshold, count=keepTopK)
        else:
            overlap = partial(_overlap_in_pixels, margin=int(caffeSemantics))
            suppress = partial(greedily, overlap=overlap, threshold=iouThreshold, count=keepTopK)
        kept = _detect(boxes, scores, 4, numClasses, backgroundLabelId, scoreThreshold, topK, suppress)
        corners = kept.padded(clip(kept.boxes, 0, 1) if clipBoxes else kept.boxes)
        fields = corners, kept.padded(kept.scores), kept.padded(kept.labels, -1)
        return kept.counts.unsqueeze(*count_axes), *(field.to(boxes.dtype) for field in fields)

    return batched_nms


def _mmdeploy_nms(name: str, is_rotated: bool) -> Callable[..., tuple[Tensor, ...]]:
    @rule(*openmmlab(name))
    def mmdeploy_nms(
        boxes: _Boxes,
        scores: _Scores,
        *,
        num_classes: Positive,
        keep_topk: Positive,
        topk: int = 0,
        background_label_id: int = 0,
        score_threshold: float = 0,
        iou_threshold: _Threshold = 0,
        is_normalized: bool = False,
        clip_boxes: bool = True,
        return_index: bool = False,
    ) -> tuple[Tensor, ...]:
        """A TopK for each class, one NonMaxSuppression or a Loop if rotated, and the best survivors."""

        def suppress(boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
            if is_rotated:
                return greedily(boxes, scores, _overlap_of_rotated, max(iou_threshold, NOISE), keep_topk)
            return _by_operator(without_reversed(boxes), scores, iou_threshold, keep_topk)

        fields = 5 if is_rotated else 4
        kept = _detect(
            boxes, scores, fields, num_classes, background_label_id, score_threshold, topk, suppress
        )
        rows = cat([clip(kept.boxes, 0, 1) if clip_boxes else kept.boxes, kept.scores[..., None]], 2)
        results = kept.padded(rows).to(boxes.dtype), kept.padded(kept.labels, -1)
        # With boxes for each class, the kernel counts through those of one class after another.
        indices = kept.indices + kept.labels % boxes.shape[2] * boxes.shape[1]
        return (*results, kept.padded(indices, -1)) if return_index else results

    return mmdeploy_nms


static_nms = _batched_nms("BatchedNMS_TRT", count_axes=())
dynamic_nms = _batched_nms("BatchedNMSDynamic_TRT", count_axes=(1,))
upright_nms = _mmdeploy_nms("TRTBatchedNMS", is_rotated=False)
rotated_nms = _mmdeploy_nms("TRTBatchedRotatedNMS", is_rotated=True)


def _detect(
    boxes: Tensor,
    scores: Tensor,
    fields: int,
    classes: int,
    background: int,
    least: float,
    entrants: int,
    suppress: _Suppress,
) -> Detections:
    """The best `entrants` of each class compete, or all unless that is positive."""
    boxes, scores = candidates(boxes, scores, fields)
    check(scores.shape[2] == classes, "there must be a score for each of the classes that the node names")
    scores = eligible(scores, scores > least, background).transpose(1, 2)
    n = minimum(scores.shape[2], entrants) if entrants > 0 else scores.shape[2]
    scores, indices = first_in_order(scores, n, 2, largest=True)
    boxes = boxes_at(never_empty(boxes), indices, arange(scores.shape[1])[:, None])
    scores, places = suppress(boxes, scores)
    boxes, indices = (batch_gather(x.flatten(1, 2), places) for x in (boxes, indices))
    return Detections(scores > NO_SCORE, boxes, scores, places // n, indices)


def _by_operator(boxes: Tensor, scores: Tensor, threshold: float, count: int) -> tuple[Tensor, Tensor]:
    # OpenVINO drops a box whose overlap equals the threshold. The next float keeps it in every runtime.
    above = max(np.nextafter(np.float32(threshold), np.float32(2)), np.finfo(np.float32).tiny)
    is_kept = survivors(boxes.flatten(0, 1), scores.flatten(0, 1)[:, None] > NO_SCORE, float(above), count)
    return best(where(is_kept.reshape(*scores.shape), scores, NO_SCORE).flatten(1), count)


def _overlap_in_pixels(box: Tensor, others: Tensor, margin: int) -> Tensor:
    """Each side of a box counts one more, and each side of the intersection `margin` more."""
    (start, end), (starts, ends) = (ordered_corners(x.transpose(1, 2), 1) for x in (box, others))
    sides = minimum(end, ends) - maximum(start, starts)
    # Boxes that are apart share an empty box, which gets the margin too.
    shared = area(where(minimum(sides[:, :1], sides[:, 1:]) < 0, 0, sides) + margin)
    return shared / (area(end - start + 1) + area(ends - starts + 1) - shared)


def _overlap_of_rotated(box: Tensor, others: Tensor) -> Tensor:
    """To the kernel, a box without area overlaps every other in full."""
    a, b = (x.expand(*others.shape).flatten(0, 1).transpose(0, 1) for x in (box, others))
    is_empty = minimum(a[2] * a[3], b[2] * b[3]) < LEAST_AREA
    return where(is_empty, 1, rotated_overlap(a, b)).reshape(*others.shape[:2])
