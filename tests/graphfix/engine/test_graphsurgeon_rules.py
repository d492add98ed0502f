import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest
import torch

import graphfix
from graphfix.language import Refusal, Tensor, op, pattern, rule
from samples.make_samples import Turn

from ...support import OPSETS, SAMPLES, assert_matches, check, export, fix, operators, parse, run

SAMPLE = SAMPLES / "graphsurgeon_rules.py"
FOO = "g (float[n] x) => (float[m] y) { y = acme.Foo(x) }"
X = np.float32([-1, 2])


def editing(edit, operator="acme::Foo"):
    @rule(operator)
    def mine(graph: gs.Graph):
        return edit(graph)

    return mine


def layer(graph, op, *inputs, **attrs):
    return graph.layer(op=op, inputs=inputs, outputs=[op.lower()], attrs=attrs)[0]


def giving(op, *constants, opset=None, **attrs):
    def edit(graph):
        graph.opset = opset or graph.opset
        graph.outputs = [layer(graph, op, graph.inputs[0], *constants, **attrs)]

    return edit


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("opset", OPSETS)
def test_sample(opset, dynamic):
    others = torch.randn(2, 3, 7, 5), torch.randn(1, 1, 1, 9)
    check(Turn(), torch.randn(1, 3, 4, 6), *others, opset=opset, dynamic=dynamic, rules=SAMPLE)


def test_moving_the_model_does_not_change_what_a_rule_means():
    model = parse("g (float[a,b] x) => (float[c,d] y) { y = acme.Foo(x) }", 11)
    fixed = graphfix.fix(model, rules=editing(giving("Softmax", axis=0)), opset=13)
    assert_matches(fixed, lambda x: x.flatten().softmax(0).view(x.shape), torch.randn(2, 3))


@pytest.mark.parametrize("k", [-1, 0, 2])
@pytest.mark.parametrize("clockwise", ["yes", "no"])
def test_sample_file_with_other_attributes(k, clockwise):
    model = onnx.load(SAMPLES / "rot90_and_scale.onnx")
    attributes = {attribute.name: attribute for attribute in model.graph.node[0].attribute}
    attributes["k"].i, attributes["clockwise"].s = k, clockwise.encode()
    axes, fixed = (3, 2) if clockwise == "yes" else (2, 3), graphfix.fix(model, rules=SAMPLE, opset=21)
    assert_matches(fixed, lambda x: torch.rot90(x, k, axes) * 1.2, torch.randn(2, 3, 5, 7))


def test_what_the_rule_gets():
    def edit(graph):
        (node,) = graph.nodes
        x, absent, w, again, z = node.inputs
        assert (graph.opset, node.domain, node.op, len(node.outputs)) == (12, "acme", "Foo", 2)
        assert graph.inputs == [x, z] and again is x and absent.is_empty()
        assert (x.dtype, x.shape, z.dtype, z.shape) == (np.float32, ["n", 2], np.int64, [2, "size"])
        assert isinstance(w, gs.Constant) and w.values.tolist() == [-3, -4]
        assert node.attrs.pop("t").values.tolist() == [7]
        assert node.attrs == {"i": 1, "s": "text", "fs": [0.5]}
        graph.outputs = [w, x]

    text = """g (float[n,2] x) => (float[2] a, float[n,2] b) <float[2] v = {3, 4}> {
        w = Neg(v)  z = NonZero(x)
        a, b = acme.Foo <i = 1, s = "text", fs = [0.5], t = int64[1] {7}> (x, , w, x, z) }"""
    a, b = run(fix(parse(text, 12), rules=editing(edit)), X[None])
    assert (a.tolist(), b.tolist()) == ([-3, -4], [[-1, 2]])


def take_over_the_outputs(graph):
    (node,) = graph.nodes
    outputs = list(node.outputs)
    node.outputs.clear()
    graph.layer(op="Relu", inputs=node.inputs, outputs=outputs)


def change_the_node(graph):
    graph.nodes[0].op, graph.nodes[0].domain = "Relu", None


def add_before_and_tidy(graph):
    (node,) = graph.nodes
    node.op, node.domain, node.inputs = "Max", None, [layer(graph, "Identity", *node.inputs)] * 2
    node.inputs[1] = gs.Constant("x", np.float32([0]))
    return graph.cleanup().toposort()


def return_a_copy(graph):
    change_the_node(copy := graph.copy())
    return copy


@pytest.mark.parametrize(
    "edit", [giving("Relu"), take_over_the_outputs, change_the_node, add_before_and_tidy, return_a_copy]
)
def test_idioms(edit):
    model = parse(
        "g (float[n] x) => (float[n] y) { t = acme.Foo(x) u = Sub(x, t) v = Neg(u) y = acme.Foo(v) }"
    )
    np.testing.assert_array_equal(run(fix(model, rules=editing(edit)), X), [[1, 0]])


