"""Spelt-out attention becomes one node with the same results, and its near misses stay."""

import math

import onnx
import pytest
import torch
import torch.nn.functional as F

import graphfix

from ...support import exhaustively, export, operators
from ..peepholes.fusing import fused, randn, simplified

LOWEST, INF = torch.finfo(torch.float32).min, math.inf
TOKENS = {"x0": [0, 2], "x1": [0, 1]}


def parts(x, groups=4):
    """Queries, keys and values that surely have the same batch and length."""
    return x[..., :4], x[:, :groups, :, 4:8], x[:, :groups, :, 8:]


def repeated(x):
    batch, groups, tokens, width = x.shape
    return x[:, :, None].expand(batch, groups, 2, tokens, width).reshape(batch, 2 * groups, tokens, width)


def attend(x, change=lambda scores: scores, dim=-1, share=None):
    q, k, v = parts(x) if share is None else parts(x, 2)
    k, v = (k, v) if share is None else (share(k), share(v))
    return change(q @ k.transpose(2, 3) / 2).softmax(dim) @ v


def causal(x, offset=0):
    places = torch.arange(x.shape[2])
    return places <= places[:, None] + offset


def row(keep):
    return keep[:, None, None]


def examples():
    """With padding on both sides, a sample that is all padding, and a key that is NaN."""
    keep = torch.tensor([[1, 1, 1, 1, 0], [0, 0, 1, 1, 1], [0, 0, 0, 0, 0]]).bool()
    x, flawed = randn(3, 4, 5, 12), randn(3, 4, 5, 12)
    flawed[0, 0, 4, 5] = flawed[1, 1, 3, 0] = flawed[1, 2, 3, 9] = math.nan
    return [(x, keep), (flawed, keep), (x[:1, :, :1], keep[:1, :1]), (x, keep[:1]), (x[:1], keep)]


def with_mask(function):
    """So that the mask is an input of every export."""
    return lambda x, keep: (function(x, keep), keep.float())


def by_einsum(x, keep):
    q, k, v = (y.transpose(1, 2) for y in parts(x))
    return torch.einsum("acbe,aecd->abcd", torch.einsum("aecd,abcd->acbe", k, q * 0.5).softmax(-1), v)


def in_three_axes(x, keep):
    q, k, v = (y[:, 0] for y in parts(x))
    return (q @ k.transpose(1, 2) + torch.where(keep[:, None], 0, -1e4)).softmax(-1) @ v


FORMS = {
    "plain": lambda x, keep: attend(x),
    "lowest": lambda x, keep: attend(x, lambda s: s + torch.where(row(keep), 0, LOWEST)),
    "product": lambda x, keep: attend(x, lambda s: (1 - row(keep).float()) * LOWEST + s),
    "infinite": lambda x, keep: attend(x, lambda s: s + torch.where(row(keep), 0, -INF)),
    "logarithm": lambda x, keep: attend(x, lambda s: s + row(keep).float().log()),
    "causal, lowest": lambda x, keep: attend(x, lambda s: s + torch.where(causal(x) & row(keep), 0, LOWEST)),
    "two masks": lambda x, keep: attend(
        x, lambda s: s + torch.where(causal(x), 0, LOWEST) + torch.where(row(keep), 0, LOWEST)
    ),
    "past only": lambda x, keep: attend(x, lambda s: s + torch.where(causal(x, -1), 0, -INF)),
    "filled row": lambda x, keep: attend(x, lambda s: s.masked_fill(~row(keep), -INF)),
    "filled future": lambda x, keep: attend(x, lambda s: s.masked_fill(~causal(x), -INF), share=repeated),
    "softcap": lambda x, keep: attend(x, lambda s: torch.tanh(s / 0.7) * 0.7),
    "sdpa": lambda x, keep: F.scaled_dot_product_attention(*parts(x), row(keep) & causal(x)),
    "einsum": by_einsum,
    "three axes": in_three_axes,
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("dynamic", [exhaustively(False), TOKENS], ids=["static", "dynamic"])
def test_a_formula_becomes_the_operator(name, dynamic):
    found = fused(with_mask(FORMS[name]), *examples()[: 5 if dynamic else 2], dynamic=dynamic)
    assert (found["Attention"], found["Softmax"]) == (1, 0)


def attention_of(function, dynamic=(0, 2)):
    x = randn(2, 4, 5, 12)
    source = export(function, x, opset=14, dynamic=dynamic)
    simplified(source, (x,), *([(randn(1, 4, 7, 12),)] if dynamic else []))
    model = graphfix.fix(source, opset=23)
    (node,) = (node for node in model.graph.node if node.op_type == "Attention")
    return model, len(node.input), {x.name: onnx.helper.get_attribute_value(x) for x in node.attribute}


def buffer(x):
    return torch.ones(9, 9).tril()[None, None][:, :, : x.shape[2], : x.shape[2]]


@pytest.mark.parametrize("dynamic", [exhaustively(()), (0, 2)])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: attend(x, lambda s: s + torch.where(causal(x), 0, LOWEST)),
        lambda x: attend(x, lambda s: s + torch.full([x.shape[2]] * 2, -INF).triu(1)),
        lambda x: attend(x, lambda s: s.masked_fill(buffer(x) == 0, -INF)),
        lambda x: F.scaled_dot_product_attention(*parts(x), is_causal=True),
    ],
)
def test_a_causal_mask_is_never_built(function, dynamic):
    _, operands, attributes = attention_of(function, dynamic)
    assert (operands, attributes["is_causal"]) == (3, 1)


