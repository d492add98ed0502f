"""`--lower` of a whole domain, and what is known behind the vendor nodes that stay."""

import json

import numpy as np
import onnx
import pytest

import graphfix
from graphfix.graph.read import all_nodes
from graphfix.language import Tensor, op, rule

from ...support import SAMPLES, parse, run
from ..files.support import command
from .test_extensions import NORM, X, model_of

MS = "com.microsoft"
LOCAL = f'<domain: "local", opset_import: ["": 17, "{MS}": 1]>'


def domains(model):
    imports = [*model.opset_import, *(entry for f in model.functions for entry in f.opset_import)]
    return {node.domain for node in all_nodes(model)} | {entry.domain for entry in imports}


def assert_same(model, fixed, *inputs):
    for actual, expected in zip(run(fixed, *inputs), run(model, *inputs), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("fold", [True, False])
def test_only_standard_operators_are_left_anywhere(fold):
    nodes = f"""a = {MS}.Gelu(x) b = local.F(a) c = {NORM}(b, w)
        top = ReduceMax<keepdims = 0>(c) low = ReduceMin<keepdims = 0>(c) wide = Greater(top, low)
        d = If(wide) <then_branch = t () => (r) {{ r = {MS}.FastGelu(c) }},
                      else_branch = e () => (s) {{ s = Neg(c) }}>
        y = Loop(end, , d) <body = b (int64 i, bool go, float[1,1,2,2] v) => (bool on, float[1,1,2,2] u) {{
            on = Identity(go) u = {MS}.QuickGelu(v)
        }}>"""
    functions = f"""{LOCAL} F (p) => (q) {{
            two = Constant<value_floats = [1.0, 2.0]>() q = {MS}.BiasGelu(p, two)
        }}
        {LOCAL} Uncalled (p) => (q) {{ q = {MS}.Gelu(p) }}"""
    model = model_of(nodes, functions=functions)
    model.opset_import.add(domain=f"{MS}.nchwc", version=1)
    result = graphfix.convert(model, lower=MS, fold=fold)
    assert domains(result.model) == {""} and not result.report.extensions
    assert_same(model, result.model, X)


def test_a_function_that_stays_loses_its_idle_import():
    model = model_of("y = local.F(x)", functions=f"{LOCAL} F (p) => (q) {{ q = Neg(p) }}")
    assert domains(graphfix.fix(model, lower=MS)) == {"", "local"}
    assert domains(graphfix.fix(model, lower="local")) == {""}


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({"lower": MS, "keep": f"{MS}::Gelu"}, {f"{MS}::Gelu"}),
        ({"lower": MS, "keep": NORM}, {NORM}),
        ({"lower": f"{MS}::Gelu", "keep": MS}, {f"{MS}::FastGelu", NORM}),
        ({"target": "tensorrt", "keep": "Gelu"}, {f"{MS}::Gelu"}),
        ({"target": "onnxruntime"}, {f"{MS}::Gelu", f"{MS}::FastGelu", NORM}),
    ],
)
def test_the_narrower_name_wins(options, left):
    model = model_of(f"a = {MS}.Gelu(x) b = {MS}.FastGelu(a) y = {NORM}(b, w)")
    result = graphfix.convert(model, **options)
    assert result.report.extensions.keys() == left
    assert_same(model, result.model, X)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"lower": "com.microsof"}, "did you mean com.microsoft"),
        ({"lower": "ai.onnx"}, "no such operator or domain"),
        ({"lower": MS, "keep": MS}, "both kept and lowered"),
    ],
)
def test_a_wrong_domain(options, text):
    with pytest.raises(graphfix.OptionError, match=text):
        graphfix.fix(model_of("y = Neg(x)"), **options)


def test_any_domain_is_lowered_by_the_rules_for_it(tmp_path):
    @rule("ai.onnx.ml::Binarizer", "acme::Step")
    def step(x: Tensor, *, threshold: float = 0):
        return (x > threshold).to(x.dtype)

    model = model_of("y = ai.onnx.ml.Binarizer<threshold = 1.5>(x)")
    (problem,) = graphfix.analyze(model, lower="ai.onnx.ml").problems
    assert problem.reason == "`lower` names its domain, and no rule lowers it" and problem.skeleton
    fixed = graphfix.fix(model, lower="ai.onnx.ml", rules=step)
    assert domains(fixed) == {""}
    assert_same(model, fixed, X)
    (profile := tmp_path / "mine.toml").write_text('opsets = [11, 17]\ndomains = ["acme"]')
    model = model_of("y = acme.Step(x)")
    assert graphfix.analyze(model, target=profile, rules=step).kept == {"acme::Step": 1}
    assert domains(graphfix.fix(model, target=profile, rules=step, lower="acme")) == {""}


