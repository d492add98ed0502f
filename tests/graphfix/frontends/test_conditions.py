"""The text of a program's sizes and guards, read without PyTorch or sympy."""

import operator

import numpy as np
import pytest
from onnx import TensorProto

from graphfix import ModelError
from graphfix.frontends.program.exported.conditions import Argument, assertions, axis_names
from graphfix.frontends.program.ir import ASSERT, Variable

FUNCTIONS = {"and_": np.logical_and, "or_": np.logical_or, "not_": np.logical_not, "max": max, "min": min}
S0, S1 = (f"Symbol('{name}', positive=True, integer=True)" for name in ("s0", "s1"))


def tensor(name, *sizes):
    return Argument((name,), Variable(TensorProto.FLOAT, (None,) * len(sizes)), sizes)


def holds(arguments, shapes, ranges=None, guards=()):
    values = {x.variable: shape for x, shape in zip(arguments, shapes, strict=True)}
    for call in assertions(arguments, ranges or {}, guards):
        name, operands = call.operator.partition("::")[2], [values.get(x, x) for x in call.arguments.values()]
        if call.operator == ASSERT and not operands[0]:
            return False
        if call.results:
            function = operator.getitem if name == "sym_size" else FUNCTIONS.get(name)
            values[call.results[0]] = (function or getattr(operator, name))(*operands)
    return True


@pytest.mark.parametrize("size", ["2*s0 + s1//2", f"Add(Mul(Integer(2), {S0}), FloorDiv({S1}, Integer(2)))"])
def test_both_of_sympys_spellings(size):
    arguments = [tensor("mask", size), tensor("x", S0, 3, "s1")]
    assert holds(arguments, [[10], [4, 3, 5]])
    assert not holds(arguments, [[11], [4, 3, 5]])
    assert axis_names(arguments, ["mask", "x"], {S0: "n"}) == [
        {0: "2 * n + x_dim_2 // 2"},
        {0: "n", 2: "x_dim_2"},
    ]


@pytest.mark.parametrize(
    "guard",
    [
        "2 < L['x'].size()[0] <= 5",
        "not max(L['flat_args'][0].size()[0], 1) > 5",
        "x.size()[0] != 7 or x.size()[0] % 2 == 0",
        "Eq(Mod(s0, 2), 0) & ~(s0 > 9)",
    ],
)
def test_guards(guard):
    assert [holds([tensor("x", "s0")], [[n]], guards=[guard]) for n in (4, 7)] == [True, False]


@pytest.mark.parametrize(
    "guard",
    [
        "print('text')",
        "L['y'].size()[0] > 1",
        "s9 > 1",
        "1 +",
        "'a' * 3",
        "(lambda: 1)()",
        "-" * 5000 + "1",
        "9" * 30,
    ],
    ids=range(8),
)
def test_any_other_text_is_refused(guard):
    with pytest.raises(ModelError, match="cannot read"):
        assertions([tensor("x", "s0")], {}, [guard])
