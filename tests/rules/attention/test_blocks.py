"""Long attention in blocks of queries. The blocks are made tiny here."""

import math
from itertools import product

import pytest
import torch
import torch.nn.functional as F

import graphfix
from graphfix_rules.attention import blocks

from ...support import assert_matches, exhaustively, export, operators
from ..peepholes.fusing import randn, simplified
from .test_formulas import FORMS, TOKENS, attend, causal, parts, repeated, row, with_mask


@pytest.fixture(autouse=True)
def tiny_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK", 3)
    monkeypatch.setattr(blocks, "_LONG", 7)


def example(tokens, batch=3, masks=3):
    places = torch.arange(tokens)
    return randn(batch, 4, tokens, 12), torch.stack([places < 5, places > 3, places < 0])[:masks]


def with_cache(x, keep):
    q, k, v = parts(x)
    return F.scaled_dot_product_attention(q[:, :, 2:], k, v, causal(x)[2:] & row(keep))


def in_a_window(x, keep):
    return attend(x, lambda s: s + torch.where(causal(x) & ~causal(x, -4), 0, -math.inf), share=repeated)


CASES = {name: FORMS[name] for name in ("plain", "logarithm", "causal, lowest", "past only", "sdpa")}
CASES |= {"cache": with_cache, "window": in_a_window}


USUAL = [("causal, lowest", 14), ("window", 14), ("cache", 23), ("logarithm", 23)]


@pytest.mark.parametrize(
    ("name", "opset"), [case if case in USUAL else exhaustively(*case) for case in product(CASES, [14, 23])]
)
def test_the_onnxruntime_target_loops_over_long_queries(name, opset):
    source = export(with_mask(CASES[name]), *example(4), opset=14, dynamic_axes=TOKENS)
    examples = [example(4), example(9), example(11), example(10, batch=1), example(10, masks=1)]
    assert simplified(source, *examples, opset=opset, target="onnxruntime")["Loop"] == 1
    assert "Loop" not in operators(graphfix.fix(source, opset=opset))


def sdpa(x, keep):
    return F.scaled_dot_product_attention(*parts(x, 2), causal(x) & row(keep), enable_gqa=True)


def test_an_export_of_a_long_static_length_is_split_without_a_loop():
    model = graphfix.export(sdpa, example(8))
    assert (operators(model)["Softmax"], operators(model)["Loop"]) == (3, 0)
    assert_matches(model, sdpa, *example(8))
    assert operators(graphfix.export(sdpa, example(6), verify=False))["Softmax"] == 1
    assert operators(graphfix.export(sdpa, example(8), opset=23, verify=False))["Attention"] == 1
    assert operators(graphfix.export(sdpa, example(8), target="tensorrt", verify=False))["Softmax"] == 1


@pytest.mark.parametrize("opset", [17, exhaustively(23)])
def test_no_square_is_built_outside_the_branch_for_short_lengths(opset):
    options = {"input_names": list(TOKENS), "dynamic_axes": TOKENS, "opset": opset}
    model = graphfix.export(sdpa, example(4), target="onnxruntime", verify=False, **options)
    assert_matches(model, sdpa, *example(10))
    assert {"LessOrEqual", "MatMul", "Attention"}.isdisjoint(node.op_type for node in model.graph.node)
