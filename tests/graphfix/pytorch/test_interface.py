"""What `export` takes, how it names things, and that it leaves all as it was."""

import copy
import functools
import inspect
import logging
import subprocess
import sys
import threading
from collections import OrderedDict, UserDict, deque, namedtuple
from dataclasses import dataclass
from types import SimpleNamespace as Space

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import graphfix
from graphfix import GraphFixError, GraphFixWarning
from graphfix.pytorch.arrays import to_array
from graphfix.pytorch.trees import tensors

from ...support import dims, error_of, operators
from .support import IMAGE, assert_same, names, outputs_of

x, y = torch.linspace(-1, 1, 6).reshape(2, 3), torch.linspace(2, 3, 6).reshape(2, 3)
MARK = object()
Pair = namedtuple("Pair", "left right")


@dataclass(frozen=True)
class Batch:
    image: torch.Tensor
    label: str
    extras: list


def keywords(a, b=None, *, scale=2.0):
    return (a - b) * scale


def takes_a_dict(batch):
    return (batch["a"] - batch["b"]) * 2.0


@pytest.mark.parametrize(
    ("function", "args", "kwargs"),
    [
        (keywords, (x, y), None),
        (lambda a, b: keywords(a, b), [x, y], None),
        (keywords, (x, {"b": y}), None),
        (keywords, x, {"b": y, "scale": 2.0}),
        (keywords, {"b": y, "a": x}, None),
        (keywords, (), {"a": x, "b": y}),
        (takes_a_dict, {"a": x, "b": y}, None),
        (takes_a_dict, ({"a": x, "b": y},), None),
        (takes_a_dict, ({"a": x, "b": y}, {}), None),
        (takes_a_dict, {"batch": {"a": x, "b": y}}, None),
        (lambda **named: takes_a_dict(named), {"a": x, "b": y}, None),
    ],
)
def test_spellings_of_a_call(function, args, kwargs):
    model = graphfix.export(function, args, kwargs=kwargs)
    assert names(model.graph.input) == ["a", "b"]
    assert_same(model, keywords, y, x)


def test_a_bare_tensor_and_a_built_in_function(tmp_path):
    model = graphfix.export(torch.tanh, x, tmp_path / "m.onnx", opset=10)
    assert onnx.load(tmp_path / "m.onnx") == model
    assert (model.opset_import[0].version, model.ir_version, names(model.graph.output)) == (10, 5, ["output"])
    assert_same(model, torch.tanh, y)


def test_nested_arguments_and_results():
    def model(batch, pair, times):
        total = batch.image + batch.extras[0] * batch.extras[1]["gain"] + pair.left - pair.right
        return {
            "sums": [total * times, None, Batch(-total, batch.label, [])],
            "width": total.shape[1],
            "k": 3,
        }

    exported = graphfix.export(model, (Batch(x, "cat", [y, {"gain": x}]), Pair(x, y), 3))
    assert names(exported.graph.input) == ["image", "extras_0", "gain", "left", "right"]
    assert names(exported.graph.output) == ["sums_0", "image_out", "width"]
    first, second, width = outputs_of(exported, y, x, y, y, x)
    assert error_of(first, to_array((2 * y + x * y - x) * 3)) < 1e-6
    assert error_of(second, to_array(x - 2 * y - x * y)) < 1e-6
    assert width == 3


def test_equal_keys_are_told_apart_by_their_paths():
    model = graphfix.export(lambda left, right: left["x"] - right["x"], ({"x": x}, {"x": y}))
    assert names(model.graph.input) == ["left_x", "right_x"]


def test_names_and_axes():
    axes = {"picture": IMAGE, "scores": {0: "batch"}, "b": [-1]}
    model = graphfix.export(
        lambda a, b: (a.mean((2, 3)), a[:, :2] * 2, b + 1),
        (torch.randn(2, 3, 8, 8), x),
        input_names=["picture"],
        output_names=["scores"],
        dynamic_axes=axes,
    )
    assert names([*model.graph.input, *model.graph.output]) == [
        "picture",
        "b",
        "scores",
        "output_1",
        "output_2",
    ]
    assert list(map(dims, model.graph.output)) == [
        ["batch", 3],
        ["batch", 2, "height", "width"],
        [2, "b_dynamic_axes_1"],
    ]


