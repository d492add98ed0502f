"""The dynamo exporter's `ONNXProgram` gets back the guards of its program."""

import warnings

import pytest
import torch
from torch import nn
from torch.export import Dim

import graphfix

from ...support import assert_matches, dims, run


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 2)

    def forward(self, x, times, more):
        y = self.layer(x * times if x.shape[1] % 4 == 0 else x)
        return y, (y if x.shape[0] > 1 else -y).sum((0, 1)) + more[0].abs()


@pytest.fixture(scope="module")
def exported():
    module, args = Branching().eval(), (torch.randn(2, 8, 3), 3, [torch.randn(2, dtype=torch.complex64)])
    shapes = {0: Dim.DYNAMIC(max=5), 1: Dim.DYNAMIC}, None, [None]
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module, args, dynamo=True, dynamic_shapes=shapes, input_names=["tokens"], verbose=False
        )
    return module, program


def test_it_is_right_or_loud(exported):
    (module, program), z = exported, torch.randn(2, 2)
    before = program.model_proto
    result = graphfix.convert(program, verify=True)
    assert program.model_proto == before
    for old, new in zip(before.graph.output, result.model.graph.output, strict=True):
        assert (new.name, dims(new)) == (old.name, dims(old))
    assert result.model.opset_import[:] == before.opset_import[:]

    def function(x, z):
        return module(x, 3, [torch.view_as_complex(z)])

    for shape in (3, 12, 3), (2, 4, 3):
        assert_matches(result.model, function, torch.randn(shape), z)
    with pytest.raises(AssertionError):
        assert_matches(before, function, torch.randn(2, 7, 3), z)
    for shape, guard in {(2, 7, 3): "% 4 == 0", (6, 8, 3): "<= 5", (1, 8, 3): ">= 2"}.items():
        with pytest.raises(Exception, match=guard):
            run(result.model, torch.randn(shape), z)


def test_pinned_sizes_are_judged(exported):
    _, program = exported
    assert graphfix.analyze(program, input_shapes={"tokens": (2, 4, 3)}).domain == []
    with pytest.raises(graphfix.GraphFixError, match="a constraint of the exported program"):
        graphfix.fix(program, input_shapes={"tokens": (2, 5, 3)})


def test_without_its_program_it_is_a_plain_model(exported):
    _, program = exported
    assert graphfix.fix(type(program)(program.model, None)) == graphfix.fix(program.model_proto)


def test_a_lost_assumption_on_values_is_warned_of():
    class Counting(nn.Module):
        def forward(self, x):
            n = x.sum().item()
            torch._check(n % 2 == 0)
            return x * n if n % 2 == 0 else x

    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(Counting().eval(), (torch.tensor([1, 3]),), dynamo=True, verbose=False)
    with pytest.warns(graphfix.GraphFixWarning, match="assumes of its values"):
        graphfix.fix(program)
