"""torch.export's tracer captures what the JIT tracer cannot."""

import math
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops.map import map as map_
from torch._higher_order_ops.scan import scan
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import graphfix
from graphfix import GraphFixError, GraphFixWarning

from ... import networks
from ...support import operators, script
from . import test_interface
from .support import IMAGE, assert_fails, assert_same, check, names

x = torch.linspace(0.5, 2, 12).reshape(3, 4)
OTHERS = [x[:1], x[:2] - 3, x.repeat(9, 1) * 2, x - 1e-6]
SMALL = {"num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 16}
SAMPLES = runpy.run_path(Path(__file__).parents[3] / "samples" / "export_samples.py")["SAMPLES"]


def tokens(*sizes):
    return torch.randint(50, sizes)


class Around(nn.Module):
    """A layer before the function, and one for it to use."""

    def __init__(self, function):
        super().__init__()
        self.function, self.before, self.inner = function, nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        return self.function(self.inner, self.before(x) + x)


CONTROL = {
    "cond": ("If", lambda layer, x: torch.cond(x.sum() > 0, layer, lambda y: y - x.mean(), (x,))),
    "cond on a size": ("If", lambda layer, x: torch.cond(x.shape[0] > 2, layer, torch.neg, (x,))),
    "while_loop": (
        "Loop",
        lambda layer, x: torch.while_loop(lambda x: x.max() > 1, lambda x: (x / 2,), (x * 9,)),
    ),
    "scan": ("Loop", lambda layer, x: scan(lambda h, row: (layer(h) + row, h * 2), torch.zeros(4), x)),
    "map": ("Loop", lambda layer, x: map_(lambda row: layer(row).softmax(0), x)),
}


@pytest.mark.parametrize("example", [x, x[:1]], ids=["3", "1"])
@pytest.mark.parametrize("name", CONTROL)
def test_control_flow_in_a_plain_module(name, example):
    node, function = CONTROL[name]
    model = check(Around(function), example, x, *OTHERS, axes=[0])
    assert node in operators(model)
    assert "before.bias" in names(model.graph.initializer)


def test_control_flow_on_a_path_that_the_example_does_not_take():
    def function(x):
        return x if x.sum() > 0 else torch.cond(x.min() < -2, torch.sin, torch.cos, (x,))

    check(function, x, x - 2, x - 3, axes=[0])


@pytest.mark.parametrize("masked", [False, True])
def test_flex_attention(masked):
    def attend(q):
        n = q.shape[2]
        mask = create_block_mask(lambda b, h, i, j: i >= j, None, None, n, n, "cpu") if masked else None
        return flex_attention(q, q * 2, q + 1, lambda score, b, h, i, j: score - (i - j).abs(), mask)

    with mock.patch("warnings.warn"):
        check(attend, torch.randn(2, 2, 6, 16), torch.randn(2, 2, 9, 16), axes=[2])


FOLLOWED = {
    "len": lambda x: x.sum(0) / len(x),
    "min": lambda x: x[: min(x.shape[0], 8)],
    "ceil": lambda x: F.pad(x, (0, 0, 0, math.ceil(x.shape[0] / 8) * 8 - x.shape[0])),
    "int of a size": lambda x: x.sum() + torch.arange(int(x.shape[0] * 1.5)),
    "int of a value": lambda x: x[:, : int(x.max())],
    "floor of a value": lambda x: x * math.floor(x.max()),
    "float": lambda x: x - float(x.mean()),
    "tolist": lambda x: x * x[0].tolist()[1],
    "len after a mask": lambda x: x * len(x[x > 1]),
}


@pytest.mark.usefixtures("without_jit")
@pytest.mark.parametrize("name", FOLLOWED)
def test_it_follows_numbers_too(name):
    check(FOLLOWED[name], x, *OTHERS, axes=[0], strict=True)
    assert not {"len", "int", "float", "min"} & globals().keys()


def test_a_model_that_minds_the_built_ins_keeps_its_guard():
    def function(x):
        return x * int(x.shape[0] * 1.5) * (id(x.ndim.__class__) == id(int))

    with pytest.warns(GraphFixWarning, match=r"int\(\), taken from a dynamic size"):
        assert_fails(check(function, x, axes=[0], verify=False), x[:1])


def test_a_programs_module_as_a_part():
    class Part(nn.Module):
        def forward(self, x):
            return x.reshape(x.shape[0] * 2, 2) * x.shape[0]

    part = torch.export.export(Part(), (x,), dynamic_shapes=({0: torch.export.Dim("n", max=9)},)).module()

    class Whole(nn.Module):
        def __init__(self):
            super().__init__()
            self.part, self.drop = part, nn.Dropout()

        def forward(self, x):
            return self.drop(self.part(x + 1))

    whole = Whole()
    model = graphfix.export(whole, x, dynamic_axes={"x": [0]})
    assert whole.drop.training
    assert_same(model, lambda x: part(x + 1), x.repeat(2, 1))
    assert_fails(model, x.repeat(4, 1))


def test_a_script_beside_control_flow():
    def plain(x):
        return x.sin() * 2

    def branching(x):
        return x if bool(x.sum() > 0) else -x

    plain, branching = script(plain), script(branching)
    check(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (plain(x),)), x, -x[:2], axes=[0])
    check(lambda x: torch.cond(x.max() > 1, torch.sin, torch.cos, (branching(x),)), x, x / 9, -x, axes=[0])


