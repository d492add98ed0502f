"""The fused nodes that `export` writes, and those that onnxruntime's own optimisers find in its graphs."""

import copy
from functools import cache

import pytest

import graphfix

from . import networks
from .benchmarks.exporting import by_torchscript, named, timed
from .graphfix.pytorch.support import assert_same
from .support import exhaustively, operators, optimised
from .test_node_counts import ENCODER, exported, inputs_of, network_of


def fusions(model):
    return operators(optimised(model))


@cache
def llama(opset, masked=False):
    network = networks.perturbed(networks.llama(vocab_size=100, num_key_value_heads=2, **ENCODER))
    inputs = inputs_of("bert", 2, 8)[0][: 1 + masked]
    model = graphfix.export(network, inputs, opset=opset, verify=False, **named([[0, 1]] * len(inputs)))
    for batch, length in (3, 5), (1, 1):
        tokens, mask = inputs_of("bert", batch, length)[0]
        assert_same(model, network, *(tokens, mask.flip(1))[: 1 + masked])  # Padded on the left.
    return model


@pytest.mark.parametrize(
    ("name", "opset"), [("bert", 11), *(exhaustively(*x) for x in [("bert", 17), ("vit", 13), ("vit", 17)])]
)
def test_norms_gelu_and_products_of_an_encoder(name, opset):
    found = fusions(exported(name, opset, True))
    assert found["LayerNormalization"] + found["SkipLayerNormalization"] == 5
    assert (found["BiasGelu"], found["FusedMatMul"], found["Erf"]) == (2, 2, 0)


@pytest.mark.parametrize("opset", [exhaustively(11), 17])
def test_skip_layer_norm_where_the_sizes_are_static(opset):
    assert fusions(exported("bert", opset, False))["SkipLayerNormalization"] >= 4


def test_convolutions_take_in_their_activations():
    found = fusions(exported("resnet", 11, True))
    assert found["FusedConv"] >= 9 and "BatchNormalization" not in found


def test_an_encoder_at_opset_23():
    model = exported("bert", 23, True)
    written = operators(model)
    assert [written[op] for op in ("Attention", "LayerNormalization", "Gelu", "Softmax")] == [2, 5, 2, 0]
    assert fusions(model)["BiasGelu"] == 2


@pytest.mark.parametrize("opset", [17, exhaustively(11)])
def test_rms_norm_and_silu_of_a_decoder(opset):
    model = llama(opset, masked=True)
    found = fusions(model)
    assert (found["SimplifiedLayerNormalization"], found["QuickGelu"]) == (5, 2)
    assert found["FusedMatMul"] == 2 or opset == 11  # There it leaves the products of grouped heads.
    assert "If" not in operators(model)


def test_a_decoder_at_opset_23_has_no_mask_and_no_copies_of_heads():
    model = llama(23)
    written = operators(model)
    assert [written[op] for op in ("Attention", "RMSNormalization", "RotaryEmbedding")] == [2, 5, 4]
    assert {len(node.input) for node in model.graph.node if node.op_type == "Attention"} == {3}
    assert written["Expand"] == 2  # The cosines and the sines, for each of the batch.


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["bert", "vit"])
def test_the_optimiser_for_transformers_fuses_no_less_than_in_the_torchscript_exporters_graph(name):
    optimizer = pytest.importorskip("onnxruntime.transformers.optimizer")
    inputs, axes = inputs_of(name, 2, 64)
    theirs = timed(by_torchscript, network_of(name), inputs, [axes] * len(inputs))[0]
    ours, theirs = (
        operators(optimizer.optimize_model(copy.deepcopy(model), name, 4, 96, opt_level=0).model)
        for model in (exported(name, 17, True), theirs)
    )
    for op in "Attention", "MultiHeadAttention", "SkipLayerNormalization", "BiasGelu":
        assert ours[op] >= theirs[op]
    assert ours["SkipLayerNormalization"] >= 4
