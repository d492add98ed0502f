"""A malformed call raises `Malformed` and says why. Any other exception in inference is a bug."""

import math

import numpy as np
import onnx
import pytest

import graphfix
from graphfix.graph.abstract import AbstractValue
from graphfix.graph.ir import Call, Value
from graphfix.language import op, rule
from graphfix.standard import shapes
from graphfix.standard.inference import infer, infer_or_unknown
from graphfix.standard.schemas import Malformed
from graphfix.standard.work import WorkBudget

from ...support import parse

IMAGE = (1, 1, 4, 4)


def call(operator, *operands, **attributes):
    """A tuple stands for a float tensor of that shape, and all else for a constant."""
    avals = [AbstractValue(1, x) if isinstance(x, tuple) else AbstractValue.of(np.array(x)) for x in operands]
    attrs = {name: onnx.helper.make_attribute(name, value) for name, value in attributes.items()}
    return Call(operator, 23, [Value("x", aval) for aval in avals], attrs)


@pytest.mark.parametrize(
    ("malformed", "message"),
    [
        (call("Identity"), "one input"),
        (call("Relu"), "needs 'X'"),
        (call("Sum"), "lacks inputs"),
        (call("Relu", (2,), (2,)), "does not take 2 inputs"),
        (call("Concat", (2,), axis="first"), "takes 'axis' as INT"),
        (call("Squeeze", (1, 2), axes=[0]), "has no attribute 'axes'"),
        (call("Constant"), "one attribute"),
        (call("Constant", value_int="one"), "takes 'value_int' as INT"),
        (call("If", True), "lacks a subgraph"),
        (call("Add", (2,), (3,)), "do not broadcast"),
        (call("Concat", (2,), (2, 2), axis=0), "differ in number"),
        (call("Concat", [[1]], [[1, 2]], axis=0), "other sizes"),
        (call("Unsqueeze", (2,), [5]), "no axis 5"),
        (call("Tile", (2, 2), [2]), "repeats differ"),
        (call("Range", False, True, True), "real number"),
        (call("Range", [0, 1], 5, 1), "one number"),
        (call("Range", -(2**63), 2**63 - 1, 1), "beyond 64 bits"),
        (call("Reshape", (2,), [2, 0]), "no size to copy"),
        (call("Reshape", [1, 2], [3]), "number of elements"),
        (call("Gather", [1, 2], 2), "out of range"),
        (call("Slice", (4,), [0], [2], [0], [0]), "a step is 0"),
        (call("Pad", (4,), [1]), "pads differ"),
        (call("TopK", (4,), [1, 2]), "one number"),
        (call("MatMul", (), (2,)), "at least"),
        (call("Einsum", (2,), equation="ab"), "letters and its axes"),
        (call("Attention", *[(1, 2, 4)] * 3), "q_num_heads"),
        (call("Conv", IMAGE, (1, 1, 2)), "number of axes"),
        (call("ConvTranspose", IMAGE, IMAGE, output_padding=[1]), "output_padding"),
        (call("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[0, 1]), "must be positive"),
        (call("Resize", (2,)), "scales or sizes"),
        (call("Resize", (2,), (0,), np.float32([math.nan])), "finite"),
        (call("Softmax", (2,), axis=4), "axis"),
    ],
    ids=lambda value: getattr(value, "op", ""),
)
def test_a_malformed_call(malformed, message):
    with pytest.raises(Malformed, match=message):
        infer(malformed)
    assert [aval.shape for aval in infer_or_unknown(malformed)] == [None]


def test_more_operands_than_numpy_takes():
    assert infer(call("Max", *[[1, 2]] * 70))[0].shape == (2,)


@pytest.mark.parametrize(
    "malformed", [call("MatMul", 1.0, 1.0), call("Conv", [1.0]), call("Einsum", [1.0], equation="ab")]
)
def test_a_malformed_call_is_not_worked_on(malformed):
    assert not WorkBudget().affords(malformed, [AbstractValue(1, ())])


def test_a_malformed_call_in_a_rule_is_a_refusal():
    model = parse("g (float[2] x) => (float[2] y) { y = Twiddle(x) }")
    with pytest.raises(graphfix.UnresolvedError, match="is not valid: a tensor of rank 2 has no axis 5"):
        graphfix.fix(model, rules=rule("Twiddle")(lambda x: op.Unsqueeze(x, [5])))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Resize<axes = [2]>(x, , scales)", "`scales` or `sizes`"),
        ("Resize<axes = [1, 2, 3]>(x, , scales)", "`scales` or `sizes`"),
        ("Resize<axes = [2, 3]>(x, , , one)", "`scales` or `sizes`"),
        ("Resize<axes = [2, 7]>(x, , scales)", "no axis 7"),
        ("Resize<axes = [-9, 2]>(x, , , two)", "no axis -9"),
        ("Pad(x, two, , one)", "no axis 8"),
        ("Pad(x, two, , two)", "two widths"),
    ],
)
def test_axes_that_do_not_fit_are_refused_on_the_way_down(node, message):
    constants = "float[2] scales = {2, 2}, int64[1] one = {8}, int64[2] two = {1, 2}"
    model = parse(f"g (float[1,1,4,4] x) => (float[a,b,c,d] y) <{constants}> {{ y = {node} }}", opset=18)
    with pytest.raises(graphfix.UnresolvedError, match=message):
        graphfix.fix(model, opset=11)


def test_a_loop_with_a_complex_condition():
    model = parse("""g (float[2] x, int64 n) => (float[2] y) {
        z = org.pytorch.aten.view_as_complex(x)
        y = Loop<body = b (int64 i, bool c, float[2] s) => (bool c, float[2] t) { t = Neg(s) }>(n, z, x) }""")
    with pytest.raises(graphfix.ModelError, match="has a complex count or condition"):
        graphfix.fix(model)


@pytest.mark.parametrize("error", [AttributeError, TypeError, IndexError, ValueError, ZeroDivisionError])
def test_a_bug_in_a_formula_is_not_swallowed(monkeypatch, error):
    def faulty(call):
        raise error

    monkeypatch.setitem(shapes.SHAPES, "Softsign", faulty)
    with pytest.raises(error):
        infer_or_unknown(call("Softsign", (3, 1234)))
