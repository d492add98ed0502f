"""Spelt-out rotary embeddings become one node, and their near misses stay."""

import pytest
import torch

import graphfix

from ...support import exhaustively, export, operators
from .fusing import fused, randn, simplified

RATES = randn(4)
X = randn(2, 3, 5, 8), randn(3, 3, 1, 8), randn(0, 3, 2, 8)


def angles(x, axis=2):
    return torch.arange(x.shape[axis]).float()[:, None] * RATES


def doubled(x):
    return torch.cat([x, x], -1)


def paired(x):
    return torch.stack([x, x], -1).flatten(-2)


def rotate_half(x, at=4):
    return torch.cat([-x[..., at:], x[..., :at]], -1)


def by_chunks(x):
    a, b = x.chunk(2, -1)
    return torch.cat([-b, a], -1)


def every_two(x):
    return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)


def turned(x, phase, rotate=rotate_half):
    return x * phase.cos() + rotate(x) * phase.sin()


def by_table(x):
    phase, places = doubled(torch.arange(9.0)[:, None] * RATES), torch.arange(x.shape[2])
    return x * phase.cos()[places] + rotate_half(x) * phase.sin()[places]


def by_halves(x):
    a, b, cos, sin = x[..., :4], x[..., 4:], angles(x).cos(), angles(x).sin()
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


FORMS = [
    lambda x: turned(x, doubled(angles(x))),
    lambda x: turned(x, doubled(angles(x))[None, None], by_chunks),
    lambda x: turned(x, doubled(angles(x, 1))[:, None]),
    lambda x: turned(x, paired(angles(x)), every_two),
    by_table,
    by_halves,
]


@pytest.mark.parametrize("function", FORMS)
def test_a_formula_becomes_the_operator(function):
    dynamic = [0] if function is FORMS[2] else [0, 2]
    found = fused(function, X[0], randn(1, 3, 5, 8), *(X[1:2] if 2 in dynamic else ()), dynamic=dynamic)
    assert (found["RotaryEmbedding"], found["Neg"], found["Sub"]) == (1, 0, 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: turned(x, torch.cat([angles(x), angles(x) * 2], -1)),
        lambda x: turned(x, doubled(angles(x)), every_two),
        lambda x: turned(x, paired(angles(x))),
        lambda x: turned(x, doubled(angles(x)), lambda y: rotate_half(y, 3)),
        lambda x: turned(x, doubled(angles(x)), lambda y: rotate_half(y + 1)),
        lambda x: turned(x, doubled(angles(x)), lambda y: torch.cat([y[..., 4:], -y[..., :4]], -1)),
        lambda x: turned(x, doubled(angles(x)) * randn(3, 1, 1)),
        lambda x: turned(x, x),
    ],
)
@pytest.mark.parametrize("dynamic", [exhaustively(False), [0, 2]])
def test_a_near_miss_stays(function, dynamic):
    assert "RotaryEmbedding" not in fused(function, X[0], dynamic=dynamic)


def test_angles_of_another_input_may_broadcast_either_way():
    examples = [
        (randn(a, 3, m, 8), randn(b, 1, n, 4)) for a, m, b, n in [(2, 5, 2, 5), (2, 5, 1, 1), (1, 1, 2, 3)]
    ]
    found = fused(lambda x, phase: turned(x, doubled(phase)), *examples, dynamic=[0, 2])
    assert found["RotaryEmbedding"] == 1


@pytest.mark.parametrize("function", [FORMS[0], FORMS[3]])
def test_a_lowering_stays_and_is_known_again(function):
    whole = graphfix.fix(export(function, X[0], opset=14, dynamic=[0, 2]), opset=23)
    assert "RotaryEmbedding" not in simplified(whole, X[:1], lower=["RotaryEmbedding"])
    assert operators(graphfix.fix(graphfix.fix(whole, opset=18), opset=23))["RotaryEmbedding"] == 1
