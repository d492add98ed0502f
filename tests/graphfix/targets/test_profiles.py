"""What the built-in profiles make of the samples. `python -m tests.runtimes` runs them in the runtimes."""

import onnx.parser
import pytest
import torch

import graphfix
from graphfix.graph.read import nested_nodes
from graphfix.targets import load_profile
from samples.make_samples import SAMPLES as DEFINITIONS

from ...support import SAMPLES, assert_matches, operators, parse


@pytest.mark.parametrize("target", ["openvino", "opencv"])
@pytest.mark.parametrize(("name", "shape"), [("log_mel", (2, 4001)), ("pyramid_pooling", (2, 16, 5, 31))])
def test_a_shortcut_is_dropped_where_its_if_is_unreliable(target, name, shape):
    fixed = graphfix.fix(SAMPLES / f"{name}.onnx", target=target)
    assert "If" not in operators(fixed)
    assert_matches(fixed, DEFINITIONS[name].build(), torch.randn(shape))


@pytest.mark.parametrize("target", ["openvino", "opencv"])
def test_a_transform_of_run_time_length_needs_no_control_flow(target):
    fixed = graphfix.fix(SAMPLES / "fourier_unit.onnx", target=target)
    assert {"If", "Loop"}.isdisjoint(operators(fixed))
    assert_matches(fixed, DEFINITIONS["fourier_unit"].build(), torch.randn(1, 16, 7, 10))


@pytest.mark.parametrize("target", ["openvino", "opencv", "onnxruntime-web", "tensorrt"])
def test_pinned_sizes_suit_every_target(target):
    x = torch.randn(1, 16, 6, 10)
    fixed = graphfix.fix(SAMPLES / "fourier_unit.onnx", target=target, input_shapes={"x": tuple(x.shape)})
    assert_matches(fixed, DEFINITIONS["fourier_unit"].build(), x)


def test_a_models_own_if_of_run_time_size_is_lowered():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        g (bool c, float[n] x) => (float[n] y) {
            z = If <then_branch = a () => (float[n] p) { p = Neg(x) },
                    else_branch = b () => (float[n] q) { q = Abs(x) }> (c)
            y = Exp(z)
        }""")
    assert "If" not in operators(graphfix.fix(model, target="openvino", strict=True))
    assert "If" in operators(graphfix.fix(model, target="openvino", keep="If", strict=True))
    assert "If" in operators(graphfix.fix(model, target="openvino", input_shapes={"x": (3,)}, strict=True))
    assert "If" in operators(graphfix.fix(model, target="onnxruntime", strict=True))


def test_onnxruntime_gets_no_scatter_nd_that_reduces():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[4,3] x, int64[n,1] i, float[n,3] u) => (float[4,3] y) {
            y = ScatterND <reduction = "add"> (x, i, u)
        }""")
    fixed = graphfix.fix(model, target="onnxruntime")
    assert not any(node.op_type == "ScatterND" and node.attribute for node in nested_nodes(fixed.graph.node))
    inputs = torch.randn(4, 3), torch.randint(4, (50, 1)), torch.randn(50, 3)
    assert_matches(fixed, lambda x, i, u: x.index_add(0, i[:, 0], u), *inputs)


def test_a_profile_adds_to_what_another_bars(tmp_path):
    (tmp_path / "family.toml").write_text('extends = "onnxruntime"\nopsets = [11, 13]\nwithout = ["Einsum"]')
    (tmp_path / "board.toml").write_text(
        'extends = "family.toml"\n[[limits]]\noperators = ["Gemm"]\nranks = [2]'
    )
    base, board = load_profile("onnxruntime"), load_profile(tmp_path / "board.toml")
    assert (board.name, board.tested_on, board.opsets) == ("board", "", range(11, 14))
    assert board.without == base.without | {"Einsum"} and board.limits["Gemm"][:-1] == base.limits["Gemm"]
    (tmp_path / "family.toml").write_text('extends = "board.toml"')
    with pytest.raises(graphfix.OptionError, match="extends itself"):
        load_profile(tmp_path / "board.toml")


@pytest.mark.parametrize(
    ("limit", "taken", "barred"),
    [
        ("static = { input = [-1] }", "n,3", "2,n"),
        ("static = { input = [] }", "2,3", "n,3"),
        ("empty = false", "n,3", "0,3"),
        ("ranks = [3]\nunless = { static = { input = [] } }", "2,3", "n,3"),
    ],
)
def test_limits_on_sizes(tmp_path, limit, taken, barred):
    (path := tmp_path / "p.toml").write_text(
        f'opsets = [17, 17]\n[[limits]]\noperators = ["Softsign"]\n{limit}'
    )
    for shape in (taken, barred):
        model = parse(f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Softsign(x) }}")
        assert ("Softsign" in operators(graphfix.fix(model, target=path))) == (shape == taken)
