"""Large graphs work, and those past the limits are refused."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import graphfix
from graphfix import limits
from graphfix.passes.validate import checks
from graphfix.standard import evaluation

from ...benchmarks import graphs
from ...support import error_of, operators, parse, run
from .support import two_layers

node = helper.make_node


@pytest.fixture
def in_excerpts(monkeypatch):
    monkeypatch.setattr(checks, "_OPENED_WHOLE", 0)
    monkeypatch.setattr(checks, "_INFERRED_WHOLE", -1)
    monkeypatch.setattr("graphfix.graph.excerpts._SECTION", 7)


@pytest.mark.parametrize("build", graphs.OF_NODES)
def test_longer_than_any_recursion(build):
    model, x = build(2500), np.random.default_rng(0).normal(size=(2, 16)).astype(np.float32)
    (*_, before), (*_, after) = (run(m, x, optimise=False) for m in (model, graphfix.fix(model)))
    assert error_of(after, before) < 1e-5


@pytest.mark.parametrize("build", graphs.OF_NODES + graphs.OF_PLACEHOLDERS)
@pytest.mark.parametrize("fold", [True, False])
def test_checks_in_excerpts_change_nothing(request, build, fold):
    whole = graphfix.fix(build(40), fold=fold)
    request.getfixturevalue("in_excerpts")
    result = graphfix.convert(build(40), fold=fold)
    assert result.model == whole and checks.SESSION in result.report.checked


@pytest.mark.usefixtures("in_excerpts")
def test_checks_in_excerpts_find_faults():
    model = graphs.residual(100)
    assert "nodes with the operator" in " ".join(graphfix.analyze(model).not_checked)
    model.graph.initializer[-1].CopyFrom(helper.make_tensor("b19/bias", TensorProto.FLOAT, [3], [1, 2, 3]))
    with pytest.raises(graphfix.GraphFixError, match="full checker"):
        graphfix.fix(model)
    no_kernel = "a = Atan(x) b = Cast<to = 11>(a) c = Hardmax(b) d = Cast<to = 1>(c) y = Hardmax(d)"
    with pytest.warns(graphfix.GraphFixWarning, match="cannot run it"):
        graphfix.fix(parse(f"g (float[2] x) => (float[2] y) {{ {no_kernel} }}"))


def nested(depth, loops=False):
    """Built in place, as protobuf would not copy it. Each loop lengthens its state."""
    model = parse("g (bool c, int64 n, float[2] v0) => (float[m] w0) {}")
    graph = model.graph
    for level in range(depth):
        outer, inner = f"w{level}", f"w{level + 1}"
        if loops:
            made = graph.node.add(op_type="Loop", input=["n", "", f"v{level}"], output=[outer])
        else:
            other = helper.make_graph(
                [node("Neg", ["v0"], [inner])], "else", [], [graphs.declared(inner, None)]
            )
            made = graph.node.add(op_type="If", input=["c"], output=[outer])
            made.attribute.append(helper.make_attribute("else_branch", other))
        graph = made.attribute.add(name="body" if loops else "then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.name = "inner"
        if loops:
            flag, state = graphs.declared(f"c{level}", (), TensorProto.BOOL), f"s{level}"
            graph.input.extend([graphs.declared(f"i{level}", (), TensorProto.INT64), flag])
            graph.input.append(graphs.declared(state, None))
            graph.output.append(flag)
            graph.node.append(node("Concat", ["v0", "v0"], [f"v{level + 1}"], axis=0))
        graph.output.append(graphs.declared(inner, None))
    graph.node.append(node("Concat", ["v0"] * 3, [f"w{depth}"], axis=0))
    return model


def test_nesting_up_to_the_limit():
    assert graphfix.analyze(nested(limits.MAX_NESTING)).ok and graphfix.analyze(nested(8, loops=True)).ok
    with pytest.raises(graphfix.ModelError, match="more than 8 nested loops"):
        graphfix.fix(nested(limits.MAX_NESTING, loops=True))


@pytest.mark.parametrize("depth", [limits.MAX_NESTING + 1, 40, 2000])
def test_nesting_past_the_limit(folder, depth):
    model = nested(depth)
    (folder / "in.onnx").write_bytes(model.SerializeToString())
    for source in (model, "in.onnx"):
        with pytest.raises(graphfix.ModelError, match="more than 31 deep"):
            graphfix.fix(source)


def calling(callees):
    """Function k calls each of `callees(k)`."""
    imports = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    functions = []
    for k in range(100):
        calls = [node(f"F{j}", [f"a{i}"], [f"a{i + 1}"], domain="local") for i, j in enumerate(callees(k))]
        body = [*calls, node("Neg", [f"a{len(calls)}"], ["b"])]
        functions.append(helper.make_function("local", f"F{k}", ["a0"], ["b"], body, imports))
    return graphs.chain(1, lambda x, y, _: [node("F0", [x], [y], domain="local")], functions=functions)


@pytest.mark.parametrize(
    ("callees", "message"),
    [
        (lambda k: [k + 1] * 10 * (k < 12), "over 1,000,000 nodes"),
        (lambda k: [k + 1] * (k < 99), "more than 31 deep"),
        (lambda k: [1 - k] * (k < 2), "recursive"),
    ],
)
def test_functions_past_the_limits(callees, message):
    with pytest.raises(graphfix.ModelError, match=message):
        graphfix.fix(calling(callees))


def test_too_many_nodes(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 49)
    with pytest.raises(graphfix.ModelError, match="over 49 nodes"):
        graphfix.fix(graphs.branches(50))


def test_a_weight_too_large_to_fold_is_left(monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_FOLDED", 100_000)
    assert graphfix.fix(model := two_layers()) == model and "Transpose" in operators(model)
