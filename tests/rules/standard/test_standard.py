"""The rules of standard operators, against ONNX's published node tests and its reference implementation."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import graphfix

from ...support import error_of, operators, parse, run
from ..cases.standard import LOWERED, published, with_constant_sizes


@pytest.mark.parametrize("operator", LOWERED)
def test_published_outputs(operator, request):
    """Those without 16-bit floats. An ordinary run takes at most six of each operator's."""
    cases = [case for case in published(operator) if all(map(is_native, case.data_sets[0][0]))]
    assert cases
    for case in cases if request.config.getoption("--exhaustive") else cases[:: -(-len(cases) // 6)]:
        model, feed = with_constant_sizes(case, operator)
        for opset in (min(model.opset_import[0].version, 28), 13):
            fixed = graphfix.fix(model, lower=[operator], opset=opset)
            assert operator not in operators(fixed)
            for actual, expected in zip(run(fixed, *feed), case.data_sets[0][1], strict=True):
                assert actual.dtype == expected.dtype
                if expected.dtype == np.float32 and operator in ("DFT", "STFT"):
                    assert error_of(actual, expected) < 1e-6  # Where sums cancel, no float32 sum is nearer.
                else:
                    np.testing.assert_allclose(actual, expected, case.rtol, case.atol, err_msg=case.name)


def is_native(x):
    return isinstance(x, np.ndarray | np.generic) and x.dtype.isbuiltin == 1 and x.dtype != np.float16


def compare(text, *shapes, start=20, by_runtime=False, **options):
    """The model in ONNX's text form, converted, against the reference implementation on the original."""
    model, random = parse(text, start, ir_version=10), np.random.default_rng(0)
    fixed = graphfix.fix(model, **options)
    inputs = [random.standard_normal(x, np.float32) if isinstance(x, tuple) else x for x in shapes]
    feed = {info.name: x for info, x in zip(model.graph.input, inputs, strict=True)}
    wanted = run(model, *inputs) if by_runtime else ReferenceEvaluator(model).run(None, feed)
    for actual, expected in zip(run(fixed, *inputs), wanted, strict=True):
        assert error_of(actual, expected) < 1e-5
    return operators(fixed)


def sizes(shape, dynamic, prefix="n"):
    return ",".join(f"{prefix}{axis}" if dynamic else str(size) for axis, size in enumerate(shape))


def unknown(rank):
    return ",".join("?" * rank)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("length", ["", "short", "long"])
@pytest.mark.parametrize(
    ("inverse", "onesided", "parts"), [(0, 0, 1), (0, 1, 2), (1, 0, 2), (1, 1, 2), (1, 1, 1)]
)
def test_dft(inverse, onesided, parts, length, dynamic):
    text = f"""g (float[2,{"n" if dynamic else 6},3,{parts}] x) => (float[?,?,?,?] y)
        <int64 short = {{5}}, int64 long = {{14}}>
        {{ y = DFT <inverse = {inverse}, onesided = {onesided}> (x{length and ", " + length}) }}"""
    assert "DFT" not in compare(text, (2, 6, 3, parts), start=17, lower=["DFT"])


CONSTANTS = """<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 minus = {-1}, int64 seven = {7},
    int64[1] first = {0}, int64[1] second = {1}, int64[1] end = {2}, int64[1] last = {-1},
    int64[1] inner = {1}, float k = {0.3}, float root = {2.4494898},
    float[1,1] deep = {2.5}, float[2] pair = {1.0, -2.0}>"""
HALVES = "a = Slice(s, first, second, last) b = Slice(s, second, end, last)"
AFTER_A_DFT = {
    "two axes": (4, "t = Div(s, k) y = DFT(t, seven, one)"),
    "the same axis": (4, "y = DFT(s, seven, two)"),
    "one-sided second": (4, "y = DFT <onesided = 1> (s, seven, one)"),
    "there and back": (4, "t = Mul(s, deep) y = DFT <inverse = 1, onesided = 1> (t, seven, two)"),
    "back twice": (4, "t = DFT <inverse = 1> (s, , zero) y = DFT <inverse = 1, onesided = 1> (t, , one)"),
    "past a real result": (4, "t = DFT <inverse = 1, onesided = 1> (s) y = DFT <inverse = 1> (t, , one)"),
    "a factor for each part": (4, "t = Mul(s, pair) y = DFT(t, , one)"),
    "as the divisor": (4, "t = Add(s, pair) u = Div(k, t) v = Mul(k, s) y = Mul(u, v)"),
    "a part": (3, "t = Mul(s, k) y = Gather <axis = -1> (t, minus)"),
    "a row": (3, "y = Gather <axis = 1> (s, one)"),
    "some rows": (4, "y = Slice(s, first, second, inner)"),
    "both parts": (4, "y = Slice(s, first, end, last)"),
    "a product": (4, f"{HALVES} c = Mul(k, a) d = Sub(b, c) t = Concat <axis = -1> (d, a) y = DFT(t, , one)"),
    "a wider product": (4, f"{HALVES} y = Mul(a, pair)"),
    "halves side by side": (4, f"{HALVES} y = Concat <axis = 1> (b, a)"),
    "a roll": (4, f"{HALVES} c = Slice(a, first, second, inner) d = Concat <axis = -3> (b, c) y = Mul(d, k)"),
    "a norm": (4, "t = Div(s, root) y = DFT <inverse = 1> (t, , one)"),
    "an inverse's norm": (4, "t = DFT <inverse = 1, onesided = 1> (s) y = Mul(t, root)"),
    "magnitudes": (3, "t = Transpose <perm = [2,0,1,3]> (s) y = ReduceL2 <keepdims = 0> (t, last)"),
    "powers": (3, "t = ReduceL2 <keepdims = 0> (s, last) u = Pow(t, two) v = Pow(t, k) y = Add(u, v)"),
    "other norms": (4, "t = Transpose <perm = [0,3,1,2]> (s) y = ReduceL2(t, last)"),
    "its shape": (1, "t = Shape <start = 1> (s) y = Cast <to = 1> (t)"),
}


@pytest.mark.parametrize("batch", ["2", "n"])
@pytest.mark.parametrize("name", AFTER_A_DFT)
def test_nodes_after_a_dft(name, batch):
    rank, nodes = AFTER_A_DFT[name]
    text = f"""g (float[{batch},5,6,1] x) => (float[{unknown(rank)}] y, float[?,?,?,?] s) {CONSTANTS}
        {{ s = DFT <onesided = 1> (x) {nodes} }}"""
    assert "DFT" not in compare(text, (2, 5, 6, 1), lower=["DFT"])


def test_an_exported_round_trip_moves_no_data():
    text = f"""g (float[3,5,6] x) => (float[3,5,6] y) {CONSTANTS} {{
        a = Unsqueeze(x, last) b = Div(a, k) c = DFT <onesided = 1> (b) d = Div(c, k) e = DFT(d, , one)
        f = DFT <inverse = 1> (e, , one) h = Mul(f, k) i = DFT <inverse = 1, onesided = 1> (h)
        j = Slice(i, first, second, last) y = Squeeze(j, last) }}"""
    assert set(compare(text, (3, 5, 6), lower=["DFT"])) == {"MatMul", "Reshape"}


@pytest.mark.parametrize(("fill", "joins"), [("0.0", 0), ("0.5", 1)])
def test_a_zero_imaginary_part_is_seen_through(fill, joins):
    text = f"""g (float[2,600,600,1] x) => (float[?,?,?,?,?] y)
        <float fill = {{{fill}}}, float k = {{3.0}}, int64[1] first = {{0}}, int64 one = {{1}}>
        {{ s = Shape(x) b = Expand(fill, s) z = Concat <axis = -1> (x, b) u = Unsqueeze(z, first)
           v = Div(u, k) y = DFT(v, , one) }}"""
    assert compare(text, (2, 600, 600, 1), lower=["DFT"])["Concat"] == joins


def test_residual_blocks_share_their_tables():
    """The exporter's own formula for a length cannot be proved equal to the size that it is."""

    def tables(blocks):
        nodes = " ".join(
            f"s{i} = DFT <onesided = 1> (x{i}) t{i} = DFT <onesided = 1, inverse = 1> (s{i}, n) "
            f"x{i + 1} = Add(x{i}, t{i})"
            for i in range(blocks)
        )
        text = f"g (float[2,w,1] x0, int64 n) => (float[2,?,1] x{blocks}) {{ {nodes} }}"
        return compare(text, (2, 6, 1), np.array(6), lower=["DFT"])["Cos"]

    assert tables(2) == tables(3)


@pytest.mark.parametrize("operands", ["step", "step, w", "step, , size", "step, w, size"])
@pytest.mark.parametrize(("parts", "onesided"), [("1", 1), ("1", 0), ("2", 0), ("parts", 0)])
def test_stft(operands, parts, onesided):
    text = f"""g (float[b,21,{parts}] x, float[8] w) => (float[?,?,?,2] y)
        <int64 step = {{4}}, int64 size = {{8}}>
        {{ y = STFT <onesided = {onesided}> (x, {operands}) }}"""
    assert "STFT" not in compare(text, (2, 21, 2 if parts == "2" else 1), (8,), lower=["STFT"])


POOL = "kernel_shape = [2,3], strides = [2,2], dilations = [2,1]"
NEWER = [
    "Softmax <axis = 1> (x)",
    "LogSoftmax <axis = 0> (x)",
    "Hardmax <axis = -2> (x)",
    'Pad <mode = "wrap"> (x, widths, , axes)',
    'Pad <mode = "reflect"> (x, widths, , axes)',
    f"AveragePool <{POOL}, pads = [1,0,1,2]> (x)",
    f"AveragePool <{POOL}, pads = [1,1,0,1], count_include_pad = 1> (x)",
    f"AveragePool <{POOL}, pads = [1,1,0,1], ceil_mode = 1> (x)",
    f"LpPool <{POOL}, p = 3> (x)",
    'Resize <axes = [3,2], mode = "linear"> (x, , , sizes)',
    'Resize <axes = [3,2], mode = "cubic", antialias = 1> (x, , scales)',
    'Resize <axes = [2,3], mode = "linear", keep_aspect_ratio_policy = "not_larger"> (x, , , sizes)',
    'Resize <axes = [2,3], mode = "linear", keep_aspect_ratio_policy = "not_smaller"> (x, , , sizes)',
    """Resize <axes = [2,3], mode = "linear", coordinate_transformation_mode = "half_pixel_symmetric">
        (x, , scales)""",
    "MaxPool <kernel_shape = [2,2], strides = [3,3], pads = [1,0,1,0], ceil_mode = 1> (x)",
    "Pow(x, three)",
    "Trilu <upper = 0> (x, three)",
]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("node", NEWER)
def test_down_to_opset_11(node, dynamic):
    shape = (2, 3, 7, 9)
    text = f"""g (float[{sizes(shape, dynamic)}] x) => (float[?,?,?,?] y) <int64[4] widths = {{1,2,3,0}},
        int64[2] axes = {{-1,2}}, int64[2] sizes = {{5,11}}, float[2] scales = {{0.6,1.7}},
        int64 three = {{3}}> {{ y = {node} }}"""
    # The reference implementation shares the overhang of `ceil_mode` between both ends.
    compare(text, shape, start=22, opset=11, by_runtime="ceil_mode" in node)


def test_an_average_pool_of_disputed_meaning_is_refused():
    text = f"""g (float[2,3,7,9] x) => (float[?,?,?,?] y) {{
        y = AveragePool <{POOL}, pads = [1,1,0,1], count_include_pad = 1, ceil_mode = 1> (x) }}"""
    with pytest.raises(graphfix.UnresolvedError, match=r"disagree.*opset 19 takes it"):
        compare(text, (2, 3, 7, 9), start=22, opset=11)


def test_integer_results_at_opset_11():
    text = """g (float[a,b,c] x)
        => (int64[?,?] i, int64[?] s, int64[?] p, float[?,?,?] u, float[?,?,?] v, float[?] f)
        <int64 two = {2}> {
        r = Round(x) i = ArgMax <axis = 1, keepdims = 0, select_last_index = 1> (r)
        s = Shape <start = -2> (x) p = Pow(s, two) f = CastLike(s, x)
        u, v = Split <axis = 1, num_outputs = 2> (x) }"""
    compare(text, (3, 7, 4), opset=11)


def test_layers_at_opset_11():
    text = """g (float[n,2,w] x, int8[2,5] q, float[2] k, float[2,2] blocks)
        => (float[?,?,?] y, float[2] m, float[2] v, bool[?,?,?] mask, float[?,?] a, float[?,?] b) {
        t, m, v = BatchNormalization <training_mode = 1> (x, k, k, k, k) y, mask = Dropout(t)
        a = DequantizeLinear <axis = 0> (q, k) b = DequantizeLinear <block_size = 3> (q, blocks) }"""
    compare(text, (3, 2, 4), np.arange(-5, 5, dtype=np.int8).reshape(2, 5), (2,), (2, 2), start=21, opset=11)


@pytest.mark.parametrize("shape", [(2, 3, 4), (0, 3, 4), (2, 0, 4)])
def test_allowzero_with_run_time_sizes(shape):
    text = """g (float[a,b,4] x) => (float[?,?,?] y) <int64[3] order = {2,0,1}>
        { s = Shape(x) t = Gather(s, order) y = Reshape <allowzero = 1> (x, t) }"""
    compare(text, shape, opset=13)


@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax"])
def test_softmax_of_opset_11_moves_up(operator):
    model = parse(f"g (float[a,b,c] x) => (float[a,b,c] y) {{ y = {operator}(x) }}", 11, ir_version=6)
    x = np.random.default_rng(0).standard_normal((2, 3, 4), np.float32)
    assert error_of(*run(graphfix.fix(model, opset=17), x), *run(model, x)) < 1e-6


def test_group_norm_of_opset_18_scales_each_group():
    text = """g (float[n,6,w] x, float[2] k, float[2] b) => (float[n,6,w] y)
        { y = GroupNormalization <num_groups = 2> (x, k, b) }"""
    x, k, b = (np.random.default_rng(0).standard_normal(s, np.float32) for s in [(3, 6, 5), 2, 2])
    groups = x.reshape(3, 2, -1)
    unit = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    for opset in (13, 18, 21):
        (y,) = run(graphfix.fix(parse(text, 18), lower=["GroupNormalization"], opset=opset), x, k, b)
        assert error_of(y, (unit * k[:, None] + b[:, None]).reshape(x.shape)) < 1e-5


def test_attention_with_run_time_sizes_and_a_short_mask():
    text = """g (float[b,q,16] x, float[b,k,8] y, float[b,2,p,4] past, bool[q,m] mask) => (float[?,?,?] z) {
        z, keys, values = Attention <q_num_heads = 4, kv_num_heads = 2, is_causal = 1>
            (x, y, y, mask, past, past) }"""
    mask = np.arange(15).reshape(3, 5) > 5
    assert "Attention" not in compare(text, (2, 3, 16), (2, 4, 8), (2, 2, 2, 4), mask, start=24, opset=13)


def test_attention_of_opset_23_broadcasts_its_mask():
    text = "g (float[1,2,3,4] x, float[3,1] m) => (float[1,2,3,4] y) { y = Attention(x, x, x, m) }"
    fixed = graphfix.fix(parse(text, 23, ir_version=11), opset=13)
    x = np.random.default_rng(0).standard_normal((1, 2, 3, 4), np.float32)
    weights = np.exp(x @ x.swapaxes(2, 3) / 2)
    assert (
        error_of(*run(fixed, x, np.ones((3, 1), np.float32)), weights / weights.sum(3, keepdims=True) @ x)
        < 1e-5
    )
