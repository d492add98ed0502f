"""A model of any float type converts, in a wider one where the opset or onnxruntime has no kernel."""

import pytest
import torch
from torch import nn

import graphfix
from graphfix.pytorch.arrays import to_array, to_tensor
from graphfix.sessions import run_session

from ...support import operators, session


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.LeakyReLU(), nn.MaxPool2d(2))
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)

    def forward(self, x):
        tokens = self.stem(x).flatten(2).transpose(1, 2)
        return self.encoder(tokens + torch.ones_like(tokens)).softmax(-1).cumsum(1)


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
    assert operators(graphfix.export(layer, x, target="tensorrt", verify=False)) == {"Gemm": 1}
    assert "Cast" in operators(graphfix.export(layer, x))


def test_bfloat16_names_the_opset_that_has_it():
    with pytest.raises(graphfix.GraphFixError, match="opset 13"):
        graphfix.export(torch.tanh, torch.randn(2).bfloat16(), opset=11)
