"""Simplifying, inferring and moving between opsets change no number of the input in onnxruntime."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import graphfix
from graphfix.language import Tensor, rule

from ...rules.peepholes.test_peepholes import CUBE, IMAGE, model_of, noise
from ...support import dims, export, fix, operators, parse, run, session

FAILURES = (
    onnxruntime.capi.onnxruntime_pybind11_state.Fail,
    onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument,
)


def standard(text, opset=17):
    model = parse(text, opset)
    del model.opset_import[1:]
    return model


def assert_same(model, fixed, *feeds, optimise=False):
    """On each tuple of inputs that the model runs on, and in the sign of each zero."""
    before, compared = session(model, optimise=False), 0
    for inputs in feeds:
        try:
            expected = before.run(None, {i.name: x for i, x in zip(model.graph.input, inputs, strict=True)})
        except FAILURES:
            continue
        for a, b in zip(run(fixed, *inputs, optimise=optimise), expected, strict=True):
            np.testing.assert_allclose(a, b, 1e-5, 1e-6, strict=True)
            np.testing.assert_array_equal(np.signbit(a[b == 0]), np.signbit(b[b == 0]))
        compared += 1
    assert compared


def ones(*shape):
    return np.ones(shape, np.float32)


# The sign of a zero


@pytest.mark.parametrize(
    ("body", "sums"),
    [
        ("y = Add(x, zero)", 1),
        ("y = Sub(x, minus)", 1),
        ("y = Add(minus, x)", 0),
        ("y = Sub(x, zeros)", 0),
        ("s = Shape(x) z = ConstantOfShape(s) y = Add(x, z)", 1),
        ("a = Add(x, zero) t = Transpose(a) r = Div(one, t) y = Tanh(r)", 1),
        ("a = Add(x, zero) r = Pow(a, last) y = Exp(r)", 1),
        ("a = Add(x, zero) y = Add(a, x)", 2),
        ("a = Add(x, zero) y = Add(a, zeros)", 1),
        ("a = Add(x, zero) t = Transpose(a) d = Div(t, two) y = Softmax(d)", 0),
        ("a = Add(x, zero) p = MatMul(a, m) y = Add(p, b)", 1),
        ("a = Add(x, zero) y = Less(a, one)", 0),
        ("a = Add(x, zero) c = Add(x, zero) e = Exp(a) y = Mul(e, c)", 1),
        ("a = Cast<to=7>(x) y = Add(a, first)", 0),
    ],
)
def test_a_zero_term_goes_only_where_no_sign_shows(body, sums):
    model = model_of(CUBE, body)
    fixed = fix(model)
    assert operators(fixed)["Add"] + operators(fixed)["Sub"] == sums
    assert_same(model, fixed, [np.resize(np.float32([-0.0, 0.0, 1.5]), (2, 3, 4))])


def test_a_zero_term_stays_for_a_subgraph():
    model = standard("""g (float[1] x, bool c) => (float[1] y) <float zero = {0}> { a = Add(x, zero)
        y = If(c) <then_branch = t () => (float[1] r) { r = Reciprocal(a) },
                   else_branch = e () => (float[1] s) { s = Exp(a) }> }""")
    assert run(fix(model), np.float32([-0.0]), True, optimise=False)[0] == np.inf


def test_atan2_of_a_negative_zero_plus_zero():
    x = torch.tensor([-0.0])
    model = export(lambda x: torch.atan2(x + 0.0, -torch.ones(1)), x, force=["atan2"])
    np.testing.assert_allclose(run(fix(model), x, optimise=False)[0], [np.pi])


@pytest.mark.parametrize(
    ("rest", "left"),
    [("y = Mul(a, k)", 2), ("c = Mul(a, k) y = Add(c, zero)", 1), ("c = Mul(a, k) y = Sub(c, zero)", 2)],
)
def test_a_negative_factor_goes_into_weights_only_with_a_shift(rest, left):
    model = model_of(IMAGE, f"a = Conv(x, w) {rest}", k=np.float32(-2))
    fixed = fix(model)
    assert len(fixed.graph.node) == left
    assert_same(model, fixed, [0 * ones(1, 4, 5, 5)])


# A computed 0 in Reshape

SIZES = (
    "a = Shape<end=1>(x) b = Shape<start=1, end=2>(x) c = Shape<start=2>(x) m = Constant<value_ints=[-1]>()"
)
EVERY_SMALL_SHAPE = [[ones(*shape)] for shape in itertools.product((0, 1, 2), repeat=3)]


@pytest.mark.parametrize("source", ["v = Identity(x)", "v = Transpose(x)", "v = Flatten<axis=2>(x)"])
@pytest.mark.parametrize("shape", ["b, a, c", "c, m, a", "a, m", "b, m", "p, c", "a, c, b"])
def test_a_computed_zero_copies_a_size(source, shape):
    rank = shape.count(",") + 1
    model = standard(f"""g (float[i,j,k] x) => (float[{",".join("?" * rank)}] y, int64[{rank}] z) {{
        {SIZES} p = Mul(a, b) {source} t = Concat<axis=0>({shape}) y = Reshape(v, t) z = Shape(y) }}""")
    assert_same(model, fix(model), *EVERY_SMALL_SHAPE)


def test_a_size_from_another_input_may_be_zero():
    model = standard("""g (float[2,3] x, float[n] e) => (int64[1] y) <int64[1] rest = {-1}> {
        n = Shape(e) t = Concat<axis=0>(n, rest) r = Reshape(x, t) s = Shape<end=1>(r) y = Sub(s, n) }""")
    assert_same(model, fix(model), *([ones(2, 3), ones(n)] for n in (0, 1, 3)))


@pytest.mark.parametrize(
    "body",
    [
        "f = Conv(x, w) h = Shape<start=2>(f) t = Concat<axis=0>(h, a, m) r = Reshape(f, t) "
        "s = Shape<end=1>(r)",
        "h = Shape<start=1, end=2>(x) f = Flatten<axis=2>(x) t = Concat<axis=0>(a, h, c) r = Reshape(f, t) "
        "q = Add(r, x) s = Shape<start=1, end=2>(q)",
    ],
    ids=["a convolution gives no empty image", "a residual sum"],
)
def test_sizes_are_still_proved_equal(body):
    model = standard(f"""g (float[i,j,k] x) => (int64[1] y) <float[1,1,2] w = {{1, 1}}> {{
        {SIZES} {body} y = Sub(s, h) }}""")
    fixed = fix(model)
    assert "Sub" not in operators(fixed)
    assert_same(model, fixed, *(feed for feed in EVERY_SMALL_SHAPE if feed[0].size))


@pytest.mark.parametrize("opset", [10, 13, 14])
@pytest.mark.parametrize("inferred", [False, True])
def test_a_rules_reshape_is_right_or_fails(opset, inferred):
    @rule("acme::Turn")
    def turn(x: Tensor) -> Tensor:
        a, b, c = x.shape
        return x.reshape(b, c, -1 if inferred else a)

    model = parse("g (float[i,j,k] x) => (float[?,?,?] y) { y = acme.Turn(x) }", opset)
    runner = session(graphfix.fix(model, rules=turn), optimise=False)
    for (x,) in EVERY_SMALL_SHAPE:
        try:
            assert runner.run(None, {"x": x})[0].shape == (*x.shape[1:], x.shape[0])
        except FAILURES:
            assert x.size == 0 and (opset < 14 or inferred)


@pytest.mark.parametrize("shape", [(0, 3, 0), (2, 3, 0), (0, 3, 2), (2, 3, 2)])
def test_a_lowered_scatter_keeps_every_empty_shape(shape):
    model = standard("""g (float[n,3,k] x) => (float[?,?,?] y) {
        i = Cast<to=7>(x) y = ScatterElements<axis=1, reduction="add">(x, i, x) }""")
    assert_same(model, graphfix.fix(model, opset=11), [ones(*shape)])


# Inference


@pytest.mark.parametrize("equation", ["...d,...d->...", "bd,bd->b", "...d,...d"])
@pytest.mark.parametrize("fold", [True, False])
def test_einsum_broadcasts(equation, fold):
    model = standard(f"""g (float[B,3] x) => (float y, int64[1] z) <float[1,3] w = {{1, 1, 1}}> {{
        e = Einsum<equation="{equation}">(w, x) s = ReduceSum<keepdims=0>(e) n = Size(e) f = Cast<to=1>(n)
        y = Div(s, f) z = Shape(e) }}""")
    y, z = run(fix(model, fold=fold), ones(4, 3), optimise=fold)
    assert (y, z) == (3, 4)


def test_an_einsum_of_one_element_takes_an_empty_tensor():
    model = model_of("float[n,n]", 'y = Einsum<equation="az,az->a">(k, x)', k=ones(1, 1))
    assert_same(model, fix(model), [ones(2, 0)], [ones(2, 3)])


@pytest.mark.parametrize(
    ("opset", "inputs", "node", "shapes"),
    [
        (23, "float[1,2,k] x", "r = Attention<q_num_heads=2, kv_num_heads=2>(x, x, x)", [(1, 2, 8)]),
        (
            23,
            "float[1,1,s,4] x, float[1,1,3,4] p",
            "o, r, v = Attention(x, x, x, , p, p)",
            [(1, 1, 2, 4), (1, 1, 3, 4)],
        ),
        (17, "float[1,3] x, float[n,3] s", "r = PRelu(x, s)", [(1, 3), (4, 3)]),
        (17, "float[n,3] x", "e = Constant<value=int64[0] {}>() r = Squeeze(x, e)", [(1, 3)]),
        (17, "float[1,1,n] x", "r = MaxPool<kernel_shape=[2], strides=[2]>(x)", [(1, 1, 1)]),
        (17, "float[1,1,5] x", 'r = MaxPool<kernel_shape=[3], pads=[1,1], auto_pad="VALID">(x)', [(1, 1, 5)]),
        (17, "float[1,8,1] x, float[4] w", "r = STFT(x, two, w)", [(1, 8, 1), (4,)]),
        (17, "float[0,k] x, float[2,3] s", "r = Concat<axis=0>(x, s)", [(0, 0), (2, 3)]),
    ],
)
def test_sizes_that_onnx_or_a_formula_might_misjudge(opset, inputs, node, shapes):
    feed = [ones(*shape) for shape in shapes]
    model = standard(
        f"""g ({inputs}) => (int64[?] y, int64 z) <int64 two = {{2}}> {{
        {node} y = Shape(r) whole = Size(x) half = Div(whole, two) count = Size(r) z = Sub(count, half) }}""",
        opset,
    )
    assert_same(model, fix(model), feed)


@pytest.mark.parametrize("options", [{}, {"lower": "Range"}])
@pytest.mark.parametrize("ends", [(0.1, 1.1, 0.2), (0, 0.3, 0.1), (0, 0.9, 0.3), (1, 0, -0.25)])
def test_a_range_of_floats_keeps_its_length(ends, options):
    constants = ", ".join(f"float {name} = {{{end}}}" for name, end in zip("abc", ends, strict=True))
    model = standard(
        f"""g (float x) => (float[?] y, int64[1] n) <{constants}> {{
        r = Range(a, b, c) y = Add(r, x) n = Shape(r) }}"""
    )
    assert_same(model, fix(model, **options), [ones()])


def test_what_holds_in_a_branch_is_not_believed_outside_it():
    model = standard("""g (float[n,2] x, float[3,0] e, bool c) => (float[?,?] y, int64[2] z) {
        r = Relu(x)
        y = If(c) <then_branch = t () => (float[?,?] a) { j = Concat<axis=1>(r, e) a = Neg(j) },
                   else_branch = f () => (float[?,?] b) { b = Abs(r) }>
        u = Add(r, y) z = Shape(u) }""")
    assert_same(model, fix(model), [ones(5, 2), ones(3, 0), np.array(False)])


def test_a_loop_that_never_runs_stacks_no_sizes():
    model = standard("""g (float[n] x, int64 count) => (int64[1] y) <bool yes = {1}> {
        r = Loop(count, yes) <body = b (int64 i, bool c) => (bool d, float[?] s) {
            d = Identity(c) s = Neg(x) }>
        a = Shape<start=1>(r) n = Shape(x) y = Sub(n, a) }""")
    assert_same(model, fix(model), *([ones(3), np.array(count)] for count in (0, 2)))


def test_a_resize_in_a_loop_is_simplified():
    """As Mask R-CNN pastes its masks. ONNX's inference reads no constant from outside a subgraph."""
    model = standard("""g (float[n,2,2] x, int64 h) => (float[?,?,?,?,?] y)
        <bool yes = {1}, int64 zero = {0}, int64[1] flat = {-1}, int64[4] to = {1,1,2,2}> {
        s = Shape(x) count = Gather(s, zero) outer = Reshape(to, flat)
        y = Loop(count, yes) <body = b (int64 i, bool c) => (bool d, float[?,?,?,?] r) {
            d = Identity(c) mask = Gather(x, i) axes = Constant<value_ints=[0]>() side = Unsqueeze(h, axes)
            lead = Constant<value_ints=[1, 1]>() sizes = Concat<axis=0>(lead, side, side)
            image = Expand(mask, outer) r = Resize(image, , , sizes) }> }""")
    fixed = fix(model)
    assert not operators(fixed).keys() & {"Constant", "Reshape"}
    assert_same(model, fixed, [noise(3, 2, 2), np.array(5)])


