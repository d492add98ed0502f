"""Where placeholders can stand, and what comes out untouched."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx import helper

import graphfix
from graphfix.language import Tensor, rule

from ...support import assert_matches, dims, export, fix, operators, parse, run

X = torch.randn(3, 4, 5)
TURN = "k = Constant<value_int=1>() d = Constant<value_ints=[0,1]>()"


@pytest.mark.parametrize("domain", ["", "org.pytorch.aten"])
def test_aten_node_in_either_domain(domain):
    model = parse(f'g (float[a,b,c] x) => (float[3,4,5] y) {{ {TURN} y = ATen<operator="rot90">(x, k, d) }}')
    model.graph.node[-1].domain = domain
    assert_matches(fix(model), torch.rot90, X)


def test_scan_body():
    model = parse(f"""g (float[a,b,c] x, float[c,b] s) => (float[c,b] total, float[a,c,b] y) {{
        {TURN}
        total, y = Scan(s, x) <num_scan_inputs=1, body = b (float[p,q] sum, float[q,p] item)
            => (float[p,q] next, float[p,q] turned) {{
            turned = org.pytorch.aten.rot90(item, k, d)  next = Add(sum, turned) }}> }}""")
    turned = torch.rot90(X, 1, (1, 2))
    assert_matches(fix(model), lambda x, s: (s + turned.sum(0), turned), X, torch.ones(5, 4))


def test_if_inside_a_loop_with_a_stacked_output():
    model = parse(f"""g (float[3,4,5] x, int64 n) => (float[3,4,5] y, int64[m,3] sizes) {{
        {TURN}
        y, sizes = Loop(n, "", x) <body = b (int64 i, bool go, float[3,4,5] v)
            => (bool on, float[3,4,5] w, int64[3] s) {{
            on = Identity(go)  s = Shape(v)  odd = Cast<to=9>(i)
            w = If(odd) <
                then_branch = t () => (float[3,4,5] r) {{
                            r = org.pytorch.aten.rot90(v, k, d) }},
                else_branch = e () => (float[3,4,5] r) {{ r = Neg(v) }}> }}> }}""")
    y, sizes = run(fix(model), X, np.array(4))
    np.testing.assert_array_equal(y, torch.rot90(-X, 3))
    assert sizes.tolist() == [[3, 4, 5], [3, 4, 5], [4, 3, 5], [3, 4, 5]]


FUNCTIONS = """
<domain: "local", opset_import: ["": 17, "org.pytorch.aten": 1]>
Turn <times: int = 1> (x) => (y) {
    k = Constant<value_int: int = @times>() d = Constant<value_ints=[0,1]>()
    y = org.pytorch.aten.rot90(x, k, d) }
