"""A model of any float type converts, in a wider one where the opset or onnxruntime has no kernel."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn

import graphfix
from graphfix.pytorch.arrays import element_type, to_array, to_tensor
from graphfix.sessions import RunFailed, run_session

from ...support import operators, script, session
from .support import assert_same, check


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.LeakyReLU(), nn.MaxPool2d(2))
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)

    def forward(self, x):
        tokens = self.stem(x).flatten(2).transpose(1, 2)
        return self.encoder(tokens + torch.ones_like(tokens)).softmax(-1).cumsum(1)


HALVES = [torch.float16, torch.bfloat16]
TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 5e-2, torch.float64: 1e-9}


@pytest.mark.parametrize("opset", [13, 17, 22])
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_a_network_keeps_its_type_and_its_precision(dtype, opset):
    network, x = Network().to(dtype).eval(), torch.randn(3, 3, 9, 12, dtype=dtype)
    model = graphfix.export(network, x[:2, :, :8], opset=opset, dynamic_axes={"x": [0, 2]})
    (actual,) = run_session(session(model), {"x": to_array(x)}).values()
    with torch.no_grad():
        torch.testing.assert_close(to_tensor(actual), network(x), rtol=TOLERANCES[dtype], atol=0)


def test_a_target_that_has_bfloat16_computes_in_it():
    layer, x = nn.Linear(4, 4).bfloat16(), torch.randn(2, 4).bfloat16()
    with pytest.warns(graphfix.GraphFixWarning, match="cannot run it on the CPU"):
        assert operators(graphfix.export(layer, x, target="tensorrt", verify=False)) == {"Gemm": 1}
    assert "Cast" in operators(graphfix.export(layer, x))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_bfloat16_names_the_opset_that_has_it(dtype):
    with pytest.raises(graphfix.GraphFixError, match="opset 13"):
        graphfix.export(lambda x: x.tanh().bfloat16(), torch.randn(2, dtype=dtype), opset=10)


def _halved_or_doubled(x):
    for _ in range(x.size(0)):
        x = x / 2 if bool(x.sum() > 0) else x * 2
    return x


def test_bfloat16_passes_through_the_control_flow_of_an_old_opset():
    x = torch.rand(3).bfloat16()
    model = graphfix.export(script(_halved_or_doubled), x, opset=13, dynamic_axes={"x": [0]})
    assert operators(model).keys() >= {"If", "Loop"}
    assert_same(model, _halved_or_doubled, -x[:2])


@pytest.mark.parametrize("dtype", HALVES)
def test_half_weights_stay_half_under_their_names(dtype):
    layers = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.PReLU(8), nn.RMSNorm(8)).to(dtype)
    for weight in layers.parameters():
        nn.init.normal_(weight)
    model = graphfix.export(layers, torch.randn(2, 8, dtype=dtype), opset=13)
    stored = {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    assert {stored[name] for name, _ in layers.named_parameters()} == {element_type(dtype)}


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 1e5,
        lambda x: x * 1e-8,
        lambda x: x / 1e5,
        lambda x: x // 0.1,
        lambda x: x / (x.shape[0] * 100),
        lambda x: torch.addcmul(x, x, x, value=2**-10),
        lambda x: torch.lerp(x * 50, x * -50, 0.5),
        lambda x: torch.baddbmm(x[:1], x[None, None], x[None, :, None], alpha=2**-20),
    ],
)
def test_a_step_that_a_half_cannot_hold_is_taken_in_float32(function, dtype):
    """ONNX's reference rounds after each node, as a GPU does."""
    x = torch.cat([torch.linspace(-1, 1, 500), torch.linspace(-999, 999, 500)]).to(dtype)
    model = graphfix.export(function, x, dynamic_axes={"x": [0]}, verify=False)
    with np.errstate(over="ignore"):
        (actual,) = ReferenceEvaluator(model).run(None, {"x": to_array(x)})
    torch.testing.assert_close(to_tensor(np.asarray(actual)), function(x), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.uint8])
def test_a_layer_norm_behind_a_cast_survives_onnxruntimes_optimiser(dtype):
    norm = nn.LayerNorm(8)
    check(lambda x: norm(x.float()), (torch.rand(2, 8) * 9).to(dtype), opset=13)


def test_a_result_that_the_optimiser_breaks_is_a_clear_error(monkeypatch):
    monkeypatch.setattr(
        "graphfix.verification.runtime.open_session", Mock(side_effect=RunFailed("no kernel"))
    )
    with pytest.raises(graphfix.GraphFixError, match=r"cannot open the result.*\n.*no kernel"):
        graphfix.export(torch.tanh, torch.randn(2))


@pytest.mark.parametrize("dtype", HALVES)
def test_a_model_under_autocast(dtype):
    network, x = Network().eval(), torch.randn(2, 3, 8, 8)
    mixed = torch.autocast("cpu", dtype)(lambda x: network.stem(x).flatten(1).softmax(1))
    assert_same(graphfix.export(mixed, x), mixed, x, tolerance=TOLERANCES[dtype])


def test_onnxruntime_loads_a_half_linear_layer_behind_a_moved_batch():
    linear = nn.Linear(4, 3).half()
    x = torch.randn(2, 5, 4).half()
    model = graphfix.export(lambda x: linear(x.transpose(0, 1)), x, dynamic_axes={"x": [0]}, verify=False)
    assert model.graph.node[0].op_type == "MatMul"  # Behind the Transpose, it would end this process.
    assert_same(model, lambda x: linear(x.transpose(0, 1)), x, tolerance=1e-2)
