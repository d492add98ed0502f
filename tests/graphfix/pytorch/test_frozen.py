"""Whatever the JIT tracer freezes becomes a guard: the model is right, or it fails and names the line."""

import copy
import functools
import logging

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import graphfix
from graphfix import GraphFixError, GraphFixWarning

from ...support import operators, script
from .support import assert_fails, assert_same, check, is_right, place_of

pytestmark = pytest.mark.usefixtures("only_jit")

x = torch.linspace(0.5, 2, 12).reshape(3, 4)
OTHERS = [x[:1], x[:2], x.repeat(3, 1) - 1, x.repeat(9, 1), x.flip(0, 1), x * 1e14, x + 0.01, x - 1e-6]


def halving(x):
    for _ in range(100):
        if x.max() <= 1:
            break
        x = x / 2
    return x


def by_size(x):
    if x.shape[0] > 2:
        return x * 2
    return x @ x


def looping(x):
    layers = [torch.sin, torch.cos] * 20
    for index in range(x.shape[0]):
        x = layers[index](x)
    return x


def iterating(x):
    return sum(row * 2 for row in x)


def looked_up(x):
    return x * {0: 5, 11: 7}[x.argmax().item()]


# The function, a word of its line, and what the warning says.
FROZEN = {
    "size branch": (by_size, "if", "a branch on a dynamic size is frozen, as its other side fails.* n > 2,"),
    "key": (lambda x: x * {3: 5}.get(x.argmax().item(), 1), "get", "a key"),
    "key that is found": (looked_up, "item", "a key, taken from a tensor's value"),
    "size as a key": (lambda x: x * {2: 5}.get(x.shape[0], 1), "get", "a key in a table.*n == 3"),
    "size in a set": (lambda x: -x if x.shape[0] in {1, 2} else x, "in {", "a key in a table"),
    "text": (lambda x: x * len(f"task{x.argmax().item()}"), "task", "the text of a number"),
    "size in a text": (lambda x: x * {"3": 2}.get(f"{x.shape[0]}", 1), "get", "the text of a number"),
    "float in a text": (lambda x: x * float(f"{x.max().item():.2f}"), "float", "the text of a number"),
    "text that misses": (lambda x: x * {"2": 5}.get(str(x.shape[0]), 1), "get", "the text of a number"),
    "text of a scalar": (lambda x: x * {"0": 5}.get(f"{x.argmax()}", 1), "get", "the text of a number"),
    "float in a set": (lambda x: x * (x.max().item() in {1.0, 2.0}), "in {", "a key"),
    "range": (lambda x: x * sum(range(len(x))), "range", "a loop count, length or index.*n == 3"),
    "start": (lambda x: x * next(enumerate("a", start=len(x)))[0], "start", "a loop count.*n == 3"),
    "pieces": (lambda x: torch.cat(torch.split(x, 2)[::-1]), "split", "number of pieces"),
    "loop count": (looping, "for", "a loop count, length.*holds for n == 3.*torch.while_loop"),
    "iteration": (iterating, "for", "number of pieces"),
    "length of a list": (lambda x: x * (x[:, 0] * 0).tolist().count(0), "tolist", "holds for n == 3"),
    "numpy": (lambda x: torch.from_numpy(np.tanh(x.numpy())), "numpy", r"numpy\(\)"),
    "argument": (lambda x: F.layer_norm(x, [4], eps=x.max()), "eps", r"float\(\)"),
}


@pytest.mark.parametrize("opset", [10, 17])
@pytest.mark.parametrize("name", FROZEN)
def test_what_is_frozen_is_guarded_and_named_by_its_line(name, opset):
    function, code, text = FROZEN[name]
    with pytest.warns(GraphFixWarning, match=f"{place_of(function, code)} .*{text}") as caught:
        model = graphfix.export(function, x, dynamic_axes={"x": {0: "n"}}, opset=opset, verify=opset == 17)
    assert len(caught) == 1
    assert_same(model, function, x)
    assert not all([is_right(model, function, other) for other in OTHERS])  # noqa: C419, as each asserts.
    assert __file__.encode() not in model.SerializeToString()


def test_a_loop_until_a_condition_is_guarded_past_its_last_path():
    with pytest.warns(GraphFixWarning, match=f"{place_of(halving, 'if')} a loop until.*torch.while_loop"):
        model = graphfix.export(halving, x, verify=False)
    assert_same(model, halving, x * 1e5)
    assert_fails(model, x * 1e14, text=place_of(halving, "if"))