def test_an_unused_input_stays():
    model = graphfix.export(lambda a, unused, b: a + b, (x, torch.tensor([1]), y))
    assert names(model.graph.input) == ["a", "unused", "b"]


def test_one_tensor_passed_twice_is_two_inputs():
    assert_same(graphfix.export(keywords, (x, x)), keywords, x, y)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"dynamic_axes": {"img": {0: "batch"}}}, "names 'img', which is no input or output.*a, b"),
        ({"output_names": ["result"]}, "'result' is merely the input 'a'"),
        ({"input_names": ["b", "a"], "verify": False}, "gives the name '.' to the model's '.'"),
    ],
)
def test_likely_slips_get_a_warning(options, text):
    with pytest.warns(GraphFixWarning, match=text):
        graphfix.export(lambda batch: batch | {"sum": batch["a"] + batch["b"]}, {"a": x, "b": y}, **options)


@pytest.mark.parametrize(
    ("args", "options", "text"),
    [
        ((x, y, x), {}, r"does not fit the model's parameters \(a, b, scale\)"),
        ((x, torch.ones(5)), {}, "fails on the example, in PyTorch itself"),
        ((x, y), {"opset": 9}, "`opset` must be from 10"),
        ((x, y), {"input_names": ["p", "q", "r"]}, "has 3 names"),
        ((x, y), {"input_names": ["p"], "output_names": ["p"]}, "used twice"),
        ((x, y), {"dynamic_axes": {"a": {2: "n"}}}, "names the axis 2 of 'a'"),
        ((x, y, {"scale": 2.0}), {"examples": [(x, y, {"scale": 3.0})]}, "has another 'scale'"),
        ((x, y), {"examples": [x]}, "the same tensors as the first"),
        ((x, y), {"dynamic_axes": {"c": [0]}, "strict": True}, "a warning is a failure"),
    ],
)
def test_bad_calls_write_nothing(tmp_path, args, options, text):
    with pytest.raises(GraphFixError, match=text):
        graphfix.export(keywords, args, tmp_path / "m.onnx", **options)
    assert not list(tmp_path.iterdir())


def test_options_of_fix():
    def turn(x):
        return torch.rot90(x * (torch.ones(1) + 1)) + 1

    pinned = graphfix.export(turn, x, dynamic_axes={"x": {0: "h", 1: "w"}}, input_shapes={"x": (None, 7)})
    assert dims(pinned.graph.input[0]) == ["h", 7]
    assert_same(pinned, turn, torch.randn(4, 7))
    assert_same(graphfix.export(turn, x, fold=False), turn, y)
    with pytest.warns(GraphFixWarning, match="not compared with PyTorch"):
        kept = graphfix.export(turn, x, keep=["aten::rot90"])
    assert (operators(kept)["rot90"], dims(kept.graph.output[0])) == (1, [3, 2])
    with pytest.raises(TypeError, match=r"no option 'opset_version'.*opset,"):
        graphfix.export(turn, x, opset_version=11)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3).eval(), nn.Dropout())
        self.phase = nn.Parameter(torch.randn(3, dtype=torch.cfloat))
        self.tables, self.last = {}, None

    def get_extra_state(self):
        return {"version": "1.0"}

    def forward(self, x):
        if "ramp" not in self.tables:
            self.tables["ramp"] = torch.arange(x.shape[0])[:, None]
        self.last = (self.layers(x) * self.phase).abs()
        return self.last + self.tables["ramp"]


