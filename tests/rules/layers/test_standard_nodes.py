"""Each ordinary layer is its one standard node, whichever way it is captured, and is right in every type."""

import warnings
from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import graphfix

from ... import networks
from ...graphfix.pytorch.support import assert_same, check, outputs_of
from ...support import operators


class Apply(nn.Module):
    """A function of the input and of some modules."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


class Each(nn.ModuleList):
    """The layers side by side, in this type. The input and the results are float64."""

    def __init__(self, layers, dtype=None):
        super().__init__(layers)
        self.dtype = dtype
        networks.perturbed(self).eval().to(dtype if dtype and dtype.is_floating_point else None)

    def forward(self, x):
        if self.dtype is None:
            return tuple(layer(x) for layer in self)
        return tuple(layer(x.to(self.dtype)).double() for layer in self)


def layers():
    """With their nodes at opset 20. Each takes [batch, 4, height, 8]."""
    return [
        (nn.Conv2d(4, 6, (3, 2), 2, (1, 0), groups=2), "Conv"),
        (nn.Conv2d(4, 6, (3, 2), padding="same", dilation=(2, 1), bias=False), "Conv"),
        (nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect"), "Pad Conv"),
        (nn.ConvTranspose2d(4, 6, 3, (2, 3), (1, 2), (1, 0), 2, dilation=(1, 2)), "ConvTranspose"),
        (nn.Linear(8, 5), "MatMul Add"),
        (Apply(lambda x, linear: linear(x[:, 0, 0]), nn.Linear(8, 5)), "Gather Gather Gemm"),
        (nn.BatchNorm2d(4), "BatchNormalization"),
        (nn.InstanceNorm2d(4, affine=True), "InstanceNormalization"),
        (nn.LayerNorm(8), "LayerNormalization"),
        (nn.GroupNorm(2, 4), "Reshape InstanceNormalization Shape Reshape Mul Add"),
        (nn.MaxPool2d(2), "MaxPool"),
        (nn.MaxPool2d(3, 2, ceil_mode=True), "MaxPool"),
        (nn.AvgPool2d(2), "AveragePool"),
        (nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False), "AveragePool"),
        (nn.AdaptiveAvgPool2d(1), "GlobalAveragePool"),
        (nn.Upsample(scale_factor=2), "Resize"),
        (nn.Upsample(scale_factor=(0.5, 1.5)), "Resize"),
        (nn.Upsample(scale_factor=(1.5, 0.5), mode="bilinear"), "Resize"),
        (nn.Upsample(scale_factor=3, mode="bicubic", align_corners=True), "Resize"),
        (nn.ZeroPad2d((1, 2, 0, 3)), "Pad"),
        (nn.ReplicationPad2d((1, 2, 0, 3)), "Pad"),
        (nn.PixelShuffle(2), "DepthToSpace"),
        (nn.Flatten(), "Flatten"),
        (nn.Softmax(1), "Softmax"),
        (nn.LogSoftmax(-1), "LogSoftmax"),
        (nn.Sequential(nn.Dropout(), nn.Dropout2d(), nn.AlphaDropout(), nn.Tanh()), "Tanh"),
        (nn.ReLU(), "Relu"),
        (nn.ReLU6(), "Clip"),
        (nn.Hardtanh(-0.5, 2), "Clip"),
        (nn.LeakyReLU(0.2), "LeakyRelu"),
        (nn.RReLU(), "LeakyRelu"),
        (nn.PReLU(4), "PRelu"),
        (nn.ELU(0.7), "Elu"),
        (nn.SELU(), "Selu"),
        (nn.CELU(0.7), "Celu"),
        (nn.GELU(), "Gelu"),
        (nn.GELU("tanh"), "Gelu"),
        (nn.SiLU(), "Sigmoid Mul"),
        (nn.Mish(), "Mish"),
        (nn.Hardsigmoid(), "HardSigmoid"),
        (nn.Hardswish(), "HardSwish"),
        (nn.Softplus(), "Softplus"),
        (nn.GLU(), "Split Sigmoid Mul"),
    ]


def compositions():
    return [
        nn.ConvTranspose2d(4, 2, 2, output_padding=1, dilation=2),
        nn.BatchNorm2d(4, track_running_stats=False),
        nn.InstanceNorm2d(4, track_running_stats=True),
        nn.RMSNorm(8, 1e-3),
        nn.LayerNorm(8, elementwise_affine=False),
        nn.MaxPool2d(2, 2, 1, ceil_mode=True),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        nn.AvgPool2d(2, divisor_override=3),
        nn.LPPool2d(2, 2),
        nn.CircularPad2d((1, 2, 0, 3)),
        nn.ReflectionPad2d((-2, 6, 1, 0)),
        nn.Upsample((9, 14)),
        nn.Softplus(2, 1),
        nn.Softshrink(),
        nn.Hardshrink(),
        nn.LogSigmoid(),
        nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 2, 1)),
        Apply(lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True)[1]),
        Apply(lambda x, layer: layer(x[0]), nn.Conv2d(4, 2, 2)),
        Apply(lambda x, layer: layer(x[0]), nn.MaxPool2d(2)),
        Apply(lambda x: F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], scale=0.3, enable_gqa=True)),
        Apply(lambda x: F.scaled_dot_product_attention(x, x, x, x[..., :1] > x[..., 1:2].mT + 1)),
    ]


def images(dtype=torch.float32):
    return [(torch.randn(shape) * 2).to(dtype) for shape in [(2, 4, 7, 8), (3, 4, 10, 8), (1, 4, 3, 8)]]


@pytest.mark.parametrize("axes", [None, [0, 2]])
def test_a_layer_is_its_standard_node(axes):
    modules, nodes = zip(*layers(), strict=True)
    first, *others = images()
    model = check(Each(modules), first, *(others if axes else ()), axes=axes, opset=20)
    assert operators(model) == Counter(" ".join(nodes).split()) - Counter(["Shape"] * (not axes))


@pytest.mark.parametrize("opset", [10, 13, 23])
def test_layers_at_other_opsets(opset):
    check(Each([*dict(layers()), *compositions()]), *images(), axes=[0, 2], opset=opset)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float16", 4e-3), ("bfloat16", 3e-2)])
def test_layers_in_other_types(dtype, tolerance):
    dtype = getattr(torch, dtype)
    network, (x, other, _) = Each([*dict(layers()), *compositions()], dtype), images(torch.float64)
    model = graphfix.export(network, x, opset=13, input_names=["x"], dynamic_axes={"x": [0, 2]})
    assert_same(model, network, other, tolerance=tolerance)


def test_layers_from_a_program_and_from_core_aten():
    (modules, nodes), x = zip(*layers(), strict=True), images()[0]
    with warnings.catch_warnings(action="ignore"):
        program = torch.export.export(network := Each(modules), (x,))
        core = program.run_decompositions()
    assert_same(model := graphfix.export(program, opset=20), network, x)
    assert operators(model) == Counter(" ".join(nodes).split()) - Counter(["Shape"])
    assert_same(graphfix.export(core, opset=20), network, x)


@pytest.mark.parametrize("dtype", [torch.int64, torch.int16])
def test_integer_convolutions_are_exact(dtype):
    limit = 2**28 if dtype == torch.int64 else 20
    weight = torch.randint(-limit, limit, (4, 2, 3, 2), dtype=dtype)

    def function(x):
        plain = F.conv2d(x, weight, weight[:, 0, 0, 0], (2, 1), (1, 2), groups=2)
        return plain, F.conv_transpose2d(x.long(), weight.long(), None, (2, 3), 1, (1, 0), 2)

    x, other = (torch.randint(-limit, limit, (n, 4, 2 * n, 5), dtype=dtype) for n in (2, 3))
    model = graphfix.export(function, x, opset=11, input_names=["x"], dynamic_axes={"x": [0, 2]})
    for actual, expected in zip(outputs_of(model, other), function(other), strict=True):
        assert actual.tolist() == expected.tolist()


def test_a_convolution_with_a_group_for_each_image():
    def modulated(x, styles):
        weight = styles[:, :, None, None, None].expand(-1, -1, 4, 3, 3).flatten(0, 1)
        return F.conv2d(x.flatten(0, 1)[None], weight, padding=1, groups=x.shape[0])

    x, other, _ = images()
    network = Apply(lambda x: modulated(x, x[:, 0, 0, :2]))
    program = torch.export.export(
        network, (x,), dynamic_shapes=[dict.fromkeys((0, 2), torch.export.Dim.AUTO)]
    )
    assert_same(graphfix.export(program), network, other)


def test_nearest_takes_pytorchs_pixel_on_every_edge():
    """Resize divides by the scale, and PyTorch multiplies by its reciprocal."""

    def resized(x, like):
        return F.interpolate(x, like.shape[2:])

    pairs = [(6, 9), (14, 46), (26, 22), (2, 82), (22, 14), (7, 14), (30, 26), (12, 5)]
    inputs = [(torch.randn(1, 1, length), torch.ones(1, 1, count)) for length, count in pairs]
    axes = {"x": {2: "length"}, "like": {2: "count"}}
    model = graphfix.export(resized, inputs[0], input_names=[*axes], dynamic_axes=axes)
    for pair in inputs:
        assert_same(model, resized, *pair, tolerance=0)
        assert_same(graphfix.export(resized, pair), resized, *pair, tolerance=0)
    assert operators(graphfix.export(nn.Upsample((9, 11)), torch.randn(1, 2, 5, 6))) == {"Resize": 1}


@pytest.mark.parametrize("opset", [11, 17])
def test_dropout_in_training(opset):
    def dropped(x):
        alpha = F.alpha_dropout(x, 0.2, True), F.feature_alpha_dropout(x, 0.2, True)
        return F.dropout(x, 0.2), F.dropout1d(x, 0.2), *alpha, F.rrelu(-x, 0.1, 0.3, True)

    x = torch.ones(50, 100, 4)
    model = graphfix.export(dropped, x, opset=opset, verify=False)  # It cannot replay the draws of rrelu.
    for actual, expected in zip(outputs_of(model, x), dropped(x), strict=True):
        actual = torch.tensor(actual)
        torch.testing.assert_close(actual.aminmax(), expected.aminmax(), atol=1e-3, rtol=0)
        torch.testing.assert_close(actual.mean(), expected.mean(), atol=0.05, rtol=0)


def test_splitting_heads_is_one_reshape_and_takes_an_empty_batch():
    def heads(x):
        return x.view(x.shape[0], x.shape[1], -1, 4)

    model = check(heads, torch.randn(2, 3, 8), torch.randn(1, 5, 8), axes=[0, 1], opset=11)
    assert operators(model) == {"Reshape": 1}
    assert outputs_of(model, torch.randn(0, 3, 8))[0].shape == (0, 3, 2, 4)
