"""A device that has an operator, but not in every form, keeps as much of it as it can."""

from collections import Counter

import numpy as np
import pytest

import graphfix

from ....support import operators, parse, run
from .forms import CLIP, FORMS, IMAGE, SIGNAL, Fed, Form, f32, given, weight, whole
from .test_lowerings import assert_computes, declared

CEIL = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
PLAIN = "attributes = { ceil_mode = [0], dilations = [1] }"
LONG = Fed(*(np.where(x > 1, -np.inf, x).astype(np.float32) for x in whole(-50, 9, 2, (900, 700))))


def case(operator, limit, count, *inputs, outputs=1, **attributes):
    """`count` nodes of the operator are left."""
    form = Form(operator, inputs, attributes, outputs, 20) if inputs else FORMS[operator][0]
    return pytest.param(form, limit, count, id=f"{operator}: {limit}")


@pytest.fixture
def profile(tmp_path):
    def write(text):
        (path := tmp_path / "npu.toml").write_text(f"opsets = [11, 20]\n{text}")
        return path

    return write


@pytest.mark.parametrize(
    ("form", "limit", "count"),
    [
        case("Pad", "least = { pads = 0 }", 1, IMAGE, [0, 0, -2, 2, 0, 0, 1, -1], mode="reflect"),
        case("Pad", 'attributes = { mode = ["constant"] }', 0, IMAGE, [0, 0, 3, 3] * 2, mode="reflect"),
        case("Resize", "ranks = [4]", 1, SIGNAL, None, f32(1, 1, 1.5), mode="linear"),
        case("Resize", "ranks = [4]", 2, CLIP, None, f32(1, 1, 2, 2, 2), mode="linear"),
        case("Resize", 'absent = ["scales"]', 1, IMAGE, None, f32(1, 1, 2, 3)),
        case("Conv", "ranks = [4]", 1, CLIP, weight(2, 4, 3, 3, 3), pads=[1] * 6),
        case("Conv", "attributes = { group = [1] }", 2, IMAGE, weight(2, 2, 3, 3), group=2),
        case("ConvTranspose", "ranks = [4]", 1, SIGNAL, weight(4, 2, 3), strides=[2]),
        case("MaxPool", "ranks = [4]", 2, CLIP, kernel_shape=[2, 2, 2]),
        case("MaxPool", PLAIN, 1, IMAGE, **CEIL),
        case("AveragePool", PLAIN, 1, IMAGE, count_include_pad=1, **CEIL),
        case("LSTM", 'absent = ["sequence_lens"]', 2),
        case("GRU", 'attributes = { direction = ["forward"] }', 2),
        case("TopK", "greatest = { K = 256 }", 3, LONG, [690], outputs=2),
    ],
)
def test_a_barred_form(form, limit, count, profile):
    path = profile(f'without = ["If", "Loop"]\n[[limits]]\noperators = ["{form.operator}"]\n{limit}')
    for dynamic in (False, True):
        fixed = graphfix.fix(declared(form, dynamic), target=path)
        assert operators(fixed)[form.operator] == count
        assert not graphfix.analyze(fixed, target=path).rewritten
        assert_computes(fixed, form, dynamic)


def test_a_recurrent_layer_of_bounded_length_needs_no_loop(profile):
    form, path = FORMS["LSTM"][1], profile('without = ["LSTM", "If", "Loop", "Scan"]')
    with pytest.raises(graphfix.UnresolvedError, match="bound"):
        graphfix.fix(declared(form, True), target=path)
    fixed = graphfix.fix(declared(form, True), target=path, input_shapes={"x0": (range(1, 8), None, 5)})
    assert_computes(fixed, form, True)