# Lowered operators


@pytest.mark.parametrize("x", ["float[1,1,5,5]", "float[1,1,n,n]"])
@pytest.mark.parametrize("pool", ["AveragePool", "MaxPool"])
@pytest.mark.parametrize(
    "attributes",
    ['auto_pad="VALID", ceil_mode=1', "ceil_mode=1, pads=[1,0,1,0]", 'auto_pad="SAME_LOWER"', "ceil_mode=0"],
)
def test_a_lowered_pool_has_the_windows_of_onnxruntime(x, pool, attributes):
    model = model_of(x, f"y = {pool}<kernel_shape=[2,2], strides=[2,2], {attributes}>(x)")
    lengths = [5] if "5" in x else [1, 4, 5]
    assert_same(model, fix(model, lower=pool), *([noise(1, 1, n, n)] for n in lengths))


def test_padding_that_runtimes_disagree_on_is_guarded_or_refused():
    cropping = model_of(
        "float[1,1,n]", 'y = AveragePool<kernel_shape=[1], strides=[3], auto_pad="SAME_UPPER">(x)', 19
    )
    fixed = fix(cropping, lower="AveragePool")
    assert_same(cropping, fixed, [noise(1, 1, 4)], [noise(1, 1, 5)])
    with pytest.raises(FAILURES, match="may not crop"):
        run(fixed, noise(1, 1, 6))
    dilated = model_of(
        "float[1,1,6]", 'y = MaxPool<kernel_shape=[2], dilations=[3], auto_pad="SAME_UPPER">(x)'
    )
    with pytest.raises(graphfix.UnresolvedError, match="pad a dilated window differently"):
        graphfix.fix(dilated, lower="MaxPool")


