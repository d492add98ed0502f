"""Overlaps and non-maximum suppression of rotated boxes [x, y, width, height, angle]."""

from typing import Annotated

import numpy as np

from graphfix.language import (
    Dim,
    Tensor,
    arange,
    cat,
    full,
    has_control_flow,
    loop,
    maximum,
    minimum,
    op,
    rule,
    stack,
    tensor,
    where,
)

from ..common.constraints import rank
from ..common.dtypes import working_type
from ..common.positions import unraveled
from ..common.steps import check_fits
from .boxes import unsuppressed

NOISE = 1e-6  # The overlap that rounding can give to boxes that do not meet.
LEAST_AREA = 1e-14  # torchvision takes a smaller box for none.
_CORNERS = np.array([[-1, 1, 1, -1, -1], [-1, -1, 1, 1, -1]], np.float32)[..., None] / 2


@rule("mmdeploy::NMSRotated")
def nms_rotated(
    boxes: Annotated[Tensor, rank(3)],
    scores: Annotated[Tensor, rank(3)],
    *,
    iou_threshold: float,
    score_threshold: float,
) -> Tensor:
    """For each image and class, a Loop that keeps the best box and drops those that overlap it."""
    boxes, (images, classes, count) = boxes.to(working_type(boxes.dtype)).transpose(1, 2), scores.shape
    if not has_control_flow():
        return _by_all_pairs(boxes, scores, max(iou_threshold, NOISE), score_threshold)

    def suppress(index: Dim, kept: Tensor) -> Tensor:
        image, label = index // classes, index % classes
        ranked, order = op.TopK(scores[image, label], [count], outputs=2)
        fields = boxes[image]

        def keep_best(_: Dim, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            kept, queue = state
            best, rest = queue[0], queue[1:]
            overlap = rotated_overlap(fields.take(best, 1), fields.take(rest, 1))
            rest = op.Compress(rest, ~(overlap > max(iou_threshold, NOISE)), axis=0)
            return cat([kept, tensor([image, label, best], np.int64)[None]]), rest

        queue = op.Compress(order, ranked > score_threshold, axis=0)
        return loop(count, keep_best, (kept, queue), until=lambda state: state[1].shape[0] < 1, unroll=0)[0]

    return loop(images * classes, suppress, full([0, 3], 0), unroll=1)


def _by_all_pairs(boxes: Tensor, scores: Tensor, most_overlap: float, least_score: float) -> Tensor:
    """The boxes are [images, 5, n]."""
    images, classes, n = scores.shape
    check_fits(images * n * n * maximum(classes, 64), "all pairs of boxes and their corners")
    fields = boxes.transpose(0, 1)
    a, b = (x.expand(5, images, n, n).flatten(1) for x in (fields[..., None], fields[:, :, None]))
    is_over = rotated_overlap(a, b).reshape(images, 1, n, n) > most_overlap
    own, other = scores[..., None], scores[:, :, None]
    is_ahead = (own > other) | ((own == other) & (arange(n)[:, None] < arange(n)))
    kept = unsuppressed(is_over & is_ahead, scores > least_score)
    order = op.TopK(scores, [n], outputs=2)[1]
    image, label, place = op.NonZero(op.GatherElements(kept.to(np.float32), order, axis=2))
    return stack([image, label, order.flatten().take((image * classes + label) * n + place, 0)], 1)


@rule("torchvision::box_iou_rotated")
def box_iou_rotated(first: Annotated[Tensor, rank(2)], second: Annotated[Tensor, rank(2)]) -> Tensor:
    """The intersection over the union of each pair. The angles are in degrees, counter-clockwise."""
    dtype, counts = working_type(first.dtype), (first.shape[0], second.shape[0])
    in_radians = np.array([1, 1, 1, 1, -np.pi / 180], dtype)
    a, b = ((boxes.to(dtype) * in_radians).transpose(0, 1) for boxes in (first, second))
    a, b = (fields.expand(5, *counts).flatten(1) for fields in (a[:, :, None], b[:, None]))
    is_empty = minimum(a[2] * a[3], b[2] * b[3]) < LEAST_AREA
    return unraveled(where(is_empty, 0, rotated_overlap(a, b)), counts).to(np.float32)


def rotated_overlap(box: Tensor, others: Tensor) -> Tensor:
    """The intersection over the union, of a box [5] or boxes [5, n] and others [5, n].

    Seen from the box, which then is upright, the intersection is the other's outline clamped into it. Its
    area is the integral of x dy along that outline, so parallel and shared edges are no special cases.
    """
    (x0, y0, width, height, angle), (x, y, w, h, turn) = (
        [fields[i] for i in range(5)] for fields in (box, others)
    )
    centre = _rotated(x - x0, y - y0, -angle)
    corners = _rotated(w * _CORNERS[0], h * _CORNERS[1], turn - angle)
    xs, ys = centre[0] + corners[0], centre[1] + corners[1]
    low, high, enter, leave = _clamped(ys[:-1], ys[1:], height / 2)
    starts, run = xs[:-1], xs[1:] - xs[:-1]
    left, right, enter, leave = _clamped(starts + enter * run, starts + leave * run, width / 2)
    mean = left * enter + (left + right) / 2 * (leave - enter) + right * (1 - leave)
    shared = abs((mean * (high - low)).sum(0))
    return shared / (width * height + w * h - shared)


def _rotated(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    cos, sin = op.Cos(angle), op.Sin(angle)
    return x * cos - y * sin, x * sin + y * cos


def _clamped(a: Tensor, b: Tensor, limit: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The ends of a segment clamped to ±limit, and at what fractions of the way they lie."""
    first, last = (minimum(maximum(end, -limit), limit) for end in (a, b))
    length = where(a == b, 1, b - a)
    enter, leave = (minimum(maximum((end - a) / length, 0), 1) for end in (first, last))
    return first, last, enter, leave
