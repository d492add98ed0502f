"""Each lowering by itself, and each operator under `lower=`, against onnxruntime's kernel."""

import functools
from contextlib import suppress

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

import graphfix
from graphfix.engine.packs import load_rules
from graphfix.graph.read import nested_nodes
from graphfix.language import Refusal, rule
from graphfix.sessions import frugal_options, open_session, outputs_of

from .forms import FORMS

RANDOM = ("Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
LOWERINGS = {
    f"{operator}-{way.name}": (operator, way.function)
    for operator, ways in load_rules().lowerings.items()
    for way, _ in ways
    if operator not in RANDOM and ".lowerings." in way.function.__module__
}
ELEMENTWISE = {
    "Sqrt",
    "Exp",
    "Log",
    "Erf",
    "Tanh",
    "Pow",
    "Div",
    "Mul",
    "Mod",
    "Atan",
    "Asinh",
    "Sinh",
    "Cosh",
}
"""These are held to each element's own magnitude, and the others to the largest, or to 1."""


def results(model, feeds):
    runner = open_session(model.SerializeToString(), frugal_options())
    return [
        outputs_of(runner, dict(zip((x.name for x in model.graph.input), feed, strict=True)))
        for feed in feeds
    ]


def expected(form, dynamic):
    if form.operator == "Resize" and form.attributes.get("mode") == "linear":
        with suppress(Fail):  # onnxruntime interpolates only some axes.
            return results(form.model(dynamic), form.feeds(dynamic))
        reference = ReferenceEvaluator(form.model(dynamic))
        return [reference.run(None, {"x0": feed[0]}) for feed in form.feeds(dynamic)]
    if not form.attributes.get("layout"):
        return results(form.model(dynamic), form.feeds(dynamic))
    # onnxruntime has no kernel for the batch first.
    usual = form._replace(attributes=form.attributes | {"layout": 0}).model(dynamic)
    for info in usual.graph.input:
        info.type.tensor_type.ClearField("shape")
    found = results(usual, [[x.swapaxes(0, 1).copy() for x in feed] for feed in form.feeds(dynamic)])
    return [[np.moveaxis(y, 2, 0), *(state.swapaxes(0, 1) for state in last)] for y, *last in found]


def assert_computes(model, form, dynamic):
    for actual, wanted in zip(results(model, form.feeds(dynamic)), expected(form, dynamic), strict=True):
        for a, b in zip(actual, wanted, strict=True):
            if b.dtype.kind != "f":
                np.testing.assert_array_equal(a, b, str(form), strict=True)
                continue
            eps, finite = np.finfo(b.dtype).eps, abs(b[np.isfinite(b)])
            # Pow's error grows with the logarithm of its result, and a subnormal number has few digits.
            rtol = eps * (64 if form.operator in ("Pow", "Tan") else 8)
            scale = 0 if form.operator in ELEMENTWISE else finite.max(initial=0) if b.ndim > 1 else 1
            atol = max(rtol * min(scale, 100), np.finfo(b.dtype).tiny)
            np.testing.assert_allclose(a, b, rtol, atol, err_msg=str(form), strict=True)


def declared(form, dynamic, domain=""):
    model = form.model(dynamic, domain)
    for info, y in zip(model.graph.output, expected(form, False)[0], strict=True):
        dtype = onnx.helper.np_dtype_to_tensor_dtype(y.dtype)
        info.CopyFrom(onnx.helper.make_tensor_value_info(info.name, dtype, [None] * y.ndim))
    return model


def as_rule(operator, function):
    @functools.wraps(function)
    def or_refuse(*args, **kwargs):
        if (result := function(*args, **kwargs)) is None:
            raise Refusal("it declines")
        return result

    return rule(f"acme::{operator}")(or_refuse)


@pytest.mark.parametrize("name", LOWERINGS)
def test_a_lowering(name, request):
    """An ordinary run stops at the first form that it serves."""
    (operator, function), served = LOWERINGS[name], 0
    lower = ["Loop"] if name == "TopK-top_within_limit" else []  # It is for targets without one.
    for form in (form for form in FORMS[operator] if form.opset > 11):
        if name == "Where-where_by_bounds" and np.isnan(form.inputs[1][0] if form.inputs[1] else 0).any():
            continue  # Its guard has a test of its own.
        for dynamic in (True, False):
            try:
                fixed = graphfix.fix(
                    declared(form, dynamic, "acme"), rules=as_rule(operator, function), lower=lower
                )
            except graphfix.UnresolvedError as error:
                assert [problem.kind for problem in error.report.problems] == ["refused"], error
                continue
            assert_computes(fixed, form, dynamic)
            served += 1
            if not request.config.getoption("--exhaustive"):
                return
    assert served


@pytest.mark.exhaustive
@pytest.mark.parametrize("operator", FORMS)
def test_an_operator(operator):
    for form in FORMS[operator]:
        for dynamic, opset in ((True, None), (False, None), (True, 11)):
            fixed = graphfix.fix(declared(form, dynamic), lower=[operator], opset=opset)
            assert operator not in {node.op_type for node in nested_nodes(fixed.graph.node)}
            assert_computes(fixed, form, dynamic)
