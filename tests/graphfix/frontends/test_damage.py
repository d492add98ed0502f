"""What the exporter has already broken is repaired, guarded or refused. What only looks so is not."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import graphfix
from graphfix.language import op, rule

from ...support import assert_matches, check, export, fix, operators, parse, run, script, session

X, LARGER = torch.randn(1, 2, 8, 12), torch.randn(2, 2, 16, 18)
PLANE = [0, 2, 3]
OPTIONS = [{}, {"fold": False}, {"opset": 21}, {"target": "onnxruntime"}]


def hide(x):
    """Behind a placeholder the exporter believes the traced sizes."""
    return torch.complex(x, x).real


def converted(model, **options):
    """A second pass needs no option, and changes nothing."""
    fixed = graphfix.fix(model, **options)
    assert graphfix.fix(fixed, fold=options.get("fold", True)) == fixed
    return fixed


def assert_guarded(model, *inputs, text):
    with pytest.raises(Exception, match=f"guard: holds for .*{text}"):
        run(model, *inputs)


def assert_refused(model, text, **options):
    with pytest.raises(graphfix.UnresolvedError, match=text):
        graphfix.fix(model, **options)


class Module(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleDict(layers)

    def forward(self, x):
        return self.function(x, **self.layers)


# unfold


def patches(x):
    return x.unfold(2, 4, 4).unfold(3, 4, 4)


@pytest.mark.parametrize("opset", [10, 17])
@pytest.mark.parametrize("options", OPTIONS)
def test_a_frozen_unfold_runs_wherever_it_has_the_traced_windows(opset, options):
    fixed = converted(export(patches, X, opset=opset), **options)
    for shape in (X.shape, (3, 1, 21, 15)):
        assert_matches(fixed, patches, torch.randn(shape))
    for width in (11, 16):
        assert_guarded(
            fixed, torch.randn(1, 2, 8, width), text="length of 12 to 15.*aten::unfold.*--vouch unfold"
        )


def test_pinned_sizes_decide_an_unfolds_guard():
    model = export(patches, X)
    result = graphfix.convert(model, input_shapes={"x0": (1, 2, 16, 13)})
    assert not result.report.domain
    assert_matches(result.model, patches, torch.randn(1, 2, 16, 13))
    assert_refused(model, "froze an `unfold`", input_shapes={"x0": (1, 2, 16, 16)})


def test_a_single_window_does_not_show_its_step():
    def function(x):
        return hide(x).unfold(3, 9, 4)

    fixed = converted(export(function, X))
    assert_matches(fixed, function, torch.randn(1, 2, 3, 9))
    assert_guarded(fixed, torch.randn(1, 2, 3, 13), text="unfold")
    both = export(lambda x: (function(x), hide(x)), X)  # The second output shows the traced length.
    assert_matches(converted(both), lambda x: (function(x), x), X)


@pytest.mark.parametrize("opset", [9, 10, 17])
@pytest.mark.parametrize("axis", [-1, -2])
def test_an_unfold_on_a_negative_axis_is_refused(axis, opset):
    model = export(lambda x: x.unfold(axis, 3, 2), torch.randn(2, 9, 4 - axis), opset=opset, dynamic=False)
    assert_refused(model, "negative axis.*use a positive axis.*vouch=.unfold")


def test_a_refused_node_does_not_run_if_it_is_kept():
    model = export(lambda x: x.unfold(-2, 3, 2), X, dynamic=False)
    with pytest.warns(graphfix.GraphFixWarning, match="not standard"):
        kept = graphfix.fix(model, keep_unresolved=True)
    with pytest.raises(Exception, match="damaged"):
        run(kept, X)


@pytest.mark.parametrize("axis", [3, -1])
@pytest.mark.parametrize("name", ["unfold", "/Concat"])
def test_a_stack_of_narrows_can_be_vouched_for(axis, name):
    def stacked(x):
        return torch.stack([x.narrow(axis, 0, 4), x.narrow(axis, 4, 4)], axis)

    check(stacked, X, dynamic=False)  # Too few windows for an unfold.
    assert_matches(converted(export(stacked, X), vouch=name), stacked, LARGER)


def test_an_idle_vouch_is_told_of():
    with pytest.warns(graphfix.GraphFixWarning, match=r"vouch=.unfolds.` matches no .*did you mean unfold"):
        graphfix.fix(export(patches, X), vouch="unfolds")


# Pools

POOLED = {
    "mean": lambda x: F.adaptive_avg_pool2d(hide(x), 2),
    "max": lambda x: F.adaptive_max_pool2d(hide(x), (4, 3)),
    "area": lambda x: F.interpolate(hide(x), (2, 6), mode="area"),
    "1-D": lambda x: F.adaptive_avg_pool1d(hide(x[:, 0]), 3),
    "between layers": lambda x: F.max_pool2d(F.adaptive_avg_pool2d(hide(F.avg_pool2d(x, 2)), (4, 1)), 1),
    "gate": lambda x: hide(x) * F.adaptive_max_pool2d(hide(x), 1).sigmoid(),
    "other output": lambda x: (F.adaptive_avg_pool2d(hide(x), 2).amax((2, 3)), hide(x)),
    "dense": Module(lambda x, fc: fc(F.adaptive_max_pool2d(hide(x), 1).flatten(1)), fc=nn.Linear(2, 3)),
}


@pytest.mark.parametrize("opset", [10, 17])
@pytest.mark.parametrize("name", POOLED)
def test_a_frozen_pool_is_repaired_where_the_file_shows_its_size(name, opset):
    model = export(POOLED[name], X, opset=opset, dynamic=PLANE)
    assert not any("adaptive" in operator for operator in operators(model))
    fixed = converted(model)
    for x in (X, LARGER, torch.randn(1, 2, 13, 9)):
        assert_matches(fixed, POOLED[name], x)


@pytest.mark.parametrize("options", [*OPTIONS, {"input_shapes": {"x0": LARGER.shape}}])
def test_a_pool_is_repaired_under_any_option(options):
    result = graphfix.convert(export(POOLED["mean"], X), verify=True, **options)
    assert "repaired" in result.report.reasons["aten::adaptive_avg_pool2d"]
    assert_matches(result.model, POOLED["mean"], LARGER)


def test_a_pool_with_indices_is_guarded():
    def function(x):
        return F.adaptive_max_pool2d(hide(x), 2, return_indices=True)

    assert_guarded(check(function, X, torch.randn(3, 1, 8, 12)), LARGER, text=r"pool at a size of \[8, 12\]")


def test_a_dense_layer_does_not_show_a_pools_size():
    """It takes 2×3 windows as well as 3×2."""
    model = Module(lambda x, fc: fc(F.adaptive_avg_pool2d(hide(x), (2, 3)).flatten(1)), fc=nn.Linear(12, 3))
    exported, pinned = export(model, X, dynamic=PLANE), {"x0": X.shape}
    assert_refused(exported, "aten::adaptive_avg_pool2d, or pass `vouch=.pool")
    assert_refused(exported, "pinned the traced size", input_shapes={"x0": (1, 2, 12, 8)})
    assert_matches(converted(exported, input_shapes=pinned, vouch="pool"), model, X)
    assert_matches(converted(export(model, X, dynamic=[0]), input_shapes=pinned), model, X)


@pytest.mark.parametrize(("function", "width"), [(POOLED["mean"], 18), (POOLED["max"], 13), (patches, 16)])
def test_sizes_that_were_edited_into_the_file_are_refused(function, width):
    model = export(function, X)
    for dim, size in zip(model.graph.input[0].type.tensor_type.shape.dim, (1, 2, 8, width), strict=True):
        dim.dim_value = size
    assert_refused(model, "other sizes than the file now has")


def test_below_opset_10_any_max_pool_has_the_frozen_form():
    def function(x):
        return F.max_pool2d(x, 2)

    for options in ({}, {"opset": 13}):
        assert_matches(converted(export(function, X, opset=9), **options), function, LARGER)
    fixed = converted(export(lambda x: function(hide(x)), X, opset=9), opset=13)
    assert_matches(fixed, function, X)
    assert_guarded(fixed, LARGER, text="--vouch pool")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["unfold", "pool"])
def test_damage_in_a_function(name):
    class Inner(nn.Module):
        def forward(self, x):
            return x.unfold(2, 4, 4) if name == "unfold" else F.adaptive_avg_pool2d(x, 2)

    model = Module(lambda x, inner: inner(hide(x)), inner=Inner())
    exported = export(model, X, export_modules_as_functions={Inner})
    assert exported.functions
    assert_matches(fixed := converted(exported), model, X)
    if name == "pool":
        assert_matches(fixed, model, LARGER)
    else:
        assert_guarded(fixed, LARGER, text="unfold")


def test_damage_in_a_branch():
    model = parse("""g (bool c, float[1,1,n] x) => (float[1,1,8] y, float[?,?,?] z) {
        y = Neg(x)
        z = If <then_branch = a () => (float[?,?,?] p) { p = AveragePool<kernel_shape=[4], strides=[4]>(x) },
                else_branch = b () => (float[?,?,?] q) { q = Abs(x) }> (c) }""")
    model.producer_name, x = "pytorch", torch.randn(1, 1, 21)
    assert_matches(converted(model), lambda _, x: (-x, F.adaptive_avg_pool1d(x, 2)), True, x)


def test_a_concat_of_nothing_is_no_unfold():
    model = parse("g (float[n] x) => (float[n] y) { y = Concat <axis = 0> () }")
    model.producer_name = "pytorch"
    with pytest.raises(graphfix.GraphFixError, match="Concat"):
        graphfix.fix(model)


# Resize

RESIZED = {
    "bilinear": lambda x: F.interpolate(hide(x), scale_factor=2, mode="bilinear"),
    "halved": lambda x: F.interpolate(hide(x), scale_factor=0.5),
    "no placeholder": lambda x: F.interpolate(x, scale_factor=(0.7, 1.3), mode="bilinear"),
    "linear": lambda x: F.interpolate(x[0], scale_factor=3, mode="linear"),
    "trilinear": lambda x: F.interpolate(x[None], scale_factor=1.5, mode="trilinear"),
    "to a size": lambda x: F.interpolate(F.avg_pool2d(x, 3), x.shape[2:], mode="bilinear"),
    "nearest to a size": lambda x: F.interpolate(hide(x[:, :, 1:, 2:]), x.shape[2:]),
}


@pytest.mark.parametrize("dynamic", [True, False])
@pytest.mark.parametrize("opset", [9, 10])
@pytest.mark.parametrize("name", RESIZED)
def test_an_old_resize_is_repaired(name, opset, dynamic):
    vouch = "scale_factor" if dynamic and name in ("bilinear", "halved") else None
    model = converted(export(RESIZED[name], X, opset=opset, dynamic=dynamic), vouch=vouch)
    for x in [X, LARGER, torch.randn(1, 2, 7, 41)] if dynamic else [X]:
        assert_matches(model, RESIZED[name], x)


@pytest.mark.parametrize("options", [*OPTIONS, {"input_shapes": {"x0": LARGER.shape}}])
def test_a_resize_is_repaired_under_any_option(options):
    model = export(RESIZED["bilinear"], X, opset=10, do_constant_folding=False)
    assert_matches(converted(model, **options), RESIZED["bilinear"], LARGER)


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("size", [(12, 18), (16, 24)])
def test_a_size_that_may_be_frozen_is_guarded(mode, size):
    def sized(x):
        return F.interpolate(hide(x), size, mode=mode)

    def scaled(x):
        return F.interpolate(hide(x), scale_factor=1.5, mode=mode)

    assert_guarded(check(sized, X, opset=10), LARGER, text="--vouch scale_factor")
    assert_matches(converted(export(scaled, X, opset=10), vouch="scale_factor"), scaled, LARGER)
    assert_refused(export(lambda x: sized(x).sum(), X, opset=10), "frozen the `size`")


def test_a_static_size_is_not_rounded_down():
    x = torch.randn(1, 1, 49)
    check(lambda x: F.interpolate(x, 1, mode="linear"), x, opset=10, dynamic=False)
    model = export(lambda x: F.interpolate(x, 29), torch.randn(1, 1, 100), opset=10, dynamic=False)
    assert_refused(model, "29 or 28 of 100")


def test_an_honest_old_resize_stays():
    nearest = check(lambda x: F.interpolate(hide(x).relu(), scale_factor=2), X, LARGER, opset=10)
    assert operators(nearest)["Resize"] == 1
    model = export(RESIZED["no placeholder"], X, opset=10)
    vouched = converted(model, vouch="resize")
    model.producer_name = "acme"
    for fixed in (vouched, converted(model)):
        np.testing.assert_array_equal(run(fixed, X)[0], run(model, X)[0])


# t()


class OfComplex(nn.Module):
    def forward(self, x):
        return torch.fft.fft(x).t().real


class OfReal(nn.Module):
    def forward(self, x):
        return torch.fft.fft(x).real.t()


class SecondOutput(nn.Module):
    def forward(self, x):
        y = torch.fft.fft(x).real
        return y, y.t()


class InALoop(nn.Module):
    def forward(self, x):
        y = torch.fft.fft(x).real
        for _ in range(x.size(0)):
            y = y.t()
        return y


class InABranch(nn.Module):
    def forward(self, x):
        y = torch.fft.fft(x).real
        return y.t() if x.sum() > 0 else y


class OfAnOuterValue(nn.Module):
    def forward(self, x):
        y = torch.fft.fft(x).real
        return y.t() * 2 if x.sum() > 0 else -y


@pytest.mark.parametrize("module", [OfComplex, OfReal, SecondOutput, InALoop, InABranch, OfAnOuterValue])
def test_a_dropped_t_is_refused(module):
    assert_refused(export(script(module()), X[0, 0]), r"`t\(\)` that the exporter dropped.*vouch=.identity")
    if module in (OfComplex, OfReal, SecondOutput):
        check(module(), X[0, 0])


def test_a_dropped_t_of_a_vector_is_harmless_and_of_an_unknown_rank_is_guarded():
    class Squeezed(nn.Module):
        def forward(self, x):
            return x.squeeze(0).t() + 1

    check(script(OfReal()), X[0, 0, 0])
    fixed = converted(export(script(Squeezed()), X[0, 0, :1]))
    assert_guarded(fixed, X[0, 0], text="dropped")


def test_a_real_identity_can_be_vouched_for():
    class Passed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        symbolic = staticmethod(lambda g, x: g.op("Identity", x))

    check(lambda x: Passed.apply(x) + 1, X[0, 0])
    model = export(lambda x: Passed.apply(hide(x)) + 1, X[0, 0])
    assert_matches(converted(model, vouch="identity", fold=False), lambda x: x + 1, X[0, 0])


# Scatters


def accumulated(x, index, values):
    return x.index_put((index,), values, accumulate=True)


def updates(count, width=64):
    return torch.randn(4, width), torch.randint(-4, 4, (count,)), torch.randint(9, (count, width)).float()


def assert_sums_on_threads(model, function, *inputs):
    runner = session(model, threads=2)
    feed = {given.name: x.numpy() for given, x in zip(runner.get_inputs(), inputs, strict=True)}
    np.testing.assert_allclose(runner.run(None, feed)[0], function(*inputs), rtol=1e-5)


@pytest.mark.parametrize("opset", [11, 17])
def test_an_accumulating_index_put_is_repaired(opset):
    fixed = check(accumulated, updates(9), updates(1), opset=opset)
    x, index, values = updates(200_000 if opset == 17 else 500)
    assert_sums_on_threads(fixed, accumulated, x.round(), index, values)
    check(accumulated, updates(9), opset=opset, dynamic=False)


@pytest.mark.parametrize("dynamic", [True, False])
def test_an_overwriting_index_put_stays(dynamic):
    def masked(x, index):
        return x + torch.zeros_like(x).index_put((index,), torch.tensor(1.0))

    check(masked, updates(9)[:2], dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [True, False])
@pytest.mark.parametrize(
    ("function", "opset"),
    [(lambda x, i: x.index_add(0, i, x[:3]), 17), (lambda x, i: x.scatter_add(0, i, x[:3] * 2), 10)],
)
def test_a_scatter_that_may_mean_to_add_is_guarded(function, opset, dynamic):
    x = torch.randn(5)
    fixed = check(function, (x, torch.tensor([4, 0, 2])), opset=opset, dynamic=dynamic)
    assert_guarded(fixed, x, torch.tensor([4, 0, 4]), text="no index may repeat.*--vouch scatter")


def reducing(reduction="add", indices="int64[n,1] i", constant=""):
    return parse(
        f"""g (float[4,64] x, {indices and indices + ","} float[n,64] u) => (float[4,64] y) {constant} {{
        y = ScatterND <reduction = "{reduction}"> (x, i, u) }}""",
        18,
    )


@pytest.mark.parametrize(
    ("ours", "theirs"), [("add", "sum"), ("mul", "prod"), ("max", "amax"), ("min", "amin")]
)
def test_a_reducing_scatter_nd_is_lowered(ours, theirs):
    def expected(x, index, values):
        return x.scatter_reduce(0, (index % 4).expand_as(values), values, theirs)

    result = graphfix.convert(reducing(ours))
    assert "threads" in result.report.reasons["ScatterND"]
    assert "ScatterND" not in operators(result.model)
    x, index, values = updates(20_000)
    values = (values - 3.5).sign() if ours == "mul" else values
    assert_sums_on_threads(result.model, expected, x.round(), index[:, None], values)


def test_a_reducing_scatter_nd_of_a_rules_is_lowered_too():
    model = reducing()
    (node,) = model.graph.node
    node.domain = "acme"
    node.ClearField("attribute")
    adding = rule("acme::ScatterND")(lambda x, i, u: op.ScatterND(x, i, u, reduction="add"))
    assert "ScatterND" not in operators(fix(model, rules=adding))


def test_a_reducing_scatter_nd_stays_if_it_cannot_race_or_is_asked_to():
    assert fix(reducing(), fold=False) == reducing()
    assert fix(reducing(), keep="ScatterND") == reducing()
    for points, stays in [("0, 1, -1", True), ("0, 3, -1", False), ("2, 1, 2", False)]:
        model = reducing(indices="", constant=f"<int64[3,1] i = {{{points}}}>")
        assert ("ScatterND" in operators(fix(model))) == stays


# What is not damaged


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.avg_pool2d(x, 2) + F.max_pool2d(x, 2),
        lambda x: torch.stack([x[..., 0:2], x[..., 2:4]], -1),
        lambda x: torch.stack(x.chunk(2, -1), -1),
        lambda x: torch.stack([x.narrow(2, 0, 2), x.narrow(2, 2, 2)], 2),
    ],
)
@pytest.mark.parametrize("dynamic", [True, False])
def test_lookalikes_hold_at_every_size(function, dynamic):
    check(lambda x: function(hide(x)), X, torch.randn(2, 1, 6, 10), dynamic=dynamic)


@pytest.mark.parametrize("function", [patches, POOLED["mean"], POOLED["max"]])
@pytest.mark.parametrize("dynamic", [False, [0]])
def test_static_axes_need_no_guard(function, dynamic):
    assert not graphfix.analyze(check(function, X, torch.randn(3, 2, 8, 12), dynamic=dynamic)).domain


def test_an_untouched_export_comes_out_as_it_went_in():
    model = export(lambda x: F.adaptive_avg_pool2d(x, 2).unfold(2, 1, 1), X, dynamic=False)
    assert fix(model, fold=False) == model


def test_function_without_a_symbolic_gets_advice_on_exporting():
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

    with pytest.raises(graphfix.UnresolvedError, match="give it a `symbolic`") as raised:
        graphfix.fix(export(Doubled.apply, X))
    assert "Write a rule" not in str(raised.value)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("opset", [10, 17])
def test_a_roll_beyond_the_length_is_repaired(opset, dynamic):
    rolled = lambda x: x.roll((20, -13), (2, -1))  # noqa: E731
    check(rolled, X, LARGER, torch.randn(1, 1, 30, 1), opset=opset, dynamic=dynamic)


def test_the_models_own_slices_are_no_roll():
    check(lambda x: torch.cat([x[..., -20:], x[..., :-20]], 3), X, torch.randn(1, 1, 2, 30))


def test_a_roll_within_the_length_stays():
    assert not graphfix.convert(export(lambda x: x.roll(3, 2), X, dynamic=[0])).report.rewritten
