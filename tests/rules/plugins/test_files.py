"""The plugins as real files hold them, and in OpenVINO."""

import importlib.util

import numpy as np
import onnx
import pytest
import torch

import graphfix
from graphfix.runtimes import Runtime

from ...support import dims, exhaustively, export, fix, operators, run
from . import references
from .examples import Draw
from .test_detections import MAKERS, check, free_axes

YOLO = {"score_threshold": 0.25, "iou_threshold": 0.45, "max_output_boxes": 10, "box_coding": 1}
NMS = "<score_threshold = 0.25, iou_threshold = 0.45, max_output_boxes = 10, box_coding = 1>"


def bare(text):
    """Without an import for the plugin's domain."""
    return onnx.parser.parse_model(f'<ir_version: 7, opset_import: ["": 12]> {text}')


def assert_same(actual, expected):
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=2e-5, strict=True)


@pytest.mark.parametrize(
    ("domain", "declared"), [("", "nothing"), ("TRT.", "types"), ("trt.plugins.", "wrongly")]
)
def test_outputs_are_declared_anew(domain, declared):
    outputs = "float[N] n, float[1,100,4] b, float16[-1,10] s, float[1,10,1] c"
    model = bare(
        f"g (float[N,20,4] x, float[N,20,3] p) => ({outputs}) {{"
        f"n, b, s, c = {domain}EfficientNMS_TRT {NMS} (x, p) }}"
    )
    for output in model.graph.output:
        if declared == "nothing":
            output.ClearField("type")
        elif declared == "types":
            output.type.tensor_type.ClearField("shape")
    fixed = fix(model)
    assert [dims(output) for output in fixed.graph.output] == [["N", 1], ["N", 10, 4], ["N", 10], ["N", 10]]
    assert [entry.domain for entry in fixed.opset_import] == [""]
    inputs = Draw(0).floats(3, 20, 4), Draw(1).floats(3, 20, 3)
    assert_same(run(fixed, *inputs), references.efficient_nms(*inputs, **YOLO))


def exported(name, traced, function, *inputs, **attributes):
    """As the producers export a plugin: its `forward` gives only the types and shapes."""

    class Plugin(torch.autograd.Function):
        forward = staticmethod(lambda ctx, *_: traced)
        symbolic = staticmethod(lambda g, *xs: g.op(name, *xs, **attributes, outputs=len(traced)))

    def model(*xs):
        return function(Plugin.apply, *xs)

    dialect = torch.onnx.OperatorExportTypes.ONNX
    return export(model, *map(torch.from_numpy, inputs), opset=11, dynamic=[0, 1], dialect=dialect)


def test_the_end_of_a_yolo():
    def head(nms, x):
        return nms(x[..., :4], x[..., 5:] * x[..., 4:5])

    traced = torch.ones(1, 1).int(), torch.ones(1, 10, 4), torch.ones(1, 10), torch.ones(1, 10).int()
    attributes = {f"{name}_{type(value).__name__[0]}": value for name, value in YOLO.items()}
    attributes |= {"background_class_i": (-1,), "box_coding_i": (1,)}  # As YOLOv7 and its heirs write them.
    fixed = fix(exported("TRT::EfficientNMS_TRT", traced, head, Draw(0).floats(1, 30, 8), **attributes))
    assert operators(fixed)["NonMaxSuppression"] == 1 and not operators(fixed)["Loop"]
    x = Draw(1).floats(2, 50, 8)
    assert_same(run(fixed, x), head(lambda *xs: references.efficient_nms(*xs, **YOLO), x))


