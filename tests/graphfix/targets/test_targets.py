"""`lower=`, `opset=` and `target=`."""

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import graphfix
from graphfix.command import main
from graphfix.standard import history, versions

from ... import node_suite
from ...support import error_of, operators, parse, run

X = np.random.default_rng(0).standard_normal((2, 4, 6, 5), np.float32)
HEAD = "g (float[n,4,h,5] x) => (float[a,b,c,d] y)"
MISH = f"{HEAD} {{ y = Mish(x) }}"
DFT = "g (float[2,n,1] x) => (float[2,n,2] y) { y = DFT(x) }"


@pytest.fixture
def profile(tmp_path):
    def write(text):
        (path := tmp_path / "device.toml").write_text(text)
        return path

    return write


def converted(model, x=X, **options):
    fixed = graphfix.fix(model, **options)
    assert error_of(run(fixed, x)[0], run(model, x)[0]) < 1e-6
    return fixed


def floats(*values):
    return f"Constant<value = float[{len(values)}] {{{', '.join(map(str, values))}}}>()"


@pytest.mark.parametrize("opset", [11, 13, 18, 22])
@pytest.mark.parametrize(
    ("own", "body"),
    [
        (7, "y = Softmax(x)"),
        (7, 'y = Upsample<scales = [1.0, 1.0, 1.5, 2.0], mode = "linear">(x)'),
        (7, "y, mask = Dropout<ratio = 0.3>(x)"),
        (9, f"s = {floats(1, 1, 2.5, 2)} y = Upsample(x, s)"),
        (9, "y = Slice<starts = [1], ends = [-1], axes = [2]>(x)"),
        (9, "y, i = TopK<k = 2>(x)"),
        (9, "i = ArgMax<axis = 1>(x) u = ReduceMin<axes = [1]>(x) y = Scatter<axis = 1>(x, i, u)"),
        (10, f"s = {floats(1, 1, 0.6, 1.7)} y = Resize(x, s)"),
        (10, f's = {floats(1, 1, 0.6, 1.7)} y = Resize<mode = "linear">(x, s)'),
        (10, "c = Clip<min = -0.5>(x) y = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 3.0>(c)"),
        (11, "p, q = Split<axis = 1>(x) r = ReduceSum<axes = [-1]>(p) y = Add(r, q)"),
        (13, "y = Softmax<axis = 1>(x)"),
        (18, "s = Shape(x) t = Transpose(x) y = Reshape<allowzero = 1>(t, s)"),
        (18, "p, y = Split<axis = 3, num_outputs = 2>(x)"),
        (18, f"s = {floats(2, 0.5)} y = Resize<axes = [3, 2]>(x, , s)"),
        (19, "y = AveragePool<kernel_shape = [2, 2], dilations = [2, 1]>(x)"),
    ],
)
def test_a_move_keeps_the_result(own, body, opset):
    fixed = converted(parse(f"{HEAD} {{ {body} }}", own), opset=opset)
    assert (fixed.opset_import[0].version, fixed.ir_version) == (opset, {11: 6, 13: 7, 18: 8, 22: 10}[opset])


def test_an_old_softmax_of_an_empty_batch():
    fixed = graphfix.fix(parse(f"{HEAD} {{ y = Softmax(x) }}", 11), opset=13)
    assert run(fixed, X[:0], optimise=False)[0].shape == X[:0].shape


def test_a_lowered_loss_stays_small_but_not_zero():
    text = "g (float[n,3] x, int64[n] t) => (float y) { y = SoftmaxCrossEntropyLoss(x, t) }"
    (loss,) = run(graphfix.fix(parse(text), opset=11), np.float32([[0, -18, -18]]), [0])
    assert loss == pytest.approx(2 * np.exp(-18), rel=1e-5)


