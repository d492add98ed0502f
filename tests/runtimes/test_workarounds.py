"""The profiles of OpenCV, MNN and tract, on small models that these runtimes get wrong as they are."""

from pathlib import Path

import numpy as np
import pytest

import graphfix
from graphfix.passes.workarounds import MODULES, WORKAROUNDS
from graphfix.runtimes import Failure, NotInstalled, Runtime

from ..support import operators, parse, run
from . import forms, guards
from .forms.form import data, floats, graph, node, weight

IMAGE, ROWS, STEPS = data(2, 4, 4, 4), data(5, 3), data(4, 2, 3)
CORNERS = data(1, 12, 2, low=0)
BOXES = np.concatenate([CORNERS, CORNERS + 2], -1)
GATES = [weight(1, 20, 3, low=-1, high=1), weight(1, 20, 5, low=-1, high=1), weight(1, 40, high=1)]
TIES = data(3, 70, dtype="int32").astype("f")
HUGE = np.tile(floats(0, 200, -200, 1e4), (2, 5))
NO_ROWS = "m = Greater(s, t) n = NonZero(m) p = Transpose(n) g = GatherND(x, p)"
FAULTS = {
    "opencv": [
        node("Resize", IMAGE, None, [1, 2.0, 1, 1], mode="nearest"),
        node("Resize", IMAGE, None, [1, 2.0, 2, 1], mode="linear", note="channels last"),
        node("Resize", data(2, 3, 5), None, [1, 1, 2.0], mode="nearest", note="1-D"),
        node("Resize", IMAGE, None, [1, 1, 2.0, 2]),
        node("LSTM", STEPS, *GATES, np.array([2, 4], np.int32), hidden_size=5, outputs=3),
        node("NonMaxSuppression", BOXES, data(1, 2, 12), [9], [0.3]),
        node("MaxRoiPool", IMAGE, floats(1, 0, 0, 3, 2)[None], pooled_shape=[2, 2]),
        graph("s = SplitToSequence <axis = 1> (x) y = SequenceAt(s, i)", x=ROWS, i=1),
        node("Trilu", ROWS, -2, upper=0),
        node("LogSoftmax", HUGE),
        node("Softplus", HUGE),
        node("ReduceSum", data(2, 0), [1]),
        node("CumSum", data(2, 0), 1),
        graph(f"{NO_ROWS} y = ReduceSum(g)", x=ROWS, s=data(5), t=9.0),
        node("LayerNormalization", IMAGE.astype("e"), weight(4, dtype="float16")),
        node("GatherND", IMAGE, np.array([[-1, -3]])),
        graph("e = Exp(x) s = Add(e, c) y = Log(s)", x=IMAGE, c=2.0),
        graph("n = ReduceL2 <axes = [2, 3]> (x) y = Div(x, n)", x=IMAGE),
        graph("s = Softplus(x) t = Tanh(s) y = Mul(z, t)", x=IMAGE, z=-IMAGE),
    ],
    "mnn": [
        node("MaxPool", IMAGE, kernel_shape=[2, 2]),
        node("Where", data(3, 1, dtype="bool"), data(3, 4), data(4)),
        node("TopK", TIES, [30], outputs=2),
        node("ScatterND", data(2, 3, 4), np.array([[1, 2], [0, -2]]), data(2, 4)),
        node("Slice", IMAGE, [-99], [2], [-1]),
        node("Cast", floats(0.4, 0, -0.4), to=9),
        node("Exp", HUGE),
        node("Equal", floats(np.nan, 0, 1), floats(np.nan, -0.0, 1)),
        node("Greater", floats(-1, -2, -3)[None], floats(-2.5, -1.5)[:, None]),
        node("ArgMax", np.array([-3, -1, -2])),
        node("MaxPool", IMAGE * 1e9 - 4e9, kernel_shape=[2, 2], strides=[2, 2]),
        node("Slice", data(2, 3, 8, 10), [-1], [5], [3], [-1]),
        graph("c = Conv(x, w) y = Add(c, k)", x=IMAGE, w=weight(4, 4, 1, 1), k=weight(4)),
        graph("d = Div(x, c) y = Floor(d)", x=np.arange(99, dtype="f") * 41, c=41.0),
    ],
    "tract": [
        node("Mod", data(2, 1), data(3, low=1), fmod=1),
        node("LSTM", STEPS, *GATES, hidden_size=5, outputs=3),
        node("Pad", IMAGE, [0, 0, 1, 1] * 2, 0.0, mode="reflect"),
        node("Slice", IMAGE, [3], [1], [-1]),
        node("ReduceMax", np.full((2, 2), -np.inf, "f"), axes=[1]),
        graph("i = Cast <to = 7> (x) y = ArgMax(i)", x=ROWS * 99),
    ],
}
CASES = [pytest.param(name, form, id=f"{name}-{form.name[:60]}") for name in FAULTS for form in FAULTS[name]]


