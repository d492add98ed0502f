"""One model for each kind of fault that the fuzzer has found. Each gets a message that names the cause."""

import warnings

import ml_dtypes
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import graphfix
from graphfix.language import Complex, Tensor, rule

from ..support import parse

CONSTANTS = """<int64 zero = {0}, int64 one = {1}, int64 huge = {4611686018427387904}, int64[1] first = {0},
    int64[2] pair = {0, 1}, float half = {0.5}, string word = {"word"}, bool yes = {1}>"""
SIDES = "then_branch = a () => (float[2,3] p) {{ p = Neg(x) }}, else_branch = b () => ({}) {{ q = Abs(x) }}"
BODY = "body = b (int64 i, bool c, float[2,3] s) => ({}) {{ d = Identity(c) t = Neg(s) }}"
SCAN = "body = b (float[3] s) => (float[3] t) { t = Neg(s) }"


def model(nodes, x="float[2,3]", opset=17):
    nodes = nodes.replace("aten::", "org.pytorch.aten.")
    return parse(f"g ({x} x) => (float[?,?] y) {CONSTANTS} {{ {nodes} }}", opset)


REFUSED = [
    ("y = aten::linalg_inv(x)", "float[3]", "`a` must have rank 2 or more"),
    ("y = aten::diagonal_scatter(x, x, zero, zero, one)", "float[3]", "no axis 1 in a tensor of rank 1"),
    ("y = aten::chunk(x, zero)", "float[2,3]", "`chunks` must be at least 1"),
    ("y = aten::round(x, huge)", "float[2,3]", "`decimals` must fit"),
    ("y = aten::linalg_matrix_rank(x)", "uint64[2,2]", "`a` must be of floats"),
    ("y = aten::linalg_cross(x, x)", "float[2,2]", "of vectors of 3"),
    ("z, y = aten::erfc(x)", "float[2,3]", "output 1, which the rule does not give"),
    ("y = aten::vsplit(x, half)", "float[2,3]", "`sections` must be int"),
    ("y = aten::fft_fftn(x)", f"float[{2**62},{2**62},4,4]", "would not fit in 64 bits"),
    ("y = aten::constant_pad_nd(word, pair)", "float[2,3]", "cannot be rewritten exactly"),
    (
        "y = aten::hann_window(one, yes, one, one, one, one, one)",
        "float[2,3]",
        "hann_window.periodic takes 6",
    ),
    ('y = aten::diff <n = string[1] {"word"}> (x)', "float[2,3]", "`n` must be int"),
    (
        "n = Constant <value_ints = [4611686018427387904]> () y = aten::repeat(x, n)",
        "float[4]",
        "beyond 64 bits",
    ),
    ("y = aten::kron(x, x)", f"float[{2**40}]", "64 bits"),
    ("y = HannWindow <output_datatype = 0> (one)", "float[2,3]", "element type 0"),
    # Counts that would take for ever, or all memory.
    ("y = aten::view(x, x)", "int64[1000000]", "more than 50,000 operations"),
    ("y = aten::tensor_split(x, huge)", "float[0,3]", "more than 10,000 pieces"),
    ("y = aten::chunk(x, huge)", "float[0,3]", "more than 10,000 pieces"),
    ("y = aten::polygamma(huge, x)", "float[2,3]", "a factorial that fits"),
    ("y = aten::combinations(x, huge)", "float[3]", "must be from 0 to 32"),
    ("y = aten::histogramdd(x, one)", f"float[2,{2**40}]", f"{2**40} axes"),
    # Malformed standard nodes.
    ("y = Unsqueeze(x, first, first)", "float[2,3]", "does not take 3 inputs"),
    ("y = AveragePool(x)", "float[1,2,3]", "needs 'kernel_shape'"),
    ("y = Gather <axis = 0.5> (x, pair)", "float[2,3]", "takes 'axis' as INT, not as FLOAT"),
    ("y = Cast <to = 99> (x)", "float[2,3]", "does not know the element type 99"),
    ("z = aten::erfc(x) y = AveragePool <kernel_shape = [2], strides = [2]> ()", "float[2,3]", "needs 'X'"),
    ("z = aten::erfc(x) y = Resize()", "float[2,3]", "needs 'X'"),
]