def test_a_users_rule_needs_no_flag():
    @rule(f"{MS}::QuickGelu")
    def quick(x: Tensor, *, alpha: float = 1.702):
        return x * op.Sigmoid(alpha * x)

    result = graphfix.convert(model := model_of(f"a = {MS}.Gelu(x) y = {MS}.QuickGelu(a)"), rules=quick)
    assert result.report.extensions == {f"{MS}::Gelu": 1}
    assert_same(model, result.model, X)


def test_onnxruntime_lacks_some_of_its_own():
    report = graphfix.analyze(model_of(f"a = {MS}.Gelu(x) y = {MS}.ComplexMul(a, x)"), target="onnxruntime")
    assert report.reasons == {f"{MS}::ComplexMul": f"onnxruntime has no {MS}::ComplexMul"}
    assert report.extensions == {f"{MS}::Gelu": 1}


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ("", None),
        ("attributes = { epsilon = [0.5] }", "with epsilon="),
        ('present = ["beta"]', "without `beta`"),
        ('absent = ["mean"]', None),
        ('absent = ["input_skip_bias_sum"]', "with `input_skip_bias_sum`"),
        ('constant = ["skip"]', "with `skip` computed at run time"),
        ("ranks = [2]", "of rank 3"),
    ],
)
def test_a_profile_may_limit_a_vendor_operator(tmp_path, limit, reason):
    name = f"{MS}::SkipLayerNormalization"
    text = f'opsets = [11, 17]\nvendor_operators = ["{name}"]\n[[limits]]\noperators = ["{name}"]\n{limit}'
    (profile := tmp_path / "mine.toml").write_text(text)
    model = model_of(f"""a = Squeeze(x, start) b, "", "", c = {MS}.SkipLayerNormalization(a, a, w)
        d = Add(b, c) y = Unsqueeze(d, start)""")
    reasons = graphfix.analyze(model, target=profile).reasons
    assert reason in reasons[name] if reason else not reasons


@pytest.mark.parametrize("name", ["optimised_encoder", "decoder_4bit"])
def test_each_operator_of_a_file_without_declarations_is_lowered_alone(name):
    model = onnx.load(SAMPLES / f"{name}.onnx")
    del model.graph.value_info[:]
    own = graphfix.analyze(model).extensions
    for operator in own:
        report = graphfix.convert(model, lower=operator, verify=True).report
        assert report.extensions.keys() == own.keys() - {operator}


@pytest.mark.parametrize("first", [f"{MS}.Gelu(x)", "ai.onnx.ml.Binarizer(x)"])
def test_sizes_flow_behind_a_node_that_stays(first):
    @rule("acme::Halves")
    def halves(x: Tensor):
        return x.reshape(x.shape[0], 2, int(x.shape[-1]) // 2)

    model = parse(f"g (float[N,6] x) => (float[?,?,?] y) {{ a = {first} y = acme.Halves(a) }}")
    model.opset_import.extend(onnx.helper.make_opsetid(domain, 1) for domain in (MS, "ai.onnx.ml"))
    assert run(graphfix.fix(model, rules=halves), np.ones((5, 6), np.float32))[0].shape == (5, 2, 3)


def test_the_summary_counts_operators_and_names_the_option(tmp_path):
    onnx.save(model_of(f"a = {MS}.Gelu(x) b = Neg(a) y = {MS}.QuickGelu(b)"), path := tmp_path / "in.onnx")
    assert f"hint: --lower {MS} would replace 2 nodes by standard operators" in command(path)
    output = command(path, "--lower", f"{MS}::QuickGelu", "--report", tmp_path / "r.json")
    rows = [line.split() for line in output.splitlines()]
    assert [f"{MS}::QuickGelu", "1", "0"] in rows and ["Sigmoid", "0", "1"] in rows
    assert ["2", "others", "2", "2"] in rows
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["operators_before"] == {f"{MS}::Gelu": 1, "Neg": 1, f"{MS}::QuickGelu": 1}
    assert report["format"] == 1 and sum(report["operators_after"].values()) == report["nodes_after"]


def test_a_model_of_vendor_nodes_alone_gets_an_opset():
    model = model_of(f"y = {MS}.Gelu(x)")
    del model.opset_import[0]
    assert domains(graphfix.fix(model, lower=MS, verify=True)) == {""}


def test_a_node_behind_one_without_a_rule_is_not_blamed():
    model = model_of(f"a = {MS}.Novel(x) b = {MS}.Newer(a) y = {MS}.Gelu(b)")
    assert [x.kind for x in graphfix.analyze(model, lower=MS).problems] == ["illegal", "illegal", "blocked"]


def test_nodes_for_one_processor_name_the_cure():
    model = model_of(f"y = {MS}.nchwc.GlobalAveragePool(x)")
    model.opset_import.add(domain=f"{MS}.nchwc", version=1)
    with pytest.raises(graphfix.UnresolvedError, match="save it with ORT_ENABLE_EXTENDED"):
        graphfix.fix(model, lower=MS)
