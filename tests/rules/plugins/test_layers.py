"""The plugins that are layers, against PyTorch's or onnxruntime's kernel where one has the same meaning."""

import numpy as np
import onnx
import pytest
import torch
from torch.nn import functional

from graphfix.testing import check_rule

from ...support import exhaustively, run
from . import references
from .examples import Draw

pytestmark = pytest.mark.parametrize(
    ("opset", "dtype"),
    [(11, "f"), (23, "e"), exhaustively(16, "f"), exhaustively(28, "f"), exhaustively(12, "e")],
)


def in_pytorch(function):
    """Computed in float32, and rounded once."""

    def reference(*arrays, **attributes):
        y = function(*(torch.from_numpy(x).float() for x in arrays), **attributes)
        ys = y if isinstance(y, tuple) else [y]
        return [y.numpy().astype(arrays[0].dtype) if y.is_floating_point() else y.numpy() for y in ys]

    return reference


@pytest.fixture
def check(opset):
    def checked(operator, reference, *examples, outputs=1, dynamic=True, constants=(), **attributes):
        options = {"outputs": outputs, "dynamic": dynamic, "constants": constants, "opsets": [opset]}
        return check_rule(operator, *examples, attributes=attributes, reference=reference, **options)[opset]

    return checked


@pytest.fixture
def rand(dtype):
    draw = Draw(0)
    return lambda *shape: draw.floats(*shape, low=-1).astype(dtype)


def test_instance_norms(check, rand):
    @in_pytorch
    def reference(x, *given, epsilon, scales=(), bias=(), relu=0, alpha=0, **_):
        scales, bias = given or (torch.tensor(scales).flatten(), torch.tensor(bias))
        y = functional.instance_norm(x, weight=scales, bias=bias, eps=epsilon)
        return functional.leaky_relu(y, alpha) if relu else y

    examples, weights = [[rand(2, 3, 4, 5)], [rand(1, 3, 6, 2)], [rand(1, 3, 2, 3, 2)]], [rand(3), rand(3)]
    given = {"epsilon": 0.01, "bias": [0.5, 0.0, -1.0]}
    check("InstanceNormalization_TRT", reference, *examples, scales=[1.0, 2.0, -3.0], **given)
    given |= {"scales": np.float32([1, 2, 3]), "relu": 1, "alpha": 0.2, "plugin_version": "3"}
    check("TRT::InstanceNormalization_TRT", reference, examples[0], **given)
    examples = [[rand(2, 3, n), *weights] for n in (7, 20)]
    check("mmdeploy::TRTInstanceNormalization", reference, *examples, constants=[1, 2], epsilon=0.001)


@pytest.mark.parametrize(("scales", "aligned"), [([2.0, 3.0], 0), ([4.0, 1.0], 1)])
def test_bicubic(check, rand, scales, aligned):
    @in_pytorch
    def reference(x, scale_factor, align_corners):
        return functional.interpolate(x, None, scale_factor, "bicubic", bool(align_corners))

    examples = [rand(2, 3, 4, 5)], [rand(1, 1, 1, 2)]
    check("mmdeploy::TRTBicubicInterpolate", reference, *examples, scale_factor=scales, align_corners=aligned)


@pytest.mark.parametrize(("size", "groups", "scale"), [(5, 1, 2), (3, 2, 3), exhaustively(1, 4, 1)])
def test_carafe(check, rand, size, groups, scale):
    sizes = (2, 4, 3), (1, 1, 6)
    examples = [[rand(n, 4, h, w), rand(n, groups * size**2, h * scale, w * scale)] for n, h, w in sizes]
    options = {"kernel_size": size, "group_size": groups, "scale_factor": float(scale)}
    check("mmcv::MMCVCARAFE", references.carafe, *examples, **options)


