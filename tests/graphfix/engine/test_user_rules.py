import os
import sys
from typing import Annotated

import numpy as np
import onnx
import pytest
import torch

import graphfix
from graphfix.engine.packs import load_rules
from graphfix.language import Dim, Refusal, Tensor, op, pattern, rule

from ...support import SAMPLES, assert_matches, export, fix, parse, run

TWIDDLE = parse("g (float[n] x) => (float[n] y) { y = Twiddle(x) }")
X = np.float32([1, 2])
SOURCE = """
from graphfix.language import Tensor, rule

@rule("Twiddle")
def twiddle(x: Tensor) -> Tensor:
    return x * {}
"""


@pytest.mark.parametrize("k", [-1, 0, 1, 2, 3])
@pytest.mark.parametrize("clockwise", ["yes", "no"])
def test_worked_example(k, clockwise):
    model = onnx.load(SAMPLES / "rot90_and_scale.onnx")
    attributes = {attribute.name: attribute for attribute in model.graph.node[0].attribute}
    attributes["k"].i, attributes["clockwise"].s = k, clockwise.encode()
    axes = (3, 2) if clockwise == "yes" else (2, 3)
    fixed = fix(model, rules=[str(SAMPLES / "custom_rules.py")])
    assert_matches(fixed, lambda x: torch.rot90(x, k, axes) * 1.2, torch.randn(2, 3, 5, 7))
    assert not graphfix.analyze(model).ok  # It is not built in, and has not stayed behind.


@pytest.mark.parametrize("name", ["mine.py", "mine", "pack", "pack/", "pack.inner"])
def test_file_module_or_package(name, tmp_path, monkeypatch):
    (tmp_path / "pack").mkdir()
    (tmp_path / "pack/__init__.py").touch()
    for path in ("mine.py", "pack/inner.py"):
        (tmp_path / path).write_text(SOURCE.format(3))
    monkeypatch.chdir(tmp_path)
    np.testing.assert_array_equal(run(fix(TWIDDLE, rules=name), X), [X * 3])


@pytest.mark.parametrize("name", ["pack", "pack.inner", "pack/inner.py"])
def test_relative_imports_are_read_anew(name, tmp_path, monkeypatch):
    (tmp_path / "pack").mkdir()
    (tmp_path / "pack/__init__.py").write_text("from . import inner")
    (tmp_path / "pack/inner.py").write_text("from .factors import K" + SOURCE.format("K"))
    monkeypatch.chdir(tmp_path)
    for factor in (3, 40):
        (tmp_path / "pack/factors.py").write_text(f"K = {factor}")
        np.testing.assert_array_equal(run(fix(TWIDDLE, rules=name), X), [X * factor])


def test_an_edit_that_keeps_the_size_and_time_is_seen(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    (tmp_path / "neighbour_of_mine.py").write_text("K = 10")
    for factor in (3, 4):
        (path := tmp_path / "mine.py").write_text(
            "from neighbour_of_mine import K" + SOURCE.format(f"K * {factor}")
        )
        os.utime(path, (0, 0))
        np.testing.assert_array_equal(run(fix(TWIDDLE, rules=path), X), [X * 10 * factor])


def test_entry_point_pack_loses_to_the_users_rules(tmp_path, monkeypatch):
    (tmp_path / "acme_rules.py").write_text(SOURCE.format(5))
    (info := tmp_path / "acme_rules-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme-rules\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[graphfix.rules]\nacme = acme_rules\n")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        np.testing.assert_array_equal(run(fix(TWIDDLE), X), [X * 5])
        np.testing.assert_array_equal(run(fix(TWIDDLE, rules=rule("Twiddle")(lambda x: -x)), X), [-X])
    finally:
        del sys.modules["acme_rules"]


def test_users_rule_wins_over_a_built_in_one():
    model = export(torch.rot90, torch.ones(2, 3))
    fixed = fix(model, rules=rule("org.pytorch.aten::rot90")(lambda x, k, dims: -x))
    assert_matches(fixed, torch.neg, torch.randn(2, 3))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (SOURCE.format("(1 / 0)"), r"raised ZeroDivisionError at .*mine.py:6"),
        (SOURCE.format("2; x +"), "SyntaxError"),
        ("import no_such_module", r"ModuleNotFoundError at .*mine.py:1"),
        ("raise SystemExit(0)", "SystemExit"),
        ("x = 1", "has no rules"),
        (SOURCE.format(2) + SOURCE.format(3).replace("def twiddle", "def again"), "two rules for Twiddle"),
        (SOURCE.format(2).replace("return x", "x"), "returned nothing"),
        (SOURCE.format(2).replace("return x", "return 'x'"), "returned str"),
        (SOURCE.format(2).replace("x: Tensor", "x: dict"), "cannot have the type dict"),
        (SOURCE.format(2).replace('@rule("Twiddle")', "@rule"), "name the operator"),
    ],
)
def test_faulty_rule_file(source, message, tmp_path):
    (path := tmp_path / "mine.py").write_text(source)
    with pytest.raises(graphfix.RuleError, match=message):
        graphfix.fix(TWIDDLE, rules=path, keep_unresolved=True)


@pytest.mark.parametrize("name", ["no_such_rules.py", "no_such_rules"])
def test_missing_rules(name):
    with pytest.raises(graphfix.RuleError, match="no_such_rules"):
        graphfix.fix(TWIDDLE, rules=name)


