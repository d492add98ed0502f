import pytest
import torch
from torch import nn
from torch.nn.utils import rnn

import graphfix

from ...graphfix.pytorch.support import assert_same, check, is_right
from ...support import Wrapper, operators, script

T, rand = torch.tensor, torch.randn
KINDS = {
    "LSTM": nn.LSTM,
    "GRU": nn.GRU,
    "RNN": nn.RNN,
    "RNN relu": lambda *sizes, **options: nn.RNN(*sizes, nonlinearity="relu", **options),
}
DEEP = {"num_layers": 2, "bidirectional": True}
# The second batch is shorter than its padding, which is never read.
PADDED = [(rand(5, 4, 2), T([5, 3, 1, 2])), (rand(6, 3, 2).index_fill(0, T([4]), torch.nan), T([2, 3, 2]))]


def flat(outputs, state):
    return outputs, *(state if isinstance(state, tuple) else [state])


def called(layer):
    return lambda x, *state: flat(*layer(x, state if state[1:] else [*state, None][0]))


def from_program(function, inputs, **options):
    return graphfix.export(torch.export.export(Wrapper(function), inputs), **options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("options", "opset"), [({}, 10), ({**DEEP, "batch_first": True}, 17), ({"bias": False}, 22)]
)
def test_a_layer_is_one_node(kind, options, opset):
    layer = KINDS[kind](2, 3, **options)
    model = check(called(layer), rand(5, 4, 2), rand(1, 7, 2), rand(3, 1, 2), axes=[0, 1], opset=opset)
    found = operators(model)
    assert found[kind.split()[0]] == layer.num_layers
    assert found.keys() <= {kind.split()[0], "Squeeze", "Transpose", "Reshape", "Concat"}


def test_large_weights_are_reordered_at_conversion():
    model = check(called(nn.LSTM(256, 256, bidirectional=True)), rand(2, 1, 256))
    (node,) = (node for node in model.graph.node if node.op_type == "LSTM")
    assert set(node.input[1:]) == {weight.name for weight in model.graph.initializer} & set(node.input)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_an_initial_state(kind, dtype):
    def inputs(batch):
        states = [rand(4, batch, 3, dtype=dtype) for _ in range(1 + (kind == "LSTM"))]
        return rand(5, batch, 2, dtype=dtype), *states

    check(called(KINDS[kind](2, 3, **DEEP, dtype=dtype)), inputs(2), inputs(3), axes=[1], opset=13)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 5e-3), (torch.bfloat16, 3e-2)])
def test_narrow_floats(dtype, tolerance):
    layer = nn.GRU(2, 3, dtype=dtype)
    function, x = (lambda x: layer(x.to(dtype))[0].float()), rand(4, 2, 2)
    model = graphfix.export(function, x, verify=False)
    assert operators(model)["GRU"] == 1
    assert_same(model, function, x, tolerance=tolerance)


def test_no_batch_axis():
    check(called(nn.LSTM(2, 3, **DEEP)), rand(5, 2), rand(1, 2), axes=[0])
    check(called(nn.GRU(2, 3)), (rand(5, 2), rand(1, 3)))


@pytest.mark.parametrize(("options", "opset"), [({"bias": False}, 10), ({**DEEP, "batch_first": True}, 17)])
def test_a_projection(options, opset):
    function = called(nn.LSTM(2, 5, proj_size=3, **options))
    check(function, rand(5, 4, 2), rand(1, 7, 2), rand(3, 1, 2), axes=[0, 1], opset=opset)


def test_a_projection_from_an_initial_state():
    check(called(nn.LSTM(2, 5, proj_size=3, **DEEP)), (rand(6, 2, 2), rand(4, 2, 3), rand(4, 2, 5)))


@pytest.mark.parametrize("bias", [True, False])
def test_cells(bias):
    cells = [nn.GRUCell(2, 3, bias), nn.RNNCell(2, 3, bias), nn.RNNCell(2, 3, bias, "relu")]
    memory = nn.LSTMCell(2, 3, bias).requires_grad_(False)

    def function(x, h):
        return *(cell.requires_grad_(False)(x, h) for cell in cells), *memory(x, (h, -h)), *memory(x[0])

    inputs = rand(4, 2), rand(4, 3)
    assert "ScatterND" not in operators(check(function, inputs, (rand(1, 2), rand(1, 3)), axes=[0]))
    assert_same(from_program(function, inputs, opset=10 if bias else 18), function, *inputs)


