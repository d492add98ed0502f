"""A user's own symbolic is used, and nothing else of PyTorch's exporter."""

from contextlib import contextmanager
from unittest import mock

import torch
from torch import nn
from torch.onnx import symbolic_helper
from torch.onnx._internal.torchscript_exporter import utils

import graphfix

from ...support import operators, own_symbolics, script
from .support import check

x = torch.randn(3, 4)


@torch.library.custom_op("symbolics::leaky", mutates_args=())
def leaky(x: torch.Tensor, slope: float, axes: list[int]) -> torch.Tensor:
    y = x.numpy().clip(min=0) + slope * x.numpy().clip(max=0)
    return torch.from_numpy(y.sum(tuple(axes)))


@contextmanager
def registering(name, symbolic):
    with own_symbolics([name]):
        torch.onnx.register_custom_op_symbolic(name, symbolic, 9)
        yield


def test_a_registered_symbolic_translates_a_custom_operator():
    @symbolic_helper.parse_args("v", "f", "is")
    def symbolic(g, x, slope, axes):
        assert (g.opset, symbolic_helper._get_tensor_rank(x)) == (11, 2)
        return g.op("ReduceSum", g.op("LeakyRelu", x, alpha_f=slope), axes_i=axes, keepdims_i=0)

    with registering("symbolics::leaky", symbolic):
        model = check(lambda x: leaky(x, 0.25, [1]).cumsum(0), x, torch.randn(5, 2), axes=[0, 1], opset=11)
    assert operators(model)["LeakyRelu"] == 1


def test_a_registered_symbolic_wins_over_a_rule_unless_it_declines():
    def symbolic(g, x):
        return g.op("Div", g.op("Constant", value_t=torch.tensor(1.0)), g.op("Cos", x))

    with registering("aten::cos", symbolic):
        assert "Div" in operators(graphfix.export(torch.cos, x, verify=False))
    with registering("aten::cos", lambda g, x: None):
        assert operators(check(torch.cos, x)) == {"Cos": 1}


def test_a_functions_symbolic_gets_python_values_and_gives_several_results():
    class Halves(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, axis, weight):
            return tuple(half * weight for half in x.chunk(2, axis))

        @staticmethod
        def symbolic(g, x, axis, weight):
            halves = g.op("Split", x, axis_i=axis, outputs=2)
            return tuple(g.op("Mul", half, weight).setType(x.type()) for half in halves)

    weight = nn.Parameter(torch.tensor([2.0]))
    model = check(lambda x: Halves.apply(x, 1, weight), x, torch.randn(2, 4), axes=[0])
    assert operators(model) == {"Split": 1, "Mul": 2}


def test_no_pass_or_symbolic_of_the_exporter_runs():
    network = nn.Sequential(nn.Linear(4, 4), nn.GELU(), script(nn.LayerNorm(4)))
    passes = {name: mock.Mock() for name in vars(torch._C) if name.startswith("_jit_pass_onnx")}
    with mock.patch.multiple(torch._C, **passes), mock.patch.object(utils, "_run_symbolic_function") as run:
        check(network, x)
    assert len(passes) > 20
    assert not any(function.called for function in (run, *passes.values()))
