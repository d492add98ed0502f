"""`--verify`: the result against the input model, and each rewritten node against PyTorch's operator."""

import json
import subprocess
import sys
from unittest import mock

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner
from torch import fft

import graphfix
from graphfix import MismatchError
from graphfix.command import main
from graphfix.language import Complex, Dim, Tensor, check, op, pattern, rule, where
from graphfix_rules.order import ranks
from graphfix_rules.spectral import fft as built_in

from ...support import ATEN_FALLBACK, SAMPLES, export, parse, script


def command(*args):
    return CliRunner().invoke(main, [*map(str, args), "--verify"])


def report_of(model, **options):
    return graphfix.convert(model, verify=True, **options).report


@rule("aten::fft_fft")
def conjugated(x: Tensor | Complex, n: Dim | None, dim: int, norm: str | None):
    return built_in.fft(x, n, dim, norm).conj()


@pytest.mark.parametrize(
    "name", ["fourier_unit", "unfold", "log_mel", "denoiser", "global_filter", "pyramid_pooling"]
)
def test_every_rewritten_node_of_a_sample_is_checked(tmp_path, name):
    result = command(
        SAMPLES / f"{name}.onnx", tmp_path / "out.onnx", "--strict", "--report", tmp_path / "r.json"
    )
    assert result.exit_code == 0, result.output
    report = json.loads((tmp_path / "r.json").read_text())
    nodes = sum(count for operator, count in report["rewritten"].items() if operator.startswith("aten::"))
    assert f"{nodes} rewritten node" in result.output
    assert [text.partition(" (")[0] for text in report["not_checked"]] == ["what tracing froze"]


@pytest.mark.parametrize("options", [{}, {"dialect": ATEN_FALLBACK}, {"dynamic": False, "opset": 10}])
def test_a_wrong_rule_fails_though_the_output_hides_it(tmp_path, options):
    model = export(lambda x: fft.fft(x.relu()).abs(), torch.randn(2, 8), **options)
    assert "2 rewritten nodes" in report_of(model).checked[-1]
    with pytest.raises(MismatchError, match=r"aten::fft_fft at \S+ differs by up to \d"):
        graphfix.convert(model, tmp_path / "out.onnx", verify=True, rules=conjugated)
    assert not list(tmp_path.iterdir())
    assert report_of(model, rules=conjugated, tolerance=5).ok


def test_nodes_in_branches_and_loops():
    def nested(x, flag):
        for _ in range(x.shape[0]):
            x = fft.fft(x).imag if bool(flag) else torch.rot90(x, 2)
        return x

    model = export(script(nested), torch.randn(2, 4), torch.tensor(True), dynamic=False)
    report = report_of(model, inputs={"x1": True})
    assert "aten::rot90 x1: it is in a branch or loop that the run did not show" in report.not_checked
    assert report_of(model, inputs={"x1": False}, rules=conjugated).ok
    with pytest.raises(MismatchError, match="aten::fft_fft"):
        report_of(model, inputs={"x1": True}, rules=conjugated)


def test_a_size_is_asked_for_and_a_node_without_a_meaning_is_named(tmp_path):
    result = command(SAMPLES / "affine_grid.onnx", tmp_path / "out.onnx")
    assert result.exit_code == 1
    assert "'size' (int64[4]) is a size" in result.output
    assert "--inputs" in result.output
    np.savez(tmp_path / "inputs.npz", size=[2, 3, 5, 7], x=np.ones((2, 3, 4, 4)))
    result = command(SAMPLES / "affine_grid.onnx", "--inputs", tmp_path / "inputs.npz")
    assert result.exit_code == 0
    assert "AffineGrid x1: its rule has no reference" in result.output


def test_inputs_that_give_nan_are_replaced():
    model = export(lambda x: fft.fft(x.log()).real, torch.rand(2, 8), dynamic=False)
    assert "2 rewritten nodes" in report_of(model).checked[-1]
    assert (
        "aten::fft_fft x1: its operands hold NaN"
        in report_of(model, inputs={"x0": -np.ones((2, 8))}).not_checked[0]
    )


