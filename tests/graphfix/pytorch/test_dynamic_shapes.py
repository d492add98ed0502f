"""`dynamic_shapes` names the axes, and its bounds and relations become guards."""

from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.export import Dim, ShapesCollection, dims

import graphfix
from graphfix import GraphFixError

from .support import assert_fails, assert_same

x, y = torch.rand(3, 4), torch.rand(7, 4)
n, m = dims("n", "m")


@pytest.fixture(params=["only_jit", "without_jit"])
def either_capture(request):
    request.getfixturevalue(request.param)


def shapes(model):
    axes = (value.type.tensor_type.shape.dim for value in model.graph.input)
    return [[axis.dim_param or axis.dim_value for axis in shape] for shape in axes]


def joined(a, b):
    return torch.cat([a, b]) * 2


def collected():
    collection = ShapesCollection()
    collection[x], collection[y] = (n, 4), {0: m}
    return collection


@dataclass
class Pair:
    first: torch.Tensor
    second: torch.Tensor


@pytest.mark.parametrize(
    ("function", "args", "given"),
    [
        (joined, (x, y), {"a": {0: n}, "b": (m, None)}),
        (joined, (x, y), ([n, Dim.STATIC], {-2: m, 1: 4})),
        (joined, (x, {"b": y}), ({0: n}, {0: m})),
        (joined, (x, y), collected()),
        (lambda *xs: joined(*xs), (x, y), ({0: n}, {0: m})),
        (lambda *xs: joined(*xs), (x, y), {"xs": ({0: n}, {0: m})}),
        (lambda **xs: joined(**xs), ({"a": x, "b": y},), {"a": {0: n}, "b": {0: m}}),
        (
            lambda d, k: joined(d["u"], *d["v"]) * k,
            ({"u": x, "v": [y]}, 2),
            ({"u": {0: n}, "v": [{0: m}]}, None),
        ),
        (lambda p: joined(p.first, p.second), (Pair(x, y),), {"p": [{0: n}, {0: m}]}),
    ],
)
def test_spellings(function, args, given):
    assert shapes(graphfix.export(function, args, dynamic_shapes=given, strict=True)) == [["n", 4], ["m", 4]]


@pytest.mark.usefixtures("either_capture")
def test_bounds_and_relations_are_guards():
    d = Dim("d", min=2, max=5)
    model = graphfix.export(joined, (x, y), dynamic_shapes=({0: d}, {0: 2 * d + 1}), strict=True)
    assert shapes(model) == [["d", 4], ["2*d + 1", 4]]
    assert_same(model, joined, x[:2], y[:5])
    assert_fails(model, x[:1], y[:3], text="d >= 2")
    assert_fails(model, y[:6], torch.rand(13, 4), text="d <= 5")
    assert_fails(model, x, y[:6], text="dynamic_shapes")


def test_one_name_is_one_length_and_a_multiple_needs_no_root():
    model = graphfix.export(joined, (x, x), dynamic_shapes=({0: n}, {0: n}), strict=True)
    assert_fails(model, x, y)
    model = graphfix.export(torch.sin, x, dynamic_shapes=({1: 4 * n},), strict=True)
    assert_same(model, torch.sin, torch.rand(3, 12))
    assert_fails(model, torch.rand(3, 6))


def test_a_branch_that_the_bounds_decide_loses_nothing():
    def function(a):
        return a * 2 if a.shape[0] > 1 else a

    graphfix.export(function, x, dynamic_shapes=({0: Dim("rows", min=2)},), strict=True)


def test_an_automatic_axis_is_dynamic_if_the_model_allows():
    linear = nn.Linear(4, 2)
    given = [(Dim.AUTO, Dim.AUTO)] * 2
    model = graphfix.export(lambda a, b: linear(a * b), (x, x + 1), dynamic_shapes=given, strict=True)
    assert shapes(model) == [["a_dim_0", 4], ["b_dim_0", 4]]


@pytest.mark.usefixtures("either_capture")
@pytest.mark.parametrize("total", [Dim.DYNAMIC, Dim.AUTO, Dim("total", max=64)])
def test_a_mask_as_long_as_the_past_and_the_new(total):
    def step(new, past, mask):
        keys = torch.cat([past, new], 1)
        return (new @ keys.mT + mask[:, None]).softmax(-1) @ keys, keys

    def inputs(batch, past, new):
        return torch.rand(batch, new, 4), torch.rand(batch, past, 4), torch.rand(batch, past + new)

    batch, past, new = dims("batch", "past", "new")
    given = {0: batch, 1: new}, {0: batch, 1: past}, {0: batch, 1: total}
    model = graphfix.export(step, inputs(2, 5, 3), dynamic_shapes=given, strict=True)
    assert_same(model, step, *inputs(1, 9, 1))
    assert_same(model, step, *inputs(3, 0, 6))


@pytest.mark.parametrize(
    ("given", "text"),
    [
        ({"c": {0: n}}, "whose keys are 'a', 'b'"),
        (({0: n},), "has 1 items, but the example has 2"),
        (({0: "n"}, None), r"`dynamic_shapes\['a'\]` is for a tensor"),
        (({2: n}, None), "names the axis 2 of 'a'"),
        (((n,), None), "has 1 axes for 'a'"),
        (({0: 5}, None), "has 5 for the axis 0"),
        (({0: n}, {0: n}), "it is n, and n is 3 elsewhere"),
        (({0: Dim("k", min=4, max=8)}, None), "k is from 4 to 8"),
    ],
)
def test_what_does_not_describe_the_example_is_an_error(given, text):
    with pytest.raises(GraphFixError, match=text):
        graphfix.export(joined, (x, y), dynamic_shapes=given)


def test_each_input_takes_either_option():
    model = graphfix.export(joined, (x, y), dynamic_shapes={"a": {0: n}}, dynamic_axes={"b": {0: "m"}})
    assert shapes(model) == [["n", 4], ["m", 4]]
    with pytest.raises(GraphFixError, match="both `dynamic_axes` and `dynamic_shapes` describe 'a'"):
        graphfix.export(joined, (x, y), dynamic_shapes={"a": {0: n}}, dynamic_axes={"a": [1]})
