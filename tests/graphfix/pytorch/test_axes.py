"""Prefixes and wildcards in `dynamic_axes`, and the names of a cache's tensors."""

from types import SimpleNamespace as Space

import pytest
import torch
from torch.export import Dim

import graphfix
from graphfix import GraphFixError, GraphFixWarning
from graphfix.pytorch.trees import tensors

from ...support import dims
from .support import assert_same, names

x = torch.randn(2, 1, 4)
PAST = {0: "batch", 1: "past"}


def cache_of(*lengths, batch=2, **more):
    layers = [Space(keys=torch.randn(batch, n, 4), values=torch.randn(batch, n, 4)) for n in lengths]
    return Space(layers=layers, **more)


def step(x, cache):
    for layer in cache.layers:
        layer.keys, layer.values = torch.cat([layer.keys, x], 1), torch.cat([layer.values, -x], 1)
        x = x + (layer.keys * layer.values).mean(1, keepdim=True)
    return x, cache


@pytest.mark.parametrize("key", ["cache", "cache*", "cache_layers_", "*_layers_?_*"])
@pytest.mark.parametrize("layers", [1, 2])
def test_a_cache_needs_one_entry(key, layers):
    model = graphfix.export(step, (x, cache_of(*[3] * layers)), dynamic_axes={"x": {0: "batch"}, key: PAST})
    assert list(map(dims, model.graph.input[1:])) == [["batch", "past", 4]] * 2 * layers
    assert all(dims(output)[1] != "past" for output in model.graph.output)
    other = torch.randn(3, 1, 4), cache_of(*[7] * layers, batch=3)
    assert_same(model, lambda *_: tensors(step(*other)), *tensors(other).values())


@pytest.mark.parametrize(
    "model",
    [
        step,
        lambda x, cache: dict(zip(["y", "present"], step(x, cache), strict=True)),
        lambda *args, **kwargs: step(*args, **kwargs),
    ],
)
def test_a_cache_comes_out_under_the_names_that_it_went_in_by(model):
    graph = graphfix.export(model, x, kwargs={"cache": cache_of(3, 3)}).graph
    expected = [f"cache_layers_{n}_{field}" for n in (0, 1) for field in ("keys", "values")]
    assert names(graph.input[1:]) == expected
    assert names(graph.output[1:]) == [f"{name}_out" for name in expected]


def test_the_caches_in_a_cache_pair_up():
    def both(x, state):
        return step(x, state.own)[0], Space(cross=step(x, state.cross)[1], own=state.own)

    graph = graphfix.export(both, (x, Space(own=cache_of(3), cross=cache_of(5)))).graph
    inputs = names(graph.input[1:])
    assert names(graph.output[1:]) == [f"{name}_out" for name in (*inputs[2:], *inputs[:2])]


def test_lists_of_dicts_are_not_taken_for_a_cache():
    model = graphfix.export(lambda items: [{"x": item["x"] + 1} for item in items], ([{"x": x}, {"x": -x}],))
    assert names(model.graph.output) == ["output_0_x", "output_1_x"]


def test_the_narrowest_key_wins():
    axes = {"cache_layers_0_keys": {1: "own"}, "*_keys": {-2: "keys"}, "cache": {1: "rest"}}
    model = graphfix.export(
        lambda cache: sum(t.sum() for t in tensors(cache).values()), cache_of(3, 3), dynamic_axes=axes
    )
    assert [dims(value)[1] for value in model.graph.input] == ["own", "rest", "keys", "rest"]


def test_an_exact_name_is_no_prefix():
    def gated(x, x_scale, h0):
        return {"h": x * x_scale + h0.sum()}

    model = graphfix.export(gated, (x, x[:1], x), dynamic_axes={"x": {0: "m"}, "h": {0: "n"}})
    assert [dims(value)[0] for value in (*model.graph.input, *model.graph.output)] == ["m", 1, 2, "n"]


def test_a_pattern_for_outputs():
    axes = {"cache": {1: "past"}, "*_out": {1: "total"}}
    model = graphfix.export(step, (x, cache_of(3, 3)), dynamic_axes=axes)
    assert [dims(value)[1] for value in model.graph.output] == [1, *["total"] * 4]


def test_a_pattern_over_tensors_of_several_kinds():
    """Axes that a tensor lacks are passed over, and each other length is dynamic by itself, or static."""

    def hybrid(x, cache):
        return step(x * cache.count + (cache.state @ torch.ones(4, 4))[:, None], cache)[0]

    cache = Space(state=torch.randn(2, 4), **vars(cache_of(6, 3, count=torch.tensor(2))))
    model = graphfix.export(hybrid, (x, cache), dynamic_axes={"x": {0: "batch"}, "cache": PAST})
    assert list(map(dims, model.graph.input[1:])) == [
        ["batch", 4],
        *[["batch", "past", 4]] * 2,
        *[["batch", "past_2", 4]] * 2,
        [],
    ]


def test_an_axis_that_no_tensor_under_a_pattern_has():
    with pytest.raises(GraphFixError, match=r"axis 3 of 'keys'.*'cache' means none with more axes"):
        graphfix.export(step, (x, cache_of(3)), dynamic_axes={"cache": [3]})


def test_an_unmatched_key_gets_the_names():
    text = r"did you mean cache\?\). The inputs are x, cache_layers_\{0..4\}_keys, \S+_values, and the"
    with pytest.warns(GraphFixWarning, match=text):
        graphfix.export(step, (x, cache_of(*[3] * 5)), dynamic_axes={"cahce*": PAST}, verify=False)


def test_dynamic_shapes_for_a_cache():
    past = {1: Dim("past")}
    for spelling in (past, [past] * 4, [[past, past]] * 2, {"layers": [{"keys": past, "values": past}] * 2}):
        model = graphfix.export(step, (x, cache_of(3, 3)), dynamic_shapes={"cache": spelling}, verify=False)
        assert list(map(dims, model.graph.input[1:])) == [[2, "past", 4]] * 4
