"""Folding is bounded in work, for one node and for all together."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import graphfix
from graphfix import limits
from graphfix.language import op, rule, tensor

from ...support import error_of, operators, parse, run

pytestmark = pytest.mark.usefixtures("folder")


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def on_constants(operator, operands, copies=1, arity=1, **attributes):
    """The copies differ in their first operand, so they are not merged."""
    nodes, weights = [], []
    for copy in range(copies):
        arrays = [operands[0] + np.asarray(copy, operands[0].dtype), *operands[1:]]
        names = ["" if array is None else f"c{copy}_{index}" for index, array in enumerate(arrays)]
        weights += [numpy_helper.from_array(a, name) for a, name in zip(arrays, names, strict=True) if name]
        nodes.append(helper.make_node(operator, names, [f"y{copy}", f"i{copy}"][:arity], **attributes))
    outputs = [helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, None) for node in nodes]
    graph = helper.make_graph(nodes, "g", [], outputs, weights)
    opset = 23 if operator == "Attention" else 21
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def window(size):
    return {"kernel_shape": [size], "pads": [size // 2 + 3] * 2}


def box(side):
    return [ones(1, 1, 4, 4), np.float32([[0, 0, side, side]]), np.int64([0])]


@pytest.mark.parametrize(
    ("operator", "operands", "attributes"),
    [
        ("MaxPool", [ones(1, 1, 1)], {"arity": 2, "kernel_shape": [2 * 10**9], "pads": [1000000500] * 2}),
        ("AveragePool", [ones(1, 1, 1)], window(2**40)),
        ("LpPool", [ones(1, 1, 1)], window(2**40)),
        ("LRN", [ones(1, 1, 4, 4)], {"size": 2**30 + 1}),
        ("RoiAlign", box(3), {"sampling_ratio": 10**4}),
        ("RoiAlign", box(10**4), {}),
        ("RoiAlign", box(np.nan), {}),
        ("Einsum", [ones(300)] * 8, {"equation": "a,b,c,d,a,b,c,d->"}),
        ("Softmax", [ones(2**40, 0)], {}),
    ],
)
@pytest.mark.parametrize("fold", [True, False])
def test_a_tiny_file_that_asks_for_much_work(operator, operands, attributes, fold):
    assert operators(graphfix.fix(on_constants(operator, operands, **attributes), fold=fold)) == {operator: 1}


@pytest.mark.parametrize(
    ("operator", "operands", "attributes"),
    [
        ("MaxPool", [ones(1, 1, 1000)], {"kernel_shape": [500]}),
        ("MaxRoiPool", [ones(1, 1, 80, 80), ones(200, 5) * 0], {"pooled_shape": [1, 1]}),
        ("RoiAlign", box(100), {}),
        ("Conv", [ones(1, 1, 1000), ones(1, 1, 500)], {}),
        ("ConvTranspose", [ones(1, 1, 500), ones(1, 1, 500)], {}),
        ("DeformConv", [ones(1, 32, 20, 20), ones(1, 32, 5, 5), ones(1, 50, 16, 16)], {}),
        ("MatMul", [ones(60, 300, dtype=np.int32), ones(300, 60, dtype=np.int32) * 2], {}),
        ("Gemm", [ones(140, 140), ones(140, 140) * 2], {"transA": 1}),
        ("Einsum", [ones(1, 60, 60), ones(3, 60, 60)], {"equation": "...ab,...bc->...ac"}),
        ("Det", [np.eye(100, dtype=np.float32)], {}),
        ("GRU", [ones(30, 1, 1), ones(1, 300, 1), ones(1, 300, 100)], {"hidden_size": 100}),
        ("Attention", [ones(1, 1, 500, 1)] * 3, {}),
        ("DFT", [ones(1, 4, 1), np.array(1009)], {}),
        ("STFT", [ones(1, 80, 1), np.array(1), None, np.array(50)], {}),
        (
            "Resize",
            [ones(1, 1, 300, 1), None, None, np.int64([1, 1, 1, 300])],
            {"antialias": 1, "mode": "linear"},
        ),
    ],
)
def test_work_beyond_the_data_draws_on_the_budget(monkeypatch, operator, operands, attributes):
    model = on_constants(operator, operands, **attributes)
    folded = graphfix.fix(model)
    monkeypatch.setattr(limits, "MAX_FOLDING_WORK", 0)
    left = graphfix.fix(model)
    assert operator not in operators(folded) and operator in operators(left)
    assert error_of(*run(folded), *run(left)) < 1e-6


def test_many_nodes_share_the_budget(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FOLDING_WORK", 10**7)
    model = on_constants("MaxPool", [ones(1, 1, 1)], copies=20, **window(200_000))
    for _ in range(2):
        assert 10 < operators(graphfix.fix(model))["MaxPool"] < 20


def test_small_folds_need_no_budget(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FOLDING_WORK", 0)
    assert not operators(graphfix.fix(on_constants("MatMul", [ones(20, 50), ones(50, 30)])))["MatMul"]


def test_the_budget_grows_with_the_weights(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FOLDING_WORK", 10**7)
    assert not operators(graphfix.fix(on_constants("Transpose", [ones(900, 900)], copies=5)))["Transpose"]


def test_a_constant_that_grows_from_node_to_node(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FOLDING_WORK", 10**7)
    nodes = " ".join(f'v{k + 1} = Pad<mode = "wrap">(v{k}, p) ' for k in range(100))
    model = parse(
        f"g () => (float[n] v100) <float[1] v0 = {{1}}, int64[2] p = {{0, 4000}}> {{ {nodes} }}", 19
    )
    assert 50 < operators(graphfix.fix(model))["Pad"] < 100


def test_what_a_rule_emits_is_bounded_too():
    @rule("acme::Wide")
    def wide(x):
        return x + op.AveragePool(tensor(ones(1, 1, 1)), **window(2**40))

    model = parse("g (float[1] x) => (float[1,1,8] y) { y = acme.Wide(x) }")
    assert operators(graphfix.fix(model, rules=wide)) == {"AveragePool": 1, "Add": 1}