def test_a_sort_of_bounded_length_under_a_limit_on_k(profile):
    text = "g (float[n] x) => (float[n] y, int64[n] i) { k = Shape(x) y, i = TopK(x, k) }"
    path = profile('[[limits]]\noperators = ["TopK"]\ngreatest = { K = 16 }')
    fixed = graphfix.fix(parse(text), target=path, input_shapes={"x": [range(1, 41)]})
    assert operators(fixed)["TopK"] == 3
    for x in (np.float32([1, -np.inf, 1]), np.arange(40, dtype=np.float32) % 7):
        np.testing.assert_array_equal(run(fixed, x)[1], np.argsort(-x, kind="stable"))


def test_a_sort_without_a_bound_or_a_loop_is_guarded(profile):
    text = "g (float[n] x) => (float[n] y, int64[n] i) { k = Shape(x) y, i = TopK(x, k) }"
    path = profile('dynamic_control = false\n[[limits]]\noperators = ["TopK"]\ngreatest = { K = 16 }')
    fixed, x = graphfix.fix(parse(text), target=path), np.arange(17, dtype=np.float32)
    np.testing.assert_array_equal(run(fixed, x[1:])[0], x[:0:-1])
    with pytest.raises(Exception, match="may give 16"):
        run(fixed, x)


@pytest.mark.parametrize(
    ("lacking", "node", "good", "bad", "reason"),
    [
        ("Mod", "Mod <fmod = 1> (x, k)", 1e8, 1e12, "quotient"),
        ("Sin Cos", "Sin(x)", 9e4, 1e6, "angle"),
        (
            "Where Gather GatherND GatherElements MatMul Einsum ReduceSum Slice Pow",
            "Where(c, k, x)",
            np.inf,
            np.nan,
            "NaN",
        ),
    ],
)
def test_beyond_its_domain_a_lowering_fails(lacking, node, good, bad, reason):
    model = parse(f"g (float[2] x, bool[2] c) => (float[2] y) <float k = {{0.3}}> {{ y = {node} }}")
    fixed, flags = graphfix.fix(model, lower=lacking.split()), np.array([True, False])
    x = np.float32([good, 2])
    np.testing.assert_allclose(run(fixed, x, flags)[0], run(model, x, flags)[0], 1e-6, 1e-6)
    with pytest.raises(Exception, match=f"guard.*{reason}"):
        run(fixed, np.float32([bad, 2]), flags)


def test_erf_is_within_a_few_roundings():
    form = Form("Erf", (given(np.linspace(-5, 5, 100_001)),), {}, 1, 20)
    fixed = graphfix.fix(declared(form, False), lower=["Erf"])
    assert operators(fixed).total() < 20
    assert_computes(fixed, form, False)


def test_multinomial_keeps_its_distribution():
    text = "g (float[n,4] x) => (int32[n,20000] y) { y = Multinomial <sample_size = 20000, seed = 1.0> (x) }"
    logits = np.float32([[-np.inf, 0, 1, -np.inf], [90, 90, 90, 90]])
    (drawn,) = run(graphfix.fix(parse(text), lower=["Multinomial"]), logits)
    shares = [[Counter(row.tolist())[n] / 20000 for n in range(4)] for row in drawn]
    np.testing.assert_allclose(shares, [[0, 0.269, 0.731, 0], [0.25] * 4], rtol=0.05)


@pytest.mark.parametrize(
    ("node", "lacking", "mean", "deviation"),
    [
        ("RandomNormal <shape = [20000], mean = 2.0, scale = 3.0, seed = 1.0> ()", "RandomNormalLike", 2, 3),
        ("RandomUniform <shape = [20000], high = 6.0, seed = 1.0> ()", "RandomUniform", 3, 3**0.5),
        ("RandomUniformLike <high = 6.0, seed = 1.0> (x)", "RandomUniformLike", 3, 3**0.5),
    ],
)
def test_draws_keep_their_distribution(node, lacking, mean, deviation):
    model = parse(f"g (float[20000] x) => (float[20000] y) {{ y = {node} }}")
    (y,) = run(graphfix.fix(model, lower=["RandomNormal", lacking]), np.zeros(20000, np.float32))
    np.testing.assert_allclose([y.mean(), y.std()], [mean, deviation], rtol=0.05)