def pytorchs_state():
    owners = [torch.Tensor, torch._C, torch.onnx, torch.jit._trace, torch.ScriptMethod, torch.ScriptFunction]
    owners += [torch.autograd.function._SingleLevelFunction]
    flags = torch.onnx.is_in_onnx_export(), torch.is_grad_enabled(), torch.get_rng_state().tolist()
    hooks = len(nn.modules.module._global_forward_pre_hooks), len(nn.modules.module._global_forward_hooks)
    return (
        [{name: id(x) for name, x in vars(owner).items() if not inspect.ismodule(x)} for owner in owners],
        flags,
        hooks,
    )


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: lambda x: model(x)])
def test_the_model_and_pytorch_are_left_as_they_were(fails, wrap):
    model, given = Stateful(), x.clone()
    graphfix.export(torch.tanh, x)  # Whatever PyTorch imports on first use.
    reference, before = copy.deepcopy(model), pytorchs_state()
    if fails:
        with pytest.raises(graphfix.MismatchError):
            graphfix.export(wrap(model), given, tolerance=0)
    else:
        exported = graphfix.export(wrap(model), given, dynamic_axes={"x": [0]})
    assert pytorchs_state() == before
    assert [module.training for module in model.modules()] == [True, True, True, False, True]
    assert (model.tables, model.last, vars(model).keys()) == ({}, None, vars(reference).keys())
    assert all(
        p.requires_grad and p.equal(q)
        for p, q in zip(model.parameters(), reference.parameters(), strict=True)
    )
    assert given.equal(x)
    if not fails:
        assert_same(exported, reference.eval(), torch.randn(5, 3))
        assert "layers.0.bias" in names(exported.graph.initializer)


def test_a_buffer_that_the_model_changes_is_restored_and_must_be_vouched_for():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(3))

        def forward(self, x):
            return x.add_(self.calls.add_(1))

    model, given = Counter(), x.clone()
    with pytest.raises(GraphFixError, match=r'(?s)keeps state from one call.*vouch="state"'):
        graphfix.export(model, given)
    exported = graphfix.export(model, given, vouch="state")
    assert model.calls.sum() == 0
    assert given.equal(x)
    assert_same(exported, model, y)


def test_state_in_a_plain_object_is_found_and_restored():
    model = nn.Identity()
    model.memory = Space(layers=[(Space(total=torch.zeros(3)),)])
    model.register_forward_hook(lambda m, _, y: m.memory.layers[0][0].total.add_(y[0]) * y)
    with pytest.raises(GraphFixError, match="keeps state"):
        graphfix.export(model, x)
    assert not model.memory.layers[0][0].total.any()


def test_weights_that_the_model_changes_are_restored():
    model = nn.Embedding(5, 3, max_norm=0.1)
    model.register_forward_pre_hook(lambda module, _: setattr(module.weight, "data", module.weight.data * 1))
    before = model.weight.detach().clone()
    graphfix.export(model, torch.tensor([1, 4]))
    assert model.weight.equal(before)


def test_tensors_in_plain_objects():
    class Padded:
        def __init__(self, values, mask):
            self.values, self.mask, self.me = values, mask, self

    model = graphfix.export(lambda batch: Padded(batch.values * batch.mask, None), Padded(x, y))
    assert names([*model.graph.input, *model.graph.output]) == ["values", "mask", "values_out"]


class Slotted:
    __slots__ = ("__hidden", "unset")

    def __init__(self, tensor):
        self.__hidden = tensor

    def __call__(self):
        return self.__hidden


class Store(nn.Module):
    def __init__(self, tensor):
        super().__init__()
        self.register_buffer("kept", tensor)


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda t: Space(a=Space(b=[Space(c={"d": [t]})])), lambda box: box.a.b[0].c["d"][0]),
        (Slotted, lambda box: box()),
        (lambda t: deque([t]), lambda box: box[0]),
        (lambda t: UserDict(key=t), lambda box: box["key"]),
        (lambda t: Space(lock=threading.Lock(), log=logging.getLogger(), t=t), lambda box: box.t),
        (Store, lambda box: box.kept),
    ],
)
def test_a_tensor_is_an_input_and_an_output_in_any_object(pack, unpack):
    model = graphfix.export(lambda box: pack(unpack(box) * 2), (given := pack(x), {}))
    assert unpack(given) is x
    assert_same(model, lambda t: t * 2, y)


