"""Seeded nodes of the plugins: the operator, its attributes, and inputs of several sizes."""

from typing import NamedTuple

import numpy as np

from . import references

SIZES = (2, 24), (3, 9), (1, 1), (2, 0)
"""Images, and boxes in each."""


class Node(NamedTuple):
    operator: str
    attributes: dict
    examples: list
    reference: object
    outputs: int = 1


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def one(self, *options):
        return options[self.random.integers(len(options))]

    def floats(self, *shape, low=0, high=1):
        return self.random.uniform(low, high, shape).astype(np.float32)

    def boxes(self, *shape):
        """On a coarse grid, so that overlaps equal the threshold. Some are empty, or the wrong way round."""
        starts = self.random.integers(-2, 6, (*shape, 2))
        return np.concatenate([starts, starts + self.random.integers(-1, 8, (*shape, 2))], -1).astype("f") / 4

    def scores(self, *shape):
        """Many are equal, to one another and to the threshold."""
        return self.random.integers(1, 17, shape).astype(np.float32) / 16


def efficient_nms(seed, dtype=np.float32, sizes=SIZES):
    draw = Draw(seed)
    classes, coding, has_anchors, is_logit = draw.one(1, 3), draw.one(0, 1), draw.one(0, 1), draw.one(0, 1)
    kinds, is_shared, tail = draw.one((), (1,), (classes,)), draw.one(0, 1), draw.one((), (1,))
    attributes = {
        "score_threshold": draw.one(0.25, 0.5, 0.875),
        "iou_threshold": draw.one(0.125, 0.25, 0.5, 1.0, 1.5),
        "max_output_boxes": draw.one(1, 6, 40),
        "background_class": draw.one(-1, 0, 2),
        "score_activation": is_logit,
        "class_agnostic": draw.one(0, 1),
        "box_coding": coding,
        **draw.one({}, {"plugin_version": "1", "plugin_namespace": ""}),
    }
    examples = []
    for images, n in sizes:
        scores = draw.scores(images, n, classes, *tail)
        inputs = [draw.boxes(images, n, *kinds), scores * 8 - 4 if is_logit else scores]
        inputs += [draw.boxes(1 if is_shared else images, n)] * has_anchors
        examples.append([x.astype(dtype) for x in inputs])
    domain = draw.one("", "TRT::", "trt.plugins::")
    return Node(f"{domain}EfficientNMS_TRT", attributes, examples, references.efficient_nms, 4)


def batched_nms(seed, dtype=np.float32, sizes=SIZES):
    draw = Draw(seed)
    classes, is_shared, tail, scale = draw.one(1, 3), draw.one(0, 1), draw.one((), (1,)), draw.one(1, 4)
    entrants = draw.one(5, 12, 50)
    attributes = {
        "shareLocation": is_shared,
        "backgroundLabelId": draw.one(-1, -1, 0, 2),
        "numClasses": classes,
        "topK": entrants,
        "keepTopK": draw.one(3, entrants),
        "scoreThreshold": draw.one(0.0, 0.25, 0.875),
        "iouThreshold": draw.one(0.0, 0.25, 0.5, 1.0),
        "isNormalized": seed % 2,
        "clipBoxes": draw.one(0, 1),
        **draw.one({}, {"caffeSemantics": 0, "scoreBits": 16, "plugin_version": "1"}),
    }
    kinds = 1 if is_shared else classes
    examples = [
        [(draw.boxes(b, n, kinds) * scale).astype(dtype), draw.scores(b, n, classes, *tail).astype(dtype)]
        for b, n in sizes
    ]
    name, reference = draw.one(
        ("BatchedNMS_TRT", references.batched_nms),
        ("TRT::BatchedNMSDynamic_TRT", references.batched_nms_dynamic),
    )
    return Node(name, attributes, examples, reference, 4)


def mmdeploy_nms(seed, dtype=np.float32, sizes=SIZES):
    draw, is_rotated = Draw(seed), seed % 3 == 2
    classes, has_index = draw.one(1, 3), draw.one(0, 1) and not is_rotated
    attributes = {
        "num_classes": classes,
        "background_label_id": draw.one(-1, -1, 0),
        "iou_threshold": draw.one(0.125, 0.25, 0.5),
        "score_threshold": draw.one(0.0, 0.25, 0.875),
        "topk": draw.one(-1, 9, 50),
        "keep_topk": draw.one(3, 9),
        "is_normalized": draw.one(0, 1),
        "clip_boxes": draw.one(0, 0, 1),
        **({"return_index": 1} if has_index else {}),
    }

    def boxes(*shape):
        return (
            draw.floats(*shape, 5, high=3) * (draw.floats(*shape, 5) > 0.02)
            if is_rotated
            else draw.boxes(*shape)
        )

    kinds = draw.one(1, classes)
    examples = [
        [boxes(b, n, kinds).astype(dtype), draw.scores(b, n, classes).astype(dtype)] for b, n in sizes
    ]
    name = "mmdeploy::TRTBatchedRotatedNMS" if is_rotated else "mmdeploy::TRTBatchedNMS"
    return Node(name, attributes, examples, references.mmdeploy_nms, 2 + has_index)


def multi_level_roi_align(seed, dtype=np.float32, sizes=SIZES):
    draw, is_rotated = Draw(seed), seed % 3 == 2
    strides = draw.one([2.0, 4.0, 8.0], [2.0, 4.0], [4.0])
    attributes = {
        "output_height": 2,
        "output_width": 3,
        "sampling_ratio": draw.one(0, 2),
        "roi_scale_factor": draw.one(-1.0, 1.0, 1.5),
        "finest_scale": 4,
        "featmap_strides": strides,
        "aligned": draw.one(0, 1),
        **(
            {"clockwise": draw.one(0, 1)} if is_rotated else {"pool_mode": int(seed % 3 == 0 or dtype == "e")}
        ),
    }
    examples = []
    for images, n in sizes:
        first, size = draw.floats(n, 2, low=-4, high=24), draw.floats(n, 2, low=-1, high=24)
        first[:1], size[:1] = 3, 0
        rest = [size, draw.floats(n, 1, low=-3, high=3)] if is_rotated else [first + size]
        rois = np.concatenate([draw.random.integers(images, size=(n, 1)), first, *rest], 1)
        levels = [draw.floats(images, 2, int(32 / s), int(40 / s) + images, low=-1) for s in strides]
        examples.append([x.astype(dtype) for x in (rois, *levels)])
    name = f"mmdeploy::MMCVMultiLevel{'Rotated' * is_rotated}RoiAlign"
    return Node(name, attributes, examples, references.multi_level_roi_align)
