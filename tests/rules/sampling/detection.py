"""Plain references for torchvision's and mmcv's operators, and a way to export their nodes."""

import itertools
import math

import numpy as np
import torch


def custom(name, reference, **attributes):
    """A function that computes `reference`, and exports as one node with its tensors as inputs."""

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *tensors):
            return torch.from_numpy(reference(*(x.detach().numpy() for x in tensors)))

        @staticmethod
        def symbolic(g, *tensors):
            return g.op(name, *tensors, **attributes)

    return Function.apply


def between(image, *position):
    """The channels at a point, by the tent function. Pixels outside the image are zero."""
    for coordinate in reversed(position):
        image = image @ np.maximum(1 - abs(np.arange(image.shape[-1]) - coordinate), 0)
    return image


def deform_conv(x, weight, offset, mask, bias, stride, padding, dilation):
    (batch, channels, *_), (filters, depth, *kernel), counts = x.shape, weight.shape, offset.shape[2:]
    offset = offset.reshape(batch, -1, *kernel, len(kernel), *counts)
    mask = np.ones((batch, offset.shape[1], *kernel, *counts)) if mask is None else mask
    mask = mask.reshape(batch, -1, *kernel, *counts)
    y = np.zeros((batch, filters, *counts))
    for n, place, tap in itertools.product(range(batch), np.ndindex(*counts), np.ndindex(*kernel)):
        base = np.multiply(place, stride) - padding + np.multiply(tap, dilation)
        column = np.concatenate(
            [
                between(planes, *base + offset[n, g, *tap, :, *place]) * mask[n, g, *tap, *place]
                for g, planes in enumerate(np.split(x[n], offset.shape[1]))
            ]
        )
        by_filter = column.reshape(-1, depth).repeat(filters * depth // channels, 0)
        y[n, :, *place] += (weight[:, :, *tap] * by_filter).sum(1)
    return (y if bias is None else y + bias.reshape(-1, *[1] * len(kernel))).astype(x.dtype)


def roi_align(x, rois, bins, scale, ratio, aligned, mode="avg", clockwise=False):
    """Of rows [image, left, top, right, bottom], or [image, x, y, width, height, angle]."""
    y, limits = np.zeros((len(rois), x.shape[1], *bins), x.dtype), np.array(x.shape[:1:-1])
    for index, (image, *box) in enumerate(rois.astype(np.float64)):
        first, second = np.array(box[:2]) * scale - aligned / 2, np.array(box[2:4]) * scale
        size = second if box[4:] else second - aligned / 2 - first
        size = size if aligned else np.maximum(size, 1)
        centre, angle = (first, -box[4] if clockwise else box[4]) if box[4:] else (first + size / 2, 0)
        turn = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        grid = np.array([ratio] * 2) if ratio > 0 else np.ceil(size / bins[::-1]).astype(int)
        for row, column in np.ndindex(*bins):
            values = []
            for sample in np.ndindex(*grid):
                point = centre + turn @ (
                    ((column, row) + np.add(sample, 0.5) / grid) / bins[::-1] * size - size / 2
                )
                inside = (point >= -1).all() and (point <= limits).all()
                values.append(between(x[int(image)], *np.clip(point, 0, limits - 1)[::-1]) * inside)
            average = sum(values) / max(len(values), 1)
            y[index, :, row, column] = average if mode == "avg" else np.max(values, 0) if values else -10000
    return y


def nms_rotated(boxes, scores, iou_threshold, score_threshold):
    rows = []
    for image, label in np.ndindex(*scores.shape[:2]):
        kept, ranks = [], scores[image, label]
        for index in np.argsort(-ranks, kind="stable"):
            overlaps = (_overlap(*boxes[image, [index, other]].astype(np.float64)) for other in kept)
            if ranks[index] > score_threshold and all(overlap <= iou_threshold for overlap in overlaps):
                kept.append(index)
        rows += [(image, label, index) for index in kept]
    return np.array(rows, np.int64).reshape(-1, 3)


def _overlap(a, b):
    """By clipping one outline with each edge of the other. Points are complex numbers."""
    polygon, window = (
        [complex(x, y) + complex(i * w, j * h) / 2 * np.exp(1j * angle) for i, j in _CORNERS]
        for x, y, w, h, angle in (a, b)
    )
    for start, end in _edges(window):
        clipped = []
        for p, q in _edges(polygon):
            side_p, side_q = (((z - start) * (end - start).conjugate()).imag for z in (p, q))
            clipped += [p] * bool(side_p >= 0)
            if side_p * side_q < 0:
                clipped.append(p + (q - p) * side_p / (side_p - side_q))
        polygon = clipped
    shared = sum((p.conjugate() * q).imag for p, q in _edges(polygon)) / 2
    return shared / (a[2] * a[3] + b[2] * b[3] - shared)


_CORNERS = [(-1, -1), (1, -1), (1, 1), (-1, 1)]


def _edges(points):
    return zip(points, points[1:] + points[:1], strict=True)
