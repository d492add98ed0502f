"""If, Loop and Scan as straight code. Each result is compared with its source, in onnxruntime."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import graphfix
from graphfix.language import Tensor, check, cond, loop, rule, scan
from graphfix.runtimes import Failure, NotInstalled, Runtime

from ...support import error_of, exhaustively, operators, parse, run

CONTROL = ["If", "Loop", "Scan"]
CONSTANTS = """
    int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 three = {3}, int64 four = {4},
    int64 never = {9223372036854775807}, int64[1] first = {0}, int64[1] second = {1}, int64[1] rest = {-1},
    int64[2] fours = {-1, 4}, int64[4] border = {2, 2, 2, 2}, int64[2] ends = {0, 1}, bool yes = {1},
    float half = {0.5}, float[1] start = {0.25}, float[1,1,3,3] kernel = {1, 2, 3, 4, 5, 6, 7, 8, 9}
"""
MEASURES = "shape = Shape(x) h = Gather(shape, zero) w = Gather(shape, one) total = ReduceSum<keepdims=0>(x)"
SHAPES = [(1, 1), (1, 5), (2, 2), (3, 4), (4, 3), (5, 6), (6, 1)]
BOUNDS = {"x": (range(7), range(7))}


def model_of(nodes, rank=2, opset=17):
    """Of a matrix `x` and an integer `k`. Its result `z` does not end it."""
    output = f"float[{','.join('abcd'[:rank])}] y" if rank else "float y"
    graph = f"g (float[rows,columns] x, int64 k) => ({output}) <{CONSTANTS}>"
    return parse(f"{graph} {{ {MEASURES} {nodes} y = Neg(z) }}", opset)


def branch(test, then, otherwise="q = Abs(x)"):
    return f"""{test} z = If <then_branch = a () => (p) {{ {then} }},
                              else_branch = b () => (q) {{ {otherwise} }}> (c)"""


def looping(count, body, going="", initial="x", results="z", rows=""):
    stop = "" if "more =" in body else "more = Identity(on)"
    graph = f"l (int64 i, bool on, s) => (more, t {rows}) {{ {body} {stop} }}"
    return f"{results} = Loop <body = {graph}> ({count}, {going or 'yes'}, {initial})"


def feeds(shapes=SHAPES, numbers=(0, 1, 2, 3)):
    rng = np.random.default_rng(0)
    return [(rng.normal(size=shape).astype("f"), np.int64(k)) for shape in shapes for k in numbers]


def assert_same(model, fixed, inputs):
    for feed in inputs:
        for actual, expected in zip(run(fixed, *feed), run(model, *feed), strict=True):
            assert error_of(actual, expected) < 1e-5


def lowered(model, **options):
    fixed = graphfix.fix(model, **{"lower": CONTROL} | options)
    assert not operators(fixed).keys() & CONTROL
    return fixed


TALL, POSITIVE = "c = Greater(h, two)", "c = Greater(total, half)"
LARGE = "least = Min(h, w) c = Greater(least, two)"
BRANCHES = {
    "light": branch(POSITIVE, "p = Exp(x)"),
    "not a number": branch(POSITIVE, "r = Sqrt(total) p = Mul(x, r)"),
    "other shapes": branch(POSITIVE, "p = Transpose(x)"),
    "another length": branch(POSITIVE, "p = Concat<axis=1>(x, x)"),
    "an index": branch("c = Less(k, h)", "r = Gather(x, k) p = Unsqueeze(r, first)"),
    "a fixed index": branch(TALL, "r = Gather(x, two) p = Add(x, r)"),
    "a divisor": branch("c = Greater(k, zero)", "n = Div(h, k) f = Cast<to=1>(n) p = Mul(x, f)"),
    "a multiple": branch("n = Size(x) m = Mod(n, four) c = Equal(m, zero)", "p = Reshape(x, fours)"),
    "a square": branch("c = Equal(h, w)", "p = MatMul(x, x)"),
    "a kernel": branch(LARGE, "u = Unsqueeze(x, ends) v = Conv(u, kernel) p = Squeeze(v, ends)"),
    "a reflection": branch(LARGE, 'p = Pad<mode="reflect">(x, border)'),
    "the largest": branch(
        "c = LessOrEqual(k, w)", "n = Max(k, one) m = Unsqueeze(n, first) p, places = TopK(x, m)"
    ),
    "a selection": branch(POSITIVE, "m = Greater(x, half) n = NonZero(m) p = Cast<to=1>(n)"),
    "a number alone": branch(
        TALL, "r = Gather(x, two) p = ReduceMax<keepdims=0>(r)", "q = ReduceMin<keepdims=0>(x)"
    ).replace("z = If", "v = If")
    + " z = Add(x, v)",
    "nested": branch(
        TALL,
        """d = Greater(w, three) p = If <then_branch = e () => (r) { u = Gather<axis=1>(x, three)
           v = Gather(u, two) r = Mul(x, v) }, else_branch = f () => (s) { s = Transpose(x) }> (d)""",
    ),
}


@pytest.mark.parametrize("name", BRANCHES)
def test_an_if_computes_both_sides(name):
    model = model_of(BRANCHES[name])
    assert_same(model, lowered(model), feeds())


@pytest.mark.parametrize("name", ["light", "other shapes", "a fixed index"])
@pytest.mark.parametrize("options", [{}, {"opset": 11}, {"fold": False}])
def test_an_if_takes_empty_tensors(name, options):
    model = model_of(BRANCHES[name])
    assert_same(model, lowered(model, **options), feeds([(0, 3), (3, 0), (0, 0), (3, 2)], [0]))


def test_sides_that_cannot_fail_need_only_a_choice():
    counts = operators(lowered(model_of(BRANCHES["light"])))
    choice = {"Unsqueeze": 2, "Concat": 1, "Cast": 1, "Gather": 1}
    assert counts == dict.fromkeys(["ReduceSum", "Greater", "Exp", "Abs", "Neg"], 1) | choice


def test_a_side_does_not_run_away_where_it_is_not_taken():
    square = "t = Transpose(x) u = Add(x, t) p = ReduceSum(u, second)"
    model = model_of(branch("c = Less(h, four)", square))
    assert_same(model, lowered(model), feeds([(3, 1), (2_000_000, 1)], [0]))


def test_sides_of_other_ranks():
    model = model_of(
        branch("c = Equal(h, one)", "p = Squeeze(x, first)").replace("z =", "v =") + "z = Shape(v)"
    )
    model.graph.output[0].CopyFrom(parse("g () => (int64[n] y) {}").graph.output[0])
    assert_same(model, lowered(model), feeds(numbers=[0]))
    with pytest.raises(graphfix.UnresolvedError, match="rank that is known only at run time"):
        graphfix.fix(model, target="openvino")


def test_a_side_that_runs_on_nothing_is_refused():
    model = model_of(branch(POSITIVE, "p = Gather(x, shape)"))  # The height is never an index of a row.
    with pytest.raises(graphfix.UnresolvedError, match="not safe to compute"):
        lowered(model)


ADD_ROW = "r = Gather(x, i) t = Add(s, r)"
LOOPS = {
    "constant": looping("three", "t = Mul(s, x)"),
    "a size": looping("h", ADD_ROW),
    "perhaps no step": "n = Sub(h, two) " + looping("n", "j = Add(i, two) r = Gather(x, j) t = Add(s, r)"),
    "a number": "n = Min(k, h) " + looping("n", ADD_ROW),
    "a break": looping("h", f"{ADD_ROW} m = ReduceMax<keepdims=0>(r) more = Less(m, half)"),
    "a first condition": POSITIVE + looping("h", ADD_ROW, going="c"),
    "a counter": "c = Greater(h, zero)"
    + looping("never", f"{ADD_ROW} j = Add(i, one) more = Less(j, h)", going="c"),
    "a growing state": looping(
        "w", "r = Gather<axis=1>(x, i) u = Unsqueeze(r, second) t = Concat<axis=1>(s, u)"
    ),
    "a shrinking state": "c = Greater(h, one)"
    + looping(
        "never",
        "t = Slice(s, first, rest) n = Shape(t) m = Gather(n, zero) more = Greater(m, one)",
        going="c",
    ),
    "stacked": looping("h", f"{ADD_ROW} o = Exp(r)", results="last, z", rows=", o"),
    "stacked until": "n = Min(k, h)"
    + looping(
        "n",
        f"{ADD_ROW} m = ReduceSum<keepdims=0>(r) o = Mul(m, start) more = Less(m, half)",
        results="last, z",
        rows=", o",
    ),
    "a triangle": looping(
        "h",
        """t = Loop <body = m (int64 j, bool go, u) => (again, v) {
               r = Gather(x, j) v = Sub(r, u) again = Identity(go) }> (i, yes, s)""",
    ),
    "a branch": looping(
        "four",
        """c = Less(i, h) t = If <then_branch = a () => (p) { r = Gather(x, i) p = Add(s, r) },
                                  else_branch = b () => (q) { q = Neg(s) }> (c)""",
    ),
    "in a branch": branch(TALL, looping("h", ADD_ROW, results="p")),
    "a static state": looping("h", "r = Gather(x, i) m = ReduceSum(r) t = Add(s, m)", "", "start", "v")
    + " z = Add(x, v)",
    "scan": """last, z = Scan <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [-1], scan_output_directions = [1],
        body = l (s, r) => (t, o) { m = ReduceSum(r) t = Add(s, m) o = Mul(r, t) }> (start, x)""",
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_bounded_loop_is_unrolled(name):
    model = model_of(LOOPS[name])
    assert_same(model, lowered(model, input_shapes=BOUNDS), feeds())


@pytest.mark.parametrize("name", ["a size", "a counter", "perhaps no step"])
def test_a_loop_over_nothing(name):
    model = model_of(LOOPS[name])
    assert_same(model, lowered(model, input_shapes=BOUNDS, opset=12), feeds([(0, 3), (3, 0)], [0]))


def test_a_loop_needs_a_bound_that_is_tight_enough():
    model = model_of(LOOPS["a size"])
    with pytest.raises(graphfix.UnresolvedError, match=r"nothing bounds its number of steps.*input_shapes"):
        lowered(model)
    with pytest.raises(graphfix.UnresolvedError, match=r"up to 99,999 steps.*tighter bound"):
        lowered(model, input_shapes={"x": (range(100_000), None)})


def test_an_unbounded_scan_becomes_a_loop():
    model = model_of(LOOPS["scan"])
    fixed = graphfix.fix(model, lower="Scan")
    assert (operators(fixed)["Scan"], operators(fixed)["Loop"]) == (0, 1)
    assert_same(model, fixed, feeds(numbers=[0]))


def test_an_unbounded_loop_may_stay_in_a_lowered_if():
    model = model_of(LOOPS["in a branch"])
    fixed = graphfix.fix(model, lower="If")
    assert (operators(fixed)["If"], operators(fixed)["Loop"]) == (0, 1)
    assert_same(model, fixed, feeds(numbers=[0]))


def test_a_step_that_draws_random_numbers_is_not_repeated():
    with pytest.raises(graphfix.UnresolvedError, match="random numbers"):
        lowered(model_of(looping("h", "r = RandomUniformLike(s) t = Add(s, r)")), input_shapes=BOUNDS)


@rule("acme::Pairs")
def pairs(x: Tensor) -> Tensor:
    check(x.shape[1] % 2 == 0, "the width must be even")
    return x + x.flip(1)


@pytest.mark.parametrize(
    "nodes",
    [branch(TALL, "p = acme.Pairs(x)"), "n = Sub(h, two)" + looping("n", "t = acme.Pairs(s)")],
    ids=["If", "Loop"],
)
def test_a_guard_acts_only_where_its_subgraph_ran(nodes):
    model = model_of(nodes)
    fixed, source = lowered(model, rules=[pairs], input_shapes=BOUNDS), graphfix.fix(model, rules=[pairs])
    assert_same(source, fixed, feeds([(1, 3), (2, 5), (3, 2), (5, 4)], [0]))
    with pytest.raises(Exception, match="the width must be even"):
        run(fixed, *feeds([(3, 3)])[0])


def test_a_guard_bounds_a_loop():
    @rule("acme::Few")
    def few(x: Tensor) -> Tensor:
        check(x.shape[0] <= 6, "there must be few rows")
        return -x

    model = model_of("v = acme.Few(x)" + looping("h", ADD_ROW, initial="v"))
    assert_same(graphfix.fix(model, rules=[few]), lowered(model, rules=[few]), feeds(numbers=[0]))


def test_a_constant_count_may_fill_a_sequence():
    body = "r = Mul(x, x) t = SequenceInsert(s, r)"
    nodes = looping("three", body, initial="e", results="f")
    model = model_of(f"e = SequenceEmpty() {nodes} z = ConcatFromSequence<axis=0>(f)")
    assert_same(model, lowered(model), feeds(numbers=[0]))


@rule("acme::Sums")
def sums(x: Tensor) -> Tensor:
    rows = x.shape[0]
    steps = cond(rows > 1, lambda: x[1:] - x[:-1] + x[1], lambda: x)
    total = loop(rows - 1, lambda i, total: total + steps[i], x[0])
    return scan(rows, lambda i, total: (total + x[i], total), total)[1]


@pytest.mark.parametrize("options", [{"lower": CONTROL}, {"target": "tensorrt"}])
def test_what_a_rule_emits_is_lowered_too(options):
    model = model_of("z = acme.Sums(x)")
    fixed = lowered(model, **{"lower": ()} | options, rules=[sums], input_shapes=BOUNDS)
    assert_same(graphfix.fix(model, rules=[sums]), fixed, feeds(numbers=[0]))


@pytest.fixture(params=[exhaustively("openvino"), exhaustively("opencv")])
def runtime(request):
    try:
        started = Runtime(request.param)
    except NotInstalled:
        pytest.skip(f"{request.param} is not installed")
    with started:
        yield started


def test_the_results_run_in_the_runtime(runtime):
    for name, nodes in (BRANCHES | LOOPS).items():
        model, inputs = model_of(nodes), feeds(numbers=[1, 3])
        fixed = graphfix.fix(model, target=runtime.name, input_shapes={"x": (range(1, 7),) * 2})
        results = runtime.run(fixed, [{"x": x, "k": np.array(k)} for x, k in inputs])
        for (actual,), feed in zip(results, inputs, strict=True):
            assert error_of(actual, run(model, *feed)[0]) < 1e-4, name
        with pytest.raises(Failure):
            runtime.run(fixed, [{"x": np.ones((7, 4), "f"), "k": np.array(1)}])


def shifted_windows(x):
    """As a Swin block does, it pads and shifts only the images that need it."""
    batch, height, width, channels = x.shape
    y = F.pad(x, (0, 0, 0, -width % 4, 0, -height % 4)) if height % 4 or width % 4 else x
    rows, columns = y.shape[1] // 4, y.shape[2] // 4
    if is_shifted := min(rows, columns) > 1:
        y = y.roll((-2, -2), (1, 2))
    y = y.reshape(batch, rows, 4, columns, 4, channels).transpose(2, 3).reshape(-1, 16, channels)
    scores = y @ y.mT
    if is_shifted:
        mask = x.new_zeros(rows * 4, columns * 4)
        mask[-2:] = -9
        mask = mask.view(rows, 4, columns, 4).transpose(1, 2).reshape(-1, 1, 16)
        scores = (scores.view(batch, -1, 16, 16) + mask).flatten(0, 1)
    y = (scores.softmax(-1) @ y).view(batch, rows, columns, 4, 4, channels).transpose(2, 3)
    return x + y.reshape(batch, rows * 4, columns * 4, channels)[:, :height, :width]


def pooled_and_resized(x):
    x = x.permute(0, 3, 1, 2)
    if x.shape[2] > 8:
        x = F.interpolate(F.avg_pool2d(x, 2), x.shape[2:], mode="nearest") + x
    return x.tanh()


@pytest.mark.parametrize("function", [shifted_windows, pooled_and_resized])
def test_exported_branches_run_in_the_runtime(runtime, function):
    images = [
        torch.randn(*shape, 8) for shape in [(2, 9, 10), (1, 4, 4), (1, 8, 12), (2, 13, 4), (1, 16, 17)]
    ]
    source = graphfix.export(function, (images[0],), dynamic_axes={"x": [0, 1, 2]}, verify=False)
    fixed = graphfix.fix(source, target=runtime.name)
    assert operators(source)["If"] and not operators(fixed)["If"]
    for (actual,), x in zip(runtime.run(fixed, [{"x": x.numpy()} for x in images]), images, strict=True):
        assert error_of(actual, function(x)) < 1e-4


def test_a_lowered_if_keeps_the_sign_of_zero():
    model = parse("""g (bool c, float[n] x) => (float[n] y) { y = If(c) <
        then_branch = a () => (float[n] t) { t = Neg(x) },
        else_branch = b () => (float[n] e) { e = Abs(x) }> }""")
    lowered = graphfix.fix(model, lower="If")
    for taken in (True, False):
        assert np.signbit(run(lowered, np.array(taken), np.zeros(2, np.float32))[0]).tolist() == [taken] * 2
