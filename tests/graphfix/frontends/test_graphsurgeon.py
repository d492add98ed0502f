import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

import graphfix

from ...support import SAMPLES, assert_matches, export, operators, parse, run, session
from ...test_samples import DEFINITIONS, OTHER_INPUTS

X = np.float32([-1, 2])


def state(graph):
    """All that a user could see of it, without loading or exporting anything."""

    def tensor(t):
        values = getattr(t, "_values", None)
        contents = values.tensor.SerializeToString() if hasattr(values, "tensor") else repr(values)
        return id(t), t.name, str(t.dtype), str(t.shape), contents, [*map(id, t.inputs + t.outputs)]

    return [
        (
            (
                g.opset,
                g.ir_version,
                str(g.import_domains),
                g.doc_string,
                [*map(tensor, g.inputs + g.outputs)],
            ),
            [(id(n), n.op, n.name, [*n.attrs], [*map(tensor, n.inputs + n.outputs)]) for n in g.nodes],
        )
        for g in (graph, *graph.subgraphs(recursive=True), *graph.functions)
    ]


def fixed(graph, **options):
    """The result as its users would export it."""
    before = state(graph)
    result = graphfix.fix(graph, **options)
    assert isinstance(result, gs.Graph)
    model = gs.export_onnx(result.cleanup().toposort())
    assert state(graph) == before
    if "keep" not in options:
        onnx.checker.check_model(model, full_check=True)
    return model


def blank(opset=13, **fields):
    x = gs.Variable("x", np.float32, ["n"])
    return gs.Graph(inputs=[x], opset=opset, **fields), x


def layer(graph, op, *inputs, **attrs):
    return graph.layer(op=op, inputs=inputs, outputs=[op.lower()], attrs=attrs)[0]


@pytest.mark.parametrize("name", DEFINITIONS)
def test_real_export(name):
    source, rules = onnx.load(SAMPLES / f"{name}.onnx"), SAMPLES / "custom_rules.py"
    model = fixed(gs.import_onnx(source), rules=rules)
    assert_matches(model, DEFINITIONS[name].build(), *OTHER_INPUTS[name]())
    direct = graphfix.fix(source, rules=rules)
    assert operators(model) == operators(direct)
    for field in ("ir_version", "producer_name", "producer_version"):
        assert getattr(model, field) == getattr(direct, field)
    assert [(x.domain, x.version) for x in model.opset_import] == [("", DEFINITIONS[name].opset)]
    assert (model.graph.input, model.graph.output) == (direct.graph.input, direct.graph.output)


def test_convert_and_analyze(folder):
    graph = gs.import_onnx(onnx.load(SAMPLES / "rot90_and_scale.onnx"))
    assert [problem.operator for problem in graphfix.analyze(graph).problems] == ["Rot90AndScale"]
    result = graphfix.convert(graph, "out.onnx", rules=SAMPLES / "custom_rules.py", verify=True, opset=18)
    assert result.model == onnx.load("out.onnx") and result.report.opset == 18


@pytest.mark.parametrize("fold", [True, False])
def test_unsorted_uncleaned_and_untyped(fold):
    graph, y = blank(name="mine", doc_string="Notes.\n", producer_name="me", producer_version="2")
    layer(graph, "Twiddle", gs.Variable("dangling"))
    layer(graph, "Neg", y).inputs[0].outputs.clear()
    for _ in range(1200):  # Too deep for `toposort`.
        graph.nodes.insert(0, gs.Node("Sin", inputs=[y], outputs=[y := gs.Variable("")]))
    graph.outputs, y.name = [y], "y"
    model, expected = fixed(graph, fold=fold), X
    for _ in range(1200):
        expected = np.sin(expected)
    np.testing.assert_allclose(run(model, X), [expected], rtol=1e-3)
    assert operators(model) == {"Sin": 1200}
    assert (model.graph.name, model.graph.doc_string) == ("mine", "Notes.\n")
    assert (model.producer_name, model.producer_version, model.ir_version) == ("me", "2", 7)


@pytest.mark.parametrize("name", ["", "w", "x"])
def test_constants_that_share_a_name_or_have_none(name):
    graph, x = blank()
    a, b = (gs.Constant(name, np.float32([n])) for n in (3, 5))
    graph.outputs = [layer(graph, "Add", layer(graph, "Mul", x, a), b)]
    np.testing.assert_array_equal(session(fixed(graph)).run(None, {"x": X}), [X * 3 + 5])


