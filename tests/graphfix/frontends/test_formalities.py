"""What onnxruntime runs is converted, although ONNX's checker objects to its form."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import graphfix

from ...support import operators, parse, session

pytestmark = pytest.mark.usefixtures("folder")

X = np.float32([-3, 2])


def sample():
    return parse("""g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> {
        same = Identity(x) a = Add(same, w) s = ReduceSum<keepdims = 0>(a) c = Cast<to = 9>(s)
        y = If(c) <then_branch = t () => (float[2] p) { p = Neg(a) },
                   else_branch = e () => (float[2] q) { q = Abs(a) }> }""")


def answer(model, x=X):
    return session(model).run(None, {"x": x})[0].tolist()


def branch(model):
    return model.graph.node[-1].attribute[0].g


def tensor_type(info):
    return info.type.tensor_type


MENDED = {
    "no name": lambda m: m.graph.ClearField("name"),
    "no name in a branch": lambda m: branch(m).ClearField("name"),
    "the domain spelt out": lambda m: [
        setattr(n, "domain", "ai.onnx") for n in (*m.graph.node, *branch(m).node)
    ],
    "a repeated key": lambda m: [m.metadata_props.add(key="k", value=value) for value in "ab"],
    "a repeated weight": lambda m: m.graph.initializer.append(m.graph.initializer[0]),
    "a default without a type": lambda m: m.graph.input.add(name="w"),
    "an output without a shape": lambda m: tensor_type(m.graph.output[0]).ClearField("shape"),
    "an output without a type": lambda m: m.graph.output[0].ClearField("type"),
}
OVERLOOKED = {
    "an input without a shape": lambda m: tensor_type(m.graph.input[0]).ClearField("shape"),
    "a size of -1": lambda m: setattr(tensor_type(m.graph.input[0]).shape.dim[0], "dim_value", -1),
    "IR version 2": lambda m: setattr(m, "ir_version", 2),
}


@pytest.mark.parametrize("options", [{}, {"fold": False}, {"opset": 19}], ids=str)
@pytest.mark.parametrize("fault", MENDED)
def test_a_fault_with_one_cure_is_mended(fault, options):
    MENDED[fault](model := sample())
    with pytest.raises(onnx.checker.ValidationError):
        onnx.checker.check_model(model)
    fixed = graphfix.fix(model, **options)
    onnx.checker.check_model(fixed, full_check=True)
    assert answer(fixed) == [2, -4]


@pytest.mark.parametrize("fault", OVERLOOKED)
def test_any_other_stays_and_is_named(fault):
    OVERLOOKED[fault](model := sample())
    result = graphfix.convert(model)
    assert answer(result.model) == [2, -4] and "Identity" not in operators(result.model)
    assert result.model.graph.input == model.graph.input and result.model.ir_version == model.ir_version
    assert "what that checker demands and runtimes do not" in result.report.not_checked[0]


def test_an_input_without_a_shape_takes_any_rank():
    fixed = graphfix.fix(parse("g (float[] x) => (float[] y) { a = Identity(x) y = Neg(a) }"))
    assert not tensor_type(fixed.graph.output[0]).HasField("shape")
    for x in (np.array(2, np.float32), X, np.ones((2, 1, 3), np.float32)):
        assert answer(fixed, x) == (-x).tolist()


def test_a_type_that_is_newer_than_the_ir_version():
    model = parse("g (float[2] x) => (float[2] y) { w = DequantizeLinear<axis = 0>(q, x) y = Neg(w) }", 21, 7)
    model.graph.initializer.append(helper.make_tensor("q", TensorProto.INT4, [2], [1, 2]))
    assert graphfix.fix(model) == model and answer(model) == [3, -4]


def test_a_true_fault_behind_a_formal_one_is_found():
    model = parse(
        "g (float[] x, float[2] a, float[3] b) => (float[] y, float[2] z) { y = Neg(x) z = Add(a, b) }"
    )
    with pytest.raises(graphfix.GraphFixError, match=r"(?s)full checker.*Incompatible dimensions"):
        graphfix.fix(model)
