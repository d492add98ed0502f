"""An operator without a rule is replaced by those that it is made of, or refused by its name."""

import logging
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import graphfix
from graphfix import GraphFixWarning, UnresolvedError
from graphfix.engine.packs import load_rules
from graphfix.language import Tensor, rule

from ...support import operators, script
from .support import assert_fails, check, is_right, outputs_of

x = torch.linspace(-2, 2, 12).reshape(3, 4)
OTHERS = [x[:1], x[:2, :1], x.repeat(3, 2), x[:0]]

library = torch.library.Library("parts", "FRAGMENT")
library.define("implicit(Tensor x, float scale=2.0) -> (Tensor, Tensor)")
library.impl("implicit", lambda x, scale=2.0: (x.sin() * scale, x.sum(1)), "CompositeImplicitAutograd")
library.define("on_cpu(Tensor x, ScalarType dtype) -> Tensor[]")
library.impl("on_cpu", lambda x, dtype: [x.to(dtype), x + 1], "CPU")


@torch.library.custom_op("parts::plain", mutates_args=())
def plain(x: torch.Tensor, bias: torch.Tensor | None, dim: int) -> torch.Tensor:
    y = torch.ops.parts.implicit(x)[0] + torch.arange(x.shape[0])[:, None] * x.shape[dim - 1]
    return y if bias is None else y + bias


@torch.library.custom_op("parts::double", mutates_args=["x"])
def double(x: torch.Tensor) -> None:
    x.mul_(2)


@torch.library.custom_op("parts::by_size", mutates_args=())
def by_size(x: torch.Tensor) -> torch.Tensor:
    return x * 2 if x.shape[0] > 2 else x + 1


@torch.library.custom_op("parts::unless_single", mutates_args=())
def unless_single(x: torch.Tensor) -> torch.Tensor:
    return x * 2 if x.shape[0] in (0, 1) else x + 1


@torch.library.custom_op("parts::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(np.tanh(x.numpy()))


@torch.library.custom_op("parts::by_value", mutates_args=())
def by_value(x: torch.Tensor) -> torch.Tensor:
    return x * 2 if x.sum() > 0 else x + 1


def without_rules(*names):
    rules = load_rules()
    for name in names:
        del rules.rules[f"aten::{name}"]
    return mock.patch("graphfix.api.load_rules", return_value=rules)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.ops.parts.implicit(x, 3.0),
        lambda x: torch.ops.parts.on_cpu(x, torch.int32),
        lambda x: plain(x, None, 2),
        lambda x: plain(x, x.sum(0, keepdim=True), 1),
    ],
)
def test_an_operator_that_is_made_of_others(function):
    check(function, x, *OTHERS[:3], axes=[0, 1], opset=11)


def test_one_in_a_scripts_loop():
    def repeated(x):
        for _ in range(x.shape[0]):
            x = torch.ops.parts.implicit(x)[0]
        return x

    assert "Loop" in operators(check(script(repeated), x, *OTHERS, axes=[0, 1]))


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("hardswish", F.hardswish),
        ("silu", lambda x: F.silu(x.clone(), inplace=True)),
        ("addcmul", lambda x: torch.addcmul(x, x, x, value=2)),
        ("outer", lambda x: torch.outer(x.sum(0), x.sum(1))),
        ("logaddexp", lambda x: torch.logaddexp(x, x * 2)),
    ],
)
def test_an_aten_operator_without_a_rule(name, function, caplog):
    with without_rules(name), caplog.at_level(logging.DEBUG, "graphfix"):
        check(function, x, *OTHERS, axes=[0, 1])
    assert f"decomposed: aten::{name}" in caplog.messages


def test_what_a_decomposition_assumes_of_sizes_is_guarded():
    with pytest.warns(GraphFixWarning, match="parts::by_size: .*holds for n0 > 2"):
        assert_fails(check(by_size, x, x.repeat(2, 1), axes=[0]), x[:2])
    assert graphfix.analyze(check(by_size, x)).domain == []


@pytest.mark.parametrize("example", [x, x[:1]])
def test_the_sizes_0_and_1_are_not_assumed_away(example):
    with pytest.warns(GraphFixWarning, match="parts::unless_single"):
        model = check(unless_single, example, axes=[0], verify=False)
    assert not all([is_right(model, unless_single, other) for other in (*OTHERS[::3], x)])  # noqa: C419


@pytest.mark.parametrize("function", [opaque, by_value])
def test_an_opaque_operator_is_refused_by_its_name(function):
    with pytest.raises(UnresolvedError, match=f"(?s)has no rule.*{function._qualname}") as caught:
        graphfix.export(lambda x: function(x), x)
    assert "cannot be decomposed" in caught.value.report.hints[0]


def test_a_rule_or_keep_wins():
    @rule("parts::by_size")
    def negated(x: Tensor) -> Tensor:
        return -x

    model = graphfix.export(lambda x: by_size(x), x, rules=negated, verify=False)
    assert np.array_equal(outputs_of(model, x)[0], -x)
    assert "by_size" in operators(graphfix.export(lambda x: by_size(x), x, keep="parts", verify=False))


def test_one_that_writes_in_place():
    def function(x):
        y = x + 1
        double(y[1:])
        return y

    check(function, x, *OTHERS, axes=[0, 1])
