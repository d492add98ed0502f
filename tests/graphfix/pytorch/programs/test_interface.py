"""The inputs, outputs, weights and state of a converted program, and the options of `export`."""

from collections import namedtuple

import numpy as np
import onnx
import pytest
import torch
from torch import nn, randn
from torch.export import Dim, export

import graphfix
from graphfix import GraphFixError, GraphFixWarning, MismatchError
from graphfix.language import Tensor, rule

from ....support import dims, operators, session
from ..support import assert_same, names, outputs_of
from .support import ROWS, capture, check, decomposed, functionalised

Pair = namedtuple("Pair", ["low", "high"])
FORMS = {
    "training": lambda program: program,
    "module": lambda program: program.module(),
    "decomposed": decomposed,
}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
        self.head = nn.Linear(4, 2)

    def forward(self, image):
        return self.head(self.layers(image).mean((2, 3)))


@pytest.fixture(scope="module")
def net():
    module = Net().eval()
    shapes = [{0: Dim("batch"), 2: Dim("height", min=4, max=64)}]
    return module, export(module, (randn(2, 3, 8, 8),), dynamic_shapes=shapes)


@pytest.mark.parametrize("form", FORMS)
def test_a_program_needs_no_example(net, form):
    module, program = net
    model = graphfix.export(FORMS[form](program), opset=13)
    assert_same(model, module, randn(1, 3, 11, 8))
    assert names(model.graph.input) == ["image"]
    assert dims(model.graph.input[0]) == ["batch", 3, "height", 8]
    assert dims(model.graph.output[0]) == ["batch", 2]
    assert "head.bias" in names(model.graph.initializer)
    assert "/layers/layers.0/Conv" in names(model.graph.node)


def test_the_path_may_come_second(net, tmp_path):
    module, program = net
    graphfix.export(program, tmp_path / "m.onnx", input_names=["x"], output_names=["y"], opset=10)
    model = onnx.load(tmp_path / "m.onnx")
    assert names([*model.graph.input, *model.graph.output]) == ["x", "y"]
    assert_same(model, module, randn(3, 3, 5, 8))


def test_a_saved_program_without_its_example(net, tmp_path):
    module, program = net
    torch.export.save(program, tmp_path / "m.pt2")
    loaded = torch.export.load(tmp_path / "m.pt2")
    loaded.example_inputs = None
    model = graphfix.export(loaded, dynamic_axes={"image": {0: "n"}})
    assert dims(model.graph.input[0]) == ["n", 3, "image_dim_2", 8]
    assert_same(model, module, randn(3, 3, 5, 8))


def test_pinning_an_axis_pins_those_that_follow_from_it():
    n = Dim("n", max=20)
    program = capture(lambda x, y: x + y[1::2], randn(3), randn(7), shapes=[{0: n}, {0: 2 * n + 1}])
    model = graphfix.export(program, input_shapes={"x_1": [11]})
    assert list(map(dims, model.graph.input)) == [[5], [11]]
    assert set(operators(model)) == {"Slice", "Add"}
    with pytest.raises(GraphFixError, match="pin only sizes that it allows"):
        graphfix.export(program, input_shapes={"x_0": [30]})
    with pytest.raises(GraphFixError, match="a constraint of the exported program") as refusal:
        graphfix.export(program, input_shapes={"x_0": [30]}, verify=False)
    assert "`input_shapes`" in str(refusal.value) and "graphfix::" not in str(refusal.value)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"dynamic_axes": {"image": [3]}}, "static in the program"),
        ({"input_shapes": {"image": [1, 3, 8, 9]}}, "only takes 8"),
        ({"examples": [randn(1, 3, 65, 8)]}, "further example 1"),
        ({"examples": [randn(1, 3, 8, 8).double()]}, "another type, rank or constant"),
        ({"args": ([randn(1, 3, 8, 8)],)}, "another type, rank or constant"),
    ],
)
def test_options_that_contradict_the_program(net, options, text):
    with pytest.raises(GraphFixError, match=text):
        graphfix.export(net[1], **options)


class Nested(nn.Module):
    def forward(self, batch, mode, count, *, scale, shift, unused=None):
        x = batch["levels"][0] * batch["levels"][1].sum() * scale + shift
        if batch["levels"][0].shape[0] % 2 == 0 and mode == "a":
            x = x * count
        return {"range": Pair(x.min(), x.max()), "x": x, "rows": x.shape[0], "three": 3, "none": None}