def test_tokens_are_no_size():
    model = export(lambda ids: fft.fft(torch.eye(5)[ids]).real, torch.tensor([1, 4, 2]))
    assert "2 rewritten nodes" in report_of(model).checked[-1]


@pytest.mark.parametrize(
    ("arrays", "text"),
    [
        ({"y": np.ones(3)}, "have an array 'y', but the model's inputs are x"),
        ({"x": np.ones((1, 3, 4, 4))}, "the model takes float32[batch,16,height,width]"),
        ({"x": np.array([print], object)}, "not an .npz file of plain arrays"),
        (None, "No such file"),
    ],
)
def test_bad_inputs(tmp_path, arrays, text):
    if arrays:
        np.savez(tmp_path / "inputs.npz", **arrays)
    result = command(SAMPLES / "fourier_unit.onnx", "--inputs", tmp_path / "inputs.npz")
    assert (result.exit_code, text in result.output) == (1, True), result.output


def test_its_options_need_it():
    assert CliRunner().invoke(main, [str(SAMPLES / "unfold.onnx"), "--tolerance", "1"]).exit_code == 2


def test_only_operators_with_a_rule_are_called():
    model = parse("""g (float[2,2] x) => (float[2,2] y) {
        turned = org.pytorch.aten.rot90(x)
        y = org.pytorch.aten.from_file(turned)
    }""")
    for options in ({"keep_unresolved": True}, {"keep": "aten::from_file"}):
        with mock.patch.object(torch.ops.aten, "from_file") as called, pytest.warns(graphfix.GraphFixWarning):
            report = report_of(model, **options)
        assert not called.mock_calls
        assert "nothing was verified" in report.warnings[-1]


def test_an_overload_that_pytorch_lacks_is_not_checked():
    model = parse("g (float[2,2] x) => (float[2,2] y) { y = org.pytorch.aten.rot90(x) }")
    assert "1 rewritten node against PyTorch" in report_of(model).checked[-1]
    with mock.patch.object(torch.ops.aten, "rot90", object()):
        assert "aten::rot90 x1: no overload takes its operands" in report_of(model).not_checked


def test_without_pytorch_it_says_what_it_could_not_check(tmp_path):
    code = "import sys; sys.modules['torch'] = None; from graphfix.command import main; main()"
    arguments = [SAMPLES / "unfold.onnx", tmp_path / "out.onnx", "--verify"]
    result = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert result.returncode == 0
    assert "PyTorch is not installed" in result.stderr
    assert "against the input with only its placeholders rewritten" in result.stdout
    assert "the numbers of aten::unfold" in result.stdout
    onnx.checker.check_model(tmp_path / "out.onnx")


@pattern(lambda x: op.Erf(x))
def steep(x: Tensor):
    return op.Tanh(3 * x)


@pytest.mark.parametrize(
    ("first", "reference"),
    [
        ("Identity(x)", "the input model"),
        ("org.pytorch.aten.rot90(x)", "the input with only its placeholders rewritten"),
        ("RandomNormalLike(x)", "the input model"),
        ("Bernoulli(x)", "the input model"),
    ],
)
def test_a_wrong_pattern_is_found_without_pytorch(first, reference):
    model = parse(f"g (float[N,3] x) => (float[?,?] y) {{ z = {first} y = Erf(z) }}")
    without = mock.patch("graphfix.verify.why_unusable", return_value="PyTorch is not installed")
    with without, pytest.raises(MismatchError, match=f"does not match {reference}"):
        report_of(model, rules=steep)
    assert any(text.startswith(f"against {reference}, on x: 2x3") for text in report_of(model).checked)