@pytest.fixture(scope="module")
def runtimes():
    started = {}

    def get(name):
        try:
            return started.get(name) or started.setdefault(name, Runtime(name, threads=1))
        except NotInstalled:
            pytest.skip(f"{name} is not installed")

    yield get
    for runtime in started.values():
        runtime.close()


def are_right(actual, expected):
    def is_right(a, b):
        tolerance = 4e-3 if b.dtype == np.float16 else 1e-4
        scale = np.abs(b[np.isfinite(b)].astype("d")).max(initial=0) if b.dtype.kind == "f" else 0
        return a.shape == b.shape and np.allclose(a, b, 0, tolerance * scale, equal_nan=True)

    return all(is_right(*pair) for pair in zip(actual, expected, strict=True))


@pytest.mark.parametrize(("target", "form"), CASES)
def test_what_a_runtime_gets_wrong_is_right_once_converted(target, form, runtimes):
    (_, source, feed), expected = forms.solve(form)
    model = graphfix.fix(source, target=target)
    assert are_right(run(model, *feed.values(), optimise=False), expected)
    assert are_right(runtimes(target).run(model, [feed])[0], expected)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("target", "form"), CASES)
def test_the_runtime_still_has_the_fault(target, form, runtimes):
    (_, source, feed), expected = forms.solve(form)
    try:
        actual = runtimes(target).run(source, [feed])[0]
    except Failure:
        return
    assert not are_right(actual, expected)


def test_opencv_draws_from_a_multinomial(runtimes):
    source = parse("g (float[1,3] x) => (int32[1,4000] y) { y = Multinomial <sample_size = 4000> (x) }")
    chances = floats(0.2, 0.7, 0.1)
    model = graphfix.fix(source, target="opencv")
    ((draws,),) = runtimes("opencv").run(model, [{"x": np.log(chances)[None]}])
    np.testing.assert_allclose(np.bincount(draws[0]) / 4000, chances, atol=0.04)


def test_mnn_broadcasts_a_product_after_a_batch_of_one(runtimes):
    source = parse("g (float[4,3,3] w, float[n,4,3,5] x) => (float[n,4,3,5] y) { y = MatMul(w, x) }")
    feeds = [{"w": data(4, 3, 3), "x": data(batch, 4, 3, 5)} for batch in (1, 3)]
    for actual, feed in zip(
        runtimes("mnn").run(graphfix.fix(source, target="mnn"), feeds), feeds, strict=True
    ):
        assert are_right(actual, [feed["w"] @ feed["x"]])


@pytest.mark.parametrize(("start", "end", "step"), [(1, 2**63 - 1, 2), (3, -3, 2), (0, -3, 1), (-9, -2, 3)])
def test_mnn_slices_nothing_from_a_short_axis(start, end, step, runtimes):
    source = parse(
        f"""g (float[2,w] x) => (float[2,?] y)
        <int64[1] a = {{{start}}}, int64[1] b = {{{end}}}, int64[1] axis = {{-1}}, int64[1] c = {{{step}}}>
        {{ s = Slice(x, a, b, axis, c) y = Concat <axis = 1> (x, s) }}"""
    )
    inputs = [data(2, width) for width in (1, 2, 4, 6, 11)]
    results = runtimes("mnn").run(graphfix.fix(source, target="mnn"), [{"x": x} for x in inputs])
    for actual, x in zip(results, inputs, strict=True):
        assert are_right(actual, [np.concatenate([x, x[:, start:end:step]], 1)])


