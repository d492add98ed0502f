"""Nodes that the exporter writes malformed."""

from collections.abc import Sequence

import numpy as np
import onnx
import pytest

import graphfix
from graphfix.language import Dim, Tensor, rule

from ...support import parse, run

X = np.arange(16, dtype=np.float32).reshape(1, 16)
STFT = "step = Constant <value_int = 4> () n = Constant <value_int = 8> () y = STFT(x, step, , n)"
FUNCTION = f'<domain: "local", opset_import: ["": 17]> F (x) => (y) {{ {STFT} }}'
ROLL = """g (float[1,16] x, float[1] s) => (float[1,16] y) <int64[1] d = {1}>
{ y = org.pytorch.aten.roll(x, s, d) }"""


@pytest.mark.parametrize(
    ("text", "fold"),
    [(f"{{ y = local.F(x) }} {FUNCTION}", True), (f"{{ dead = org.pytorch.aten.erfc(x) {STFT} }}", False)],
    ids=["in a function", "beside a placeholder"],
)
def test_a_signal_gets_its_last_axis(text, fold):
    fixed = graphfix.fix(parse(f"g (float[1,16] x) => (float[1,3,5,2] y) {text}"), fold=fold)
    onnx.checker.check_model(fixed, full_check=True)
    spectra = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(X, 8, 1)[:, ::4])
    np.testing.assert_allclose(run(fixed, X)[0], np.stack([spectra.real, spectra.imag], -1), atol=1e-4)


def as_sizes(x: Tensor, shifts: Sequence[Dim], dims: Sequence[int]) -> Tensor:
    return x + shifts[0]


def as_tensor(x: Tensor, shifts: Tensor, dims: Sequence[int]) -> Tensor:
    return x + shifts


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([], np.roll(X, 3, 1)),
        ([rule("aten::roll")(as_sizes)], X + 3),
        ([rule("aten::roll")(as_tensor)], X + 3.5),
    ],
)
def test_floats_are_integers_where_a_rule_takes_a_list_of_sizes(rules, expected):
    fixed = graphfix.fix(parse(ROLL), rules=rules)
    np.testing.assert_array_equal(run(fixed, X, np.float32([3.5]))[0], expected)


def test_floats_that_cannot_be_cast_leave_their_node_unresolved():
    (problem,) = graphfix.analyze(parse(ROLL), lower="Cast").problems
    assert (problem.operator, problem.arguments) == ("aten::roll", "(float32[1,16], float32[1], [1])")


def test_an_attribute_tells_the_overload_too():
    model = parse(
        'g (float[1,16] x) => (float y) { y = org.pytorch.aten.linalg_matrix_norm <ord = "fro"> (x) }'
    )
    np.testing.assert_allclose(run(graphfix.fix(model), X)[0], np.linalg.norm(X), rtol=1e-6)