MOVABLE = """
clip_min_greater_than_max clip_outbounds constant_pad edge_pad loop11 maxpool_2d_precomputed_pads
maxpool_2d_strides maxpool_3d_dilations_use_ref_impl maxpool_with_argmax_2d_precomputed_strides
negative_pad_wrap reduce_sum_empty_axes_input_noop reduce_sum_empty_axes_input_noop_example reflect_pad
reshape_negative_dim reshape_reduced_dims reshape_zero_and_negative_dim resize_downsample_scales_cubic
resize_downsample_scales_nearest resize_downsample_sizes_linear_antialias
resize_downsample_sizes_nearest_not_larger resize_tf_crop_and_resize_axes_2_3
resize_tf_crop_and_resize_extrapolation_value resize_upsample_scales_cubic_asymmetric
resize_upsample_scales_linear resize_upsample_scales_linear_align_corners
resize_upsample_scales_nearest_axes_2_3 resize_upsample_sizes_nearest_floor_align_corners
resize_upsample_sizes_nearest_not_smaller split_1d_uneven_split_opset18 split_equal_parts_2d
split_equal_parts_2d_opset13 split_equal_parts_default_axis_opset13 split_variable_parts_1d_opset18
split_variable_parts_2d_opset13 split_variable_parts_2d_opset18 split_variable_parts_default_axis_opset13
"""
LEAST_OPSETS = dict.fromkeys(MOVABLE.split(), 11) | {
    "reduce_sum_keepdims_example": 13,  # Its axes are an input.
    "reduce_sum_negative_axes_keepdims_example": 13,
    "equal_string": 19,
    "quantizelinear_blocked_asymmetric": 11,
    "quantizelinear_uint4": 21,
}
"""Some of ONNX's node tests. Each is refused below its opset, and right from there on."""


def node_test(name):
    modules = ("resize", "pad", "split", "reducesum", "maxpool", "reshape", "clip", "quantizelinear")
    return next(case for case in node_suite.cases(*modules, "loop", "equal") if case.name == f"test_{name}")


@pytest.mark.parametrize(("name", "least"), LEAST_OPSETS.items())
def test_a_sample_of_the_node_suite(name, least):
    for opset in {11, 13, 17, least}:
        found = node_suite.outcome(node_test(name), node_suite.by_graphfix, opset)
        assert found == ("right" if opset >= least else "refused"), opset


def test_the_node_suite_does_not_excuse_a_result_that_runs_nowhere():
    def damage(model, opset):
        damaged = onnx.ModelProto.FromString(model.SerializeToString())
        damaged.graph.node[0].op_type = "Twiddle"
        return damaged

    assert node_suite.outcome(node_test("edge_pad"), damage, 13) == "broken"


def test_an_unreviewed_version_is_not_crossed(monkeypatch):
    monkeypatch.delitem(history.CHANGES, ("LRN", 13))
    monkeypatch.setattr(versions, "_steps", versions._steps.__wrapped__)
    with pytest.raises(graphfix.UnresolvedError, match="LRN of opset 13 cannot express"):
        graphfix.fix(parse(f"{HEAD} {{ y = LRN<size = 3>(x) }}", 11), opset=13)


@pytest.mark.parametrize(("opset", "functions"), [(13, 0), (21, 1)])
def test_a_function_stays_only_where_it_can(opset, functions):
    function = '<domain: "local", opset_import: ["": 18]> f (p) => (q) { q = Mish(p) }'
    fixed = converted(parse(f"{HEAD} {{ y = local.f(x) }} {function}", 18), opset=opset)
    assert [f.opset_import[0].version for f in fixed.functions] == [opset] * functions


def test_subgraphs_and_what_rules_emit_are_lowered():
    sides = (
        "then_branch = t () => (float[] p) { p = Mish(x) }, else_branch = e () => (float[] q) { q = Neg(x) }"
    )
    text = f"{HEAD} {{ m = ReduceMax<keepdims = 0>(x) c = Cast<to = 9>(m) y = If<{sides}>(c) }}"
    found = operators(converted(parse(text, 18), lower=["Mish", "Softplus"]))
    assert (found["If"], found["Mish"], found["Softplus"]) == (1, 0, 0)


def test_weights_stop_being_inputs_beyond_ir_3():
    text = "g (float[n,4,h,5] x, float[1] w = {2.0}) => (float[n,4,h,5] y) { y = Mul(x, w) }"
    assert [info.name for info in converted(parse(text, 8, 3), opset=13).graph.input] == ["x"]


