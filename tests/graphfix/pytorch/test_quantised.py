"""Quantised modules, against PyTorch's own integer kernels."""

import warnings

import numpy as np
import pytest
import torch
import torch.ao.nn.quantized as nnq
import torch.nn.functional as F
from onnx import TensorProto
from torch import nn
from torch.ao import quantization as ao
from torch.ao.quantization import quantize_fx
from torch.nn.utils.rnn import pack_padded_sequence

import graphfix
from graphfix.language import Tensor, op, rule

from ...support import operators, script
from .support import check, outputs_of

pytestmark = pytest.mark.filterwarnings("ignore")
DECOMPOSED = torch.ops.quantized_decomposed


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(params=["x86", "qnnpack"])
def engine(request):
    before, torch.backends.quantized.engine = torch.backends.quantized.engine, request.param
    yield request.param
    torch.backends.quantized.engine = before


def export(module, x, axes=(0,), **options):
    return graphfix.export(module, (x,), input_names=["x"], dynamic_axes={"x": list(axes)}, **options)


def integer_weights(model):
    return {x.name for x in model.graph.initializer if x.data_type in (TensorProto.INT8, TensorProto.UINT8)}


def steps_apart(model, module, x):
    """For a module that returns a quantised tensor."""
    expected = module(x)
    return np.rint(np.abs(outputs_of(model, x)[0] - expected.dequantize().numpy()) / expected.q_scale())


def calibrated(module, x, fused=(), qconfig=None):
    module = nn.Sequential(ao.QuantStub(), module).eval()
    module.qconfig = qconfig or ao.get_default_qconfig(torch.backends.quantized.engine)
    module.qconfig = module.qconfig._replace(
        activation=ao.MinMaxObserver.with_args(reduce_range=torch.backends.quantized.engine == "x86")
    )
    module = ao.prepare(ao.fuse_modules(module, fused) if fused else module)
    module(x * 1.2)
    return ao.convert(module)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.relu = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU()
        self.inner, self.head = nn.Conv2d(8, 8, 3, padding=1, groups=2), nn.Linear(16, 5)
        self.sum, self.join = nnq.FloatFunctional(), nnq.FloatFunctional()

    def forward(self, x):
        x = F.max_pool2d(self.relu(self.norm(self.conv(x))), 2)
        x = self.join.cat([x, self.sum.add_relu(x, self.inner(x))], 1)
        return self.head(F.adaptive_avg_pool2d(x, 1).view(x.size(0), -1))


def residual():
    return calibrated(Residual(), torch.randn(8, 3, 8, 8), [["1.conv", "1.norm", "1.relu"]])


@pytest.mark.parametrize("opset", [10, 17])
def test_a_converted_network_keeps_its_integer_weights(engine, opset):
    module, x = residual(), torch.randn(5, 3, 12, 10)
    model = export(module, torch.randn(2, 3, 8, 8), (0, 2, 3), opset=opset)
    assert integer_weights(model) >= {"1.conv.weight", "1.inner.weight", "1.head.weight"}
    assert operators(model)["Conv"] == 2 and steps_apart(model, module, x).max() <= 2


@pytest.mark.parametrize("compile_", [script, lambda m: torch.jit._trace.trace(m, torch.randn(2, 3, 8, 8))])
def test_its_torchscript_forms(compile_):
    module, x = residual(), torch.randn(5, 3, 12, 10)
    model = export(compile_(module), torch.randn(2, 3, 8, 8), (0, 2, 3))
    assert "1.conv.weight" in integer_weights(model) and steps_apart(model, module, x).max() <= 2


LAYERS = {
    "conv1d": (lambda: nn.Conv1d(4, 6, 3, 2, 1, 2), 1),
    "conv3d": (lambda: nn.Conv3d(4, 6, 2), 3),
    "reflecting": (lambda: nn.Conv2d(4, 6, 3, padding=1, padding_mode="reflect"), 2),
    "transposed1d": (lambda: nn.ConvTranspose1d(4, 6, 3, 2, 1, 1), 1),
    "transposed2d": (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1), 2),
    "linear": (lambda: nn.Linear(6, 7, bias=False), 2),
    "batch_norm": (lambda: nn.BatchNorm2d(4), 2),
    "layer_norm": (lambda: nn.LayerNorm(6), 1),
    "group_norm": (lambda: nn.GroupNorm(2, 4), 2),
    "instance_norm": (lambda: nn.InstanceNorm2d(4, affine=True), 2),
    "hardswish": (nn.Hardswish, 1),
    "elu": (nn.ELU, 1),
    "leaky_relu": (lambda: nn.LeakyReLU(0.2), 1),
    "relu6": (lambda: nn.ReLU6(inplace=True), 1),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_at_most_a_step_off_and_that_seldom(name):
    make, rank = LAYERS[name]
    x = torch.randn(9, 4, *[6] * rank) * 3
    module = calibrated(make(), x, qconfig=ao.default_qconfig)
    steps = steps_apart(export(module, x[:2]), module, x)
    assert steps.max() <= 1 and steps.mean() < 0.03


