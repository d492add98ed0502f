import importlib.util

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import graphfix

from ...support import assert_matches, check, export, fix, operators, run
from ..cases.detection import GEOMETRY, MMCV, operands
from . import detection
from .detection import custom

few = settings(max_examples=settings().max_examples // 8)


def pairs(low, high):
    return st.tuples(*[st.integers(low, high)] * 2)


def arrays(*tensors):
    return (x.detach().numpy() for x in tensors)


@pytest.fixture(scope="module")
def torchvision():
    """Its operators. Where the package is missing, one with the same schema stands in."""
    if importlib.util.find_spec("torchvision"):
        pytest.importorskip("torchvision")
        yield torch.ops.torchvision
        return
    library = torch.library.Library("torchvision", "FRAGMENT")
    library.define(
        "deform_conv2d(Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, "
        "SymInt stride_h, SymInt stride_w, SymInt pad_h, SymInt pad_w, SymInt dilation_h, SymInt dilation_w, "
        "SymInt groups, SymInt offset_groups, bool use_mask) -> Tensor"
    )

    def deform_conv2d(x, weight, offset, mask, bias, *options):
        x, weight, offset, mask, bias = arrays(x, weight, offset, mask, bias)
        geometry = options[0:2], options[2:4], options[4:6]
        return torch.from_numpy(
            detection.deform_conv(x, weight, offset, mask if options[-1] else None, bias, *geometry)
        )

    library.impl("deform_conv2d", deform_conv2d, "CPU")
    yield torch.ops.torchvision
    library._destroy()


@few
@given(st.data(), st.sampled_from([10, 11, 16, 19]), st.sampled_from([False, True, [0]]), st.booleans())
def test_torchvision_deform_conv(torchvision, data, opset, dynamic, use_mask):
    kernel, *geometry = (data.draw(pairs(*bounds)) for bounds in [(1, 3), (1, 2), (0, 2), (1, 2)])
    groups = data.draw(st.sampled_from([1, 2])), data.draw(st.sampled_from([1, 2, 3]))

    def function(x, weight, offset, mask, bias):
        counts = x.shape[1] // weight.shape[1], offset.shape[1] // (2 * weight.shape[2] * weight.shape[3])
        mask = mask if use_mask else mask[:, 0, 0, :1] * 0
        return torchvision.deform_conv2d(x, weight, offset, mask, bias, *sum(geometry, ()), *counts, use_mask)

    other = (6, 5) if dynamic is True else (5, 6)
    inputs = [
        operands(sizes, kernel, *geometry, *groups, batch) for sizes, batch in [((5, 6), 2), (other, 1)]
    ]
    fixed = check(function, *inputs, opset=opset, dynamic=dynamic)
    assert dynamic or ("DeformConv" in operators(fixed)) == (opset >= 19)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-13), (torch.float16, 2e-3)])