@pytest.mark.parametrize(("strict", "form"), [(False, "training"), (True, "training"), (False, "module")])
def test_nested_constant_and_symbolic_arguments(strict, form):
    args, kwargs = (
        ({"levels": [randn(4), randn(2)]}, "a", 5),
        {"shift": randn(1), "scale": 2.5, "unused": None},
    )
    shapes = {"batch": {"levels": [ROWS, None]}, "mode": None, "count": Dim.DYNAMIC, **dict.fromkeys(kwargs)}
    program = export(Nested(), args, kwargs, dynamic_shapes=shapes, strict=strict)
    further = ({"levels": [randn(8), randn(2)]}, "a", 9, kwargs)
    model = graphfix.export(FORMS[form](program), examples=[further])
    assert names(model.graph.input) == ["levels_0", "levels_1", "count", "shift"]
    assert names(model.graph.output) == ["low", "high", "x", "rows", "three"]

    def flat(a, b, count, shift):
        result = Nested()({"levels": [a, b]}, "a", int(count), scale=2.5, shift=shift)
        return *result["range"], result["x"], result["rows"], 3

    assert_same(model, flat, randn(6), randn(2), torch.tensor(7), randn(1))
    with pytest.raises(Exception, match="levels_0_dim_0 % 2 == 0"):
        outputs_of(model, randn(5), randn(2), torch.tensor(7), randn(1))


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))
        self.register_buffer("factor", torch.full([3], 2.0))

    def forward(self, x, y):
        self.total[1:] += y.sum(0)[1:]
        x[:, 0].mul_(2)
        return x * self.total * self.factor


@pytest.mark.parametrize("form", FORMS)
def test_what_a_program_overwrites_becomes_an_output(form):
    module, example = Counter(), (randn(2, 3), randn(4, 3))
    program, before = export(module, example, dynamic_shapes=[ROWS, ROWS]), example[0].clone()
    model = graphfix.export(FORMS[form](program))
    assert names(model.graph.input) == ["x", "y", "total"]
    assert names(model.graph.output) == ["output", "x_out", "total_out"]
    assert module.total.tolist() == program.state_dict["total"].tolist() == [1, 1, 1]
    assert torch.equal(program.example_inputs[0][0], before)

    state = {}
    for _ in range(2):  # The first run starts from the buffer's present value.
        x, y = randn(5, 3), randn(3, 3)
        actual = session(model).run(None, {"x": x.numpy(), "y": y.numpy(), **state})
        for got, wanted in zip(actual, [module(x, y), x, module.total], strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)
        state = {"total": actual[2]}


def test_sizes_that_depend_on_values():
    def function(x, n):
        count = n.item()
        torch._check(count >= 0)
        torch._check(count <= x.shape[0])
        return x[:count], x.nonzero(), x[x > 0].sum(), torch.arange(count)

    others = (randn(7), torch.tensor(0)), (torch.zeros(2), torch.tensor(2))
    model = check(function, (randn(5), torch.tensor(3)), *others)
    for n in (-1, 6):
        with pytest.raises(Exception, match="guard: holds for"):
            outputs_of(model, randn(5), torch.tensor(n))


@torch.library.custom_op("programs::shift", mutates_args=())
def shift(x: torch.Tensor, by: float, times: int = 2) -> torch.Tensor:
    return x + by * times


@torch.library.custom_op("programs::bump", mutates_args=["x"])
def bump(by: float, x: torch.Tensor, times: int = 3) -> None:
    x += by * times


shift.register_fake(lambda x, by, times=2: torch.empty_like(x))


def shifting(slip=0):
    @rule("programs::shift")
    def shift_rule(x: Tensor, by: float, times: int) -> Tensor:
        return x + by * times + slip

    return shift_rule


def test_a_custom_operator_goes_to_its_rule_or_is_kept():
    check(lambda x: shift(x, 0.5), (randn(3),), (randn(4),), rules=shifting())
    program = capture(lambda x: shift(x, 0.5), randn(3))
    assert "shift" in operators(graphfix.export(program, keep="programs::shift", verify=False))
    with pytest.raises(MismatchError):
        graphfix.export(program, rules=shifting(slip=1))


@pytest.mark.parametrize("form", [FORMS["training"], functionalised])
def test_the_rule_of_an_operator_that_writes_returns_the_new_value(form):
    @rule("programs::bump")
    def bump_rule(by: float, x: Tensor, times: int) -> Tensor:
        return x + by * times

    def function(x):
        y = x * 2
        bump(0.5, y[:, 1:])
        bump(0.25, y)
        return y

    check(function, (randn(3, 4),), (randn(5, 4),), form=form, rules=bump_rule)


def test_a_symbolic_node_is_the_node_that_it_names():
    def function(x):
        return torch.onnx.ops.symbolic("LeakyRelu", (x,), {"alpha": 0.5}, dtype=x.dtype, shape=x.shape)

    with pytest.warns(GraphFixWarning, match="not compared"):
        model = graphfix.export(capture(function, randn(3)))
    assert_same(model, lambda x: nn.functional.leaky_relu(x, 0.5), randn(9))


def test_pytorchs_spelling_of_a_standard_node():
    def function(x):
        return torch.onnx.ops.attention(x, x, x, is_causal=True, scale=0.3)[0]

    model = check(function, (randn(2, 2, 4, 8),), (randn(3, 2, 4, 8),), opset=23)
    assert set(operators(model)) == {"Attention"}


def test_the_statistics_of_a_normalisation_in_training_mode_are_state():
    norm, x = nn.BatchNorm1d(3), randn(4, 3)
    program = export(norm, (x,))
    with pytest.warns(GraphFixWarning, match="training mode"):
        graphfix.export(program.module())
    model = graphfix.export(program)
    assert norm.running_mean.tolist() == [0, 0, 0]
    assert_same(model, lambda x: (norm(x), *norm.buffers()), x)