@rule("acme::Mix")
def mix(x: Tensor, times: int, length: Dim = 1, *, weights: list[float], label: str | None = None) -> Tensor:
    if times < 0:
        raise Refusal("negative times make no sense")
    return (x * times * sum(weights))[:length]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("acme.Mix<weights=[1.0, 0.5]>(x, two)", [3]),
        ("acme.Mix<weights=[1.0], times=3>(x)", [3]),
        ('acme.Mix<weights=[1.0], label="a">(x, two, n)', [2, 4]),
        ("acme.Mix<weights=[1.0]>(x, n)", "`times` must be known at conversion time"),
        ("acme.Mix<weights=[1.0]>(x, two, x)", r"`length` must be Dim, but is float32\[2\]"),
        ("acme.Mix(x, two)", "no input or attribute for the rule's parameter `weights`"),
        ("acme.Mix<weights=[1.0], extra=1>(x, two)", "does not take the node's attribute 'extra'"),
        ("acme.Mix<weights=[1.0]>(x, two, n, n)", "has 4 inputs, but the rule takes 3"),
        ("acme.Mix<weights=[1.0], times=-1>(x)", "negative times make no sense"),
    ],
)
def test_annotations_bind_the_arguments(call, expected):
    model = parse(
        f"g (float[2] x, int64[1] n) => (float[m] y) {{ two = Constant<value_int=2>() y = {call} }}"
    )
    if isinstance(expected, str):
        with pytest.raises(graphfix.UnresolvedError, match=expected):
            graphfix.fix(model, rules=mix)
    else:
        assert run(fix(model, rules=mix), X, [2])[0].tolist() == expected


def test_cycle_of_lowerings():
    rules = [rule("Twiddle", "Gelu")(lambda x: op.Mish(x)), rule("Mish")(lambda x: op.Gelu(x))]
    with pytest.raises(graphfix.RuleError, match="Mish, Gelu emit one another"):
        graphfix.fix(TWIDDLE, rules=rules)


def test_refusal_in_a_users_rule_gives_its_line():
    with pytest.raises(
        graphfix.UnresolvedError, match=r"`cond`.*in the rule `<lambda>` at .*test_user_rules.py:\d+"
    ):
        graphfix.fix(TWIDDLE, rules=rule("Twiddle")(lambda x: x if x.sum() > 0 else -x))


def test_result_that_contradicts_the_declared_type_is_refused():
    signs = rule("Twiddle")(lambda x: x > 0)
    with pytest.raises(graphfix.UnresolvedError, match=r"bool\[n\], .* declares float32.*vouch=.Twiddle"):
        graphfix.fix(TWIDDLE, rules=signs)
    assert graphfix.analyze(TWIDDLE, rules=signs, vouch="Twiddle").outputs == {"y": "bool[n]"}


@pytest.mark.parametrize("name", ["Mix", "acme.Mix"])
def test_misspelt_operator_gets_a_hint(name):
    with pytest.raises(graphfix.UnresolvedError, match='this operator is spelt "acme::Mix"'):
        graphfix.fix(
            parse("g (float[2] x) => (float[2] y) { y = acme.Mix(x) }"), rules=rule(name)(lambda x: x)
        )


@pytest.mark.parametrize(
    ("target", "message"),
    [(lambda y: op.Relu(y), "`x` is not one of its variables"), (lambda x: x.flip(0), "use `op`")],
)
def test_pattern_that_could_never_apply(target, message):
    with pytest.raises(graphfix.RuleError, match=message):
        graphfix.fix(TWIDDLE, rules=pattern(target)(lambda x: x))


def test_every_built_in_signature_can_be_bound():
    assert all(
        rule.signature.coercers.keys() == rule.signature.parameters.keys()
        for by_overload in load_rules().rules.values()
        for rule in by_overload.values()
    )


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        (
            "aten::roll.default",
            lambda x, shifts, dimz: x,
            r"\(self, shifts, dims\): it has no argument `dimz`",
        ),
        ("aten.roll.default", lambda x, *rest: x, "`rest` cannot be passed by name"),
        ("aten::roll.default", lambda x, dims: x, "does not take `shifts`"),
        ("aten::roll.dims", lambda x: x, "Write one of aten::roll.default"),
        ("aten::add_.Tensor", lambda x: x, "Write one of .*aten::add.Tensor"),
        ("aten::summ.default", lambda x: x, "Check the operator's name"),
    ],
)
def test_a_rule_that_does_not_fit_its_overload(name, function, message):
    with pytest.raises(graphfix.RuleError, match=message):
        graphfix.fix(TWIDDLE, rules=rule(name)(function))


def test_a_rule_for_one_overload_leaves_the_others_to_the_built_in_one():
    @rule("aten::nanmedian.dim")
    def total(x: Tensor, keepdim: bool, dim: int) -> tuple[Tensor, Tensor]:
        return x.sum(dim, keepdim=keepdim), x.sum(dim, keepdim=keepdim).to(np.int64)

    fixed = fix(export(lambda x: (x.nanmedian(1, True)[0], x.nanmedian()), torch.randn(3, 5)), rules=total)
    assert_matches(fixed, lambda x: (x.sum(1, True), x.nanmedian()), torch.randn(2, 7))


def test_an_argument_that_is_given_twice_is_refused():
    model = parse(
        "g (float[2] x, float high) => (float[2] y) { y = org.pytorch.aten.clamp <min = 0.5> (x, high) }"
    )
    with pytest.raises(graphfix.UnresolvedError, match="`min` as an attribute"):
        graphfix.fix(model)


def test_an_annotation_may_hold_a_predicate():
    @rule("acme::Scale")
    def scale(x: Tensor, *, k: Annotated[int, lambda k, name: k > 2]) -> Tensor:
        return x * k

    text = "g (float[2] x) => (float[2] y) {{ y = acme.Scale <k = {}> (x) }}"
    np.testing.assert_array_equal(run(fix(parse(text.format(3)), rules=scale), X), [X * 3])
    with pytest.raises(graphfix.UnresolvedError, match="`k` does not meet the condition"):
        graphfix.fix(parse(text.format(2)), rules=scale)