def tagged(holder, tensor):
    holder.tag = tensor
    return holder


@pytest.mark.parametrize(
    "hide",
    [
        lambda t: {t},
        lambda t: lambda: t,
        lambda t: functools.partial(torch.add, t),
        lambda t: iter([t]),
        lambda t: tagged(OrderedDict(), t),
        lambda t: tagged(torch.ones(1), t),
    ],
)
def test_a_tensor_out_of_reach_is_refused_by_its_name(hide):
    with pytest.raises(GraphFixError, match=r"'b\.1' .* cannot be made an input"):
        graphfix.export(lambda a, b: a * 2, (x, [0, hide(y)]))
    with pytest.raises(GraphFixError, match=r"'result\.more' .* cannot be made an output"):
        graphfix.export(lambda a: {"twice": a * 2, "more": hide(a + 1)}, x)


def test_a_tensor_under_a_second_name_is_not_frozen():
    with pytest.raises(GraphFixError, match=r"'batch' .* cannot be made an input"):
        graphfix.export(lambda batch: batch.tag * 2, (tagged(OrderedDict(key=x), x), {}))


def test_the_callers_arguments_stay_as_they_were():
    def remember(a, cache, counts, mark):
        cache.seen.append(a * (len(cache.seen) + 1 + counts[0]))
        counts += 1
        return cache if mark is MARK else None

    cache, counts = Space(seen=[], lock=threading.Lock()), np.zeros(1)
    with (
        pytest.warns(GraphFixWarning, match="NumPy array"),
        pytest.warns(GraphFixWarning, match="adds the tensor"),
    ):
        model = graphfix.export(remember, (x, cache, counts, MARK))
    assert (cache.seen, counts[0]) == ([], 0)
    assert_same(model, lambda a: a, y)


def test_a_decoders_caches_go_in_and_out():
    from transformers import WhisperConfig
    from transformers.models.whisper.modeling_whisper import WhisperDecoder

    config = WhisperConfig(d_model=8, decoder_layers=1, decoder_attention_heads=2, decoder_ffn_dim=8)
    decoder = WhisperDecoder(config).eval()

    def step(ids, audio, cache):
        return decoder(ids, encoder_hidden_states=audio, past_key_values=cache, use_cache=True)

    def arguments():
        audio = torch.randn(1, 5, 8)
        return torch.randint(9, (1, 1)), audio, step(torch.randint(9, (1, 3)), audio, None).past_key_values

    with torch.no_grad():
        given, other = arguments(), arguments()
        model = graphfix.export(step, given)
        assert given[2].get_seq_length() == 3
        actual = outputs_of(model, *tensors(other).values())
        expected = tensors(step(*other)).values()
    assert (len(model.graph.input), len(actual)) == (6, 5)
    assert max(error_of(a, to_array(b)) for a, b in zip(actual, expected, strict=True)) < 1e-5


def test_wrapped_and_lazy_modules():
    linear = nn.Linear(3, 2)
    assert names(graphfix.export(nn.DataParallel(linear), x).graph.input) == ["input"]
    with pytest.raises(GraphFixError, match=r"lazy modules.*Call it once first"):
        graphfix.export(nn.LazyLinear(2), x)


def test_without_pytorch_the_extra_is_named():
    code = "import sys; sys.modules['torch'] = None; import graphfix; graphfix.export(abs, (1,))"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "GraphFixError: graphfix.export cannot run, as PyTorch is not installed" in result.stderr
    assert "graphfix[torch]" in result.stderr


def test_an_old_pytorch_is_sent_to_the_file_route(monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.8.1+cpu"))
    with pytest.raises(graphfix.GraphFixError, match=r"older than 2\.9.*placeholders"):
        graphfix.export(torch.tanh, x)
