"""State that a call hands on to the next in its arguments: tensors, counters and flags."""

import copy
import math
from types import SimpleNamespace as Space
from typing import NamedTuple

import numpy as np
import pytest
import torch

import graphfix
from graphfix import GraphFixError, GraphFixWarning
from graphfix.pytorch.arrays import to_array

from ...support import session
from .support import assert_same, names

LENGTH = {"x": {0: "length"}}


@pytest.fixture(params=["only_jit", "without_jit"])
def tracer(request):
    request.getfixturevalue(request.param)


def assert_follows(model, function, cache, state, lengths=(1, 4, 1, 2)):
    """The model is fed its own state, from these first values, and eager its own cache."""
    running, state = session(model), {name: np.asarray(value) for name, value in state.items()}
    for x in map(torch.randn, lengths):
        results = dict(
            zip(names(model.graph.output), running.run(None, {"x": x.numpy(), **state}), strict=True)
        )
        state = {name: results[f"{name}_out"] for name in state}
        expected = function(x, cache)
        expected, cache = expected if isinstance(expected, tuple) else (expected, cache)
        np.testing.assert_allclose(next(iter(results.values())), to_array(expected), 1e-5, 1e-5)


def window(x, cache):
    positions = torch.arange(x.shape[0]) + cache.seen
    cache.seen += x.shape[0]
    cache.keys = torch.cat([cache.keys, x * positions])[-cache.width :]
    return x + cache.keys.sum()


@pytest.mark.usefixtures("tracer")
@pytest.mark.parametrize("returns", [True, False])
def test_a_counter_is_an_input_and_an_output(returns):
    def step(x, cache):
        return (window(x, cache), cache) if returns else window(x, cache)

    given = Space(seen=5, keys=torch.randn(3), width=3)
    model = graphfix.export(step, (torch.randn(2), given), dynamic_axes={**LENGTH, "keys": [0]}, strict=True)
    assert (names(model.graph.input), given.seen) == (["x", "keys", "seen"], 5)
    empty = Space(seen=0, keys=torch.zeros(0), width=3)
    assert_follows(model, step, empty, {"keys": empty.keys, "seen": 0})


def test_a_counter_does_not_shift_the_users_names():
    cache = Space(seen=5, keys=torch.randn(3), width=3)
    model = graphfix.export(window, (torch.randn(2), cache), input_names=["new", "old"])
    assert names(model.graph.input) == ["new", "old", "seen"]


class Average(NamedTuple):
    total: torch.Tensor
    weight: float


def test_a_state_that_is_returned_anew():
    def step(x, state):
        state = Average(state.total * 0.9 + x.sum(), state.weight * 0.9 + 1)
        return state.total / state.weight, state

    model = graphfix.export(step, (torch.randn(2), Average(torch.ones(1), 1.0)), dynamic_axes=LENGTH)
    assert_follows(model, step, Average(torch.zeros(1), 0.0), {"total": torch.zeros(1), "weight": 0.0})


@pytest.mark.usefixtures("tracer")
def test_a_flag_and_a_counter_in_an_object_without_tensors():
    def step(x, cache):
        cache.last.copy_(x[-1:] + cache.last if cache.notes.has_started else x[:1])
        cache.notes.has_started = True
        cache.notes.calls += 1
        return cache.last * cache.notes.calls, cache

    cache = Space(last=torch.ones(1), notes=Space(has_started=False, calls=0))
    model = graphfix.export(step, (torch.randn(2), cache), dynamic_axes=LENGTH, strict=True)
    assert_follows(model, step, copy.deepcopy(cache), {"last": cache.last, "has_started": False, "calls": 0})


def test_a_number_that_the_example_leaves_as_it_is():
    def step(x, cache):
        laps, cache["seen"] = cache["laps"], cache["seen"] + x.shape[0]
        cache["laps"] = cache["seen"] // 4
        return x + laps

    model = graphfix.export(step, (torch.randn(2), {"seen": 0, "laps": 0}, {}), dynamic_axes=LENGTH)
    assert_follows(model, step, {"seen": 0, "laps": 0}, {"seen": 0, "laps": 0})


def test_a_list_that_serves_as_scratch_space_is_no_output():
    def head(levels):
        levels[0] = levels[0] * 2
        return levels[0] + levels[1]

    assert len(graphfix.export(head, ([torch.randn(2), torch.randn(2)],)).graph.output) == 1


