"""The TensorRT profiles. It is not run: results are held to its table, and run in onnxruntime."""

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, numpy_helper

import graphfix

from ...support import SAMPLES, assert_matches, exhaustively, operators
from .support import assert_same, computing_in, parse, tensors

QUICK = "affine_grid", "fourier_unit", "log_mel", "unfold"
both = pytest.mark.parametrize("target", ["tensorrt", "tensorrt-8.6"])


def constants(model, op, index):
    """That operand of each such node, or None where it is computed."""
    weights = {x.name: numpy_helper.to_array(x) for x in model.graph.initializer}
    return [weights.get(node.input[index]) for node in model.graph.node if node.op_type == op]


@pytest.mark.parametrize("target", ["tensorrt-8.6", exhaustively("tensorrt")])
@pytest.mark.parametrize(
    "path",
    [x if x.stem in QUICK else exhaustively(x) for x in sorted(SAMPLES.glob("*.onnx"))],
    ids=lambda path: path.stem,
)
def test_every_sample_converts_with_dynamic_sizes(target, path):
    options = {"target": target, "rules": SAMPLES / "custom_rules.py"}
    sizes = {"size": np.array([2, 3, 5, 4]), "theta": np.random.rand(2, 2, 3).astype("f")}
    fixed = graphfix.fix(path, verify=True, inputs=sizes if path.stem == "affine_grid" else None, **options)
    assert not {"If", "Loop"} & set(operators(fixed))
    assert not graphfix.analyze(fixed, **options).problems


@both
def test_median_of_a_long_axis_has_no_large_top_k(target):
    function, x = lambda x: x.median(1).values, torch.randn(2, 8001)
    model = graphfix.export(function, x, target=target, verify=False)
    assert all(k is not None and k < 3840 for k in constants(model, "TopK", 1))
    assert_matches(model, function, x)


@both
def test_a_negative_pad_is_a_slice(target):
    model = parse("(float[n,5] x) => (float[m,5] y) <int64[4] p = {1,-2,0,2}> { y = Pad(x, p) }")
    fixed = graphfix.fix(model, target=target)
    assert all((pads >= 0).all() for pads in constants(fixed, "Pad", 1))
    assert_same(fixed, model, x=np.random.rand(3, 5).astype("f"))


@both
def test_uint8_is_only_an_input_or_an_output(target):
    model = parse("(uint8[n] a, uint8[n] b) => (uint8[n] y) { c = Add(a, b)  y = Max(c, b) }")
    fixed = graphfix.fix(model, target=target)
    assert {name for name, (dtype, _) in tensors(fixed).items() if dtype == TensorProto.UINT8} == {*"aby"}
    assert_same(fixed, model, a=np.array([200, 3, 255], "B"), b=np.array([100, 4, 0], "B"))


def assert_symmetric(model):
    for op in ("QuantizeLinear", "DequantizeLinear"):
        assert all(zero.dtype == np.int8 and not zero.any() for zero in constants(model, op, 2))
    assert TensorProto.UINT8 not in {dtype for dtype, _ in tensors(model).values()}
    assert computing_in(model, TensorProto.INT8) <= {"QuantizeLinear", "DequantizeLinear"}


@both
@pytest.mark.parametrize(("dtype", "zero"), [("uint8", 128), ("uint8", 0), ("uint8", 77), ("int8", -5)])
def test_zero_points_become_0(target, dtype, zero):
    model = parse(f"""(float[n,2] x) => (float[n,2] y)
        <float s = {{0.02}}, {dtype} z = {{{zero}}}, {dtype}[2,2] w = {{0, 127, 5, 99}}> {{
        q = QuantizeLinear(x, s, z)
        a = DequantizeLinear(q, s, z)
        b = DequantizeLinear(w, s, z)
        y = MatMul(a, b)
    }}""")
    fixed = graphfix.fix(model, target=target)
    assert_symmetric(fixed)
    if zero == 128:
        assert operators(fixed) == operators(model)
    assert_same(fixed, model, 1e-6, x=np.linspace(-4, 6, 200, dtype="f").reshape(-1, 2))


@both
def test_a_fake_quantised_layer_keeps_its_int8_weight(target):
    weight = torch.randn(8, 16)

    def function(x):
        x = torch.fake_quantize_per_tensor_affine(x, 0.05, 0, -128, 127)
        scales, zeros = weight.abs().amax(1) / 127, torch.zeros(8, dtype=torch.int32)
        rounded = torch.fake_quantize_per_channel_affine(weight, scales, zeros, 0, -128, 127)
        return torch.nn.functional.linear(x, rounded, weight[:, 0])

    model = graphfix.export(function, x := torch.randn(3, 16), target=target, verify=False)
    assert_symmetric(model)
    assert [w.dtype for w in constants(model, "DequantizeLinear", 0) if w is not None] == [np.int8]
    assert operators(model)["QuantizeLinear"] == 1
    assert_matches(model, function, x, tolerance=1e-3)


def test_version_11_keeps_what_8_6_must_decompose():
    model = parse(
        """(float[1,2,n,4] x) => (float[1,2,n,4] y)
        <float[4] g = {1,2,3,4}, float[2,4] s = {1,2,3,4,5,6,7,8}> {
        w = DequantizeLinear <axis = 0, block_size = 2> (q, s)
        a = RMSNormalization(x, g)
        b = MatMul(a, w)
        y = Attention <is_causal = 1> (a, b, x)
    }""",
        opset=25,
    )
    model.ir_version = 13
    model.graph.initializer.append(onnx.helper.make_tensor("q", TensorProto.INT4, [4, 4], range(-8, 8)))
    new, old = (graphfix.fix(model, target=target) for target in ("tensorrt", "tensorrt-8.6"))
    assert (operators(new), new.opset_import[0].version) == (operators(model), 25)
    assert TensorProto.INT4 in {x.data_type for x in new.graph.initializer}
    assert (old.opset_import[0].version, old.ir_version) == (17, 8)
    assert_same(old, model, 1e-4, x=np.random.rand(1, 2, 3, 4).astype("f") / 9)


@pytest.mark.parametrize(("opset", "stays"), [(19, True), (20, False)])
def test_grid_sample_stays_only_where_its_mode_is_understood(opset, stays):
    model = parse(
        "(float[1,1,3,3] x, float[1,2,2,2] g) => (float[1,1,2,2] y) { y = GridSample(x, g) }", opset
    )
    assert ("GridSample" in operators(graphfix.fix(model, target="tensorrt"))) == stays


def test_a_sort_of_unbounded_length_is_guarded():
    function, axes = lambda x: x.sort(1).values, {"x": {1: "n"}}
    model = graphfix.export(function, torch.randn(2, 5), dynamic_axes=axes, target="tensorrt", verify=False)
    assert operators(model)["TopK"] == 1
    assert_matches(model, function, torch.randn(2, 3839))
    with pytest.raises(Exception, match="a TopK may give 3839 elements"):
        assert_matches(model, function, torch.randn(2, 3840))
