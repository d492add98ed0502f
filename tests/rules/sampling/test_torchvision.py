"""torchvision's operators, against its own kernels."""

import pytest
import torch
from torch import nn

import graphfix

from ...graphfix.pytorch.support import assert_same
from ...support import operators
from ..cases.detection import GEOMETRY, operands

ops = pytest.importorskip("torchvision.ops")

T, rand = torch.tensor, torch.randn


def boxes(count, reach=12):
    corners = torch.rand(count, 2) * reach
    return torch.cat([corners, corners + torch.rand(count, 2) * reach], 1)


def odd_boxes(count):
    """Whole numbers and halves make ties. Some are empty, reversed or outside the image."""
    return torch.randint(-6, 40, (count, 4)) / 2


def regions(corners, images):
    return torch.cat([torch.randint(images, (len(corners), 1)), corners], 1)


def compare(function, traced, *others, axes, **options):
    model = graphfix.export(function, traced, dynamic_axes=axes, **options)
    for inputs in (traced, *others):
        assert_same(model, function, *inputs)
    return operators(model)


@pytest.mark.parametrize(
    ("threshold", "dtype", "opset"),
    [
        (0.3, torch.float32, 10),
        (0.1, torch.float32, 17),
        (0.0, torch.float32, 22),
        (0.25, torch.float64, 13),
        (-0.5, torch.float32, 17),
    ],
)
def test_nms(threshold, dtype, opset):
    cases = [
        (boxes(9), torch.rand(9)),
        (boxes(60), rand(60) - 3),
        (odd_boxes(300), torch.randint(-2, 3, (300,))),
        (T([[0, 0, 10, 1], [0, 0, 3, 1], [0, 0, 1, 1]]), T([3, 2, 1])),
        (boxes(4, 1) + T([0, 0, 9, 9]), T([0, torch.nan, -torch.inf, 1])),
        (boxes(1), T([-torch.inf])),
        (boxes(0), rand(0)),
    ]
    cases = [tuple(x.to(dtype) for x in case) for case in cases]
    found = compare(lambda x, y: ops.nms(x, y, threshold), *cases, axes={"x": [0], "y": [0]}, opset=opset)
    assert found["NonMaxSuppression"] == (dtype == torch.float32 and threshold >= 0)


def test_batched_nms():
    cases = [(boxes(n), rand(n), torch.randint(3, (n,))) for n in (9, 80, 0)]
    compare(lambda x, y, z: ops.batched_nms(x, y, z, 0.2), *cases, axes={name: [0] for name in "xyz"})


POOLS = {
    "roi_align": lambda x, y: ops.roi_align(x, y, (3, 2), 0.75),
    "roi_align, sampled": lambda x, y: ops.roi_align(x, y, (3, 2), 0.8, 2),
    "roi_align, aligned": lambda x, y: ops.roi_align(x, y, (3, 2), 0.5, aligned=True),
    "roi_align, aligned and sampled": lambda x, y: ops.roi_align(x, y, (3, 2), 0.75, 3, aligned=True),
    "roi_pool": lambda x, y: ops.roi_pool(x, y, (3, 2), 0.5),
    "ps_roi_align": lambda x, y: ops.ps_roi_align(x, y, (3, 2), 0.5),
    "ps_roi_align, sampled": lambda x, y: ops.ps_roi_align(x, y, (3, 2), 0.75, 2),
    "ps_roi_pool": lambda x, y: ops.ps_roi_pool(x, y, (3, 2), 0.5),
}


@pytest.mark.parametrize(
    ("dtype", "opset"), [(torch.float32, 10), (torch.float32, 17), (torch.float32, 22), (torch.float64, 16)]
)
@pytest.mark.parametrize("name", POOLS)
def test_pools_of_regions(name, dtype, opset):
    odd = odd_boxes(200)
    if name == "roi_align, aligned":  # torchvision's kernel fails on a reversed box.
        odd[:, 2:] = odd[:, 2:].maximum(odd[:, :2])
    cases = [
        (rand(2, 12, 9, 11), regions(boxes(5), 2)),
        (rand(3, 12, 14, 7), regions(odd, 3)),
        (rand(1, 12, 4, 4), regions(boxes(0), 1)),
    ]
    cases = [tuple(x.to(dtype) for x in case) for case in cases]
    found = compare(POOLS[name], *cases, axes={"x": [0, 2, 3], "y": [0]}, opset=opset)
    if name.startswith("roi") and opset == 17:
        assert found["RoiAlign"] + found["MaxRoiPool"] == 1