def test_mmdeploys_labels_meet_other_indices():
    """Its exporter takes them for int64, although the plugin gives int32."""
    given = {"num_classes": 3, "background_label_id": -1, "iou_threshold": 0.5, "score_threshold": 0.25}
    given |= {"topk": -1, "keep_topk": 6, "is_normalized": 0, "clip_boxes": 0}

    def head(nms, boxes, scores):
        rows, labels = nms(boxes, scores)
        return rows, labels.reshape(-1, 6) + torch.arange(6)

    def reference(*xs):
        return map(torch.from_numpy, references.mmdeploy_nms(*xs, **given)[:2])

    attributes = {f"{name}_{type(value).__name__[0]}": value for name, value in given.items()}
    traced, inputs = (
        (torch.ones(2, 6, 5), torch.ones(2, 6).long()),
        (Draw(0).boxes(2, 9, 1), Draw(0).scores(2, 9, 3)),
    )
    model = exported("mmdeploy::TRTBatchedNMS", traced, head, *inputs, **attributes)
    del model.graph.value_info[:]
    assert_same(run(fix(model), *inputs), [x.numpy() for x in head(reference, *inputs)])


BATCHED = "numClasses=3, topK=9, keepTopK=5, backgroundLabelId=-1, scoreThreshold=0.1, iouThreshold=0.5"


@pytest.mark.parametrize(
    ("inputs", "node", "reason"),
    [
        ("float[1,9,5] a, float[1,9,3] b", "EfficientNMS_TRT(a, b)", "must have 4 coordinates"),
        ("float[1,9,4] a, float[1,3,9] b", "EfficientNMS_TRT(a, b)", "must have its scores"),
        ("float[1,9,2,4] a, float[1,9,3] b", "EfficientNMS_TRT(a, b)", "one for each class"),
        ("float[1,9,4] a, float[1,9,3] b", "EfficientNMS_TRT(a, b, b)", "must have an anchor"),
        ("float[1,9,4] a, float[1,9,3] b", 'EfficientNMS_TRT <plugin_version="2"> (a, b)', "plugin_version"),
        (
            "float[1,9,1,4] a, float[1,9,3] b",
            f"BatchedNMS_TRT <{BATCHED}, shareLocation=0> (a, b)",
            "fit `share",
        ),
        (
            "float[1,9,1,4] a, float[1,9,2] b",
            f"BatchedNMS_TRT <{BATCHED}, shareLocation=1> (a, b)",
            "classes",
        ),
        (
            "float16[1,9,1,4] a, float16[1,9,3] b",
            f"BatchedNMS_TRT <{BATCHED}, shareLocation=1, scoreBits=8> (a, b)",
            "set it to 16",
        ),
        ("float[1,1,4,4] a", "mmdeploy.TRTBicubicInterpolate <scale_factor=[1.5,2.0]> (a)", "must be whole"),
        ("float[1,3,4] a", "InstanceNormalization_TRT <scales=[1.0], bias=[0.0]> (a)", "for each channel"),
        ("float[3,5] a", "mmdeploy.MMCVMultiLevelRoiAlign <featmap_strides=[4.0]> (a)", "have a feature map"),
    ],
)
def test_refusals(inputs, node, reason):
    with pytest.raises(graphfix.UnresolvedError, match=reason):
        graphfix.fix(bare(f"g ({inputs}) => (float[1] y) {{ y = {node} }}"))


@pytest.fixture(scope="module")
def openvino():
    if not importlib.util.find_spec("openvino"):  # Only the child process imports it.
        pytest.skip("OpenVINO is not installed")
    runtime = Runtime("openvino")
    yield runtime
    runtime.close()


@pytest.mark.parametrize(
    ("make", "seed"),
    [
        *((make, 0) for make in MAKERS),
        *(exhaustively(make, seed) for make in MAKERS[:3] for seed in range(1, 12)),
        *(exhaustively(MAKERS[3], seed) for seed in (3, 6, 9)),  # The means, which are one RoiAlign a level.
    ],
)
def test_in_openvino(openvino, make, seed):
    node = make(seed)
    for _, scores, *_ in node.examples:  # Its TopK does not keep equal scores in order.
        scores += Draw(seed).floats(*scores.shape) / 32
    model = check(node, 16, dynamic=free_axes(node))
    calls = [{f"x{i}": x for i, x in enumerate(example)} for example in node.examples]
    for actual, example in zip(openvino.run(model, calls), node.examples, strict=True):
        expected = node.reference(*example, **node.attributes)
        assert_same(actual, expected[: node.outputs] if node.outputs > 1 else [expected])
