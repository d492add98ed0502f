"""What PyTorch leaves open stops no right export, and excuses no wrong one."""

import numpy as np
import pytest
import torch
from torch import linalg
from torch.nn import functional

import graphfix
from graphfix import GraphFixError, MismatchError
from graphfix.language import Tensor, op, rule, where
from graphfix_rules.linalg import spectra

from ...support import run, script

x = torch.randn(6, 30, generator=torch.Generator().manual_seed(0))
ROWS = {"x": [0]}


@rule("aten::rot90")
def slightly_off(x: Tensor, k: int, dims: list[int]):
    return x.flip(0, 1) * 1.05


def half_filled(x):
    buffer = torch.empty(x.shape)
    buffer[:, :15] = x[:, :15]
    return buffer


def on_a_threshold(x):
    """The first columns are 1, but for the last digit."""
    ones = x[:, :10].softmax(1).cumsum(1)[:, -1:] * (x[:, :10].exp() * (-x[:, :10]).exp())
    return torch.cat([ones.floor(), x[:, 10:]], 1)


OPEN = {
    "normal": lambda x: x + 10 * torch.randn_like(x),
    "uniform": lambda x: x * torch.rand(x.shape) + torch.rand(()),
    "a likely event": lambda x: torch.bernoulli(x * 0 + 0.9) + torch.bernoulli(x, 0.2),
    "negative integers": lambda x: x + torch.randint(-9, 2, [30]) + torch.randint(4, [30], dtype=torch.int32),
    "a broadcast spread": lambda x: torch.normal(x.sum(), x.abs() + 1) + torch.normal(1.0, 2.0, [30]),
    "integers": lambda x: x + torch.randint(2, 9, [30]),
    "dropout": lambda x: functional.dropout(x, 0.3, training=True),
    "multinomial": lambda x: x.gather(1, torch.multinomial(x.softmax(1), 4, replacement=True)),
    "ties": lambda x: x.gather(1, x.round().topk(10).indices),
    "any order": lambda x: x.topk(10, sorted=False).values,
    "mode": lambda x: x.gather(1, x.round().mode(1, keepdim=True).indices),
    "signs": lambda x: linalg.svd(x[:, :3]).Vh + x[:1, :3],
    "eigenvectors": lambda x: linalg.eigh(x[:, :4].T @ x[:, :4] + torch.arange(4).diag())[1] + x[:1, :4],
    "memory": half_filled,
    "threshold": on_a_threshold,
}


@pytest.mark.parametrize("name", OPEN)
def test_the_rest_of_an_output_is_compared(name):
    def model(x):
        return OPEN[name](x) + torch.rot90(x, 2)[:, :1].sum(0)

    graphfix.export(model, x, dynamic_axes=ROWS, strict=True)
    with pytest.raises(MismatchError, match="on the example, the output 'output' differs"):
        graphfix.export(model, x, rules=slightly_off)


def test_a_few_wrong_elements_are_found_among_open_ones():
    def model(x):
        return torch.cat([on_a_threshold(x).flatten(), torch.rot90(x, 2)[0, :2] * 10])

    with pytest.raises(MismatchError, match="in 2 of 182 elements"):
        graphfix.export(model, x, rules=slightly_off)


def test_an_exact_input_on_a_threshold_is_not_open():
    @rule("aten::round")
    def half_up(x: Tensor):
        return op.Floor(x + 0.5)

    with pytest.raises(MismatchError, match="in 2 of 4 elements"):
        graphfix.export(lambda x: (x * 2).round(), torch.tensor([0.25, 0.75, 1.25, 0.3]), rules=half_up)


def test_another_distribution_is_a_mismatch():
    @rule("aten::rand_like")
    def normal(x: Tensor, *options: object):
        return op.RandomNormalLike(x)

    with pytest.raises(MismatchError):
        graphfix.export(lambda x: x + torch.rand_like(x), x, rules=normal)


def test_factors_must_be_a_factorisation():
    @rule("aten::linalg_eigh")
    def unsigned(a: Tensor, triangle: str):
        values, vectors = spectra.eigh(a, triangle)
        return values, where(vectors < 0, -vectors, vectors)

    with pytest.raises(MismatchError):
        graphfix.export(lambda x: linalg.eigh(x[:4, :4])[1], x, rules=unsigned)


def test_tied_indices_must_be_distinct():
    @rule("aten::topk")
    def the_first(x: Tensor, k: int, *options: object):
        values, indices = op.TopK(x, [k])
        return values, indices * 0

    with pytest.raises(MismatchError):
        graphfix.export(lambda x: (x * 0).topk(3).indices, x, rules=the_first)


def test_too_little_to_compare_is_a_failure(tmp_path):
    def model(x):
        return {"plain": x * 2, "stale": torch.empty(x.shape) + x}

    with pytest.raises(GraphFixError, match=r"too little[\s\S]*'stale'[\s\S]*verify=False"):
        graphfix.export(model, x, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_draws_from_outside_pytorch_are_frozen_and_refused():
    generator = np.random.default_rng(0)
    with pytest.raises(GraphFixError, match="NumPy"):
        graphfix.export(lambda x: x + generator.normal(), x)


@pytest.mark.parametrize(
    "allocate", [lambda x: torch.empty(6, 30), lambda x: torch.empty_like(torch.ones(6, 30))]
)
def test_stale_memory_does_not_get_into_the_model(allocate):
    def model(x):
        stale = [torch.full((6, 30), 7e20) for _ in range(50)]
        del stale
        buffer = allocate(x)
        buffer[:, :15] = x[:, :15]
        return buffer

    for _ in range(5):
        assert not run(graphfix.export(model, x, verify=False), x)[0][:, 15:].any()


def test_nor_does_that_of_a_script():
    def model(x):
        buffer = torch.empty(6, 30)
        buffer[:, :15] = x[:, :15]
        return buffer

    for _ in range(5):
        stale = [torch.full((6, 30), 7e20) for _ in range(50)]
        del stale
        assert not run(graphfix.export(script(model), x, verify=False), x)[0][:, 15:].any()