@pytest.mark.parametrize("factor", [1, 2])
def test_a_weight_is_the_rules_to_change(factor):
    def edit(graph):
        (node,) = graph.nodes
        node.op, node.domain = "Mul", None
        node.inputs[1].values *= factor

    text = "g (float[2] x) => (float[2] y) <float[2] w = {3, 4}> { t = acme.Foo(x, w) y = Add(t, w) }"
    fixed = fix(parse(text), rules=editing(edit), fold=False)
    np.testing.assert_array_equal(run(fixed, X), [(X * factor + 1) * [3, 4]])
    assert len(fixed.graph.initializer) == factor


def test_the_result_is_folded_and_inferred():
    def edit(graph):
        (x,) = graph.inputs
        graph.outputs = [layer(graph, "Tile", x, layer(graph, "Add", layer(graph, "Shape", x), [1]))]

    fixed = fix(parse("g (float[2] x) => (y) { y = acme.Foo(x) }"), rules=editing(edit), fold=False)
    assert operators(fixed) == {"Tile": 1}
    assert fixed.graph.output[0].type.tensor_type.shape.dim[0].dim_value == 6


@pytest.mark.parametrize("opset", OPSETS)
@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (giving("ReduceMax", [0], opset=18), lambda x: x.amax(0, keepdim=True)),
        (giving("Softmax", opset=11, axis=0), lambda x: x.flatten().softmax(0).view(x.shape)),
        (giving("Softmax", opset=13, axis=0), lambda x: x.softmax(0)),
        (giving("Gelu", opset=20), torch.nn.functional.gelu),
    ],
)
def test_it_is_converted_from_the_opset_that_the_rule_sets(edit, expected, opset):
    model = parse("g (float[a,b] x) => (float[c,d] y) { y = acme.Foo(x) }", opset)
    assert_matches(fix(model, rules=editing(edit)), expected, torch.randn(3, 4))


def test_the_result_keeps_to_the_target(folder):
    (folder / "tiny.toml").write_text('tested_on = "nothing"\nopsets = [11, 15]\nwithout = ["Softplus"]\n')
    for options in ({"lower": "Softplus"}, {"target": "tiny.toml"}):
        fixed = graphfix.fix(parse(FOO), rules=editing(giving("Softplus")), **options)
        assert "Softplus" not in operators(fixed)
        assert_matches(fixed, torch.nn.functional.softplus, torch.randn(5))


@pytest.mark.parametrize("fold", [True, False])
@pytest.mark.parametrize("opset", OPSETS)
def test_control_flow(opset, fold):
    def edit(graph):
        (x,), graph.opset = graph.inputs, 16
        state = gs.Variable("x")
        body = gs.Graph(inputs=[gs.Variable("i"), gs.Variable("go"), state])
        branches = {"then_branch": gs.Graph(outputs=[state]), "else_branch": (other := gs.Graph())}
        other.outputs = [
            layer(
                other,
                "Add",
                state,
                x,
            )
        ]
        is_large = layer(body, "Greater", layer(body, "ReduceSum", state, keepdims=0), 3.5)
        body.outputs = [body.inputs[1], layer(body, "If", is_large, **branches)]
        graph.outputs = [layer(graph, "Loop", layer(graph, "Size", x), np.array(True), x, body=body)]

    text = "g (float[n] x) => (float[n] y) { t = acme.Foo(x) y = acme.Foo(t) }"
    fixed = fix(parse(text, opset), rules=editing(edit), fold=fold)
    np.testing.assert_array_equal(run(fixed, X), [X * 6])
    np.testing.assert_array_equal(run(fixed, np.float32([5])), [[5]])


def softsign(graph, one=1.0):
    (x,) = graph.inputs
    graph.outputs = [layer(graph, "Div", x, layer(graph, "Add", layer(graph, "Abs", x), one))]


@pytest.mark.parametrize("name", ["Softsign", "Softsign-1"])
def test_lowering_under_verify(name):
    model, options = parse(FOO.replace("acme.Foo", "Softsign")), {"lower": "Softsign", "verify": True}
    assert operators(fix(model, rules=editing(softsign, name), **options)) == {"Abs": 1, "Add": 1, "Div": 1}
    with pytest.raises(graphfix.MismatchError):
        graphfix.fix(model, rules=editing(lambda graph: softsign(graph, 2.0), name), **options)


def test_a_node_that_a_rule_emits_comes_in_the_models_form():
    @rule("acme::Foo")
    def foo(x: Tensor) -> Tensor:
        return op.ReduceMin(x, [0])

    def edit(graph):
        (node,) = graph.nodes
        assert (graph.opset, node.attrs["axes"]) == (12, [0])
        graph.outputs = [layer(graph, "Neg", layer(graph, "ReduceMax", layer(graph, "Neg", *node.inputs)))]

    fixed = fix(parse(FOO, 12), rules=[foo, editing(edit, "ReduceMin")], lower="ReduceMin")
    np.testing.assert_array_equal(run(fixed, X), [[-1]])