@pytest.mark.parametrize(
    ("mode", "ratio", "aligned"),
    [(0, 0, 1), (1, 2, 0), *(exhaustively(mode, 2 * n, aligned) for mode, n, aligned in np.ndindex(2, 2, 2))],
)
def test_roi_align(check, rand, mode, ratio, aligned):
    """The plugin is a port of onnxruntime's RoiAlign."""

    def reference(x, rois, indices, mode, coordinate_transformation_mode, **rest):
        rest["coordinate_transformation_mode"] = ["output_half_pixel", "half_pixel"][aligned]
        model = onnx.parser.parse_model(
            '<ir_version: 8, opset_import: ["": 16]>'
            "g (float[N,C,H,W] x, float[R,4] r, int64[R] i) => (float[R,C,2,3] y) { y = RoiAlign(x, r, i) }"
        )
        rest["mode"] = ["max", "avg"][mode]
        model.graph.node[0].attribute.extend(onnx.helper.make_attribute(*item) for item in rest.items())
        return run(model, x.astype("f"), rois.astype("f"), indices.astype("q"))[0].astype(x.dtype)

    def example(images, n):
        starts, sizes = rand(n, 2) * 9 + 6, rand(n, 2) ** 2 * 14
        sizes[:1] = 0
        return [rand(images, 2, 7, 9), np.hstack([starts, starts + sizes]), np.arange(n, dtype="i") % images]

    options = {"output_height": 2, "output_width": 3, "sampling_ratio": ratio, "spatial_scale": 0.5}
    options |= {"mode": mode, "coordinate_transformation_mode": aligned}
    check("ROIAlign_TRT", reference, example(2, 12), example(1, 3), example(1, 0), **options)


def test_deformable_attention(check, rand):
    def example(batch, queries, sizes):
        areas = np.prod(sizes, 1)
        levels = np.int32(sizes), np.int32(areas.cumsum() - areas)
        points = batch, queries, 2, len(sizes), 3
        return [rand(batch, areas.sum(), 2, 4), *levels, rand(*points, 2) * 0.75 + 0.5, rand(*points)]

    examples = example(2, 4, [[4, 50], [2, 3]]), example(1, 3, [[3, 3], [2, 1], [1, 1]])
    check(
        "MultiscaleDeformableAttnPlugin_TRT", references.deformable_attention, *examples, plugin_version="2"
    )


def test_attention_with_weights(check, rand):
    @in_pytorch
    def reference(query, key, value, *mask):
        identity = torch.eye(key.shape[1])[None]
        return tuple(functional.scaled_dot_product_attention(query, key, x, *mask) for x in (value, identity))

    inputs = [rand(2, 3, 4), rand(2, 5, 4), rand(2, 5, 4)]
    examples = inputs, [*inputs, rand(3, 5)], [*inputs, rand(2, 1, 5)]
    check("mmdeploy::ScaledDotProductAttentionTRT", reference, *examples, outputs=2)


def test_gather_topk(check, rand):
    def reference(x, indices):
        spread = indices.reshape(*indices.shape, *[1] * (x.ndim - indices.ndim))
        return np.take_along_axis(x, spread, indices.ndim - 1)

    random = np.random.default_rng(0)
    shapes = [
        ((2, 5, 4), (2, 3)),
        ((1, 6, 2), (1, 0)),
        ((2, 5), (2, 7)),
        ((2, 3, 5, 2), (2, 3, 4)),
        ((5, 2), (3,)),
    ]
    examples = [[rand(*shape), random.integers(5, size=picks, dtype="i")] for shape, picks in shapes]
    check("mmdeploy::GatherTopk", reference, *examples)


def test_grid_priors(check, rand):
    examples = [[rand(3, 4), np.zeros(h, "q"), np.zeros(w, "q")] for h, w in [(2, 3), (5, 1), (0, 2)]]
    check("mmdeploy::GridPriorsTRT", references.grid_priors, *examples, stride_h=8, stride_w=16)


@pytest.mark.parametrize(("name", "dim"), [("cummax", 0), ("cummin", -1)])
def test_running_extremes(check, rand, name, dim):
    examples = [(rand(5, 6) * 3).round()], [rand(1, 9)]
    check(f"mmcv::{name}", in_pytorch(getattr(torch, name)), *examples, outputs=2, dynamic=not dim, dim=dim)


def test_mark(check, rand):
    labels = {
        "dtype": 1,
        "shape": [2, 3],
        "func": "forward",
        "func_id": 0,
        "type": "input",
        "name": "x",
        "id": 0,
    }
    model = check("mmdeploy::Mark", lambda x, **_: x, [rand(2, 3)], [rand(4, 1)], **labels, level=2)
    assert [node.op_type for node in model.graph.node] == ["Identity"]