@pytest.mark.parametrize(
    ("condition", "sizes"),
    [
        (lambda x: x.shape[0] == 1, "1x40"),
        (lambda x: x.shape[1] == 1, "2x1"),
        (lambda x: x.shape[1] % 2 == 1, "3x13"),
    ],
)
def test_a_lowering_is_compared_at_several_sizes(condition, sizes):
    @rule("Neg")
    def lowered(x: Tensor):
        return where(condition(x), x, x * -1)

    model = parse("g (float[N,M] x) => (float[N,M] y) { y = Neg(x) }")
    with pytest.raises(MismatchError, match=f"on x: {sizes}"):
        report_of(model, lower="Neg", rules=lowered, fold=False)


def test_a_lowering_after_a_placeholder_is_compared():
    @rule("Erf")
    def lowered(x: Tensor):
        return op.Tanh(x)

    model = parse("g (float[2,3] x) => (float[?,?] y) { z = org.pytorch.aten.rot90(x) y = Erf(z) }")
    with pytest.raises(MismatchError, match="Erf at y differs"):
        report_of(model, lower="Erf", rules=lowered)


def test_an_opset_move_is_compared():
    @rule("HardSwish")
    def lowered(x: Tensor):
        return op.Relu(x)

    model = parse("g (float[N,3] x) => (float[N,3] y) { y = HardSwish(x) }", opset=14)
    assert "against the input model" in report_of(model, opset=13).checked[-1]
    with pytest.raises(MismatchError, match="does not match the input model"):
        report_of(model, opset=13, rules=lowered)


def test_a_repair_may_differ_from_the_input():
    def enlarged(x):
        return torch.nn.functional.interpolate(x, scale_factor=2, mode="bilinear")

    report = report_of(export(enlarged, torch.randn(1, 2, 4, 5), opset=10, dynamic=[2, 3]))
    assert "with only its damage and placeholders rewritten" in report.checked[-2]
    assert "1 rewritten node against PyTorch" in report.checked[-1]


def test_inputs_are_found_inside_the_domain():
    @rule("Neg")
    def lowered(x: Tensor):
        check(x.shape[1] // 7 == 11, "the rule needs it")
        return x * -1

    model = parse("g (float[N,M] x) => (float[N,M] y) { y = Neg(x) }")
    assert "on x: 2x77" in report_of(model, lower="Neg", rules=lowered).checked[-1]
    with pytest.raises(graphfix.GraphFixError, match=r"it only holds for .* \(the rule needs it"):
        report_of(model, lower="Neg", rules=lowered, inputs={"x": np.ones((2, 5))})


@pytest.mark.parametrize("total", ["total", '"past + new"'])
def test_an_axis_may_be_the_sum_of_two(total):
    model = parse(f"""g (float[1,new] x, float[1,past] p, float[1,{total}] mask) => (float[1,?] y) {{
        both = Concat<axis=1>(p, x)
        y = Mul(both, mask)
    }}""")
    assert "x: 1x40, p: 1x40, mask: 1x80" in report_of(model).checked[-1]


def test_a_threshold_within_rounding_excuses_only_its_elements():
    @pattern(lambda x: op.Div(op.Mul(x, op.Exp(x)), op.Exp(x)))
    def cancelled(x: Tensor):
        return x

    model = parse("""g (float[100] x, float[900] w) => (float[1000] y) {
        e = Exp(x) scaled = Mul(x, e) back = Div(scaled, e) less = Less(back, x) step = Cast<to=1>(less)
        smooth = Erf(w)
        y = Concat<axis=0>(step, smooth)
    }""")
    assert "of the output 'y', which hang on a rounding" in report_of(model, rules=cancelled).not_checked[0]
    with pytest.raises(MismatchError):
        report_of(model, rules=[cancelled, steep])


def test_a_node_with_open_results_is_checked_all_the_same():
    @rule("aten::kthvalue")
    def first_index(x: Tensor, k: int, dim: int, keepdim: bool):
        values, indices = ranks.kthvalue(x, k, dim, keepdim)
        return values, indices * 0

    model = export(lambda x: x.round().kthvalue(9), torch.randn(8, 20), dynamic=False)
    assert "1 rewritten node against PyTorch" in report_of(model).checked[-1]
    with pytest.raises(MismatchError, match="aten::kthvalue"):
        report_of(model, rules=first_index)