@pytest.mark.parametrize("opset", [11, 19])
def test_deform_conv2d(opset):
    def function(x, weight, offset, mask, bias):
        plain = ops.deform_conv2d(x, offset, weight, None, *GEOMETRY)
        return plain, ops.deform_conv2d(x, offset, weight, bias, *GEOMETRY, mask)

    cases = [operands(sizes, (3, 2), *GEOMETRY, batch=batch) for sizes, batch in [((5, 6), 2), ((8, 5), 1)]]
    axes = {name: [0, 2, 3] for name in ("x", "offset", "mask")}
    compare(function, *cases, axes=axes, opset=opset, verify=False)


def test_the_arithmetic_of_boxes():
    def function(x, y):
        kinds = ops.box_iou, ops.generalized_box_iou, ops.distance_box_iou, ops.complete_box_iou
        return (
            *(overlap(x, y) for overlap in kinds),
            ops.box_area(x),
            ops.box_convert(x, "xyxy", "cxcywh"),
            ops.clip_boxes_to_image(x, (9, 14)),
            ops.remove_small_boxes(x, 3),
        )

    compare(function, (boxes(5), boxes(3)), (boxes(9), boxes(1)), axes={"x": [0], "y": [0]})


@pytest.mark.skipif(not hasattr(torch.ops.torchvision, "box_iou_rotated"), reason="this torchvision lacks it")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_overlap_of_rotated_boxes(dtype):
    def turned(count):
        return (
            (torch.rand(count, 5) * T([9, 9, 8, 8, 360]))
            .index_fill(0, torch.arange(count)[3::4], 0)
            .to(dtype)
        )

    cases = [(turned(n), turned(m)) for n, m in [(3, 2), (20, 9), (0, 3)]]
    compare(lambda x, y: ops.box_iou(x, y, "cxcywhr"), *cases, axes={"x": [0], "y": [0]}, opset=11)


def test_multi_scale_roi_align():
    pool = ops.MultiScaleRoIAlign(["fine", "coarse"], 2, 2, canonical_scale=16, canonical_level=2)

    def function(fine, coarse, x):
        return pool({"fine": fine, "coarse": coarse}, [x], [(32, 32)])

    cases = [(rand(1, 2, 16, 16), rand(1, 2, 8, 8), x) for x in (boxes(9, 30), boxes(3, 2), boxes(0))]
    compare(function, *cases, axes={"x": [0]})


@pytest.mark.slow_model
@pytest.mark.parametrize("kind", ["MaskRCNN", "RetinaNet"])
def test_a_detector(kind):
    detection = pytest.importorskip("torchvision.models.detection")
    body = nn.Sequential(nn.Conv2d(3, 4, 4, 4), nn.Conv2d(4, 8, 2, 2))
    backbone = detection.backbone_utils.BackboneWithFPN(body, {"0": "0", "1": "1"}, [4, 8], 8)
    anchors = detection.anchor_utils.AnchorGenerator([[8], [16], [32]], [[1.0, 2.0]] * 3)
    options = {
        "MaskRCNN": {
            "rpn_anchor_generator": anchors,
            "rpn_post_nms_top_n_test": 20,
            "box_detections_per_img": 5,
        },
        "RetinaNet": {"anchor_generator": anchors, "score_thresh": 0.01, "detections_per_img": 5},
    }
    network = getattr(detection, kind)(backbone, 3, min_size=64, max_size=96, **options[kind]).eval()
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):  # With their own weights, the scores all but tie.
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    images = [(torch.rand(3, *sizes),) for sizes in [(60, 80), (70, 50), (100, 120)]]
    compare(lambda x: network([x])[0], *images, axes={"x": [1, 2]})
