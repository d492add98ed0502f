"""Whole networks that are valid ONNX already, on their way to an older opset or without an operator."""

import numpy as np
import onnx
import pytest
import torch

import graphfix

from . import networks
from .support import dynamo_export, error_of, operators, session
from .test_networks import tokens, worst_error

SMALL = {"num_hidden_layers": 2, "hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4}


def moved(model, opset):
    fixed = graphfix.fix(model, opset=opset, strict=True)
    assert [(entry.domain, entry.version) for entry in fixed.opset_import] == [("", opset)]
    return fixed


@pytest.mark.real_model
@pytest.mark.parametrize(("exported", "newest"), [(20, "Gelu"), (23, "Attention")])
def test_dynamo_vit(exported, newest):
    network = networks.vit(**SMALL, image_size=64)
    model = dynamo_export(network, torch.randn(2, 3, 64, 64), opset=exported, dynamic=[0])
    assert newest in operators(model)
    for opset in (13, 11):
        assert worst_error(moved(model, opset), network, [torch.randn(3, 3, 64, 64)]) <= 1e-5


@pytest.mark.real_model
@pytest.mark.parametrize(("exported", "newest"), [(20, "ReduceMean"), (23, "RotaryEmbedding")])
def test_dynamo_llama(exported, newest):
    network = networks.llama(**SMALL, num_key_value_heads=2, vocab_size=100)
    model = dynamo_export(network, tokens(2, 9), opset=exported, dynamic=[0, 1])
    assert newest in operators(model)
    for opset in (13, 11):
        assert worst_error(moved(model, opset), network, [tokens(3, 14)]) <= 1e-5


@pytest.mark.slow_model
def test_dynamo_big_lama():
    network, traced = networks.big_lama(), networks.image_and_mask(2, 128, 128)
    model = dynamo_export(network, *traced, dynamic=[0, 2, 3])
    assert operators(model)["DFT"] == 144
    fixed = moved(model, 13)
    for inputs in (traced, networks.image_and_mask(1, 136, 200)):
        assert worst_error(fixed, network, inputs) <= 1e-3


@pytest.mark.slow_model
def test_kokoro_loses_its_stft():
    from huggingface_hub import hf_hub_download

    model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    (stft,) = (node for node in model.graph.node if node.op_type == "STFT")
    model.graph.output.append(onnx.helper.make_tensor_value_info(stft.output[0], 1, [None] * 4))
    fixed = graphfix.fix(model, lower=["STFT"])
    assert "STFT" not in operators(fixed)
    random = np.random.default_rng(0)
    feed = {
        "input_ids": random.integers(1, 150, (1, 12)),
        "style": random.standard_normal((1, 256), np.float32) / 8,
        "speed": np.ones(1, np.float32),
    }
    # Unoptimised, both compute the same signal. Its phase is a long running sum, which magnifies rounding.
    before, after = (session(m, optimise=False).run([stft.output[0]], feed)[0] for m in (model, fixed))
    print(f"\n{before.shape}: error {error_of(after, before):.1e}")
    assert error_of(after, before) <= 1e-5
