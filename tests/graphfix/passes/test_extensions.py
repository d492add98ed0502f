"""onnxruntime's own operators stay, and are called by that name."""

import numpy as np
import onnx
import pytest

import graphfix
from graphfix.language import op, rule
from graphfix.standard.additions import ADDITIONS

from ...support import operators, parse, run
from ..files.support import command

X = np.float32([[[[-3, 2], [1, 4]]]])
NORM = "SimplifiedLayerNormalization"
ARGUMENTS = {
    "Affine": "<alpha = 2.0, beta = 1.0>(x)",
    "Crop": "<border = [0, 0, 0, 0]>(x)",
    "DynamicSlice": "(x, start, end)",
    "ImageScaler": "<bias = [1.0], scale = 2.0>(x)",
    "MemcpyFromHost": "(x)",
    "MemcpyToHost": "(x)",
    "ParametricSoftplus": "<alpha = 2.0, beta = 1.0>(x)",
    "Scale": "<scale = 2.0>(x)",
    "ScaledTanh": "<alpha = 2.0, beta = 1.0>(x)",
    NORM: "<axis = -1, epsilon = 0.001, stash_type = 1>(x, w)",
}


def model_of(nodes, opset=17, functions=""):
    weights = "float[2] w = {1, 2}, int64[1] start = {0}, int64[1] end = {1}"
    model = parse(f"g (float[1,1,2,2] x) => (float[1,1,2,2] y) <{weights}> {{ {nodes} }} {functions}", opset)
    for domain in ("com.microsoft", "ai.onnx.ml"):
        model.opset_import.add(domain=domain, version=1)
    return model


def with_addition(name, opset=17):
    return model_of(f"a = {name}{ARGUMENTS[name]} y = Neg(a)", opset)


def test_the_summary_says_whose_they_are(tmp_path):
    nodes = f"""a = com.microsoft.Gelu(x) b = local.F(a) c = {NORM}(b, w) y = ai.onnx.ml.Binarizer(c)"""
    function = (
        '<domain: "local", opset_import: ["com.microsoft": 1]> F (p) => (q) { q = com.microsoft.Gelu(p) }'
    )
    onnx.save(model_of(nodes, functions=function), path := tmp_path / "in.onnx")
    assert graphfix.analyze(path).extensions == {
        "com.microsoft::Gelu": 2,
        NORM: 1,
        "ai.onnx.ml::Binarizer": 1,
    }
    output = command(path)
    assert "onnxruntime's own operators, which other runtimes may lack: 3 nodes" in output
    assert (
        "ONNX's optional domains, which some runtimes lack: 1 node" in output and "Every node" not in output
    )


@pytest.mark.parametrize("name", ADDITIONS)
def test_additions_to_the_default_domain(name):
    result = graphfix.convert(model := with_addition(name, 9))
    assert result.report.extensions == {name: 1} and not result.report.kept
    assert "an onnxruntime session" in result.report.checked
    np.testing.assert_array_equal(run(result.model, X), run(model, X))


@pytest.mark.parametrize("options", [{"opset": 13}, {"opset": 21}, {"target": "onnxruntime"}, {"keep": NORM}])
def test_an_addition_is_legal_where_com_microsoft_is(options):
    np.testing.assert_array_equal(
        run(graphfix.fix(model := with_addition(NORM), **options), X), run(model, X)
    )


@pytest.mark.parametrize(
    ("lines", "takes"),
    [
        ("", False),
        ('domains = ["com.microsoft"]', True),
        (f'operators = ["Neg", "{NORM}"]', True),
        (f'domains = ["com.microsoft"]\nwithout = ["{NORM}"]', False),
    ],
)
def test_an_addition_under_a_profile(tmp_path, lines, takes):
    (profile := tmp_path / "mine.toml").write_text(f"opsets = [11, 17]\n{lines}")
    report = graphfix.analyze(with_addition(NORM), target=profile)
    assert report.ok and report.reasons == ({} if takes else {NORM: f"mine has no {NORM}"})


def test_a_retired_addition():
    result = graphfix.convert(model := with_addition("Scale", 9), opset=13)
    assert result.report.reasons == {"Scale": "onnxruntime has Scale only up to opset 9"}
    np.testing.assert_array_equal(run(result.model, X), run(model, X))
    assert graphfix.analyze(with_addition("Scale", 9), opset=13, keep="Scale").ok


@pytest.mark.parametrize("model", [with_addition("Scale", 10), model_of("y = Scale<by = 2.0>(x)", 9)])
def test_a_namesake_is_the_users_operator(model):
    assert [problem.kind for problem in graphfix.analyze(model).problems] == ["missing"]
    assert graphfix.analyze(model, keep="Scale").kept == {"Scale": 1}


@pytest.mark.parametrize("lower", ["Scale", "com.microsoft"])
def test_the_user_may_say_that_a_namesake_is_onnxruntimes(lower):
    model = with_addition("Scale", 10)
    assert 'pass `lower="Scale"`' in graphfix.analyze(model).problems[0].reason
    np.testing.assert_array_equal(run(graphfix.fix(model, lower=lower), X), [-2 * X])


def test_a_rule_for_an_addition_applies():
    @rule(NORM)
    def norm(x, scale, *, axis, epsilon, stash_type):
        return x / op.Sqrt((x * x).mean(axis, keepdim=True) + epsilon) * scale

    model = with_addition(NORM)
    for options in ({}, {"lower": NORM}, {"target": "onnxruntime"}):
        result = graphfix.convert(model, rules=norm, **options)
        assert result.report.rewritten == {NORM: 1} and not result.report.extensions
        np.testing.assert_allclose(run(result.model, X), run(model, X), rtol=1e-6)
    assert NORM in operators(graphfix.fix(model, rules=norm, keep=NORM))


@pytest.mark.parametrize("options", [{}, {"opset": 18}, {"lower": "com.microsoft"}])
def test_layer_normalization_before_onnx_had_it(options):
    model = model_of("a = com.microsoft.Gelu(x) y = LayerNormalization<axis = -1>(a, w)", 14)
    result = graphfix.convert(model, **options)
    assert "LayerNormalization" not in result.report.extensions
    np.testing.assert_allclose(run(result.model, X), run(model, X), rtol=1e-5)
