"""Branches on how much a mask took, whose sides only run on what they are meant for."""

import pytest
import torch

from .support import check

pytestmark = pytest.mark.usefixtures("only_jit")

CODE = 0.123
"""No input that `export` makes up has it, or lacks it in every row."""
NONE, SOME, ALL = (
    torch.randn(n, 6).index_fill(0, torch.arange(k), CODE) for n, k in [(5, 0), (7, 3), (4, 4)]
)


def strongest(x):
    rows = x[x[:, 0] == CODE]
    return rows.amax(0) if len(rows) else x.sum(0)


def regrouped(x):
    """The sides differ in rank, and so merge late."""
    rows = x[torch.where(x[:, 0] != CODE)[0]]
    pairs = rows.reshape(len(rows), -1, 2) if len(rows) > 0 else rows.reshape(0, 2)
    return pairs.reshape(-1, 2) * 2


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("function", [strongest, regrouped])
def test_a_side_that_no_input_at_hand_gets_through(function, opset):
    check(function, NONE, SOME, ALL, axes=[0], opset=opset, strict=True)


@torch.jit.script_if_tracing
def _ranked(rows: torch.Tensor) -> torch.Tensor:
    if rows.numel() == 0:
        return torch.empty(0, dtype=torch.int64)
    return (rows[:, 1] / rows.abs().max()).argsort()


def test_a_script_before_the_branch_may_take_its_other_side_too():
    def function(x):
        order = _ranked(x[x[:, 0] != CODE])
        return order.max() if len(order) else order.view(0, 3).sum()

    check(function, NONE, SOME, ALL, axes=[0], strict=True)