def test_an_ordinary_export_does_not_import_the_compiler():
    code = (
        "import sys, torch, graphfix;"
        "graphfix.export(torch.nn.Linear(2, 2), torch.ones(1, 2), dynamic_axes={'input': [0]});"
        "assert 'torch._dynamo' not in sys.modules;"
        "graphfix.export(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), torch.ones(2))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.usefixtures("without_jit")
class TestWithoutTheJitTracer:
    @pytest.mark.parametrize("size", [0, 1])
    @pytest.mark.parametrize("example", [x, x[:1]], ids=["3", "1"])
    def test_a_branch_on_a_size_is_followed_at_0_and_1_too(self, size, example):
        def function(x):
            return x + 1 if x.shape[0] == size else x * 2

        check(function, example, x[:0], x[:1], x[:2], axes=[0])

    def test_a_flag_that_only_the_other_side_passes_on(self):
        def function(x):
            y = x[None]
            return F.scaled_dot_product_attention(y, y, y, is_causal=len(x) > 1) if len(x) < 3 else y

        check(function, x, x[:1], x[:2], axes=[0])

    def test_branches_on_values(self):
        def function(x, mode):
            if mode.item() == 2:
                return x * 2
            if x[x > 1].numel() == 0:
                raise ValueError("too dark")
            return x.sin() if x.sum() > 20 else x.cos()

        one, two = torch.tensor(1), torch.tensor(2)
        model = check(function, (x, one), (x[:1], two), (x * 9, one), axes=[0])
        assert_fails(model, x / 9, one, text="raises")

    def test_an_lstm_keeps_its_length_and_an_axis_of_1_stays_dynamic(self):
        lstm = nn.LSTM(4, 5, batch_first=True)
        model = check(lambda x: lstm(x)[0], x[None], torch.rand(3, 1, 4), torch.rand(2, 9, 4), axes=[0, 1])
        assert "LSTM" in operators(model)

    def test_writes(self):
        def function(x):
            y = x.new_zeros(x.shape[0], 2, 4)
            y[:, 0] = x
            y[:, 1, [0, 3]] = x[None, :, :2]
            y[..., 1:].mul_(3)
            rows, z = (y := y.sum(1)).shape[0], torch.empty(0)
            torch.neg(y, out=z)
            return y.unsqueeze_(0) * rows + y.shape[1] * z.shape[0]

        check(function, x[:1], *OTHERS, axes=[0])

    def test_vmap(self):
        check(torch.vmap(lambda row: row.dot(row) * row), x, *OTHERS[1:], axes=[0])

    def test_names(self):
        model = check(Around(lambda layer, x: layer(x)), x, axes=[0])
        assert {"before.bias", "inner.bias"} <= set(names(model.graph.initializer))
        assert any(node.name.startswith("/inner/") for node in model.graph.node)

    def test_fnet(self):
        check(networks.fnet(vocab_size=50, **SMALL), tokens(1, 7), tokens(3, 2), axes=[0, 1])

    def test_vit(self):
        network = networks.vit(image_size=16, patch_size=8, num_attention_heads=2, **SMALL)
        check(network, torch.randn(1, 3, 16, 16), torch.randn(3, 3, 16, 16), axes=[0])

    @pytest.mark.slow_model
    def test_llama(self):
        network = networks.llama(vocab_size=50, num_attention_heads=2, **SMALL)
        check(network, tokens(1, 7), tokens(1, 2), tokens(3, 1), axes=[0, 1])

    @pytest.mark.parametrize("name", SAMPLES)
    def test_the_samples(self, name):
        module, example, axes = SAMPLES[name]
        model = graphfix.export(module := module(), example, opset=11, dynamic_axes=axes, strict=True)
        assert_same(model, module, torch.cat([example[0], -example[0]]), *example[1:])

    @pytest.mark.slow_model
    def test_big_lama(self):
        inputs = networks.image_and_mask(1, 64, 64), networks.image_and_mask(2, 72, 88)
        axes = dict.fromkeys(["img", "mask"], IMAGE)
        model = graphfix.export(network := networks.big_lama(), inputs[0], opset=11, dynamic_axes=axes)
        assert_same(model, network, *inputs[1], tolerance=1e-3)

    def test_a_model_that_neither_tracer_takes_gets_the_reason(self):
        with pytest.raises(GraphFixError, match="sparse"):
            graphfix.export(lambda x: x.to_sparse().to_dense(), x)

    def test_a_decoders_caches(self):
        test_interface.test_a_decoders_caches_go_in_and_out()