def test_tensors_that_are_linked_only_by_name():
    graph, x = blank()
    graph.layer(op="Neg", inputs=[x], outputs=[gs.Variable("t")])
    graph.layer(op="Relu", inputs=[gs.Variable("t")], outputs=[gs.Variable("y")])
    graph.outputs = [gs.Variable("y")]
    np.testing.assert_array_equal(run(fixed(graph), X), [[1, 0]])
    graph.layer(op="Abs", inputs=[x], outputs=[gs.Variable("t")])
    with pytest.raises(graphfix.ModelError, match="several tensors are called 't'"):
        graphfix.fix(graph)


def test_a_tensor_that_became_an_input_or_a_constant():
    text = "g (float[4] x) => (float[2] y) { a, b, c = Split(x) d = Twiddle(x) e = Add(a, b) y = Mul(e, d) }"
    graph = gs.import_onnx(parse(text.replace("b, c", "b")))
    tensors = graph.tensors()
    graph.inputs.append(tensors["a"].to_variable(np.float32, [2]))
    tensors["d"].to_constant(np.float32([10]))
    np.testing.assert_array_equal(run(fixed(graph), np.float32([1, 2, 3, 4]), X), [[20, 60]])


def test_an_input_keeps_its_default():
    graph, x = blank()
    graph.inputs.append(w := gs.Constant("w", np.float32([3])))
    graph.outputs = [layer(graph, "Mul", x, w)]
    runner = session(fixed(graph))
    np.testing.assert_array_equal(runner.run(None, {"x": X}), [X * 3])
    np.testing.assert_array_equal(runner.run(None, {"x": X, "w": np.float32([4])}), [X * 4])


@pytest.mark.parametrize("fold", [True, False])
def test_subgraphs_that_share_weights_and_names(fold):
    graph, x = blank()
    w, branches = gs.Constant("w", np.float32([3])), {}
    y = layer(graph, "Mul", x, w)
    for name, bias in (("then_branch", 1.0), ("else_branch", 2.0)):
        branch = branches[name] = gs.Graph(opset=13)
        branch.outputs = [layer(branch, "Add", layer(branch, "Mul", y, w), bias)]
    graph.inputs.append(flag := gs.Variable("flag", bool, []))
    graph.outputs = [layer(graph, "If", flag, **branches)]
    model = fixed(graph, fold=fold)
    np.testing.assert_array_equal(run(model, X, True) + run(model, X, False), [X * 9 + 1, X * 9 + 2])


def test_local_functions():
    text = """g (float[n] x) => (float[n] y) { t = local.Leak <a = 0.5> (x) y = local.Turn(t) }
    <domain: "local", opset_import: ["": 17]> Leak <a> (x) => (y) { y = LeakyRelu <alpha: float = @a> (x) }
    <domain: "local", opset_import: ["": 17, "org.pytorch.aten": 1]>
    Turn (x) => (y) { y = org.pytorch.aten.neg(x) }"""
    graph = gs.import_onnx(parse(text))
    leak = graph.functions[0]
    leak.outputs = [layer(leak, "Mul", leak.outputs[0], 4.0)]
    model = fixed(graph)
    np.testing.assert_array_equal(run(model, X), [[2, -8]])
    assert [function.name for function in model.functions] == ["Leak"]
    graph.functions.append(leak.copy())
    with pytest.raises(graphfix.ModelError, match="two functions of one name"):
        graphfix.fix(graph)


def test_lazy_weights_stay_lazy_under_a_new_name():
    source = parse("g (float[2] x) => (float[2] y) <float[2] w = {3, 4}> { y = Mul(x, w) }", 8, ir_version=3)
    source.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [2]))
    graph = gs.import_onnx(source)
    graph.tensors()["w"].name = "weight"
    model = fixed(graph)
    assert (source.graph.initializer[0].name, model.graph.initializer[0].name) == ("w", "weight")
    np.testing.assert_array_equal(run(model, X), [[-3, 8]])


def test_weights_that_were_not_loaded(folder):
    source = parse("g (float[2] x) => (float[2] y) { y = Mul(x, w) }")
    source.graph.initializer.append(numpy_helper.from_array(X, "w"))
    onnx.save(source, "m.onnx", save_as_external_data=True, size_threshold=0)
    with pytest.raises(graphfix.ModelError, match="'w' is in an external file"):
        graphfix.fix(gs.import_onnx(onnx.load("m.onnx", load_external_data=False)))


