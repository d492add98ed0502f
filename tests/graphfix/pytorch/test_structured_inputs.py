"""Generated inputs keep boxes, masks, probabilities and indices what they are."""

import pytest
import torch

import graphfix
from graphfix import MismatchError
from graphfix.language import Tensor, op, rule

IMAGES = torch.randn(2, 3, 10, 10)
REGIONS = torch.tensor([[0, 1, 1, 7, 8], [1, 0.5, 2, 9, 6.5], [1, 3, 3, 5, 9]])
BOXES, SCORES = REGIONS[:, 1:].contiguous(), torch.tensor([0.9, 0.3, 0.5])


def are_boxes(boxes, _):
    return (boxes[:, 2:] >= boxes[:, :2]).all()


def are_regions(regions, images):
    return are_boxes(regions[:, 1:], None) and set(regions[:, 0].tolist()) <= set(range(len(images)))


@pytest.mark.parametrize(
    ("condition", "example"),
    [
        (are_boxes, BOXES),
        (are_regions, REGIONS),
        (lambda x, _: ((x == 0) | (x == 1)).all(), torch.ones(4, 4).tril()),
        (lambda x, _: torch.allclose(x.sum(1), torch.ones(())), torch.randn(3, 9).softmax(1)),
        (lambda x, _: (x.diff() >= 0).all(), torch.tensor([0.1, 0.5, 2, 3])),
    ],
)
def test_fresh_floats_keep_their_meaning(condition, example):
    seen = []

    def model(x, images):
        seen.extend([] if torch.jit.is_tracing() else [(x, images)])
        return x * images.sum()

    graphfix.export(model, (example, IMAGES), dynamic_axes={"x": [0], "images": [0]})
    assert all(condition(*inputs) for inputs in seen)
    assert any(x.shape == example.shape and not x.equal(example) for x, _ in seen)
    assert {len(images) for _, images in seen} == {1, 2, 3}


def test_indices_stay_inside_an_axis_that_shrinks():
    @rule("aten::rot90")
    def doubled_if_alone(x: Tensor, k: int, dims: list[int]):
        return x.flip(0, 1) * (1 + (x.shape[0] == 1).to(x.dtype))

    with pytest.raises(MismatchError, match="an axis of 1"):
        graphfix.export(
            lambda x, rows: torch.rot90(x, 2)[rows],
            (torch.randn(5, 3), torch.tensor([4, 2])),
            dynamic_axes={"x": [0]},
            rules=doubled_if_alone,
        )


@pytest.mark.parametrize("name", ["nms", "roi_pool", "roi_align"])
def test_torchvision_takes_its_boxes_as_inputs(name):
    ops = pytest.importorskip("torchvision.ops")
    models = {
        "nms": (lambda x, y: ops.nms(x, y, 0.3), (BOXES, SCORES)),
        "roi_pool": (lambda x, y: ops.roi_pool(x, y, (3, 2)), (IMAGES, REGIONS)),
        "roi_align": (lambda x, y: ops.roi_align(x, y, (3, 2), 0.8, 2), (IMAGES, REGIONS)),
    }
    axes = {"x": {0: "boxes" if name == "nms" else "batch"}, "y": {0: "boxes"}}
    graphfix.export(*models[name], dynamic_axes=axes, strict=True)


def test_a_batch_index_does_not_excuse_a_wrong_roi_align():
    ops = pytest.importorskip("torchvision.ops")

    @rule("torchvision::roi_align")
    def unaligned(x: Tensor, regions: Tensor, scale: float, height: int, width: int, *options: object):
        sizes = {"output_height": height, "output_width": width, "spatial_scale": scale}
        boxes, batch = regions[:, 1:], regions[:, 0].to("int64")
        return op.RoiAlign(x, boxes, batch, coordinate_transformation_mode="output_half_pixel", **sizes)

    with pytest.raises(MismatchError, match="on the example"):
        graphfix.export(
            lambda x: ops.roi_align(x, REGIONS, (3, 2), 0.8, aligned=True), IMAGES, opset=13, rules=unaligned
        )