@pytest.mark.parametrize(("nodes", "x", "cause"), REFUSED)
def test_arguments_that_the_operator_does_not_take(nodes, x, cause):
    with pytest.raises(graphfix.UnresolvedError, match=cause):
        graphfix.fix(model(nodes, x), fold=False)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        (f"y = If <{SIDES.format('float[2,3] q, float[2,3] q')}> (yes)", "another number of outputs"),
        (f"y, z = If <{SIDES.format('float[2,3] q')}> (yes)", "another number of outputs"),
        (f"y = If <{SIDES.format('float[2,3] q')}> ()", "must have one input"),
        (f"y = Loop <{BODY.format('bool d, float[2,3] t')}> (one, yes, x, x)", "another number of inputs"),
        (f"y = Loop <{BODY.format('bool d')}> (one, yes, x)", "more outputs or states than its body"),
        (f"y = Scan <num_scan_inputs = 1, scan_input_axes = [2], {SCAN}> (x)", "which its tensors lack"),
    ],
)
def test_control_flow_that_does_not_fit_its_subgraphs(nodes, cause):
    with pytest.raises(graphfix.ModelError, match=cause):
        graphfix.fix(model(nodes))


def test_a_malformed_node_that_is_kept_is_not_simplified():
    with pytest.warns(graphfix.GraphFixWarning) as caught:
        fixed = graphfix.fix(model("z = Identity() y = Neg(z)"), keep_unresolved=True)
    assert [node.op_type for node in fixed.graph.node] == ["Identity", "Neg"]
    assert "not simplified" in str(caught[-1].message)


def test_call_with_more_outputs_than_its_function():
    function = '<domain: "local", opset_import: ["": 17]> F (a) => (b) { b = Neg(a) }'
    with pytest.raises(graphfix.ModelError, match="too many inputs or outputs"):
        graphfix.fix(parse(f"g (float[2] x) => (float[2] y) {{ z, y = local.F(x) }} {function}"))


@pytest.mark.parametrize(
    ("nodes", "x"),
    [
        ("y = aten::mvlgamma(x, many)", "float[2,3]"),
        ("y = aten::adaptive_avg_pool1d(x, many)", f"float[1,{2**41}]"),
        ("y = aten::frac(x)", f"float[0{',1' * 70}]"),
    ],
)
def test_large_sizes_are_left_to_the_runtime(nodes, x):
    assert graphfix.convert(model(f"many = Constant <value_int = {2**40}> () {nodes}", x)).report.ok


def test_a_rule_has_a_budget(monkeypatch):
    monkeypatch.setattr("graphfix.builder.budget.MAX_OPERATIONS", 100)
    with pytest.raises(graphfix.UnresolvedError, match="more than 100 operations"):
        graphfix.fix(model("y = aten::diff(x, huge)", "float[2,n]"))
    steps = " ".join(f"v{n + 1} = aten::diff(v{n})" for n in range(50))
    assert graphfix.convert(model(f"v0 = Neg(x) {steps} y = Neg(v50)", "float[2,n]")).report.ok


def test_the_same_exception_in_a_users_rule_points_to_its_line():
    @rule("acme::Third")
    def third(x: Tensor) -> Tensor:
        return x * x.shape[2]

    with pytest.raises(graphfix.RuleError, match=r"IndexError at .*test_findings.py:\d+"):
        graphfix.fix(model("y = acme.Third(x)"), rules=[third])


def test_the_magnitude_of_halves_that_numpy_has_no_limits_for():
    @rule("acme::Magnitude")
    def magnitude(x: Tensor) -> Tensor:
        return abs(Complex(x, x)).to(np.float32)

    model = parse("g (bfloat16[2] x) => (float[2] y) { y = acme.Magnitude(x) }", 21, 10)
    with warnings.catch_warnings(action="ignore"):  # onnxruntime has no kernels for the type.
        fixed = graphfix.fix(model, rules=magnitude)
    (y,) = ReferenceEvaluator(fixed).run(None, {"x": np.array([3, 1e30], ml_dtypes.bfloat16)})
    np.testing.assert_allclose(y, np.array([3, 1e30]) * 2**0.5, rtol=2**-6)


def test_a_tensor_of_strings_as_an_early_aten_argument():
    node = 'y = ATen<operator = "cumsum", dim = string[2] {"a", "b"}>(x)'
    with pytest.raises(graphfix.UnresolvedError, match="no argument of ATen's"):
        graphfix.fix(model(node))