def test_sparse_weight():
    source = parse("g (float[2] x) => (float[2] y) { y = Add(x, w) }")
    parts = numpy_helper.from_array(np.float32([5]), "w"), numpy_helper.from_array(np.int64([1]))
    source.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2]))
    np.testing.assert_array_equal(run(gs.export_onnx(graphfix.fix(gs.import_onnx(source))), X), [[-1, 7]])


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.float8_e4m3fnuz, ml_dtypes.bfloat16, object])
def test_constants_that_the_exporter_miswrites(dtype):
    graph, x = blank(21)
    values = np.array(["1", "-2", "3"] if dtype is object else [1, -2, 3], dtype)
    graph.outputs = [layer(graph, "Concat", x, layer(graph, "Cast", values, to=np.dtype("f4")), axis=0)]
    np.testing.assert_array_equal(run(fixed(graph), X), [[-1, 2, 1, -2, 3]])


def test_attributes_that_graphsurgeon_drops_or_fails_on():
    graph, x = blank(11, import_domains=[helper.make_opsetid("acme", 3)])
    kind, y = helper.make_tensor_type_proto(TensorProto.FLOAT, [1]), gs.Variable("y", np.float32, [1])
    attrs = {"blob": b"\xff\0", "none": [], "kind": kind}
    graph.outputs = graph.layer(op="Plugin", domain="acme", inputs=[x], outputs=[y], attrs=attrs)
    model = fixed(graph, keep="acme")
    assert {a.name: helper.get_attribute_value(a) for a in model.graph.node[0].attribute} == attrs
    assert {entry.domain: entry.version for entry in model.opset_import} == {"acme": 3, "": 11}


def test_an_empty_list_survives_two_passes():
    graph, x = blank(11)
    graph.outputs = [layer(graph, "ReduceSum", x, axes=[])]
    np.testing.assert_array_equal(run(fixed(graphfix.fix(graph, fold=False), fold=False), X), [[1]])


def test_the_mark_lasts_for_a_second_pass():
    def stacked(x):
        return torch.stack([x.narrow(-1, 0, 4), x.narrow(-1, 4, 4)], -1)

    graph = gs.import_onnx(export(stacked, torch.ones(1, 2, 8, 12)))
    graph.doc_string = "Notes."
    assert not graphfix.analyze(graph).ok
    once = graphfix.fix(graph, vouch="unfold")
    twice = graphfix.fix(once)
    assert twice.doc_string == once.doc_string == "Notes.\ngraphfix.inspected=true"
    assert_matches(gs.export_onnx(twice), stacked, torch.randn(2, 1, 9, 17))
    assert graphfix.analyze(gs.export_onnx(twice)).ok
    model = graphfix.convert(gs.import_onnx(gs.export_onnx(twice))).model
    assert (model.graph.doc_string, [x.key for x in model.metadata_props]) == (
        "Notes.",
        ["graphfix.inspected"],
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda g: setattr(g, "opset", 18), "`opset` is 18, but its `import_domains` say 17"),
        (lambda g: setattr(g.inputs[0], "dtype", None), "the input 'x' .* set its `dtype`"),
        (lambda g: g.inputs.clear(), "the tensor 'x' is used, but"),
        (lambda g: g.nodes.pop(), "the tensor 'y' is used, but"),
        (lambda g: g.layer(op="Abs", inputs=g.inputs, outputs=g.outputs), "both Relu and Abs compute 'y'"),
        (lambda g: setattr(g.tensors()["a"], "name", ""), "has no name, as if it were left out"),
        (lambda g: g.nodes[1].attrs.update(odd=None), "cannot hold the attribute 'odd' of Relu"),
        (lambda g: g.outputs.append(gs.Constant("w", X, export_dtype=np.float16)), "has an `export_dtype`"),
    ],
)
def test_a_faulty_graph(damage, message):
    graph = gs.import_onnx(parse("g (float[4] x) => (float[2] y) { a, b = Split(x) y = Relu(a) }"))
    damage(graph)
    with pytest.raises(graphfix.ModelError, match=message):
        graphfix.fix(graph)


def test_it_is_imported_only_when_used(folder):
    program = """
import sys, onnx, graphfix
from graphfix.command import main

graphfix.fix(onnx.load(sys.argv[1]), rules=sys.argv[-1])
try:
    main()
finally:
    assert "onnx_graphsurgeon" not in sys.modules
"""
    arguments = [SAMPLES / "rot90_and_scale.onnx", "out.onnx", "--rules", SAMPLES / "custom_rules.py"]
    subprocess.run([sys.executable, "-c", program, *arguments], check=True)
    assert (folder / "out.onnx").exists()