FUNCTIONS = {
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "hardsigmoid": F.hardsigmoid,
    "hardtanh": F.hardtanh,
    "in_place": lambda q: (q.view(-1).relu_(), q)[1],
    "views": lambda q: q.permute(0, 2, 3, 1).flatten(1).chunk(2, 1)[1][:, ::2].unsqueeze(0),
    "pool": lambda q: F.avg_pool2d(q, 3),
    "upsample": lambda q: F.interpolate(q, scale_factor=2),
    "mul": lambda q: torch.ops.quantized.mul(q, q, 0.07, 3),
    "matmul": lambda q: torch.ops.quantized.matmul(q, q, 0.2, 100),
    "add_scalar": lambda q: torch.ops.quantized.add_scalar(q, 0.7),
    "add_large_scalar": lambda q: torch.ops.quantized.add_scalar(q, 9.0),
    "mul_scalar": lambda q: torch.ops.quantized.mul_scalar(q, -1.5).relu(),
    "constant": lambda q: torch.ops.quantized.add(q, CONSTANT, 0.07, 90),
}
with warnings.catch_warnings(action="ignore"):
    CONSTANT = torch.quantize_per_tensor(torch.linspace(-1, 1, 6), 0.01, 128, torch.quint8)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_of_quantised_tensors(name):
    def function(x):
        return FUNCTIONS[name](torch.quantize_per_tensor(x, 0.03, 120, torch.quint8))

    x = torch.randn(9, 4, 6, 6)
    steps = steps_apart(export(function, x[:2]), function, x)
    assert steps.max() <= 1 and steps.mean() < 0.03


def test_the_integers_and_the_grid_can_be_read():
    def function(x):
        q = torch.quantize_per_tensor(x, 0.25, -4, torch.qint8).t()
        return q.int_repr(), q.dequantize() * q.q_scale()

    check(function, torch.randn(3, 4), torch.arange(-40, 40).view(-1, 4) / 8, axes=[0])


@pytest.mark.parametrize("convert", [quantize_fx.convert_fx, quantize_fx.convert_to_reference_fx])
def test_graph_mode(convert):
    x = torch.randn(8, 3, 8, 8)
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(72, 9), nn.Softmax(1)
    prepared = quantize_fx.prepare_fx(nn.Sequential(*layers).eval(), ao.get_default_qconfig_mapping(), (x,))
    prepared(x)
    model = export(module := convert(prepared), x[:2])
    assert integer_weights(model) >= {
        "0.weight" if convert is quantize_fx.convert_fx else "0.0.weight",
        "4.weight",
    }
    assert np.abs(outputs_of(model, x)[0] - module(x).detach().numpy()).max() <= 2 / 256


@pytest.mark.parametrize("opset", [10, 17])
@pytest.mark.parametrize("qconfig", [ao.default_dynamic_qconfig, ao.per_channel_dynamic_qconfig])
def test_dynamic_linear_layers(engine, qconfig, opset):
    module = ao.quantize_dynamic(
        nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4)), {nn.Linear: qconfig}
    )
    others = (
        torch.randn(5, 2, 16) * 9,
        torch.rand(1, 1, 16),
        torch.zeros(2, 2, 16),
        torch.randn(2, 2, 16) * 1e-4,
    )
    model = check(module, torch.randn(2, 3, 16), *others, axes=[0, 1], opset=opset)
    assert integer_weights(model) >= {"0.weight", "2.weight"}


@pytest.mark.parametrize("shape", [(2, 64), (2, 3, 64)])
def test_a_dynamic_linear_layer_of_static_sizes(shape):
    check(ao.quantize_dynamic(nn.Sequential(nn.Linear(64, 64))), torch.randn(shape))


