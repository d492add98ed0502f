"""The plugins of mmdeploy and mmcv that pick, place and pass on values."""

from typing import Annotated, Literal, TypeAlias

import numpy as np

from graphfix.language import Dim, Tensor, arange, cat, check, full, loop, op, rule, where

from ..common.constraints import min_rank, rank
from ..common.dtypes import working_type
from ..common.steps import bounded
from ..order.scans import cummax, cummin
from ..sampling.boxes import nms, overlaps
from .names import openmmlab

_Boxes: TypeAlias = Annotated[Tensor, rank(2)]
_Scores: TypeAlias = Annotated[Tensor, rank(1)]
_Axes: TypeAlias = Annotated[Tensor, min_rank(1)]


@rule(*openmmlab("Mark"))
def mark(x: Tensor, **labels: object) -> Tensor:
    """The input itself. The node only says where mmdeploy may cut the model."""
    return x


@rule(*openmmlab("GatherTopk"))
def gather_topk(x: _Axes, indices: _Axes) -> Tensor:
    """One GatherND, with all but the last axis of the indices as the batch."""
    check(x.ndim >= indices.ndim, "the indices must not have more axes than the data")
    for size, other in zip(indices.shape[:-1], x.shape, strict=False):
        check(size == other, "the indices must have the leading sizes of the data")
    return op.GatherND(x, indices.to(np.int64)[..., None], batch_dims=indices.ndim - 1)


@rule(*openmmlab("GridPriorsTRT"))
def grid_priors(
    anchors: _Boxes, rows: _Axes, columns: _Axes, *, stride_h: int = 1, stride_w: int = 1
) -> Tensor:
    """The anchors, shifted to each cell. Only the lengths of `rows` and `columns` count."""
    check(anchors.shape[1] == 4, "each anchor must have four coordinates")
    down = arange(rows.shape[0]).unsqueeze(1, 2, 3) * np.array([0, stride_h] * 2)
    across = arange(columns.shape[0]).unsqueeze(1, 2) * np.array([stride_w, 0] * 2)
    dtype = working_type(anchors.dtype)
    return ((down + across).to(dtype) + anchors.to(dtype)).flatten(0, 2).to(anchors.dtype)


@rule(*openmmlab("cummax"))
def running_maximum(x: Tensor, *, dim: int) -> tuple[Tensor, Tensor]:
    """As PyTorch's `cummax`."""
    return cummax(x, dim)


@rule(*openmmlab("cummin"))
def running_minimum(x: Tensor, *, dim: int) -> tuple[Tensor, Tensor]:
    """As PyTorch's `cummin`."""
    return cummin(x, dim)


@rule(*openmmlab("NonMaxSuppression"))
def mmcv_nms(boxes: _Boxes, scores: _Scores, *, iou_threshold: float, offset: Literal[0, 1] = 0) -> Tensor:
    """As torchvision's `nms`, of boxes that are `offset` wider and higher."""
    return nms(_grown(boxes, offset), scores, iou_threshold)


@rule("mmcv::SoftNonMaxSuppression")
def soft_nms(
    boxes: _Boxes,
    scores: _Scores,
    *,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: Literal[0, 1, 2],
    offset: Literal[0, 1] = 0,
) -> tuple[Tensor, Tensor]:
    """A Loop that keeps the best box, and lowers the scores of those that overlap it."""
    check(boxes.shape[0] == scores.shape[0], "each box must have one score")
    corners, count = _grown(boxes, offset), boxes.shape[0]
    places = arange(count)

    def keep_best(step: Dim, state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        scores, waits, kept_at = state
        best = op.ArgMax(where(waits, scores, -np.inf), axis=0)
        overlap = overlaps(corners.take(best, 0), corners)
        if method == 2:
            lowered = scores * op.Exp(-overlap * overlap / sigma)
        else:
            lowered = scores * where(overlap >= iou_threshold, 1 - overlap if method else 0, 1)
        is_kept, waits = waits & (places == best), waits & (places != best) & ~(lowered < min_score)
        return where(waits, lowered, scores), waits, where(is_kept, step, kept_at)

    start: tuple[Tensor, ...] = scores.to(corners.dtype), full([count], True), full([count], count)
    steps = bounded(count, 128, "the number of boxes")
    scores, _, kept_at = loop(
        steps, keep_best, start, until=lambda x: x[1].to(np.float32).sum() < 1, unroll=0
    )
    kept = op.ScatterElements(full([count + 1], 0), kept_at, places)[: (kept_at < count).sum()]
    return cat([boxes.take(kept, 0), scores.take(kept, 0).to(boxes.dtype)[:, None]], 1), kept


def _grown(boxes: Tensor, offset: int) -> Tensor:
    check(boxes.shape[1] == 4, "each box must have four coordinates")
    boxes = boxes.to(working_type(boxes.dtype))
    return boxes + np.array([0, 0, offset, offset], boxes.dtype) if offset else boxes