@pytest.mark.parametrize("target", ["openvino", "tract"])
@pytest.mark.parametrize("step", [1, 2, -2])
def test_a_range_with_its_limit_behind_its_start_is_empty(step, target, runtimes):
    source = parse(
        f"""g (float[n] x) => (float[?] y) <int64 start = {{4}}, int64 step = {{{step}}}>
        {{ n = Size(x) r = Range(start, n, step) f = Cast <to = 1> (r) y = Concat <axis = 0> (x, f) }}"""
    )
    inputs = [data(length) for length in (1, 3, 4, 5, 9)]
    results = runtimes(target).run(graphfix.fix(source, target=target), [{"x": x} for x in inputs])
    for actual, x in zip(results, inputs, strict=True):
        assert are_right(actual, [np.concatenate([x, np.arange(4, len(x), step, "f")])])


@pytest.mark.parametrize("target", FAULTS)
@pytest.mark.parametrize("case", guards.CASES)
def test_a_guard_fails_in_the_runtime(case, target, runtimes):
    assert guards.fault(case, target, runtimes(target)) is None


def test_a_guard_for_tract_stays_one_for_another_target():
    source = parse("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    model = graphfix.fix(source, target="tract", input_shapes={"x": [range(1, 5)]})
    for target in "tract", "openvino":
        assert "ScatterND" in operators(model)
        model = graphfix.fix(model, target=target)
        assert len(graphfix.guards(model)) == 1
        np.testing.assert_array_equal(run(model, np.ones(4, "f"))[0], -1)
        with pytest.raises(Exception, match="guard: holds for"):
            run(model, np.ones(5, "f"))
    assert "ScatterND" not in operators(model)


@pytest.mark.parametrize("target", FAULTS)
def test_ordinary_layers_get_no_more_nodes(target):
    text = """c = Conv(x, w) s = HardSigmoid <alpha = 0.2, beta = 0.5> (c) h = Mul(c, s) r = Relu(h)
        p = Softplus(r) t = Tanh(p) m = Mul(r, t) u = Resize <mode = "nearest"> (m, , scales)
        l = MatMul(u, k) a = Add(l, b) y = Softmax(a)"""
    given = {"w": weight(4, 4, 1, 1), "scales": [1, 1, 2.0, 2], "k": weight(8, 3), "b": weight(3)}
    source = forms.solve(graph(text, x=IMAGE, **given))[0].model
    assert operators(graphfix.fix(source, target=target)) == operators(graphfix.fix(source))


def test_a_guard_gets_no_guard_of_its_own():
    source = parse("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    for target in FAULTS:
        assert (
            len(graphfix.guards(graphfix.fix(source, target=target, input_shapes={"x": [range(1, 5)]}))) == 1
        )


def test_a_shape_that_depends_on_values_is_refused_for_tract():
    source = parse("g (float[6] x, int64[2] s) => (float[a,b] y) { y = Reshape(x, s) }")
    with pytest.raises(graphfix.UnresolvedError, match="`shape` that depends on the inputs' values"):
        graphfix.fix(source, target="tract")


def test_an_unknown_workaround_is_an_error(tmp_path):
    (path := tmp_path / "device.toml").write_text('opsets = [13, 17]\n[workarounds]\ngate = ["Mul"]')
    with pytest.raises(graphfix.OptionError, match="gates"):
        graphfix.fix(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"), target=path)


def test_each_workaround_has_its_own_name_and_is_documented():
    page = (Path(__file__).parents[2] / "docs/workarounds.md").read_text("utf-8")
    assert len(WORKAROUNDS) == sum(len(module.WORKAROUNDS) for module in MODULES)
    assert [name for name in WORKAROUNDS if f"| `{name}` |" not in page] == []