def test_float16_weights():
    module = ao.quantize_dynamic(nn.Sequential(nn.Linear(128, 128)), dtype=torch.float16)
    model = check(script(module), torch.randn(2, 128), torch.randn(5, 128), axes=[0])
    assert {x.name: x.data_type for x in model.graph.initializer}["0.weight"] == TensorProto.FLOAT16


class Recurrent(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.rnn = layer

    def forward(self, x):
        return self.rnn(x)[0]


@pytest.mark.parametrize("dtype", [torch.qint8, torch.float16])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_dynamic_recurrent_layers(kind, dtype):
    module = ao.quantize_dynamic(Recurrent(kind(4, 6, 2, batch_first=True, bidirectional=True)), dtype=dtype)
    model = check(module, torch.randn(2, 3, 4), torch.randn(3, 5, 4), axes=[0, 1], opset=13)
    assert ("rnn.weight_hh_l1_reverse" in integer_weights(model)) == (dtype == torch.qint8)


def test_a_scripted_dynamic_lstm():
    module = script(ao.quantize_dynamic(Recurrent(nn.LSTM(4, 6))))
    assert "rnn.weight_ih_l0" in integer_weights(
        check(module, torch.randn(2, 3, 4), torch.randn(4, 2, 4), axes=[0, 1])
    )


def test_a_dynamic_lstm_on_packed_sequences():
    lstm = ao.quantize_dynamic(nn.Sequential(nn.LSTM(4, 6, bidirectional=True)))

    def function(x, lengths):
        y, (hidden, _) = lstm(pack_padded_sequence(x, lengths))
        return y.data, hidden

    check(
        function,
        (torch.randn(4, 3, 4), torch.tensor([4, 2, 1])),
        (torch.randn(4, 3, 4), torch.tensor([3, 3, 2])),
    )


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
@pytest.mark.parametrize("engine", ["qnnpack"], indirect=True)
def test_dynamic_cells(kind, engine):
    """They never reduce the range, at which x86's own kernel may overflow."""
    model = check(ao.quantize_dynamic(Recurrent(kind(4, 6))), torch.randn(2, 4), torch.randn(5, 4), axes=[0])
    assert integer_weights(model) >= {"rnn.weight_ih", "rnn.weight_hh"}


@pytest.mark.parametrize(
    "qconfig", [ao.float_qparams_weight_only_qconfig, ao.float_qparams_weight_only_qconfig_4bit]
)
def test_embeddings(qconfig):
    (table := nn.Embedding(20, 8)).qconfig = qconfig
    module = nn.Sequential(nnq.Embedding.from_float(table))
    module[0].dtype = qconfig.weight().dtype
    model = export(module, torch.randint(20, (2, 3)))
    x = torch.randint(20, (5, 3))
    assert "0.weight" in integer_weights(model) and np.allclose(outputs_of(model, x)[0], module(x), atol=1e-5)


def test_embedding_bags():
    module = ao.quantize_dynamic(
        nn.Sequential(nn.EmbeddingBag(20, 8, mode="sum")),
        {nn.EmbeddingBag: ao.float_qparams_weight_only_qconfig},
    )
    check(
        lambda x: module[0](x, torch.tensor([0, 2, 2])),
        torch.randint(20, (5,)),
        torch.randint(20, (9,)),
        axes=[0],
    )


@pytest.mark.parametrize("opset", [10, 17])
@pytest.mark.parametrize("version", [0, 1], ids=["plain", "fused"])
def test_a_model_in_quantisation_aware_training(engine, version, opset):
    module = nn.Sequential(ao.QuantStub(), nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64, 30))
    module.qconfig, x = ao.get_default_qat_qconfig(engine, version), torch.randn(8, 3, 6, 6)
    (module := ao.prepare_qat(module))(x)
    model = export(module.apply(ao.disable_observer).eval(), x[:2], opset=opset)
    steps = np.abs(outputs_of(model, x)[0] - module(x).detach().numpy()) / float(
        module[4].activation_post_process.scale
    )
    assert integer_weights(model) >= {"1.weight", "4.weight"} and steps.max() < 1.01 and steps.mean() < 0.1


