import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from ...support import OPSETS, assert_matches, check, export, fix, operators, run, script

SDPA = ["scaled_dot_product_attention"]
aten = torch.ops.aten


def operands(queries, keys, heads=4, shared=4, width=5):
    shapes = [(heads, queries, width), (shared, keys, width), (shared, keys, width)]
    return tuple(torch.randn(2, *shape) for shape in shapes)


@settings(max_examples=settings().max_examples // 4)
@given(st.sampled_from([None, "causal", "bool", "float"]), st.sampled_from([None, 0.3, 2.0]), st.data())
def test_scaled_dot_product_attention(masking, scale, data):
    shared, inputs = data.draw(st.sampled_from([1, 2, 4])), []
    for queries, keys, width in (3, 5, 4), (6, 2, 7):
        visible = torch.rand(2, 1, queries, keys) < 0.6
        visible[0, 0, 1] = False
        masks = {"bool": [visible], "float": [torch.randn(visible.shape).where(visible, -np.inf)]}
        inputs.append((*operands(queries, keys, shared=shared, width=width), *masks.get(masking, [])))
    options = {"is_causal": masking == "causal", "scale": scale, "enable_gqa": shared < 4}
    check(
        lambda *xs: F.scaled_dot_product_attention(*xs, **options),
        *inputs,
        opset=data.draw(st.sampled_from(OPSETS)),
        dynamic=data.draw(st.booleans()),
        force=SDPA,
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v, mask: aten._scaled_dot_product_attention_math(q, k, v, mask, scale=0.2),
        lambda q, k, v, mask: aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, attn_mask=mask)[0],
    ],
)
def test_kernels_of_attention(function):
    check(function, (*operands(3, 5), torch.randn(3, 5)), (*operands(2, 1), torch.randn(2, 1)), opset=11)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-13), (torch.float16, 2e-3)])
def test_attention_in_other_types(dtype, tolerance):
    inputs = tuple(x.to(dtype) * 200 for x in operands(3, 4))
    check(
        lambda *xs: F.scaled_dot_product_attention(*xs, is_causal=True), inputs, opset=11, tolerance=tolerance
    )


def test_dropout_of_the_weights():
    query, key, _ = operands(50, 40)
    inputs = query * 0, key, torch.eye(40).expand(2, 4, 40, 40)
    model = fix(export(lambda *xs: F.scaled_dot_product_attention(*xs, dropout_p=0.2), *inputs, opset=11))
    (weights,) = run(model, *inputs)
    assert np.allclose(weights[weights != 0], 1 / 40 / 0.8) and 0.18 < (weights == 0).mean() < 0.22


class Masked(torch.nn.Module):
    def __init__(self, layer, call):
        super().__init__()
        self.layer, self.call = layer, call
        for parameter in self.parameters():
            torch.nn.init.normal_(parameter, std=0.4)
        self.eval()

    def forward(self, x, hidden, padding):
        return self.call(self.layer, x, hidden, padding)


def check_masked(model, placeholder, opset):
    """An unused mask is no input of the export."""
    inputs = [
        (
            torch.randn(batch, n, 8),
            torch.ones(n, n).triu(2) > 0,
            torch.arange(n) > torch.arange(batch)[:, None],
        )
        for batch, n in [(2, 4), (3, 6)]
    ]
    axes = {"x0": [0, 1], "x1": [0, 1], "x2": [0, 1]}
    exported = export(model, *inputs[0], opset=opset, dynamic_axes=axes)
    assert placeholder in operators(exported)
    fixed = fix(exported)
    for given_ in inputs:
        used = [given_[int(value.name[1])] for value in fixed.graph.input]
        assert_matches(fixed, lambda *_, all_=given_: model(*all_), *used)


@pytest.mark.parametrize("masks", [(0, 0), (1, 0), (0, 1), (1, 1)])
@pytest.mark.parametrize("variant", [False, True])
def test_fast_paths_of_the_modules(masks, variant):
    def chosen(hidden, padding):
        return hidden if masks[0] else None, padding if masks[1] else None

    def attend(layer, x, *given):
        hidden, padding = chosen(*given)
        return layer(x, x, x, padding, attn_mask=hidden, average_attn_weights=variant)

    opset, activation = (17, "gelu") if variant else (11, "relu")
    attention = torch.nn.MultiheadAttention(8, 2, batch_first=True)
    encoder = torch.nn.TransformerEncoderLayer(8, 2, 12, 0, activation, batch_first=True, norm_first=variant)
    check_masked(Masked(attention, attend), "_native_multi_head_attention", opset)
    model = Masked(encoder, lambda layer, x, *given: layer(x, *chosen(*given)))
    check_masked(model, "_transformer_encoder_layer_fwd", opset)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-13), (torch.float32, 1e-6), (torch.float16, 1e-3)]
)
def test_rms_norm_of_tiny_and_large_values(dtype, tolerance):
    x, weight = torch.randn(4, 2, 3, dtype=dtype), torch.randn(2, 3, dtype=dtype)
    inputs = [(x * scale, weight) for scale in (1e-4, 1e3)]
    check(lambda x, weight: F.rms_norm(x, (2, 3), weight), *inputs, opset=10, tolerance=tolerance)


def test_encoder_of_nested_sequences():
    encoder = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(8, 2, 12, batch_first=True), 2)
    model = Masked(encoder, lambda layer, x, _, padding: layer(x, src_key_padding_mask=padding))
    with warnings.catch_warnings(action="ignore"):
        check_masked(model, "_nested_tensor_from_mask", 13)


@pytest.mark.parametrize(
    "layer",
    [
        torch.nn.LayerNorm([3, 5]),
        torch.nn.LayerNorm(5, elementwise_affine=False),
        torch.nn.GroupNorm(2, 4),
    ],
    ids=repr,
)
def test_layers_that_fall_through_behind_a_placeholder_in_a_script(layer):
    for tensor in layer.state_dict().values():
        tensor.copy_(torch.rand(tensor.shape) + 0.5)
    model = script(torch.nn.Sequential(torch.nn.ChannelShuffle(2), layer).eval())
    check(model, torch.randn(1, 4, 3, 5), torch.randn(2, 4, 3, 5), opset=11, dynamic=[0])
