"""`check_rule`, as a user's test calls it."""

import subprocess
import sys

import numpy as np
import pytest

import graphfix
from graphfix.language import Tensor, check, op, rule, where
from graphfix.testing import check_rule

X, LONGER = np.float32([[1, -2, 3]]), np.float32([[4, 5, -6], [7, 8, 9]])


def scaled(function, reference=lambda x, *, by: x * by):
    @rule("acme::Scale", reference=reference)
    def scale(x: Tensor, *, by: float = 2):
        return function(x, by)

    return scale


def test_a_right_rule_passes_at_each_opset():
    models = check_rule(
        "acme::Scale", [X], [LONGER], attributes={"by": 0.5}, rules=scaled(lambda x, by: x * by)
    )
    assert [model.opset_import[0].version for model in models.values()] == [*models] == [11, 13, 18, 23]


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (
            lambda x, by: abs(x) * by,
            r"static sizes, on example 0 \(1x3\).*at \[0, 1\] it is 4.0 in place of -4.0",
        ),
        (lambda x, by: where(x.shape[0] == 1, x * by, x), r"dynamic sizes, on example 1 \(2x3\)"),
        (lambda x, by: (x * by)[:1], r"has the shape \[1, 3\] in place of \[2, 3\]"),
        (lambda x, by: (x * by).to(np.float64), "is float64 in place of float32"),
        (lambda x, by: check(x < 5, "it must be small") or x * by, "only holds for .*it must be small"),
    ],
)
def test_a_wrong_rule_fails_and_says_where(function, text):
    with pytest.raises(AssertionError, match=f"the rule for acme::Scale is wrong at opset 11.*{text}"):
        check_rule("acme::Scale", [X], [LONGER], rules=scaled(function))


def test_a_refusal_names_the_case_and_axes_can_stay_static():
    summed = scaled(lambda x, by: sum(x[:, i] for i in range(x.shape[1])), lambda x: x.sum(1, np.float64))
    with pytest.raises(graphfix.UnresolvedError, match="at opset 11, with dynamic sizes"):
        check_rule("acme::Scale", [X], rules=summed)
    check_rule("acme::Scale", [X], [LONGER], rules=summed, dynamic={0: [0]}, opsets=[13])
    check_rule("acme::Scale", [X], [LONGER], rules=summed, dynamic=False, opsets=[13])


def test_the_references_own_default_checks_the_rules():
    with pytest.raises(AssertionError, match="differs"):
        check_rule("acme::Scale", [X], rules=scaled(lambda x, by: x * by, lambda x, by=3: x * by))


def test_weights_gaps_and_several_outputs():
    @rule("Affine2", reference=lambda x, bias, w, *, table: (x * w + table, None, -x))
    def affine(x: Tensor, bias: Tensor | None, w: Tensor, *, table: Tensor):
        return x * w.numpy() + table, None, -x

    options = {"attributes": {"table": X[0]}, "outputs": [True, False, True], "constants": [2]}
    (model,) = check_rule("Affine2", [X, None, X[0]], rules=affine, opsets=[13], **options).values()
    assert [x.name for x in (*model.graph.input, *model.graph.output)] == ["x0", "y0", "y2"]


@pytest.mark.parametrize("operator", ["com.microsoft::QuickGelu", "HardSwish"])
def test_onnxruntimes_kernel_is_the_default(operator):
    check_rule(operator, [X], opsets=[13])
    with pytest.raises(AssertionError, match="differs"):
        check_rule(operator, [X], rules=rule(operator)(lambda x: op.Relu(x)))


def test_an_aten_rule_by_overload():
    @rule("aten::roll.default", reference=lambda x, shifts, dims: np.roll(x, shifts, tuple(dims)))
    def roll(x: Tensor, dims: list[int], shifts: list[int]):
        return x.flip(*dims)

    check_rule("aten::roll", [X[:, :2], [1], [1]], constants=[1, 2], rules=roll, opsets=[13])
    with pytest.raises(AssertionError, match="differs"):
        check_rule("aten::roll", [X, [1], [1]], constants=[1, 2], rules=roll, opsets=[13])


def test_what_cannot_be_compared_is_no_pass():
    with pytest.raises(ValueError, match="nothing to compare acme::Scale with"):
        check_rule("acme::Scale", [X], rules=scaled(lambda x, by: x, None))
    with pytest.raises(
        graphfix.RuleError, match=r"the reference for acme::Scale raised IndexError at .*:\d+"
    ):
        check_rule("acme::Scale", [X], rules=scaled(lambda x, by: x, lambda x: x[7]))
    for examples, options in (([], {}), ([X], {}), ([[X]], {"opsets": []})):
        with pytest.raises(TypeError, match="a list of the node's inputs"):
            check_rule("Neg", *examples, **options)


def test_it_needs_neither_pytest_nor_pytorch():
    code = """if 1:
        import sys, numpy
        sys.modules.update(torch=None, pytest=None)
        from graphfix.testing import check_rule
        check_rule("com.microsoft::Gelu", [numpy.float32([1, -2])], opsets=[13])"""
    subprocess.run([sys.executable, "-c", code], check=True)
