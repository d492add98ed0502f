"""The plugins that suppress boxes and pool regions, on seeded nodes of all their attributes."""

import numpy as np
import pytest

from graphfix.testing import check_rule

from ...support import exhaustively
from . import examples, references
from .examples import Draw

MAKERS = examples.efficient_nms, examples.batched_nms, examples.mmdeploy_nms, examples.multi_level_roi_align
OPSETS = 11, 17, 13, 23, 12, 28, 16


def check(node, opset, **options):
    given = {"attributes": node.attributes, "reference": node.reference, "outputs": node.outputs}
    return check_rule(node.operator, *node.examples, **given, opsets=[opset], **options)[opset]


def free_axes(node):
    """The images, the boxes and the sizes of feature maps."""
    if node.outputs > 1:
        return {position: [0, 1] for position in range(3)}
    return {0: [0], **{position: [0, 2, 3] for position in range(1, 4)}}


@pytest.mark.parametrize("seed", [*range(3), *map(exhaustively, range(3, 60))])
@pytest.mark.parametrize("make", MAKERS)
def test_matches_the_reference(make, seed):
    node = make(seed)
    check(node, OPSETS[seed % len(OPSETS)], dynamic=seed % 4 == 3 or free_axes(node))


@pytest.mark.parametrize("seed", [4, *map(exhaustively, range(5, 12))])
@pytest.mark.parametrize("make", MAKERS)
def test_float16(make, seed):
    check(make(seed, np.dtype("e"), examples.SIZES[:1]), OPSETS[seed % len(OPSETS)], dynamic=False)


@pytest.mark.parametrize("make", MAKERS)
def test_a_static_model_without_boxes(make):
    check(make(0, sizes=[(2, 0)]), 13, dynamic=False)


def test_efficient_nms_looks_at_5000_scores():
    boxes = np.tile(np.float32([0, 0, 1, 1]), (1, 2600, 1))
    boxes[0, 2499:] += np.arange(1, 102)[:, None] * 2
    scores = np.linspace(1, 0.5, 5200, dtype=np.float32).reshape(1, 2600, 2)
    attributes = {"score_threshold": 0.25, "iou_threshold": 0.5, "max_output_boxes": 10}
    assert references.efficient_nms(boxes, scores, **attributes)[0] == 4
    node = examples.Node("EfficientNMS_TRT", attributes, [[boxes, scores]], references.efficient_nms, 4)
    check(node, 13, dynamic=False)


@pytest.mark.parametrize("make", MAKERS[:3])
def test_a_score_that_is_nan_never_passes(make):
    node = make(1, sizes=examples.SIZES[:1])
    node.examples[0][1][:, ::3] = np.nan
    check(node, 17, dynamic=False)


def _boxes_and_scores():
    draw = Draw(0)
    return [[draw.boxes(n) * 4 + np.float32([0, 0, 2, 2]), draw.floats(n)] for n in (30, 1, 0)]


@pytest.mark.parametrize(("offset", "opset"), [(0, 11), (1, 23)])
def test_mmcv_nms(offset, opset):
    attributes = {"iou_threshold": 0.25, "offset": offset}
    check(
        examples.Node("mmcv::NonMaxSuppression", attributes, _boxes_and_scores(), references.mmcv_nms), opset
    )


@pytest.mark.parametrize(("method", "opset"), [exhaustively(0, 11), (1, 23), (2, 13)])
def test_soft_nms(method, opset):
    attributes = {
        "iou_threshold": 0.25,
        "sigma": 0.5,
        "min_score": 0.1,
        "method": method,
        "offset": method % 2,
    }
    name = "mmcv::SoftNonMaxSuppression"
    check(examples.Node(name, attributes, _boxes_and_scores(), references.soft_nms, 2), opset)
