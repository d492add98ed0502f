"""Branches, loops, flex_attention and the wrappers in a program."""

import math

import pytest
import torch
from torch import cond, randn, while_loop
from torch._higher_order_ops import associative_scan, scan
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops.associative_scan import associative_scan_op
from torch.export import Dim
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

import graphfix
from graphfix import GraphFixError

from ....support import operators
from ..support import assert_same, outputs_of
from .support import capture, check, decomposed, functionalised

WEIGHT = randn(3, 3)


def on_a_value(x):
    return cond(x.sum() > 0, lambda x: (x @ WEIGHT, x.sum()), lambda x: (x[1:].cos(), x.max()), (x,))


def on_a_size(x):
    def inner(x):
        return cond(x[0, :1] > 0, torch.sin, torch.cos, (x,))

    return cond(x.shape[0] > 4, lambda x: x * 2, inner, (x,))


def halving(x):
    return while_loop(lambda i, y: y.abs().max() > 1, lambda i, y: (i + 1, y / 2), (torch.tensor(0), x * 2))


def counting(x):
    return while_loop(lambda i, y: i < x.shape[0], lambda i, y: (i + 1, y + x.sum(0) * i), (0, x[0].clone()))[
        1
    ]


def recurrent(x):
    def step(state, row):
        state = (state * x.mean(0) + row).tanh()
        return state, (state * 2, row.argmax())

    last, (states, peaks) = scan(step, torch.zeros(3), x, reverse=True)
    last.mul_(2)
    return last, states, peaks


def mapped(x):
    return map_rows(lambda row, all_rows: (row * all_rows).sum(1), x, x * 2)


def nested(x):
    return map_rows(lambda row: cond(row.sum() > 0, torch.sin, torch.cos, (row,)), x)


def modes(x):
    with torch.no_grad():
        y = x + 1
    with torch.autocast("cpu", enabled=False):
        return y * region(x) + region(y)


@torch.compiler.nested_compile_region
def region(x):
    return x.sin()


@pytest.mark.parametrize(
    ("function", "operator", "opset"),
    [
        (on_a_value, "If", 17),
        (on_a_size, "If", 10),
        (halving, "Loop", 11),
        (counting, "Loop", 17),
        (recurrent, "Loop", 13),
        (mapped, "Loop", 10),
        (nested, "Loop", 20),
        (modes, "Sin", 17),
    ],
)
def test_control_flow(function, operator, opset):
    others = torch.rand(7, 3) * 100, -torch.rand(5, 3) / 10, torch.rand(3, 3)
    model = graphfix.export(program := capture(function, randn(4, 3)), opset=opset)
    assert operator in operators(model)
    for x in others:
        assert_same(model, program.module(), x)


def test_a_decomposed_loop_fails_on_no_rows_as_pytorch_does():
    program = decomposed(capture(recurrent, randn(4, 3)))
    model = graphfix.export(program)
    assert_same(model, program.module(), randn(1, 3))
    with pytest.raises(Exception, match="empty axis"):
        outputs_of(model, randn(0, 3))


def test_associative_scan():
    def by_the_operator(x):
        return associative_scan_op(lambda a, b: [a + b], [x], ())[0]

    def by_vmap(x):
        return associative_scan(torch.add, x, 0, combine_mode="generic")

    model = graphfix.export(capture(by_the_operator, randn(4, 3)))
    for rows in (1, 6):
        assert_same(model, lambda x: x.cumsum(0), randn(rows, 3))
    model = graphfix.export(capture(by_vmap, randn(4, 3), shapes=[None]))
    assert_same(model, lambda x: x.cumsum(0), randn(4, 3))


def test_autocast_chooses_the_same_types():
    def function(x):
        with torch.autocast("cpu", torch.float16):
            return x @ WEIGHT

    model = graphfix.export(capture(function, randn(4, 3)))
    assert outputs_of(model, randn(2, 3))[0].dtype == "float16"
    assert_same(model, function, randn(5, 3), tolerance=5e-3)
    with pytest.raises(GraphFixError, match=r"wrap_with_autocast.*run_decompositions"):
        graphfix.export(capture(function, randn(4, 3)).module())


def test_effects_are_in_order_without_their_tokens():
    def function(x):
        torch.ops.aten._print("")
        return x + 1

    check(function, (randn(2),), (randn(3),), form=functionalised)


def attention(q, k, v, keep):
    scores = (q @ k.repeat_interleave(2, 1).mT / math.sqrt(q.shape[-1])).tanh()
    rows, columns = torch.arange(q.shape[2])[:, None], torch.arange(k.shape[2])
    scores = scores + WEIGHT[torch.arange(4) % 3, 1][:, None, None] * (rows - columns)
    scores = scores.masked_fill(~keep(rows, columns), -math.inf)
    return scores.softmax(-1).nan_to_num() @ v.repeat_interleave(2, 1)


def biased(score, batch, head, row, column):
    return score.tanh() + WEIGHT[head % 3][1] * (row - column)


def test_flex_attention_of_any_length():
    def function(q, k, v):
        return flex_attention(q, k, v, biased, enable_gqa=True)

    def inputs(batch, rows, columns):
        return randn(batch, 4, rows, 8), randn(batch, 2, columns, 8), randn(batch, 2, columns, 6)

    shapes = [{0: Dim.DYNAMIC, 2: Dim.DYNAMIC}] * 3
    model = graphfix.export(capture(function, *inputs(2, 5, 7), shapes=shapes))
    assert not {"If", "Loop"} & set(operators(model))
    assert_same(model, lambda *x: attention(*x, lambda i, j: i + j >= 0), *inputs(3, 9, 4))


def test_a_decomposed_flex_attention_with_a_mask_of_any_length():
    def function(x):
        mask = create_block_mask(lambda b, h, i, j: i >= j, None, None, x.shape[2], x.shape[2], device="cpu")
        return flex_attention(x, x, x, block_mask=mask)

    program, x = capture(function, randn(1, 2, 5, 8), shapes=[{2: Dim.AUTO}]), randn(1, 2, 9, 8)
    for form in (program, decomposed(program)):
        assert_same(graphfix.export(form), lambda x: scaled_dot_product_attention(x, x, x, is_causal=True), x)


def test_flex_attention_with_a_fully_masked_row():
    documents = torch.tensor([0, 0, 0, 1, 1, 1])

    def keep(row, column):
        return (row > column) & (documents[row] == documents[column])

    mask = create_block_mask(lambda b, h, i, j: keep(i, j), None, None, 6, 6, device="cpu")

    def function(q, k, v):
        return flex_attention(q, k, v, biased, mask, enable_gqa=True, return_lse=True)

    inputs = randn(2, 4, 6, 8), randn(2, 2, 6, 8), randn(2, 2, 6, 8)
    model = graphfix.export(capture(function, *inputs, shapes=[None] * 3), opset=13)
    attended, lse = outputs_of(model, *inputs)
    torch.testing.assert_close(torch.tensor(attended), attention(*inputs, keep))
    assert (lse[:, :, [0, 3]] == -math.inf).all()


def test_a_complex_constant_in_a_branch_stays_complex():
    def shifted(x):
        return cond(x.sum() > 0, lambda x: x + torch.tensor([3 + 4j, 3 - 1j]).abs().sum(), torch.sin, (x,))

    check(shifted, (randn(3, 2).abs(),), (-randn(4, 2).abs(),), verify=False)
