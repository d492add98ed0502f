"""What needs no rewriting comes out as it went in."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import graphfix

from ... import published, round_trip
from ...support import error_of, parse, session
from .support import command, contents, save_apart

KINDS = """
g (float[n,4] x, bool c, seq(float[4]) list, optional(float[4]) maybe, float[4] default)
  => (float[n,4] y, string[2] words, float[4] first, float[4] got, float[256,512] wide, float[3] rare)
  <float[4] default = {1, 2, 3, 4}, float scale = {0.5}, float unused = {7}, string[2] text = {"a", "é"},
   int64 zero = {0}, float[n,4] doubled, float[9] stray>
{
    doubled = local.Twice<by = 2.0>(x)
    [choice] y = If(c) <
        then_branch = t () => (float[n,4] a) <float[4] w = {1, 0, 1, 0}> { a = Mul(doubled, w) },
        else_branch = e () => (float[n,4] b) { b = Add(doubled, default) }>
    words = Identity(text)
    first = SequenceAt(list, zero)
    got = OptionalGetElement(maybe)
    nibbles = DequantizeLinear(int4, scale)
    eighths = DequantizeLinear(fp8, scale)
    wide = Add(nibbles, eighths)
    few = Constant<value_floats = [0.0]>()
    rare = Add(few, sparse)
    dead = Neg(x)
}
<domain: "local", opset_import: ["": 21]>
Twice <by> (p) => (q) { k = Constant<value_float: float = @by>() q = Mul(p, k) }
<domain: "local", opset_import: ["": 21]>
Uncalled (p) => (q) { q = Neg(p) }
"""


def every_kind():
    model = parse(KINDS, opset=21, ir_version=10)
    graph, random = model.graph, np.random.default_rng(0)
    for name, code in [("int4", TensorProto.INT4), ("fp8", TensorProto.FLOAT8E4M3FN)]:
        array = random.integers(-8, 8, (256, 512)).astype(helper.tensor_dtype_to_np_dtype(code))
        graph.initializer.append(numpy_helper.from_array(array, name))
    values, indices = numpy_helper.from_array(np.ones(1, np.float32), "sparse"), np.array([2])
    graph.sparse_initializer.append(helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [3]))
    graph.node[-3].attribute[0].CopyFrom(helper.make_attribute("sparse_value", graph.sparse_initializer[0]))
    graph.value_info.append(graph.value_info[0])
    annotation = graph.quantization_annotation.add(tensor_name="doubled")
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="unused")
    graph.input[0].type.denotation, graph.input[0].type.tensor_type.shape.dim[0].denotation = (
        "TENSOR",
        "DATA_BATCH",
    )
    model.model_version, model.domain, model.producer_name = 7, "org.example", "by hand"
    describe(model)
    return model


def describe(message):
    """Give every level a doc string and metadata, and a field that only a later ONNX knows."""
    for field, value in message.ListFields():
        for inner in () if not field.message_type else [value] if hasattr(value, "ListFields") else value:
            describe(inner)
    if hasattr(message, "doc_string"):
        message.doc_string = f"a {type(message).__name__}"
        message.MergeFromString(b"\xf8\x07\x2a")
    if hasattr(message, "metadata_props"):
        message.metadata_props.add(key="note", value="说明")


def test_without_folding_the_bytes_are_the_same():
    onnx.save(model := every_kind(), "in.onnx")
    command("in.onnx", "out.onnx", "--no-fold")
    assert contents()["out.onnx"] == contents()["in.onnx"] and graphfix.fix(model, fold=False) == model
    save_apart(model, "apart.onnx", size_threshold=0, convert_attribute=True)
    command("apart.onnx", "out.onnx", "--no-fold")
    assert onnx.load("out.onnx") == onnx.load("apart.onnx")


def test_folding_keeps_the_interface_and_what_describes_the_rest():
    fixed = graphfix.fix(model := every_kind())
    assert round_trip.interface(fixed) == round_trip.interface(model)
    assert (fixed.metadata_props, fixed.functions) == (model.metadata_props, model.functions)
    assert fixed.graph.quantization_annotation == model.graph.quantization_annotation
    assert all(
        tensor in fixed.graph.initializer for tensor in model.graph.initializer if tensor.name != "text"
    )
    assert all(node in fixed.graph.node for node in model.graph.node if node.op_type in ("If", "Twice"))
    ones = np.ones(4, np.float32)
    feed = {"x": ones[None], "c": np.array(True), "list": [ones], "maybe": ones}
    for after, before in zip(*(session(m).run(None, feed) for m in (fixed, model)), strict=True):
        np.testing.assert_array_equal(after, before)


def test_trainable_weights_are_not_folded():
    model = parse("g (float x) => (float y) <float w = {2}> { v = Neg(w) y = Mul(x, v) }")
    model.training_info.add().update_binding.add(key="w", value="next")
    assert graphfix.fix(model) == model


def test_backend_test_data(pytestconfig):
    cases = list(round_trip.file_cases(round_trip.DATA / "simple"))
    if pytestconfig.getoption("--exhaustive"):
        cases = [*round_trip.node_cases(), *round_trip.file_cases()]
    assert len(cases) > 20
    for judge in (round_trip.without_folding, round_trip.with_folding):
        assert {case.name: found for case in cases if (found := judge(case)) not in round_trip.GOOD} == {}


@pytest.mark.slow_model
@pytest.mark.parametrize("name", published.MODELS)
def test_published_model(name):
    model, feed = onnx.load(path := published.download(name)), published.feed(name)
    assert graphfix.convert(path, "same.onnx", fold=False).model == model == onnx.load("same.onnx")
    fixed = graphfix.fix(path)
    assert round_trip.interface(fixed) == round_trip.interface(model)
    for after, before in zip(
        *(session(m, optimise=False).run(None, feed) for m in (fixed, model)), strict=True
    ):
        print(f"\n{name}: error {error_of(after, before):.1e}")
        assert error_of(after, before) <= 1e-5


def test_weights_of_ir_3_are_inputs_unless_the_model_is_moved():
    body = "g (float x, float w) => (float y) <float w = {2}> { v = Neg(w) y = Mul(x, v) }"
    result = graphfix.convert(model := parse(body, opset=7, ir_version=3))
    assert result.model == model and "opset=7" in result.report.hints[0]
    moved = graphfix.fix(model, opset=7).graph
    assert [node.op_type for node in moved.node] == ["Mul"] and [info.name for info in moved.input] == ["x"]