def test_layers_of_a_program():
    function, inputs = called(nn.LSTM(2, 3, **DEEP).requires_grad_(False)), (rand(5, 4, 2),)
    model = from_program(function, inputs)
    assert operators(model)["LSTM"] == 2
    assert_same(model, function, *inputs)


@pytest.mark.parametrize(
    ("layer", "opset"),
    [
        (nn.LSTM(2, 3, **DEEP), 10),
        (nn.GRU(2, 3, **DEEP), 17),
        (nn.RNN(2, 3, **DEEP), 13),
        (nn.LSTM(2, 4, proj_size=3, **DEEP), 17),
    ],
)
def test_packed_sequences_stay_padded(layer, opset):
    def function(x, lengths):
        outputs, *state = flat(*layer(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)))
        return *rnn.pad_packed_sequence(outputs), *state

    axes = {"x": [0, 1], "lengths": [0]}
    model = graphfix.export(function, PADDED[0], dynamic_axes=axes, opset=opset)
    assert "Compress" not in operators(model)
    for inputs in PADDED:
        assert_same(model, function, *inputs)


@pytest.mark.parametrize("opset", [10, 17])
def test_the_data_of_a_packed_sequence(opset):
    first, second = nn.GRU(2, 3, bidirectional=True), nn.LSTM(6, 2)

    def function(x, lengths):
        packed = first(rnn.pack_padded_sequence(x.transpose(0, 1), lengths, True, enforce_sorted=False))[0]
        changed = packed._replace(data=packed.data * 2 - packed.data.mean(0))
        padded = rnn.pad_packed_sequence(second(changed)[0], True, -1.0, total_length=7)
        return packed.data, packed.batch_sizes, rnn.pad_packed_sequence(changed)[0], *padded

    model = graphfix.export(function, PADDED[0], dynamic_axes={"x": [0, 1], "lengths": [0]}, opset=opset)
    for inputs in PADDED:
        assert_same(model, function, *inputs)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 3)

    def forward(self, x, lengths):
        return rnn.pad_packed_sequence(self.lstm(rnn.pack_padded_sequence(x, lengths, False, False))[0])


def test_a_script_that_packs():
    tagger = Tagger().eval()
    model = graphfix.export(script(tagger), PADDED[0], dynamic_axes={"x": [0, 1], "lengths": [0]})
    assert_same(model, tagger, *PADDED[1])


def test_a_packed_sequence_as_inputs():
    layer = nn.GRU(2, 3, bidirectional=True)

    def function(data, batch_sizes):
        outputs, state = layer(rnn.PackedSequence(data, batch_sizes))
        return outputs.data, state

    check(function, (rand(6, 2), T([3, 2, 1])), (rand(7, 2), T([2, 2, 2, 1])), axes=[0])


def test_lengths_that_pytorch_does_not_take_fail():
    def function(x, lengths):
        return rnn.pad_packed_sequence(rnn.pack_padded_sequence(x, lengths), total_length=4)

    x = rand(5, 3, 2)
    model = check(function, (x, T([3, 2, 2])), (x, T([4, 4, 1])))
    for lengths in [2, 3, 1], [3, 2, 0], [5, 2, 2], [6, 2, 2]:
        assert not is_right(model, function, x, T(lengths))


@pytest.mark.parametrize("opset", [10, 17])
def test_lists_of_sequences(opset):
    layer = nn.LSTM(2, 3)

    def function(*sequences):
        packed = rnn.pack_sequence(list(sequences), enforce_sorted=False)
        left = rnn.pad_sequence(list(sequences), True, -1.5, "left")
        return rnn.pad_sequence(list(sequences)), left, rnn.pad_packed_sequence(layer(packed)[0])[0]

    traced, other = ([rand(length, 2) for length in lengths] for lengths in [(3, 5, 2), (4, 1, 4)])
    axes = {name: {0: f"{name}_length"} for name in "abc"}
    model = graphfix.export(function, tuple(traced), input_names=list(axes), dynamic_axes=axes, opset=opset)
    assert_same(model, function, *other)


def test_reordered_weights_keep_their_names():
    model = graphfix.export(nn.LSTM(3, 4, bidirectional=True), torch.randn(5, 2, 3))
    assert {"weight_ih_l0", "weight_hh_l0", "bias_ih_l0"} <= {x.name for x in model.graph.initializer}
