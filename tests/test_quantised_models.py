"""Whole models from onnxruntime's quantisers become standard, stay small, and match their inputs."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnxruntime import quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import graphfix

from . import published
from .rules.onnxruntime.quantised.support import floats, model_of, reseed, standardised
from .support import error_of, exhaustively, operators, run

INTEGER_OPERATORS = ["DynamicQuantizeLinear", "MatMulInteger", "ConvInteger", "QLinearConv", "QLinearMatMul"]
INPUTS = "input_ids", "attention_mask", "token_type_ids"


class Network:
    def __init__(self):
        reseed()
        self.nodes, self.weights = [], {}

    def add(self, operator, *operands, **attributes):
        """An array among the operands becomes a weight."""
        name = f"{operator}{len(self.nodes)}"
        inputs = [x if isinstance(x, str) else f"{name}.{i}" for i, x in enumerate(operands)]
        self.weights |= {key: x for key, x in zip(inputs, operands, strict=True) if not isinstance(x, str)}
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name


def small_encoder(width=128):
    """One layer with one head."""
    net = Network()

    def linear(x):
        return net.add("Add", net.add("MatMul", x, floats(width, width) / width**0.5), floats(width) / 4)

    words, marks, segments = (
        net.add("Gather", floats(n, width), x) for n, x in zip((500, 2, 2), INPUTS, strict=True)
    )
    x = net.add("Add", net.add("Add", words, marks), segments)
    scores = net.add("MatMul", linear(x), net.add("Transpose", linear(x), perm=[0, 2, 1]))
    shares = net.add("Softmax", net.add("Div", scores, np.float32(width)))
    x = net.add("Add", linear(net.add("MatMul", shares, linear(x))), x)
    y = net.add("LayerNormalization", linear(net.add("Relu", linear(x))), floats(width), floats(width))
    inputs = dict.fromkeys(INPUTS, (np.int64, ["batch", "length"]))
    return model_of(net.nodes, inputs, {y: (np.float32, ["batch", "length", width])}, net.weights, 17, 8)


def sentences():
    random = np.random.default_rng(0)
    for lengths in [(7, 3), (1,), (12, 40, 5)]:
        mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
        yield random.integers(0, 500, mask.shape), mask, random.integers(0, 2, mask.shape)


def outputs(model, calls, **options):
    return [run(model, *inputs, **options)[0] for inputs in calls]


def assert_same(fixed, model, calls, **options):
    for actual, expected in zip(*(outputs(x, calls, **options) for x in (fixed, model)), strict=True):
        assert error_of(actual, expected) < 1e-5


def assert_within_the_noise(fixed, model, unquantised, calls, **options):
    """A rounding that goes the other way changes those in all later layers.

    So the mean difference is held to a quarter of what quantising has itself changed.
    """
    actual, expected, exact = (
        np.concatenate([y.ravel() for y in outputs(x, calls, **options)]) for x in (fixed, model, unquantised)
    )
    assert abs(actual - expected).mean() < abs(expected - exact).mean() / 4


def fused(model, folder):
    """As a session saves it."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "fused.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(folder / "fused.onnx")


def in_8_bits(model, folder, **options):
    """The weights have 7 bits, since onnxruntime's kernel saturates on AVX2 with more."""
    options = {
        "reduce_range": True,
        "extra_options": {"DefaultTensorType": onnx.TensorProto.FLOAT},
        **options,
    }
    onnx.save(model, folder / "float.onnx")
    quantization.quantize_dynamic(folder / "float.onnx", folder / "bytes.onnx", **options)
    return onnx.load(folder / "bytes.onnx")


def in_blocks(quantiser):
    quantiser.process()
    return quantiser.model.model


def in_4_bits(model, **options):
    """The quantiser raises the opset without converting the nodes."""
    moved = graphfix.fix(model, opset=21, fold=False)
    return in_blocks(MatMulNBitsQuantizer(moved, op_types_to_quantize=("MatMul", "Gather"), **options))


@pytest.fixture(params=["small", pytest.param("MiniLM", marks=pytest.mark.slow_model)])
def encoder(request):
    return small_encoder() if request.param == "small" else onnx.load(published.download("MiniLM"))


@pytest.mark.parametrize(
    ("options", "opset"), [({"block_size": 32, "is_symmetric": True}, None), ({"block_size": 128}, 14)]
)
def test_encoder_in_4_bits(encoder, options, opset):
    model = in_4_bits(encoder, **options)
    assert {"MatMulNBits", "GatherBlockQuantized"} <= set(operators(model))
    assert_same(standardised(model, opset=opset), model, list(sentences()))


def test_encoder_in_nf4(encoder):
    model = in_blocks(MatMulBnb4Quantizer(encoder, MatMulBnb4Quantizer.NF4, 64))
    assert "MatMulBnb4" in operators(model)
    assert_same(standardised(model), model, list(sentences()))


