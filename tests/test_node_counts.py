"""What `export` makes of the usual networks: few nodes, no guards, and named weights."""

from functools import cache

import onnx
import pytest
import torch

import graphfix

from . import networks
from .graphfix.pytorch.support import assert_same
from .support import operators

ENCODER = {"num_hidden_layers": 2, "hidden_size": 96, "intermediate_size": 128, "num_attention_heads": 4}

NODES = {  # Static and dynamic. The TorchScript exporter's graphs, simplified, have as many or more.
    ("resnet", 11): (38, 38),
    ("vit", 13): (111, 120),
    ("vit", 17): (71, 80),
    ("bert", 11): (120, 152),
    ("bert", 17): (80, 111),
}


@cache
def network_of(name):
    if name == "resnet":
        return networks.perturbed(networks.resnet(depths=[1] * 4, hidden_sizes=[16, 32, 48, 64]))
    if name == "vit":
        return networks.perturbed(networks.vit(image_size=32, patch_size=8, **ENCODER))
    return networks.perturbed(networks.bert(vocab_size=100, **ENCODER))


def inputs_of(name, batch, length):
    """With their dynamic axes."""
    if name == "bert":
        mask = torch.arange(length) < torch.arange(length, length - batch, -1)[:, None]
        return (torch.randint(100, (batch, length)), mask.long()), [0, 1]
    side, axes = (32, [0]) if name == "vit" else (length, [0, 2, 3])
    return (torch.randn(batch, 3, side, side),), axes


@cache
def exported(name, opset, dynamic):
    inputs, axes = inputs_of(name, 2, 64)
    names = [f"x{index}" for index in range(len(inputs))]
    dynamic_axes = {x: {axis: f"n{axis}" for axis in axes} for x in names if dynamic}
    network = network_of(name)
    model = graphfix.export(network, inputs, opset=opset, input_names=names, dynamic_axes=dynamic_axes)
    assert_same(model, network, *(inputs_of(name, 3, 37)[0] if dynamic else inputs))
    return model


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("name", "opset"), NODES)
def test_few_nodes_and_no_guard(name, opset, dynamic):
    model = exported(name, opset, dynamic)
    assert operators(model).total() <= NODES[name, opset][dynamic]
    assert not [node.name for node in model.graph.node if node.name.startswith("guard")]


@pytest.mark.parametrize(("name", "opset"), [("resnet", 11), ("vit", 17), ("bert", 17)])
def test_weights_keep_their_names_and_are_stored_once(name, opset):
    stored = {
        x.name: onnx.numpy_helper.to_array(x).size for x in exported(name, opset, True).graph.initializer
    }
    weights = {key: x.numel() for key, x in network_of(name).named_parameters()}
    merged = {key for key in weights if key.endswith("normalization.weight")}  # Into the convolutions.
    assert {key: stored.get(key) for key in weights.keys() - merged} == {
        key: weights[key] for key in weights.keys() - merged
    }
    assert all(size <= 512 for key, size in stored.items() if key not in weights)
