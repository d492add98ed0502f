"""Branches on values become If nodes. A side that is missing becomes a guard."""

import itertools
import logging

import numpy as np
import pytest
import torch
from torch import nn

import graphfix
from graphfix import GraphFixWarning
from graphfix.pytorch.capture.control.search import MAX_TRACES

from ...support import operators
from .support import assert_fails, assert_same, check, is_right, names, place_of

x = torch.linspace(0.5, 2, 12).reshape(3, 4)
YES, NO = torch.tensor(True), torch.tensor(False)


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.shared, self.own = nn.Linear(4, 64), nn.Linear(64, 64), nn.Linear(64, 2)

    def forward(self, x, flag):
        features = self.trunk(x).relu()
        if not flag.item():
            return self.shared(features)
        if x.sum() > 0:
            return self.own(self.shared(features * 2))
        return -self.shared(features + 1)


@pytest.mark.parametrize("fold", [True, False])
@pytest.mark.parametrize("opset", [10, 17])
def test_nested_branches_share_their_weights_and_their_start(opset, fold):
    others = [(sign * x[:2], flag) for sign in (1, -1) for flag in (YES, NO)]
    model = check(Heads(), (x, NO), *others, axes=[0], opset=opset, fold=fold)
    assert (operators(model)["If"], operators(model)["Relu"]) == (2, 1)
    assert names(model.graph.initializer).count("shared.weight") == 1
    assert model.ByteSize() < 1.5 * 4 * sum(p.numel() for p in Heads().parameters())


def test_each_side_is_verified(caplog):
    with caplog.at_level(logging.DEBUG, "graphfix"):
        graphfix.export(Heads(), (x, NO))
    assert sum("checked: against PyTorch on the path" in message for message in caplog.messages) == 2


def test_one_condition_is_one_branch_until_its_sides_merge():
    def layers(x, flag):
        mask = None if flag else x > 1
        for _ in range(12):
            x = x.sin() if flag else x.cos() * mask
        return x

    assert operators(check(layers, (x, YES), (x, NO)))["If"] == 1


def test_a_mode_and_a_comparison_of_tensors():
    def modes(x, mode):
        if mode.item() == 0:
            return x
        if mode.item() in (1, 2):
            return x * mode.item()
        return x + 1 if torch.equal(x, x.abs()) else x - 1

    check(modes, *((sign * x, torch.tensor([mode])) for mode in range(4) for sign in (1, -1)))


def test_a_value_that_came_through_a_view_is_not_constant():
    def indirect(x):
        table = torch.zeros(2)
        table[0] = x.sum()
        return x if table.max() > 0 else x * 3

    check(indirect, x, -x)


def test_a_side_that_only_raises_is_a_guard():
    def guarded(x):
        assert x.shape[0] > 0 and x.shape[1] == 4, "four columns"
        for _ in range(40):
            if torch.isnan(x).any():
                raise ValueError(f"NaN after {x.shape[0]} rows of {x.max().item():.2f}")
            x = x.cos()
        return x

    model = check(guarded, x, x[:2], axes=[0])
    assert "If" not in operators(model)
    assert_fails(model, x[:0], text=rf"n0 > 0 \({place_of(guarded, 'assert')} the model raises")
    assert_fails(model, x.where(x < 2, torch.nan), text=place_of(guarded, "isnan"))


def test_what_raises_on_one_path_may_be_a_branch_on_another():
    def options(x, a, b):
        times = 1 if a else 0
        if b:
            if not times:
                raise SystemExit("b needs a")
            return x * 5
        return x + times

    assert_fails(check(options, (x, NO, NO), (x, YES, NO), (x, YES, YES)), x, NO, YES)


def test_a_side_that_raises_only_at_the_examples_size():
    def wide_only(x, flag):
        if flag and x.shape[0] < 8:
            raise ValueError("too short")
        return x[:8] * 2 if flag else x

    assert_fails(check(wide_only, (x, NO), (torch.randn(9, 4), YES), axes=[0]), x, YES)
    assert_fails(check(wide_only, (x, NO)), x, YES)


def test_a_branch_on_how_many_elements_a_mask_took():
    def detections(x):
        kept = x[x[:, 0] > 1]
        assert kept.shape[1] == 4
        return x.new_zeros(1) if kept.numel() == 0 else kept.amax(0)[:1]

    check(detections, x, -x)


def test_conditions_on_different_constants_are_different():
    left = torch.zeros(40, 40)
    left[:, :20] = 1
    right = left.flip(1)

    def halves(x):
        return x + (1 if (x * left).sum() > 0 else 2) + (4 if (x * right).sum() > 0 else 8)

    check(halves, left + right, left - right, right - left)


def test_a_side_that_needs_other_values_is_traced_on_those():
    def largest_negative(x):
        return x[x < 0].max() if (x < 0).any() else x.sum()

    check(largest_negative, x, x - 1)


def test_a_side_that_cannot_be_traced_is_guarded_and_told_of():
    def broken(x):
        if x.sum() > 1e30:
            return x @ x
        return x

    with pytest.warns(GraphFixWarning, match=f"{place_of(broken, 'if')}.*other side fails"):
        assert_fails(graphfix.export(broken, x), x * 1e30)


def test_sides_that_return_different_things():
    def uneven(x, flag):
        if flag:
            return x, -x
        return (x * 2,)

    with pytest.warns(GraphFixWarning, match=f"{place_of(uneven, 'if')}.*different sets"):
        assert_fails(graphfix.export(uneven, (x, YES)), x, NO)


def gates(x, flags):
    for index in range(len(flags)):
        if flags[index]:
            x = x * 2 + index
    return x


def chosen(x, flags):
    """The list keeps the sides of all branches apart."""
    steps = [index for index in range(len(flags)) if flags[index]]
    for index in steps:
        x = x * 2 + index
    return x


def test_independent_branches_add_up():
    model = graphfix.export(gates, (x, torch.ones(40, dtype=bool)), verify=False)
    assert operators(model)["If"] <= 40
    for _ in range(12):
        assert_same(model, gates, x, torch.rand(40) < 0.5)


def test_all_paths_up_to_the_limit():
    count = int(np.log2(MAX_TRACES))
    model = graphfix.export(chosen, (x, torch.ones(count, dtype=bool)), verify=False)
    for flags in itertools.product([True, False], repeat=count):
        assert_same(model, chosen, x, torch.tensor(flags))


def test_past_the_limit():
    with pytest.warns(GraphFixWarning, match=f"{place_of(chosen, ' if ')}.*more than {MAX_TRACES} paths"):
        model = graphfix.export(chosen, (x, flags := torch.ones(6, dtype=bool)), verify=False)
    assert_same(model, chosen, x, flags)
    everything = itertools.product([True, False], repeat=6)
    assert {is_right(model, chosen, x, torch.tensor(flags)) for flags in everything} == {True, False}