@pytest.mark.parametrize("opset", [11, 17, 19])
def test_deform_conv_in_other_types(torchvision, dtype, tolerance, opset):
    inputs = tuple(x.to(dtype) for x in operands((4, 5), (2, 2), (1, 1), (0, 0), (1, 1)))
    options = 1, 1, 0, 0, 1, 1, 2, 3, True
    fixed = fix(export(lambda *xs: torchvision.deform_conv2d(*xs, *options), *inputs, opset=opset))

    def exact(*xs):  # The real kernel rounds each step to float16.
        return torchvision.deform_conv2d(*(x.double() for x in xs), *options).to(dtype)

    assert_matches(fixed, exact, *inputs, tolerance=tolerance)


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("mmcv::MMCVDeformConv2d", {"deform_groups_i": 3, "bias_i": False, "im2col_step_i": 32}),
        ("mmdeploy::MMCVDeformConv2d", {"deform_groups_i": 3, "padding_i": [1, 1, 2, 2]}),
        ("mmdeploy::MMCVDeformConv2d", {"deformable_groups_i": 3, "padding_i": [1, 1, 2, 2]}),
        ("mmcv::MMCVModulatedDeformConv2d", {"deform_groups_i": 3}),
        ("mmdeploy::MMCVModulatedDeformConv2d", {"deform_groups_i": 3}),
        ("MMCVModulatedDeformConv2d", {"deform_groups_i": 3}),
    ],
)
def test_mmcv_deform_conv(name, attributes):
    def reference(x, offset, *rest):
        mask, weight, bias = (*rest, None)[:3] if len(rest) > 1 else (None, *rest, None)
        return detection.deform_conv(x, weight, offset, mask, bias, *GEOMETRY)

    x, weight, offset, mask, bias = operands((5, 4), (3, 2), *GEOMETRY)
    rest = (mask, weight, bias)[: 2 + ("deploy" in name)] if "Modulated" in name else (weight,)
    check(custom(name, reference, **MMCV | attributes), (x, offset, *rest), opset=11, dynamic=[0])


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_standard_deform_conv_at_an_old_opset(rank):
    geometry = [(2, 1, 1)[:rank], (1, 0, 1)[:rank], (1, 2, 1)[:rank]]
    attributes = dict(zip(["strides_i", "pads_i", "dilations_i"], geometry, strict=True))
    attributes |= {"pads_i": geometry[1] * 2, "group_i": 2, "offset_group_i": 3}

    def reference(x, weight, offset, bias, mask):
        return detection.deform_conv(x, weight, offset, mask, bias, *geometry)

    x, weight, offset, mask, bias = operands((4, 4, 2)[:rank], (2,) * rank, *geometry)
    check(custom("DeformConv", reference, **attributes), (x, weight, offset, bias, mask), opset=13)


def test_deform_conv_with_its_operands_mixed_up_is_refused():
    inputs = operands((4, 4), (2, 2), (1, 1), (0, 0), (1, 1), 1, 1)
    with pytest.raises(graphfix.UnresolvedError, match="the bias must have one axis"):
        fix(export(custom("DeformConv", lambda x, *_: x), *inputs, opset=13))


def regions(count, rotated):
    """Of all sizes from nothing up, and partly outside the image."""
    corner, size = torch.rand(count, 2) * 20 - 4, torch.rand(count, 2) ** 3 * 24
    size[:1] = 0
    rest = [size, torch.randn(count, 1) * 2] if rotated else [corner + size]
    return torch.cat([torch.randint(2, (count, 1)), corner, *rest], 1)


@few
@given(st.sampled_from(["avg", "max", "rotated"]), st.sampled_from([0, 2, 3]), st.data())
def test_roi_align(kind, ratio, data):
    aligned, clockwise, dynamic = (data.draw(st.booleans()) for _ in range(3))
    rotated, opset = kind == "rotated", data.draw(st.sampled_from([10, 11, 16]))
    function = custom(
        "mmdeploy::MMCVRoIAlignRotated" if rotated else "mmcv::MMCVRoiAlign",
        lambda x, rois: detection.roi_align(
            x, rois, (2, 3), 0.5, ratio, aligned, "avg" if rotated else kind, clockwise
        ),
        output_height_i=2,
        output_width_i=3,
        spatial_scale_f=0.5,
        sampling_ratio_i=ratio,
        aligned_i=aligned,
        **{"clockwise_i": clockwise} if rotated else {"mode_s": kind},
    )
    inputs = [(torch.randn(2, 3, 7 + n % 2, 9), regions(n, rotated)) for n in (6, 11, 0)]
    fixed = fix(export(function, *inputs[0], opset=opset, dynamic=dynamic))
    for x, rois in inputs if dynamic else inputs[:1]:
        (actual,) = run(fixed, x, rois)
        np.testing.assert_allclose(actual, function(x, rois), atol=2e-5, strict=True)


