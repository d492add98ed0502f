"""Spelt-out norms and Gelu become one node, and their near misses stay."""

import math

import pytest
import torch
import torch.nn.functional as F

import graphfix

from ...support import export, operators
from .fusing import fused, randn, simplified

W, B = randn(8) + 2, randn(9)[:8]
X = randn(2, 3, 8), randn(1, 5, 8) * 1e-3, torch.full((1, 1, 8), math.inf), randn(0, 2, 8)


def rms(x, dim=-1, eps=1e-5, power=2):
    return x * torch.rsqrt(x.pow(power).mean(dim, keepdim=True) + eps)


def standard(x, dim=-1, over=-1):
    centred = x - x.mean(over, keepdim=True)
    return centred / torch.sqrt((centred * centred).mean(dim, keepdim=True) + 1e-5)


def by_moments(x):
    mean = x.mean(-1, keepdim=True)
    factor = torch.rsqrt(((x - mean) * (x - mean)).mean(-1, keepdim=True) + 1e-3) * W
    return x * factor + (B - mean * factor)


def tanh_gelu(x, cubic=0.044715):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + cubic * torch.pow(x, 3.0))))


ONE_NODE = {
    "LayerNormalization": [
        lambda x: F.layer_norm(x, [8], W, B, 1e-6),
        lambda x: F.layer_norm(x, [8]),
        lambda x: B + W[None, None] * standard(x),
        by_moments,
    ],
    "RMSNormalization": [
        lambda x: W * rms(x),
        rms,
        lambda x: x / torch.sqrt((x * x).mean(2, keepdim=True) + 1e-6) * (1 + W),
        lambda x: x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).pow(-0.5) * W,
    ],
    "Gelu": [
        F.gelu,
        lambda x: F.gelu(x, approximate="tanh"),
        tanh_gelu,
        lambda x: x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2))),
        lambda x: x * (0.5 + 0.5 * torch.erf(x * math.sqrt(0.5))),
        lambda x: 0.5 * x * (1 - torch.erf(-x * math.sqrt(0.5))),
        lambda x: 0.5 * x * (1 + torch.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x))),
    ],
}


@pytest.mark.parametrize(
    ("name", "function"), [(k, f) for k, functions in ONE_NODE.items() for f in functions]
)
def test_a_formula_becomes_its_operator(name, function):
    assert fused(function, *X, dynamic=[0, 1]) == {name: 1}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: rms(x, dim=1),
        lambda x: rms(x, power=4),
        lambda x: rms(x, eps=W.abs()),
        lambda x: (x + 1) * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5),
        lambda x: x / (torch.sqrt(x.pow(2).mean(-1, keepdim=True)) + 1e-2),
        lambda x: (rms(x), x.pow(2).mean(-1, keepdim=True)),
        lambda x: rms(x.double()),
        lambda x: standard(x, over=1),
        lambda x: standard(x, 1, 1),
        lambda x: (standard(x), x.mean(-1, keepdim=True)),
        lambda x: tanh_gelu(x, 0.0447),
        lambda x: x * 0.5 * (1 + torch.erf(x / 1.4142)),
        lambda x: x * 0.5 * (1 - torch.erf(x / math.sqrt(2))),
        lambda x: x * 0.5 * (1 + torch.tanh(x / math.sqrt(2))),
        lambda x: (x + 1) * 0.5 * (1 + torch.erf(x / math.sqrt(2))),
        lambda x: (x * 0.5 * (1 + (curve := torch.erf(x / math.sqrt(2)))), curve),
    ],
)
def test_a_near_miss_stays(function):
    assert ONE_NODE.keys().isdisjoint(fused(function, X[0]))


def test_several_axes_and_a_factor_that_varies():
    found = fused(lambda x, y: standard(x, (1, 2), (1, 2)) * y, (X[0], randn(2, 1, 8)))
    assert found == {"LayerNormalization": 1, "Mul": 1}


@pytest.mark.parametrize(("name", "norm"), [("RMSNormalization", rms), ("LayerNormalization", standard)])
def test_a_width_that_only_the_weight_tells(name, norm):
    assert fused(lambda x: norm(x) * W, X[0], randn(3, 2, 1), dynamic=True) == {name: 1, "Expand": 1}


def test_many_channels_that_come_first_are_moved_last():
    w, b = randn(128, 1, 1), randn(1, 128, 1, 1)
    found = fused(lambda x: w * standard(x, 1, 1) + b, randn(2, 128, 3, 2), dynamic=[0, 2, 3])
    assert found == {"Transpose": 2, "LayerNormalization": 1}


def test_the_casts_of_a_half_model_go_into_the_norm():
    x = (X[0] * 1000).half()  # Its squares overflow float16.
    found = fused(lambda x: W.half() * rms(x.float()).half(), x, tolerance=2e-3)
    assert found == {"RMSNormalization": 1}


@pytest.mark.parametrize("name", ONE_NODE)
def test_nothing_is_written_that_the_user_or_the_target_bars(name, tmp_path):
    source = export(ONE_NODE[name][0], X[0], opset=14, dynamic=False)
    whole = graphfix.fix(source, opset=23)
    assert name not in simplified(whole, X[:1], lower=[name])
    for key in "without", "slow":
        (profile := tmp_path / f"{key}.toml").write_text(f'opsets = [23, 23]\n{key} = ["{name}"]')
        assert name not in simplified(source, X[:1], target=profile)
    assert name not in simplified(source, X[:1], opset=16)
    assert operators(graphfix.fix(graphfix.fix(whole, opset=13), opset=23)) == {name: 1}