@pytest.mark.parametrize("lower", [[], INTEGER_OPERATORS])
def test_encoder_in_8_bits(encoder, lower, tmp_path):
    model, calls = fused(in_8_bits(encoder, tmp_path, per_channel=True), tmp_path), list(sentences())
    products = ["DynamicQuantizeMatMul", "MatMulIntegerToFloat"]
    assert set(products) <= set(operators(model))
    only_these = graphfix.fix(
        model,
        lower=[*lower, *(f"com.microsoft::{x}" for x in products)],
        keep=["LayerNormalization"],
        fold=False,
    )
    assert_same(only_these, model, calls, optimise=False)
    assert_within_the_noise(standardised(model, lower), model, encoder, calls)


@pytest.mark.parametrize("lower", [[], INTEGER_OPERATORS])
def test_verifying_weights_of_all_8_bits(lower, tmp_path):
    """On AVX2 the input model's own kernels saturate with them."""
    model = fused(in_8_bits(small_encoder(), tmp_path, reduce_range=False), tmp_path)
    report = graphfix.convert(model, lower=["com.microsoft", *lower], verify=True).report
    assert any("against the input model" in line for line in report.checked)


@pytest.mark.slow_model
def test_the_published_minilm_in_8_bits():
    model = onnx.load(published.download("MiniLM quantised"))
    assert_same(standardised(model, INTEGER_OPERATORS), model, list(sentences()), optimise=False)


@pytest.mark.slow_model
@pytest.mark.parametrize("bits", [8, 4])
def test_minilm_after_the_transformer_optimiser(bits, tmp_path):
    from onnxruntime.transformers.optimizer import optimize_model

    optimiser = optimize_model(published.download("MiniLM"), "bert", 12, 384)
    optimiser.topological_sort()
    optimised, calls = optimiser.model, list(sentences())
    if bits == 4:
        model = in_4_bits(optimised, block_size=32)
        assert {"Attention", "MatMulNBits"} <= set(operators(model))
        assert_same(standardised(model), model, calls)
    else:
        model = in_8_bits(optimised, tmp_path)
        assert "QAttention" in operators(model)
        assert_within_the_noise(standardised(model), model, optimised, calls)


def resnet(widths, depth):
    """With random weights, and the batch norms folded. Four widths from 64 and a depth of 2 are ResNet-18."""
    net = Network()

    def conv(x, inputs, width, size, stride=1):
        weight = floats(width, inputs, size, size) / (inputs * size**2) ** 0.5
        return net.add("Conv", x, weight, floats(width) / 8, pads=[size // 2] * 4, strides=[stride] * 2)

    x, inputs = net.add("Relu", conv("image", 3, widths[0], 7, 2)), widths[0]
    x = net.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for width, _ in itertools.product(widths, range(depth)):
        stride = 1 if width == inputs else 2
        y = conv(net.add("Relu", conv(x, inputs, width, 3, stride)), width, width, 3)
        x, inputs = (
            net.add("Relu", net.add("Add", y, x if stride == 1 else conv(x, inputs, width, 1, 2))),
            width,
        )
    pooled = net.add("Flatten", net.add("GlobalAveragePool", x))
    y = net.add("Gemm", pooled, floats(100, inputs) / inputs**0.5, floats(100), transB=1)
    image = {"image": (np.float32, ["batch", 3, "height", "width"])}
    return model_of(net.nodes, image, {y: (np.float32, ["batch", 100])}, net.weights, 13, 7)


class Images(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = iter([{"image": floats(2, 3, 64, 64)}])

    def get_next(self):
        return next(self.left, None)


@pytest.mark.parametrize(
    "layout", [((32, 64), 1), pytest.param(((64, 128, 256, 512), 2), marks=pytest.mark.slow_model)], ids=str
)
@pytest.mark.parametrize(("activations", "per_channel"), [("QUInt8", True), exhaustively("QInt8", False)])
def test_resnet(layout, activations, per_channel, tmp_path):
    source, path = resnet(*layout), tmp_path / "quantised.onnx"
    onnx.save(source, tmp_path / "float.onnx")
    options = {
        "per_channel": per_channel,
        "reduce_range": True,
        "activation_type": quantization.QuantType[activations],
    }
    quantization.quantize_static(
        tmp_path / "float.onnx", path, Images(), quantization.QuantFormat.QOperator, **options
    )
    model, calls = (
        onnx.load(path),
        [[floats(*shape)] for shape in [(2, 3, 64, 64), (1, 3, 97, 45), (3, 3, 32, 80)]],
    )
    assert {"QLinearConv", "QLinearAdd", "QLinearGlobalAveragePool", "QGemm"} <= set(operators(model))
    for fixed in standardised(model), standardised(model, INTEGER_OPERATORS):
        assert_same(fixed, model, calls)  # The optimiser gives the sums and the pool their own kernels again.
        assert_within_the_noise(fixed, model, source, calls, optimise=False)
