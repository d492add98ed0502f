"""DynamicQuantizeLSTM, against onnxruntime's kernel on one thread."""

import numpy as np
import pytest

import graphfix
from graphfix.testing import check_rule

from ....support import error_of, exhaustively, run
from .support import floats, model_of, scales, vendor_node, weights

HIDDEN = 3


def check_lstm(dtype=np.int8, is_full=False, has_lengths=False, opsets=(11,), **attributes):
    sides = 2 if attributes.get("direction") == "bidirectional" else 1
    w, r = (weights(dtype, sides, rows, 4 * HIDDEN) for rows in (5, HIDDEN))
    bias, peepholes = (floats(sides, n * HIDDEN) if is_full else None for n in (8, 3))
    shape = (sides, 4 * HIDDEN) if is_full else (sides,)
    zero = np.full(shape, 120 if dtype == np.uint8 else 0 if is_full else 3, dtype)
    grids = [scales(*shape, around=0.01), zero, scales(*shape, around=0.01), zero]

    def example(steps, lengths):
        states = (floats(sides, len(lengths), HIDDEN) if is_full else None for _ in range(2))
        x = floats(steps, len(lengths), 5) * np.arange(1, steps + 1, dtype=np.float32)[:, None, None]
        return [x, w, r, bias, np.int32(lengths) if has_lengths else None, *states, peepholes, *grids]

    check_rule(
        "com.microsoft::DynamicQuantizeLSTM",
        example(4, [3, 0, 1]),
        example(2, [2]),
        attributes={"hidden_size": HIDDEN, **attributes},
        constants=[1, 2, 3, *range(7, 12)],
        outputs=3,
        opsets=opsets,
    )


@pytest.mark.parametrize(
    "case",
    [
        {"opsets": (11, 18)},
        {"direction": "bidirectional", "is_full": True, "has_lengths": True, "dtype": np.uint8},
        {"direction": "reverse", "is_full": True, "clip": 0.8, "input_forget": 1},
        {"activations": ["HardSigmoid", "LeakyRelu", "Softsign"], "activation_alpha": [0.3, 0.1]},
        exhaustively({"direction": "reverse", "has_lengths": True}),
        exhaustively({"direction": "bidirectional", "opsets": (13, 23)}),
    ],
    ids=str,
)
def test_lstm(case):
    check_lstm(**case)


@pytest.mark.exhaustive
@pytest.mark.parametrize("parameters", [{}, {"activation_alpha": [0.7, 0.4], "activation_beta": [0.2, 0.6]}])
@pytest.mark.parametrize(
    "name", ["Relu", "Softplus", "Elu", "LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Affine", "ScaledTanh"]
)
def test_activations(name, parameters):
    check_lstm(is_full=True, activations=["Sigmoid", name, name], **parameters)


def test_pinned_sizes_suit_a_target_without_dynamic_loops():
    node = vendor_node("DynamicQuantizeLSTM", ["x", "w", "w", *[""] * 5, *"szsz"], "y", hidden_size=HIDDEN)
    constants = {"w": weights(np.int8, 1, HIDDEN, 4 * HIDDEN), "s": scales(1), "z": np.zeros(1, np.int8)}
    model = model_of(
        [node], {"x": ("f4", ["n", 1, HIDDEN])}, {"y": ("f4", ["n", 1, 1, HIDDEN])}, constants, 13
    )
    with pytest.raises(graphfix.UnresolvedError, match="bound the sizes"):
        graphfix.fix(model, target="tensorrt")
    fixed, x = (
        graphfix.fix(model, target="tensorrt", input_shapes={"x": (4, 1, HIDDEN)}),
        floats(4, 1, HIDDEN),
    )
    assert error_of(*run(fixed, x), *run(model, x)) < 1e-5
