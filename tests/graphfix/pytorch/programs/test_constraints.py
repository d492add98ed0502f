"""A program's range constraints and guards become the model's guards."""

import math

import pytest
import torch
from torch import randn
from torch.export import Dim

import graphfix

from ....support import dims
from ..support import assert_fails, assert_same
from .support import capture, check, convert

N, M = Dim("n", min=3, max=9), Dim("m", max=6)
AUTO = {0: Dim.AUTO}


def sums(*tensors):
    return sum(x.sum() for x in tensors)


def joined(past, new, mask):
    return torch.cat([past, new]) * mask


def even(x):
    return x.view(-1, 2) if x.shape[0] % 2 == 0 else x


def longer(x, y):
    return x * 2 if x.shape[0] > 1.5 * y.shape[0] else y


def rounded(x):
    return x * [1, 2, 3, 4][math.ceil(x.shape[0] / 4)]


CASES = {
    "bounds": (sums, [{0: N}], [4], [[3], [9]], [[2], [10]], ["n >= 3", "n <= 9"]),
    "a stated bound of 2": (sums, [{0: Dim("k", min=2)}], [4], [[2]], [[1]], ["k >= 2"]),
    "an assumed bound of 2": (sums, [AUTO], [4], [[0], [1]], [], []),
    "one symbol": (sums, [{0: M}] * 2, [4, 4], [[1, 1]], [[3, 4], [7, 7]], ["x_1.shape[0] == x_0.shape[0]"]),
    "derived": (sums, [{0: M}, {0: 2 * M + 1}], [3, 7], [[6, 13]], [[3, 8]], ["x_1.shape[0] == 2 * m + 1"]),
    "only derived": (sums, [{0: 2 * M + 1}, {0: 3 * M}], [7, 9], [[9, 12]], [[8, 9], [9, 9], [15, 21]], []),
    "a sum": (joined, [AUTO] * 3, [3, 2, 5], [[7, 1, 8]], [[3, 2, 1]], []),
    "a remainder": (even, [AUTO], [6], [[10]], [[7]], ["x_0_dim_0 % 2 == 0"]),
    "floats": (longer, [AUTO] * 2, [7, 4], [[5, 3]], [[6, 4]], []),
    "a rounding": (rounded, [AUTO], [6], [[5], [8]], [[4], [9]], []),
}


@pytest.mark.parametrize("as_module", [False, True], ids=["program", "module"])
@pytest.mark.parametrize("case", CASES)
def test_right_inside_and_loud_outside(case, as_module):
    function, shapes, traced, inside, outside, stated = CASES[case]
    program = capture(function, *map(randn, traced), shapes=shapes)
    model, domain = convert(program.module() if as_module else program)
    assert {f"holds for {text}" for text in stated} <= set(domain)
    for sizes in inside:
        assert_same(model, function, *map(randn, sizes))
    for sizes in outside:
        assert_fails(model, *map(randn, sizes))


def test_a_guard_on_starred_arguments():
    class Starred(torch.nn.Module):
        def forward(self, *x):
            return longer(*x)

    model = graphfix.export(
        torch.export.export(Starred(), (randn(7), randn(4)), dynamic_shapes=[(AUTO, AUTO)])
    )
    assert_same(model, longer, randn(5), randn(3))
    assert_fails(model, randn(6), randn(4))


def test_axes_are_named_after_the_dims_and_their_relations():
    shapes = [{0: Dim("past")}, {0: Dim("new")}, {0: Dim("past") + 1}]
    model = graphfix.export(capture(sums, randn(3), randn(2), randn(4), shapes=shapes))
    assert [dims(x) for x in model.graph.input] == [["past"], ["new"], ["past + 1"]]
    program = capture(joined, randn(3), randn(2), randn(5), shapes=[AUTO] * 3)
    model = graphfix.export(program, dynamic_axes={"x_0": {0: "past"}, "x_1": {0: "new"}})
    assert dims(model.graph.input[2]) in (["past + new"], ["new + past"])


def test_arithmetic_on_sizes_stays_dynamic():
    def function(x):
        n = x.shape[0]
        steps = math.ceil(n / 4) + math.floor(n**0.5) + round(n / 3) + torch.sym_max(n - 7, 0) + (-n) // 3
        return (
            x * steps + torch.sym_ite(n % 3 == 1, n, 2 * n) + torch.sym_float(n) / 2 + torch.sym_int(n * 1.5)
        )

    check(function, (randn(6),), *((randn(n),) for n in (1, 9, 10, 17)))


def test_an_assertion_on_values_is_a_guard():
    def function(x):
        torch._assert_async(x.min() > 0, "all must be positive")
        return x.log()

    model = check(function, (torch.rand(3) + 1,))
    assert_fails(model, -torch.ones(3), text="all must be positive")
