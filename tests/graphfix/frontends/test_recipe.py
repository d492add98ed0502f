"""The recipe of docs/placeholders.md, run as it is printed, avoids each known fault of the exporter."""

import re
import warnings
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import rnn

import graphfix
from graphfix.engine.packs import load_rules

from ... import networks
from ...support import assert_matches, export, operators, own_symbolics, run, script

PAGE = Path(__file__).parents[3] / "docs" / "placeholders.md"
RECIPE = re.search(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[1]
T = torch.tensor


def follow(model, *inputs, opset, **options):
    """The file, and the names that the recipe registers. Only its export's model and axes are replaced."""
    register, real_export, made = torch.onnx.register_custom_op_symbolic, torch.onnx.export, []

    def export_instead(*_, operator_export_type, opset_version, **__):
        with mock.patch.object(torch.onnx, "export", real_export):
            made.append(export(model, *inputs, opset=opset_version, dialect=operator_export_type, **options))

    with (
        own_symbolics(),
        mock.patch.object(torch.onnx, "register_custom_op_symbolic", wraps=register) as registered,
        mock.patch.object(torch.onnx, "export", export_instead),
        warnings.catch_warnings(action="ignore"),
    ):
        exec(RECIPE.replace("opset = 13", f"opset = {opset}"), {"model": nn.Identity(), "image": None})
    return made[0], {call.args[0] for call in registered.call_args_list}


def hide(x):
    return torch.complex(x, x).real


def rand(*shape):
    return torch.randn(shape)


def put(x, index):
    x = x.clone()
    x[index] += 1
    x[x > 1] = 1
    return x.index_put((index,), x[index], accumulate=True)


class Packed(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.lstm, self.options = nn.LSTM(3, 2, batch_first=True), options

    def forward(self, x, lengths):
        packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        return rnn.pad_packed_sequence(self.lstm(packed)[0], **self.options)


class Transposing(nn.Module):
    def forward(self, x):
        y = torch.fft.fft(x).real
        return y.t() if x.sum() > 0 else -y


GRID, IMAGES = torch.arange(12).view(3, 4), [rand(1, 2, 8, 8), rand(2, 2, 16, 12)]
SIGNED = T([-7, -1, 0, 5])
# A function, then the inputs to trace it on, and any others to run it on.
FAULTS = {
    "unfold": (lambda x: (x.unfold(2, 4, 4).unfold(3, 4, 4), hide(x).unfold(-2, 3, 2)), *IMAGES),
    "pools": (
        lambda x: (F.adaptive_avg_pool2d(hide(x), 2).sum(), F.adaptive_max_pool2d(hide(x), 2)),
        *IMAGES,
    ),
    "unbatched pool": (lambda x: F.adaptive_avg_pool2d(x[0], 1), *IMAGES),
    "divisor": (lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, divisor_override=5), *IMAGES),
    "shuffles": (lambda x: F.pixel_shuffle(hide(F.pixel_unshuffle(hide(x), 2)), 2), *IMAGES),
    "same padding": (lambda x: F.conv2d(hide(x), torch.ones(1, 2, 2, 2), padding="same"), *IMAGES),
    "circular": (lambda x: F.pad(x, (1, 0, 0, 2), mode="circular"), *IMAGES),
    "roll": (lambda x: hide(x).roll(11, -1).flip(-1).movedim(-1, 0).permute(-1, 0, 1, 2), *IMAGES),
    "repeats": (lambda x: hide(x).repeat_interleave(2, 2), *IMAGES),
    "t": (script(Transposing()), rand(3, 3).abs(), rand(2, 3).abs()),
    "squeeze": (lambda x: hide(x).squeeze(1).amax(1).sum(), rand(1, 2, 3), rand(2, 1, 5)),
    "split": (lambda x: hide(x).split(4)[1], rand(6), rand(7)),
    "chunk": (lambda x: x.chunk(2)[-1], rand(6), rand(5)),
    "unbind": (lambda x: hide(x).unbind(0)[1], rand(2, 3), rand(2, 5)),
    "index": (lambda x, y: x[torch.arange(3), y], (GRID, T([0, 1, 2])), (GRID, T([-1, -1, -1]))),
    "index_put": (put, (rand(4), T([0, 1, 2])), (rand(4), T([1, 1, -1]))),
    "index_add": (lambda x, i: (x.index_add(0, i, x), x.scatter_add(0, i, x)), (rand(3), T([1, 1, 0]))),
    "linspace": (lambda x: torch.linspace(0, 1, x.shape[0]), rand(4), rand(1), rand(7)),
    "whole linspace": (lambda x: torch.linspace(-3.5, 9, x.shape[0], dtype=torch.int64), rand(6), rand(2)),
    "clamp": (lambda x: (1 / x.clamp(min=1e-6), x.clamp_min(0.5), x.clamp_max(-0.5)), SIGNED),
    "pow": (lambda x: x**2 - 79156600, T([8897])),
    "narrow": (lambda x, y: x.narrow(0, y, 1), (rand(4), T(1)), (rand(4), T(-1))),
    "baddbmm": (lambda x, y: torch.baddbmm(x, y, y, beta=0), (rand(1, 2, 2) * torch.nan, rand(1, 2, 2))),
    "rounding": (lambda x: (x // 2, x >> 1, x % 3, x.div(2, rounding_mode="floor")), SIGNED),
    "atan2": (torch.atan2, (T([0.0, 0.0, 1.0]), T([0.0, -1.0, 0.0]))),
    "distances": (lambda x: (torch.cdist(x, x * 2, 3), F.pairwise_distance(x, x * 2, 3)), rand(3, 4)),
    "any": (lambda x: (x.any(), x.all()), T([0.5, -0.5])),
    "small and large": (lambda x: (x[:1].log1p(), F.softplus(x), F.logsigmoid(-x)), T([1e-9, 200.0])),
    "fold": (lambda x: F.fold(x, (3, 2), 2, padding=(0, 1)), rand(1, 4, 6)),
    "scalars": (lambda x: (x.log10(), x.norm(), x.nan_to_num()), T(2.0)),
    "sort": (lambda x: (*x.sort(), x.argsort(stable=True)), rand(5), rand(7)),
    "resize": (lambda x: F.interpolate(hide(x), (16, 16), mode="bilinear"), *IMAGES),
    "nearest": (lambda x: F.interpolate(hide(x), (16, 16)), *IMAGES),
    "packed": (Packed(batch_first=True), (rand(2, 5, 3), T([5, 3])), (rand(4, 5, 3), T([2, 3, 1, 2]))),
    "repadded": (Packed(padding_value=-1.0, total_length=7), (rand(2, 5, 3), T([2, 3]))),
}
OPSETS = {"sort": 10, "resize": 10, "nearest": 10, "pow": 11, "fold": 18}


@pytest.mark.parametrize("name", FAULTS)
def test_a_known_fault_is_avoided(name):
    function, *calls = FAULTS[name]
    calls = [inputs if isinstance(inputs, tuple) else (inputs,) for inputs in calls]
    fixed = graphfix.fix(follow(function, *calls[0], opset=OPSETS.get(name, 13))[0])
    for inputs in calls:
        assert_matches(fixed, function, *inputs)


def test_too_few_chunks_fail():
    fixed = graphfix.fix(follow(lambda x: x.chunk(3)[-1], rand(6), opset=13)[0])
    with pytest.raises(Exception, match="guard"):
        run(fixed, rand(4))


def test_it_names_only_what_has_a_rule():
    _, names = follow(torch.neg, rand(1), opset=10)
    # The exporter spells `__rshift__` with fewer underscores.
    ruled = {name.rstrip("_") for name in load_rules().rules}
    assert names
    assert {name.rstrip("_") for name in names} <= ruled


@pytest.mark.parametrize("opset", [10, 17])
def test_a_convolutional_network_keeps_its_usual_nodes(opset):
    layers = [nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU6(), nn.AvgPool2d(2), nn.Upsample(scale_factor=2)]
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)).eval()
    fixed = graphfix.fix(follow(network, IMAGES[0], opset=opset, dynamic=[0, 2, 3])[0])
    assert_matches(fixed, network, IMAGES[1])
    # The other nodes are the guard that the pool's kernel fits, which pinned sizes decide.
    pinned = graphfix.fix(fixed, input_shapes={"x0": (None, 2, 16, 12)})
    assert operators(pinned).total() <= 10


def test_a_transformer_converts_without_a_guard():
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "vocab_size": 50}
    network = networks.llama(num_hidden_layers=1, **sizes)
    result = graphfix.convert(follow(network, torch.randint(50, (2, 5)), opset=17)[0])
    assert_matches(result.model, network, torch.randint(50, (3, 9)), tolerance=1e-4)
    assert not result.report.domain