def test_a_profile_moves_and_lowers(profile):
    path = profile('opsets = [11, 19]\nir_version = 8\n[[limits]]\noperators = ["Mish"]\nranks = [2]')
    result = graphfix.convert(parse(MISH, 22, 10), target=path)
    assert (result.report.opset, result.model.ir_version) == (19, 8)
    assert result.report.reasons == {"Mish": "device does not take Mish of rank 4"}
    assert graphfix.analyze(parse(MISH, 18), target=path, keep="Mish").rewritten == {}


def test_onnxruntime_gets_a_float64_atan():
    fixed = graphfix.fix(parse("g (double[n] x) => (double[n] y) { y = Atan(x) }"), target="onnxruntime")
    assert error_of(run(fixed, x := np.linspace(-9, 9, 50))[0], np.arctan(x)) < 1e-14


def test_the_listing_names_all_that_a_runtime_refuses(profile, tmp_path):
    onnx.save(
        parse(f"{HEAD} {{ a, i, j, k = Unique<axis = 0>(x) b = Mish(a) y = Tanh(b) }}", 18),
        model := tmp_path / "m",
    )
    path = profile('opsets = [11, 18]\nwithout = ["Unique", "Mish"]')
    result = CliRunner().invoke(main, [str(model), "--target", str(path)])
    assert result.exit_code == 1
    assert "device has no Unique" in result.output and "device has no Mish" in result.output


def test_a_run_time_length_without_control_flow(profile):
    path = profile('opsets = [11, 18]\nwithout = ["DFT", "If", "Loop"]')
    assert {"DFT", "If", "Loop"}.isdisjoint(operators(graphfix.fix(parse(DFT), target=path)))


def test_a_slow_node_stays_with_a_hint_or_where_it_must(profile):
    assert 'lower="DFT"' in graphfix.analyze(parse(DFT), strict=True).hints[0]
    assert "DFT" not in operators(graphfix.fix(parse(DFT), target="onnxruntime"))
    path = profile('opsets = [11, 18]\nslow = ["DFT"]\noperators = ["DFT"]')
    assert operators(graphfix.fix(parse(DFT), target=path)) == {"DFT": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lower": "dft"}, "did you mean DFT"),
        ({"lower": "Mish", "keep": "Mish"}, "both kept and lowered"),
        ({"opset": 10}, "the least is 11"),
        ({"opset": 99}, "must be from 11"),
        ({"target": "onxruntime"}, "did you mean onnxruntime"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(graphfix.OptionError, match=message):
        graphfix.fix(parse(MISH, 18), **options)


def test_an_idle_keep_is_warned_of():
    with pytest.warns(graphfix.GraphFixWarning, match="keep=.acme.` matches no node"):
        graphfix.fix(parse(MISH, 18), keep="acme")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "`opsets` is missing"),
        ("opsets = [", "cannot use the profile"),
        ("opsets = [17, 11]", "the least and the greatest"),
        ("opset = 11", "did you mean opsets"),
        ('opsets = [11, 17]\nwithout = ["Col2im"]', "did you mean Col2Im"),
        ('opsets = [11, 17]\ndtypes = ["float"]', "not a type; write float32"),
        ('opsets = [11, 17]\ndtypes = ["long"]', "not a type"),
        (
            'opsets = [11, 17]\n[[limits]]\noperators = ["Pad"]\nconstant = ["width"]',
            "not an argument of Pad",
        ),
    ],
)
def test_bad_profiles(profile, text, message):
    with pytest.raises(graphfix.OptionError, match=message):
        graphfix.fix(parse(MISH, 18), target=profile(text))


@pytest.mark.real_model
def test_minilm_up_and_down():
    from huggingface_hub import hf_hub_download

    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    tokens = np.random.default_rng(0).integers(1000, 20000, (2, 19))
    inputs = tokens, (np.arange(19) < [[19], [11]]).astype(np.int64), np.zeros_like(tokens)
    expected = run(model, *inputs, optimise=False)[0]
    moved = simplified = model
    for opset in (21, 11):
        moved, simplified = (
            graphfix.fix(moved, opset=opset, fold=False),
            graphfix.fix(simplified, opset=opset),
        )
        assert moved.opset_import[0].version == simplified.opset_import[0].version == opset
        np.testing.assert_array_equal(run(moved, *inputs, optimise=False)[0], expected)
        # Simplifying fuses the norms and Gelu, whose kernels round in other places.
        assert error_of(run(simplified, *inputs, optimise=False)[0], expected) < 1e-6
