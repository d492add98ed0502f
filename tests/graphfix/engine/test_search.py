"""The search for a chain of lowerings."""

import json
import random

import numpy as np
import pytest

import graphfix
from graphfix.builder import budget
from graphfix.language import Tensor, check, is_native, lowering, op, rule
from graphfix.targets import standard_arguments

from ...support import error_of, operators, parse, run

X = np.float32([[-2, 0, 0.5], [3, -0.25, 7]])


def model_of(body):
    return parse(f"g (float[n,3] x) => (float[n,3] y) <float k = {{1.5}}> {{ {body} }}", 20)


def lowered(body, lacking, **options):
    model = model_of(body)
    fixed = graphfix.fix(model, lower=lacking.split(), **options)
    assert error_of(run(fixed, X)[0], run(model, X)[0]) < 1e-6
    return fixed


@pytest.mark.parametrize(
    ("body", "lacking", "left"),
    [
        ("y = Sub(k, x)", "Sub", {"Add", "Neg"}),
        ("y = Sub(k, x)", "Sub Neg", {"Add", "Mul"}),
        ("y = Sub(k, x)", "Sub Neg Add", {"Sum", "Mul"}),
        ("y = Relu(x)", "Relu", {"Max"}),
        ("y = Relu(x)", "Relu Max", {"Clip"}),
        ("y = Relu(x)", "Relu Max Clip", {"Less", "Where"}),
    ],
)
def test_the_cheapest_chain_is_taken(body, lacking, left):
    assert set(operators(lowered(body, lacking))) == left


def test_a_failed_try_leaves_no_node_and_no_guard():
    @lowering("Relu", cost=1)
    def hopeless(x: Tensor) -> Tensor:
        check(x.shape[0] == 99, "never")
        return op.Unique(op.Exp(x), axis=0)

    fixed = lowered("y = Relu(x)", "Relu Unique", rules=hopeless, fold=False)
    assert operators(fixed) == {"Max": 1} and not graphfix.guards(fixed)


def test_a_users_rule_wins_however_dear_its_chain():
    dear = rule("Relu")(lambda x: (x + abs(x)) / 2)
    assert "Div" in operators(lowered("y = Relu(x)", "Relu Abs Max", rules=dear))


def test_a_users_rule_may_share_a_cycle_with_a_lowering():
    by_neg = rule("Sub")(lambda a, b: a + -b)
    assert set(operators(lowered("y = Sub(k, x)", "Sub Neg", rules=by_neg))) == {"Add", "Mul"}


def test_a_lowering_can_ask_what_the_target_takes():
    @lowering("Relu")
    def by_leak(x: Tensor) -> Tensor | None:
        return op.LeakyRelu(x, alpha=0.0) if is_native(lambda: op.LeakyRelu(x)) else None

    assert operators(lowered("y = Relu(x)", "Relu", rules=by_leak)) == {"LeakyRelu": 1}
    assert operators(lowered("y = Relu(x)", "Relu LeakyRelu", rules=by_leak)) == {"Max": 1}


@pytest.mark.parametrize(("names", "cost"), [(["Twiddle"], 1), ([], 1), (["Relu"], 0)])
def test_a_misuse_of_the_decorator(names, cost):
    with pytest.raises(TypeError):
        lowering(*names, cost=cost)


def test_a_refusal_names_what_each_way_lacks():
    with pytest.raises(graphfix.UnresolvedError, match=r"needs Max.*other ways need Clip or Less"):
        graphfix.fix(model_of("y = Relu(x)"), lower=sorted(set(standard_arguments()) - {"Mul"}))


@pytest.mark.parametrize("lacking", ["Where Equal", "Sub Mod", "ReduceMax", "Identity Gather Unsqueeze"])
def test_a_guard_works_without_its_usual_operators(lacking):
    @rule("acme::Even")
    def even(x: Tensor) -> Tensor:
        check(x.shape[0] % 2 == 0, "an even batch")
        return x

    fixed = graphfix.fix(model_of("y = acme.Even(x)"), rules=even, lower=lacking.split())
    assert operators(fixed).keys().isdisjoint(lacking.split())
    for model in (fixed, graphfix.fix(fixed)):
        np.testing.assert_array_equal(run(model, X)[0], X)
        with pytest.raises(Exception, match="an even batch"):
            run(model, X[:1])


def test_an_output_is_copied_without_identity():
    assert operators(lowered("y = Identity(x)", "Identity")) == {"Cast": 1}


@pytest.mark.parametrize("seed", [0, 1, 3, 4, 7])
def test_the_search_ends_soon_whatever_is_missing(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "MAX_OPERATIONS", 10_000)
    draw, path = random.Random(seed), tmp_path / "npu.toml"
    lacking = {name for name in sorted(standard_arguments()) if draw.random() < 0.2 + seed / 10}
    lacking = (lacking | {"Softmax", "Gelu"}) - {"Cast", "Reshape", "Shape"}
    path.write_text(f"opsets = [11, 20]\nwithout = {json.dumps(sorted(lacking))}")
    model = model_of("s = Softmax(x) y = Gelu(s)")
    if problems := graphfix.analyze(model, target=path).problems:
        assert seed > 1 and all("it needs" in x.reason and "operations" not in x.reason for x in problems)
    else:
        fixed = graphfix.fix(model, target=path)
        assert lacking.isdisjoint(operators(fixed)) and error_of(run(fixed, X)[0], run(model, X)[0]) < 1e-5