def test_an_unfilled_cache_draws_advice_and_a_scratch_attribute_none():
    def step(x, cache):
        cache.keys = x if cache.keys is None else torch.cat([cache.keys, x])
        return cache.keys.sum()

    def scratch(x, notes):
        notes.keys = x * 2
        return notes.keys.sum()

    with pytest.warns(GraphFixWarning, match="adds the tensor 'keys' to 'cache'.* call the model once"):
        graphfix.export(step, (torch.randn(2), Space(keys=None)))
    assert names(graphfix.export(scratch, (torch.randn(2), Space(keys=None)), strict=True).graph.input) == [
        "x"
    ]


def test_an_unfilled_cache_with_a_dynamic_length_goes_in_and_out():
    def step(x, cache):
        cache.keys = x[:0] if cache.keys is None else cache.keys
        return window(x, cache), cache

    empty = Space(seen=0, keys=None, width=5)
    model = graphfix.export(step, (torch.randn(2), empty), dynamic_axes={**LENGTH, "cache": [0]}, strict=True)
    assert_follows(model, step, empty, {"keys": torch.zeros(0), "seen": 0})


def test_a_pattern_does_not_take_a_fixed_state_for_the_past():
    def step(x, cache):
        cache.last.copy_(torch.cat([cache.last, x])[-3:])
        return window(x, cache) + cache.last.sum()

    cache = Space(seen=3, keys=torch.randn(3), last=torch.randn(3), width=9)
    model = graphfix.export(step, (torch.randn(2), cache), dynamic_axes={"cache": {0: "past"}}, strict=True)
    assert [x.type.tensor_type.shape.dim[0].dim_param for x in model.graph.input[1:3]] == ["past", ""]


def test_the_sides_for_an_empty_past_and_for_a_long_one():
    def step(x, cache):
        old = cache.keys.topk(2000).values if cache.keys.shape[1] > 2000 else cache.keys
        seen = cache.keys.view(2, -1).shape[1] if cache.keys.numel() else 1
        cache.keys = torch.cat([cache.keys, x.expand(2, -1) * seen], 1)
        return old.sum() + x, cache

    axes, empty = {**LENGTH, "keys": [1]}, torch.zeros(2, 0)
    model = graphfix.export(step, (torch.randn(5), Space(keys=torch.randn(2, 6))), dynamic_axes=axes)
    assert not graphfix.guards(model)
    assert_follows(model, step, Space(keys=empty), {"keys": empty}, (2, 2100, 1))


def test_state_in_a_module_that_only_a_step_reads_is_refused():
    class Recurrent(torch.nn.Module):
        last = torch.zeros(1)

        def forward(self, x):
            result = x + self.last if x.shape[0] == 1 else x.cumsum(0)
            self.last = result[-1:]
            return result

    with pytest.raises(GraphFixError, match="keeps state"):
        graphfix.export(Recurrent(), torch.randn(3), dynamic_axes=LENGTH)
    graphfix.export(Recurrent(), torch.randn(3), dynamic_axes=LENGTH, vouch="state")


def test_a_single_step_that_an_outer_branch_rules_out_without_a_proof():
    def function(x):
        mask = None if x.shape[0] == 1 else x.abs()
        y = x * 2
        if mask is not None:
            y = (y * mask).repeat(x.shape[0])[: int(math.sqrt(x.shape[0] ** 2))]
        y = y.view(1) + 1 if y.shape[0] == 1 else y
        return y if mask is None else y + 1

    model = graphfix.export(function, torch.randn(3), dynamic_axes=LENGTH, strict=True)
    for n in (1, 2, 9):
        assert_same(model, function, torch.randn(n))


def test_state_that_cannot_be_an_input_draws_a_warning():
    def step(x, cache):
        cache.lengths.append(len(x))
        return x * sum(cache.lengths)

    with pytest.warns(GraphFixWarning, match=r"changes 'lengths\.1' in 'cache'"):
        graphfix.export(step, (torch.randn(2), Space(lengths=[3])))


def test_verification_keeps_a_window_a_count_and_a_mask_in_step(caplog):
    def step(x, mask, cache):
        assert mask.shape[0] == cache.seen + x.shape[0]
        return window(x * mask[cache.seen :], cache), cache

    arguments = torch.randn(2), torch.ones(7), Space(seen=5, keys=torch.randn(3), width=3)
    with caplog.at_level("DEBUG", "graphfix"):
        graphfix.export(step, arguments, dynamic_axes={**LENGTH, "mask": [0], "keys": [0]}, strict=True)
    for case in ("its own state (x: 5, mask: 12", "its own state (x: 1, mask: 13", "an empty past"):
        assert f"against PyTorch on {case}" in caplog.text