def test_under_export_and_verify():
    name = "aten::silu"

    def silu(graph):
        graph.outputs = [layer(graph, "Div", *graph.inputs, layer(graph, "Add", decay(graph), 1.0))]

    def decay(graph):
        return layer(graph, "Exp", layer(graph, "Neg", *graph.inputs))

    module, x, wrong = torch.nn.SiLU(), torch.randn(2, 3), editing(giving("Relu"), name)
    model = graphfix.export(module, x, rules=editing(silu, name), input_names=["x"], dynamic_axes={"x": [0]})
    assert "Exp" in operators(model)
    assert_matches(model, module, torch.randn(5, 3))
    placeholder = export(module, x, force=["silu"])
    assert "Exp" in operators(graphfix.fix(placeholder, rules=editing(silu, name), verify=True))
    with pytest.raises(graphfix.MismatchError):
        graphfix.export(module, x, rules=wrong)
    with pytest.raises(graphfix.MismatchError):
        graphfix.fix(placeholder, rules=wrong, verify=True)


def test_a_rule_for_one_overload():
    def edit(graph):
        graph.outputs = [layer(graph, "ReduceSum", *graph.nodes[0].inputs[:2], keepdims=0)]

    check(lambda x: x.sum(1), torch.randn(2, 3), rules=editing(edit, "aten::sum.dim_IntList"), force=["sum"])


def refuse(graph):
    raise Refusal("not today")


@pytest.mark.parametrize(
    ("edit", "body", "message"),
    [
        (refuse, "y = acme.Foo(x)", "not today"),
        (giving("Add", [1]), "y = acme.Foo(x)", r"Add of opset 17 does not take float32\[n\] together"),
        (giving("Cast", to=np.int32), "y = acme.Foo(x)", "but the model declares float32"),
        (giving("Relu"), "z = org.pytorch.aten.complex(x, x) y = acme.Foo(z)", "input 0 is complex"),
        (giving("Relu"), "s = SequenceConstruct(x) y = acme.Foo(x, s)", "input 1 is a list"),
        (giving("Relu"), "y = acme.Foo <g = b () => (float[n] t) { t = Neg(x) }> (x)", "has a subgraph"),
    ],
)
def test_refusals(edit, body, message):
    with pytest.raises(graphfix.UnresolvedError, match=f"{message}.*in the rule `mine`"):
        graphfix.fix(parse(FOO.replace("y = acme.Foo(x)", body)), rules=editing(edit))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda g: None, "leaves the acme::Foo node in place"),
        (lambda g: layer(g, "Relu", *g.inputs) and None, "leaves the acme::Foo node in place"),
        (lambda g: g.outputs.append(g.inputs[0]), "has 2 tensors, but the node has 1"),
        (lambda g: g.nodes[0].outputs.clear(), "the tensor 'output' is used, but"),
        (giving("Add", gs.Variable("loose")), "the tensor 'loose' is used, but"),
        (lambda g: g.layer(op="Relu", inputs=g.inputs, outputs=g.outputs) and g, "both Foo and Relu compute"),
        (lambda g: g.layer(op="Relu", inputs=g.inputs, outputs=["y"]), "returned SynchronizedList"),
        (lambda g: setattr(g.nodes[0], "op", "Relu"), "acme::Relu, .* set its `domain` to None"),
        (lambda g: g.nodes[0].inputs.append(g.outputs[0]), "has a cycle"),
        (giving("Gelu"), "set `graph.opset = 20`"),
        (giving("Twiddle"), "build it of standard operators"),
        (giving("Relu", axis=1), "Relu of opset 17 has no attribute 'axis'"),
        (giving("If"), "lacks a subgraph"),
        (lambda g: g.nodes[0].attrs["k"], r"raised KeyError at .*test_graphsurgeon_rules.py:\d+"),
    ],
)
def test_faults_name_the_rule(edit, message):
    with pytest.raises(graphfix.RuleError, match=f"the rule `mine`.*{message}") as error:
        graphfix.fix(parse(FOO), rules=editing(edit))
    assert "Export" not in str(error.value)


def test_a_lowering_that_leaves_the_node():
    with pytest.raises(graphfix.RuleError, match=r"the rule `mine`.*leaves the Relu node in place"):
        graphfix.fix(parse(FOO.replace("acme.Foo", "Relu")), rules=editing(lambda g: g, "Relu"), lower="Relu")


def test_a_pattern_cannot_take_a_graph():
    @pattern(lambda graph: op.Relu(graph))
    def mine(graph: gs.Graph) -> None: ...

    with pytest.raises(graphfix.RuleError, match="cannot have the type Graph"):
        graphfix.fix(parse(FOO), rules=mine)