<domain: "local", opset_import: ["": 17, "local": 1]>
Outer <n> (x) => (y) { t = local.Turn<times: int = @n>(x) y = local.Plain(t) }
<domain: "local", opset_import: ["": 17]>
Plain (x) => (y) { t = Relu(x) y = Transpose<perm=[0,2,1]>(t) }
"""


@pytest.mark.parametrize("fold", [True, False])
def test_only_functions_with_placeholders_are_inlined(fold):
    text = "g (float[a,b,c] x) => (float[p,q,r] y) { t = local.Outer<n=3>(x) y = local.Turn(t) }"
    model = parse(text + FUNCTIONS, ir_version=10)
    fixed = fix(model, fold=fold)
    assert list(fixed.functions) == [model.functions[2]]
    assert_matches(fixed, lambda x: torch.rot90(torch.rot90(x, 3).relu().transpose(1, 2)), X)


def test_modules_exported_as_functions():
    class Block(torch.nn.Module):
        def __init__(self, width):
            super().__init__()
            self.width, self.conv = width, torch.nn.Conv2d(2, 2, 1)

        def forward(self, x):
            return F.adaptive_avg_pool2d(self.conv(x), (5, self.width))

    network = torch.nn.Sequential(Block(3), Block(2))
    model = export(network, torch.randn(1, 2, 7, 8), opset=15, export_modules_as_functions={Block})
    assert model.functions
    assert_matches(fix(model), network, torch.randn(2, 2, 9, 4))


def test_recursive_function():
    text = """g (float[2] x) => (float[2] y) { y = local.F(x) }
        <domain: "local", opset_import: ["local": 1]> F (x) => (y) { y = local.F(x) }"""
    with pytest.raises(graphfix.ModelError, match="recursive"):
        graphfix.fix(parse(text))


def test_unsorted_nodes():
    chain = " ".join(f"v{i + 1} = Sin(v{i})" for i in reversed(range(2000)))
    assert len(fix(parse(f"g (float[2] v0) => (float[2] v2000) {{ {chain} }}")).graph.node) == 2000


def test_what_no_rule_touched_comes_out_as_it_went_in():
    model = parse(
        f"""g (float[a,4,5] x, float[2] unused) => (float[4,a,5] y) <float[a,4,5] r> {{
        r = Relu(x) {TURN} y = org.pytorch.aten.rot90(r, k, d) }}""",
        ir_version=10,
    )
    relu = model.graph.node[0]
    relu.name, model.model_version, model.domain = "/encoder/Relu", 7, "org.example"
    for message in (
        model,
        model.graph,
        relu,
        model.graph.input[0],
        model.graph.output[0],
        model.graph.value_info[0],
    ):
        message.doc_string = "documented"
        message.metadata_props.add(key="key", value="value")
    fixed = fix(model)
    assert fixed.graph.node[0] == relu
    for each in (model, fixed):
        each.graph.ClearField("node")
        each.graph.ClearField("initializer")
        each.ClearField("opset_import")
    assert fixed == model


def test_outputs_keep_their_names_when_they_become_one_value():
    model = parse("""g (float[2] x) => (float[2] y, float[2] z, float[2] c, float[2] same) {
        y = Relu(x) z = Relu(x) w = Constant<value_floats=[1.0, 2.0]>() c = Neg(w)
        same = org.pytorch.aten.real(x) }""")
    fixed = fix(model)
    assert [value.name for value in fixed.graph.output] == ["y", "z", "c", "same"]
    np.testing.assert_array_equal(run(fixed, np.float32([-1, 3])), [[0, 3], [0, 3], [-1, -2], [-1, 3]])


def test_onnxruntimes_own_operators_are_legal():
    model = parse("g (float[2] x) => (float[2] y) { y = com.microsoft.Gelu(x) }")
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    assert fix(model) == model


UNKNOWN = f"""g (float[N,4,5] x) => (float[N,4,5] y, float[4,N,5] z) {{
    a = acme.Frobnicate<mode="fast">(x) b = acme.Frobnicate<mode="fast">(a) {TURN}
    c = org.pytorch.aten.rot90(b, k, d) y = Twiddle(c) z = org.pytorch.aten.rot90(x, k, d) }}"""


def test_one_run_names_all_that_is_missing_and_what_it_could_not_judge():
    with pytest.raises(graphfix.UnresolvedError) as raised:
        graphfix.fix(parse(UNKNOWN))
    report = raised.value.report
    assert [(p.operator, p.kind, p.count) for p in report.problems] == [
        ("acme::Frobnicate", "missing", 2),
        ("aten::rot90", "blocked", 1),
        ("Twiddle", "missing", 1),
    ]
    assert 'acme::Frobnicate  x2  first at a  (float32[N,4,5]) {mode="fast"}' in str(raised.value)
    assert (report.ok, report.rewritten) == (False, {"aten::rot90": 1})
    assert graphfix.analyze(parse(UNKNOWN)) == report


@rule("Twiddle", "acme::Frobnicate")
def double(x: Tensor, *, mode: str = "") -> Tensor:
    return x * 2


def test_a_model_with_unresolved_nodes_can_be_finished_later():
    with pytest.warns(graphfix.GraphFixWarning, match="keeps 4 unresolved nodes"):
        partial = graphfix.fix(parse(UNKNOWN), keep_unresolved=True)
    assert operators(partial)["rot90"] == 1
    assert_matches(fix(partial, rules=double), lambda x: (torch.rot90(x) * 8, torch.rot90(x)), X)


def test_an_unresolved_node_keeps_its_complex_operand():
    model = export(lambda x: torch.linalg.eigvals(torch.fft.fft(x)).imag, torch.randn(4, 4))
    with pytest.warns(graphfix.GraphFixWarning):
        partial = graphfix.fix(model, keep_unresolved=True)
    finished = fix(partial, rules=rule("aten::linalg_eigvals")(lambda z: z.conj()))
    assert_matches(finished, lambda x: -torch.fft.fft(x).imag, torch.randn(6, 6))


@pytest.mark.parametrize(
    "keep", [["acme", "Twiddle"], ["acme::Frobnicate", "Twiddle"], ["Frobnicate", "Twiddle"]]
)
def test_keep(keep):
    model = parse(UNKNOWN)
    with pytest.raises(graphfix.UnresolvedError, match="declare the output type of the kept node"):
        graphfix.fix(model, keep=keep)
    model.graph.value_info.append(helper.make_tensor_value_info("b", onnx.TensorProto.FLOAT, [1, 4, 5]))
    result = graphfix.convert(model, keep=keep)
    assert result.report.ok and result.report.kept == {"acme::Frobnicate": 2, "Twiddle": 1}
    assert result.model.graph.node[0] == model.graph.node[0]
    assert "onnxruntime" in result.report.not_checked[0]


def test_keep_wins_over_a_rule():
    model = export(lambda x: torch.rot90(x), X)
    fixed = graphfix.fix(model, keep="aten::rot90")
    assert operators(fixed) == {"rot90": 1} and dims(fixed.graph.output[0]) != [4, 3, 5]


def test_standard_operator_that_is_too_new():
    model = parse("g (uint8[9] x) => (uint8[h,w,3] y) { y = ImageDecoder(x) }", opset=13)
    with pytest.raises(graphfix.UnresolvedError, match="from opset 20; the model has 13"):
        graphfix.fix(model)


def test_placeholder_gets_advice_on_exporting():
    def function(x):
        out = x * 2
        out[out > 6] = 6
        return out

    with pytest.raises(graphfix.UnresolvedError, match="export the model again") as raised:
        graphfix.fix(export(function, X, opset=10))
    assert "rule" not in str(raised.value).lower()


def test_invalid_result_is_refused():
    model = parse("g (float[2] x, float[3] w) => (float[2] y) { y = Add(x, w) }")
    with pytest.raises(graphfix.GraphFixError, match="fails ONNX's full checker"):
        graphfix.fix(model)


def test_missing_kernel_is_a_warning():
    with pytest.warns(graphfix.GraphFixWarning, match="cannot run it on the CPU.*Conv"):
        graphfix.fix(export(torch.nn.Conv1d(4, 1, 1).double(), X.double()))


def test_function_whose_placeholder_is_in_a_branch_that_is_not_taken():
    model = parse("""g (float[2] x) => (float[2] y) { y = local.F(x) }
        <domain: "local", opset_import: ["": 17]> F (x) => (y) {
            yes = Constant<value=bool {1}>()
            y = If(yes) <then_branch = t () => (float[2] r) { r = Relu(x) },
                         else_branch = e () => (float[2] r) { r = Twiddle(x) }> }""")
    assert_matches(fix(model), torch.relu, torch.randn(2))


def test_affine_grid_with_a_size_of_unknown_length():
    model = parse("g (float[n,2,3] t, int64[k] size) => (float[a,b,c,2] y) { y = AffineGrid(t, size) }", 16)
    inputs = torch.randn(2, 2, 3), torch.tensor([2, 1, 3, 4])
    assert_matches(fix(model), lambda theta, size: F.affine_grid(theta, size.tolist(), False), *inputs)