@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align_with_a_scale_that_the_run_gives(opset):
    align = custom(
        "torchvision::roi_align",
        lambda x, rois, scale, *_: detection.roi_align(x, rois, (2, 3), scale, 2, True),
    )

    def function(x, rois, scale):
        return align(x, rois, scale, *map(torch.tensor, (2, 3, 2, True)))

    x, rois = torch.randn(2, 3, 8, 9), regions(6, False)
    fixed = fix(export(function, x, rois, torch.tensor(0.5), opset=opset))
    (actual,) = run(fixed, x, rois, scale := torch.tensor(0.25))
    np.testing.assert_allclose(actual, function(x, rois, scale), atol=2e-5, strict=True)


def nms(iou_threshold):
    return custom(
        "mmdeploy::NMSRotated",
        lambda boxes, scores: detection.nms_rotated(boxes, scores, iou_threshold, 0.2),
        iou_threshold_f=iou_threshold,
        score_threshold_f=0.2,
    )


@pytest.mark.parametrize(
    ("opset", "dynamic", "threshold"), [(11, True, 0.3), (11, False, 0.0), (17, True, 0.1)]
)
def test_nms_rotated(opset, dynamic, threshold):
    inputs = [
        (
            torch.rand(images, n, 5) * torch.tensor([12, 12, 8, 8, 7]) + 0.5,
            torch.rand(images, classes, n) * top,
        )
        for images, classes, n, top in [(2, 2, 25, 1), (1, 3, 40, 1), (1, 1, 4, 0.1), (1, 2, 0, 1)]
    ]
    check(nms(threshold), *inputs, opset=opset, dynamic=dynamic, tolerance=0)


def test_nms_rotated_of_equal_touching_and_nested_boxes():
    boxes = [[0, 0, 4, 2, 0], [0, 0, 4, 2, 0], [0, 0, 2, 4, np.pi / 2], [4, 0, 4, 2, 0], [0, 0, 1, 1, 0.3]]
    inputs = torch.tensor([boxes]), torch.ones(1, 1, 5)
    for threshold, kept in (0.1, [0, 3]), (0.9, [0, 3, 4]):
        assert run(fix(export(nms(threshold), *inputs, opset=11)), *inputs)[0][:, 2].tolist() == kept


@pytest.mark.parametrize("mode", range(4))
def test_corner_pool(mode):
    def reference(x):
        axis, forwards = [(2, False), (2, True), (3, False), (3, True)][mode]
        flips = () if forwards else axis
        return np.flip(np.maximum.accumulate(np.flip(x, flips), axis), flips).copy()

    function = custom("mmcv::MMCVCornerPool", reference, mode_i=mode)
    check(function, torch.randn(1, 2, 5, 6), torch.randn(2, 1, 9, 1), opset=11, dynamic=mode < 2, tolerance=0)


@pytest.mark.parametrize(("opset", "dynamic"), [(11, [0]), (16, True)])
def test_multi_scale_deformable_attention(opset, dynamic):
    def reference(value, sizes, starts, locations, weights):
        y = np.zeros((*weights.shape[:3], value.shape[3]), np.float32)
        for n, query, head, level, point in np.ndindex(*weights.shape):
            pixels = value[n, starts[level] :, head][: sizes[level].prod()]
            position = locations[n, query, head, level, point, ::-1] * sizes[level] - 0.5
            sample = detection.between(pixels.T.reshape(-1, *sizes[level]), *position)
            y[n, query, head] += sample * weights[n, query, head, level, point]
        return y.reshape(*y.shape[:2], -1)

    levels = torch.tensor([[4, 5], [2, 3]]), torch.tensor([0, 20])
    inputs = torch.randn(2, 26, 2, 3), *levels, torch.rand(2, 4, 2, 2, 3, 2), torch.rand(2, 4, 2, 2, 3)
    function = custom("mmdeploy::MMCVMultiScaleDeformableAttention", reference, im2col_step_i=64)
    check(function, inputs, opset=opset, dynamic=dynamic)