@pytest.mark.parametrize("opset", [10, 17])
@pytest.mark.parametrize("bounds", [(0, 255), (-8, 7), (0, 1023)])
def test_fake_quantisation_clips_and_rounds_ties_to_even(bounds, opset):
    def function(x):
        scales, zeros = torch.tensor([0.5, 0.25]), torch.tensor([3, 0], dtype=torch.int32)
        by_channel = torch.fake_quantize_per_channel_affine(x, scales, zeros, 1, *bounds)
        return torch.fake_quantize_per_tensor_affine(x, 0.25, 3, *bounds), by_channel

    check(function, torch.randn(3, 2), torch.arange(-600, 600).view(-1, 2) / 8, axes=[0], opset=opset)


@pytest.mark.parametrize("opset", [10, 17])
def test_the_decomposed_operators(opset):
    byte, scales, zeros = (-128, 127, torch.int8), torch.rand(4) / 20 + 0.01, torch.tensor([0, 3, -2, 1])

    def function(x):
        results = []
        for kind, grid in [
            ("tensor", (0.03, 2)),
            ("tensor", DECOMPOSED.choose_qparams.tensor(x, -128, 127, 1e-7, torch.int8)),
            ("tensor", DECOMPOSED.choose_qparams_symmetric.tensor(x, -128, 127, 1e-7, torch.int8)),
            ("channel", (scales, zeros, 1)),
            ("token", DECOMPOSED.choose_qparams_per_token_asymmetric(x, torch.int8)),
        ]:
            there, back = (getattr(DECOMPOSED, f"{verb}_per_{kind}") for verb in ("quantize", "dequantize"))
            if kind == "tensor" and isinstance(grid[0], torch.Tensor):
                there, back = there.tensor, back.tensor
            results += [back(there(x, *grid, *byte), *grid, *byte, *[torch.float32] * (kind == "token"))]
        return results

    check(function, torch.randn(3, 4), torch.randn(5, 4), axes=[0], opset=opset)


def test_symmetric_int8_does_not_overflow():
    options = {"dtype": torch.qint8, "qscheme": torch.per_tensor_symmetric}
    fake = ao.FakeQuantize.with_args(observer=ao.MinMaxObserver, **options)
    module, x = nn.Sequential(ao.QuantStub(), nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3)), torch.randn(4, 3, 8, 8)
    module.qconfig = ao.QConfig(activation=fake, weight=fake)
    (module := ao.prepare_qat(module))(x)
    model = export(module.apply(ao.disable_observer), x)
    error = np.abs(outputs_of(model, x)[0] - module(x).detach().numpy()).max()
    assert error < 1.01 * float(module[2].activation_post_process.scale)


def test_a_channel_without_weights_keeps_its_bias():
    conv, x = nn.Conv2d(3, 4, 3), torch.randn(4, 3, 6, 6) / 100
    conv.weight.data[0], conv.bias.data[0] = 0, 1
    module = calibrated(conv, x)
    assert steps_apart(export(module, x), module, x).max() <= 1


def test_a_deep_network_passes_verification_though_its_steps_add_up():
    layers = [layer for _ in range(6) for layer in (nn.Conv2d(8, 8, 3, padding=1), nn.AvgPool2d(2, 1))]
    module, x = calibrated(nn.Sequential(*layers), x := torch.randn(4, 8, 16, 16)), torch.randn(4, 8, 16, 16)
    assert 0 < steps_apart(export(module, x), module, x).max() <= 4


def test_verification_rejects_another_rounding():
    @rule("quantized_decomposed::quantize_per_tensor")
    def floor(x: Tensor, scale: float, zero: int, low: int, high: int, dtype: int) -> Tensor:
        return op.QuantizeLinear(x - scale / 2, scale, np.uint8(zero))

    with pytest.raises(graphfix.MismatchError):
        export(calibrated(nn.Linear(16, 32), x := torch.randn(8, 16)), x, rules=[floor])


def test_verification_rejects_a_wrong_layer():
    @rule("aten::max_pool2d")
    def mean_pool(x: Tensor, *_) -> Tensor:
        return op.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2])

    with pytest.raises(graphfix.MismatchError):
        export(residual(), torch.randn(2, 3, 8, 8), rules=[mean_pool])


def test_a_quantised_input_is_refused():
    with pytest.raises(graphfix.GraphFixError, match=r"'x' is quantised(.|\n)*QuantStub"):
        graphfix.export(lambda x: x.dequantize(), CONSTANT)