@pytest.mark.parametrize("options", [{}, {"opset": 22}, {"opset": 22, "fold": False}])
@pytest.mark.parametrize("width", [5, 6])
def test_a_window_beyond_the_input_is_not_declared(options, width):
    pool, x = (
        torch.nn.MaxPool2d(2, 2, (1, width == 5), ceil_mode=True),
        torch.randn(1, 1, 5, width + (width == 6)),
    )
    fixed = graphfix.fix(export(pool, x, dynamic=False), **options)
    assert dims(fixed.graph.output[0]) == list(pool(x).shape)
    np.testing.assert_array_equal(run(fixed, x)[0], pool(x))


@pytest.mark.parametrize("padding", [0, 1])
@pytest.mark.parametrize(("source", "goal"), [(18, 22), (22, 18)])
def test_an_overhanging_average_is_moved_in_a_form_that_old_runtimes_get_right(padding, source, goal):
    """Below opset 19, onnxruntime up to 1.28 divides by the whole kernel."""
    attributes = (
        f"kernel_shape=[3], strides=[2], pads=[{padding},{padding}], ceil_mode=1, count_include_pad=1"
    )
    fixed, x = (
        graphfix.fix(model_of("float[1,1,6]", f"y = AveragePool<{attributes}>(x)", source), opset=goal),
        noise(1, 1, 6),
    )
    expected = torch.nn.functional.avg_pool1d(torch.tensor(x), 3, 2, padding, ceil_mode=True)
    np.testing.assert_allclose(run(fixed, x)[0], expected, 1e-6)
    both = [onnx.helper.make_attribute(name, 1) for name in ("count_include_pad", "ceil_mode")]
    assert goal == 22 or not any(all(x in node.attribute for x in both) for node in fixed.graph.node)


@pytest.mark.parametrize("pool", ["AveragePool", "LpPool"])
def test_a_cropping_pool_runs_in_an_older_opset(pool):
    body = f'y = {pool}<kernel_shape=[1], strides=[2], auto_pad="SAME_UPPER">(x)'
    model = model_of("float[1,1,n]", body, 19)
    assert_same(model, graphfix.fix(model, opset=17), [noise(1, 1, 5)], [noise(1, 1, 6)])


@pytest.mark.parametrize(
    ("opset", "node"),
    [(10, "Clip<min=1.0>(x)"), (10, "Clip(x)"), (11, "Clip(x, one)"), (17, "Clip(x, , one)")],
)
def test_a_lowered_clip_has_finite_default_bounds(opset, node):
    model = model_of("float[4]", f"y = {node}", opset)
    assert_same(model, fix(model, lower="Clip"), [np.float32([-np.inf, 0.5, 2, np.inf])])


def test_a_lowered_pad_may_crop_its_own_padding():
    model = model_of("float[2,n]", "y = Pad(x, [0,2,0,-1])")
    assert_same(model, fix(model, lower="Pad"), [ones(2, 0)], [ones(2, 3)])