def test_a_computed_number_of_pieces():
    with pytest.warns(GraphFixWarning, match="pieces.*n0 // 2 == 1"):
        model = check(lambda x: x.tensor_split(x.shape[0] // 2)[-1], x, x[:2], axes=[0], verify=False)
    assert_fails(model, x.repeat(2, 1))


def test_a_guard_admits_all_that_gives_the_same_reading():
    with pytest.warns(GraphFixWarning):
        check(by_size, x, x.repeat(5, 1), axes=[0])
        check(lambda x: x * [1, 2, 3][int(x.max())], x, x + 0.5)


def test_a_guard_is_a_failure_under_strict_only_if_it_loses_inputs(tmp_path):
    def even(x):
        torch._assert(x.shape[1] % 2 == 0, "an even width")
        return x * 2

    assert_fails(check(even, x, x[:, :2], axes=[1], strict=True), x[:, :3], text="n1 % 2 == 0")
    with pytest.raises(GraphFixError, match=r"holds for x.shape\[0\] > 2"):
        graphfix.export(by_size, x, tmp_path / "m.onnx", dynamic_axes={"x": [0]}, strict=True)
    assert not list(tmp_path.iterdir())


def test_axes_of_one_name_are_guarded_without_a_warning():
    def matched(a, b):
        return a + b if a.shape[0] == b.shape[0] else a

    model = check(matched, (x, x), (x[:2], x[:2]), axes=[0])
    assert_fails(model, x, x[:1], text=r"x0.shape\[0\] == x1.shape\[0\]")


@pytest.mark.parametrize(
    "function",
    [
        torch.numel,
        lambda x: x.nbytes,
        lambda x: copy.deepcopy(x).sum(),
        lambda x: x.t().contiguous().stride(0),
    ],
)
def test_what_the_tracer_would_miss_is_followed(function):
    check(lambda x: x * function(x), x, x[:2] + 1, axes=[0], verify=False)


def test_a_distribution_checks_its_arguments():
    model = check(lambda x: torch.distributions.Normal(0.0, x, True).log_prob(x * 2), x, x + 1, verify=False)
    assert_fails(model, -x, text="raises")


def test_a_size_that_decides_which_value_is_tested_is_followed():
    def compare(a, b):
        return a * 2 if torch.equal(a, b) else a

    model = graphfix.export(compare, (x, -x), dynamic_axes={"a": {0: "n"}, "b": {0: "m"}})
    for pair in [(x[:1].repeat(3, 1), x[:1]), (x, x), (x[:2], x[1:])]:
        assert_same(model, compare, *pair)


def test_a_whole_tensor_is_not_frozen():
    with pytest.raises(GraphFixError, match=r"test_frozen.py:\d+: numpy\(\).* 900 elements"):
        graphfix.export(lambda x: torch.from_numpy(x.numpy() * 2), torch.rand(30, 30))


def test_a_cache_by_size_stays_dynamic():
    class Cached(nn.Module):
        def __init__(self):
            super().__init__()
            self.tables = {}

        def forward(self, x):
            rows, columns = x.shape
            for key in ((rows, columns), f"{rows}x{columns}"):
                if key not in self.tables:
                    self.tables[key] = torch.arange(rows)[:, None]
                x = x + self.tables[key] * ramp(rows)
            return x

    ramp = functools.cache(lambda rows: torch.arange(rows)[:, None])
    assert "Where" not in operators(check(Cached(), x, x[:2], axes=[0, 1]))


def test_a_cache_that_drops_its_keys_stays_dynamic():
    ramp = functools.lru_cache(maxsize=1)(lambda length: torch.arange(length))
    check(lambda x: x + ramp(x.shape[0])[:, None] * ramp(x.shape[1]), x, x[:2, :3], axes=[0, 1])


def test_a_scripts_asserts_are_guards():
    def strict(x, flag):
        assert x.dim() == 2 and x.shape[0] % 2 == 1, "odd rows"
        for row in range(x.shape[0]):
            if bool(x[row].max() > 9):
                raise ValueError("too bright")
        if bool(flag):
            assert x.shape[0] > 1
            x = F.dropout(x, 0.5, False)[1:]
        return x

    yes, no = torch.tensor(True), torch.tensor(False)
    model = check(script(strict), (x, yes), (x[:1], no), axes=[0])
    assert_fails(model, x[:2], no, text=place_of(strict, "odd"))
    assert_fails(model, x.flip(0) * 5, no, text=place_of(strict, "bright"))
    assert_fails(model, x[:1], yes, text=place_of(strict, "> 1"))


def test_what_cannot_change_needs_no_guard():
    class Settled(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(4, 6)
            self.register_buffer("ready", torch.tensor(3))

        def forward(self, x):
            y = torch.fft.fft(self.linear(x)).abs()
            print(y.shape[0], y, f"{y.max().item():.2f}", float(y.mean()), len(y))
            logging.getLogger(__name__).warning("of %s", y.shape)
            torch._assert(y.ndim == 2, f"not {y.shape}")
            if self.ready and y.shape[1] == 6:
                y = y * int(y.shape[1]) * self.ready.item()
            if y.shape[0] > 100:
                print("a large batch")
            return sum(y.t()) + len(y[0])

    models = [check(Settled(), x, x.repeat(40, 1), axes=[0]), check(by_size, x), check(looping, x, axes=[1])]
    for model in models:
        assert "If" not in operators(model)
        assert graphfix.analyze(model).domain == []


def test_a_size_that_depends_on_values_is_dynamic_without_dynamic_axes():
    with pytest.warns(GraphFixWarning, match="taken from a size that depends on values"):
        assert_fails(graphfix.export(lambda x: x * sum(range(len(x[x > 1]))), x), x + 1)


@pytest.mark.parametrize(("traced", "alike", "other"), [(5, 7, 3), (3, 2, 5)])
def test_a_power_of_a_size_does_not_vanish_where_the_exponent_is_negative(traced, alike, other):
    def scaled(x):
        return x * 2 ** (x.shape[0] - 4)

    check(scaled, *map(torch.randn, (traced, alike, other)), axes=[0], strict=True)


def test_a_power_of_a_size_itself_needs_no_guard():
    model = check(lambda x: x * 2 ** x.shape[0], torch.randn(3), torch.randn(5), axes=[0])
    assert not graphfix.analyze(model).domain