@pytest.mark.parametrize("dynamic", [exhaustively(()), (0, 2)])
@pytest.mark.parametrize(
    "visible", [lambda x: causal(x, 1), lambda x: causal(x).T, lambda x: causal(x) & ~causal(x, -2)]
)
def test_another_triangle_stays_a_mask(visible, dynamic):
    _, operands, attributes = attention_of(
        lambda x: attend(x, lambda s: s + torch.where(visible(x), 0, -INF)), dynamic
    )
    assert operands == 4 and "is_causal" not in attributes


def test_a_mask_that_scores_can_outweigh_is_not_causal():
    assert attention_of(lambda x: attend(x * 9, lambda s: s + torch.where(causal(x), 0, -30.0)))[1] == 4


def test_repeated_heads_are_not_copied_but_tiled_ones_are():
    assert "Expand" not in operators(attention_of(lambda x: attend(x, share=repeated))[0])
    assert "Tile" in operators(attention_of(lambda x: attend(x, share=lambda y: y.repeat(1, 2, 1, 1)))[0])


def with_weights(x):
    q, k, v = parts(x)
    weights = (q @ k.transpose(2, 3)).softmax(-1)
    return weights @ v, weights


@pytest.mark.parametrize(
    "function",
    [
        lambda x: attend(x, dim=2),
        lambda x: attend(x, lambda s: s * -1),
        lambda x: attend(x, lambda s: (s + causal(x).float()) * 2),
        lambda x: attend(x, lambda s: s.masked_fill(~causal(x), 0)),
        lambda x: attend(x, lambda s: s.masked_fill(x[..., :5] > 0, -INF)),
        lambda x: attend(x, torch.relu),
        lambda x: attend(x.double()),
        with_weights,
    ],
)
def test_a_near_miss_stays(function):
    assert "Attention" not in fused(function, randn(2, 4, 5, 12))


def test_operands_that_broadcast_at_run_time():
    shapes = [(2, 3, 2, 3, 5), (1, 3, 2, 1, 5), (2, 1, 1, 3, 1)]
    inputs = [(randn(a, b, 4, 6), randn(c, d, 5, 6), randn(1, n)) for a, b, c, d, n in shapes]
    found = fused(lambda q, k, bias: (q @ k.transpose(2, 3) + bias).softmax(-1) @ k, *inputs, dynamic=True)
    assert found["Attention"] == 1


def test_one_key_that_a_bias_stretches_over_the_values():
    inputs = randn(1, 2, 3, 4), randn(1, 2, 1, 4), randn(1, 2, 5, 4), randn(3, 5)
    assert "Attention" not in fused(lambda q, k, v, b: (q @ k.transpose(2, 3) + b).softmax(-1) @ v, inputs)


def test_float16_with_its_softmax_in_float32():
    def function(x):
        q, k, v = parts(x)
        scores = q @ k.transpose(2, 3) * 0.5 + torch.where(causal(x), 0, -65504.0).half()
        return scores.softmax(-1, dtype=torch.float32).half() @ v

    found = fused(function, randn(2, 4, 5, 12).half(), dynamic=[0, 2], tolerance=3e-3)
    assert (found["Attention"], found["Cast"]) == (1, 0)


def test_the_exporters_guard_leaves_the_scores_below_opset_23():
    source = export(FORMS["sdpa"], *examples()[0], opset=14, dynamic_axes=TOKENS)
    simplified(source, *examples(), opset=14)
    nodes = graphfix.fix(source).graph.node
    (guard,) = (node for node in nodes if node.op_type == "IsNaN")
    assert [node.op_type for node in nodes if node.output[0] == guard.input[0]] == ["MatMul"]


def test_a_lowering_stays_and_is_known_again():
    function = with_mask(lambda x, keep: attend(x, lambda s: s + row(keep).float().log(), share=repeated))
    whole = graphfix.fix(export(function, *examples()[0], opset=14, dynamic=False), opset=23)
    assert "Attention" not in simplified(whole, examples()[0], lower=["Attention"])
    assert simplified(graphfix.fix(whole, opset=18), *examples()[:2])["Attention"] == 1


def test_no_attention_where_onnxruntime_has_no_kernel_for_its_version():
    assert fused(attend, randn(2, 4, 5, 12), opset=24)["Attention"] == 1
    assert "Attention" not in fused(attend, randn(2, 4, 5, 12), opset=25)
