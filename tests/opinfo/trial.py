"""One OpInfo sample: exported from PyTorch, run in onnxruntime and judged against eager."""

import random
import warnings
from typing import NamedTuple

import numpy as np
import torch

import graphfix
from graphfix.pytorch.arrays import to_array

from .. import support
from . import factorisations, ties
from .database import as_function
from .rounding import Closeness

JUDGES = factorisations.JUDGES | ties.JUDGES
"""For operators whose result PyTorch leaves open: `judge(args, kwargs, actual, expected, close)`."""

OPSETS = [10, 11, 13, 17, 20]


class Outcome(NamedTuple):
    kind: str
    """right; refused, with no model written; broken, as the model or graphfix failed; or wrong."""
    detail: str = ""


def _by_export(function, inputs, names, opset, dynamic, verify=False):
    axes = {name: list(range(x.ndim)) for name, x in zip(names, inputs, strict=True)} if dynamic else None
    return graphfix.export(function, inputs, opset=opset, verify=verify, input_names=names, dynamic_axes=axes)


def _by_plain_export(function, inputs, names, opset, dynamic):
    return graphfix.fix(support.export(function, *inputs, opset=opset, dynamic=dynamic))


def _by_dynamo(function, inputs, names, opset, dynamic):
    shapes = tuple(dict.fromkeys(range(x.ndim), torch.export.Dim.AUTO) for x in inputs)
    options = {"input_names": names, "dynamic_shapes": [shapes] if dynamic and inputs else None}
    module = support.Wrapper(function).eval()
    # It writes no opset below 18.
    return torch.onnx.export(
        module, inputs, opset_version=max(opset, 18), verbose=False, **options
    ).model_proto


ROUTES = {
    "export": _by_export,
    "verified": lambda *given: _by_export(*given, verify=True),
    "plain": _by_plain_export,
    "dynamo": _by_dynamo,
}


def settings_for(dtype, settings):
    """Few operators take bfloat16 before opset 13."""
    return [(opset, dynamic) for opset, dynamic in settings if opset >= 13 or dtype != "bfloat16"]


def drawn_setting(name, index, settings):
    """One of the settings. They take turns over an operator's samples."""
    return random.Random(name).sample(settings, len(settings))[index % len(settings)]


def try_sample(name, sample, opset, dynamic, route="export"):
    function, inputs = as_function(name, sample)
    names = [f"x{index}" for index in range(len(inputs))]
    with warnings.catch_warnings(action="ignore"):
        expected = function(*(x.clone() for x in inputs))
        try:
            model = ROUTES[route](function, tuple(x.clone() for x in inputs), names, opset, dynamic)
        except graphfix.UnresolvedError as error:
            problems = error.report.problems
            return Outcome("refused", "; ".join(f"{p.operator} {p.kind}: {p.reason}" for p in problems))
        except Exception as error:
            is_explained = type(error) is graphfix.GraphFixError and "bug in graphfix" not in str(error)
            is_refusal = is_explained or route in ("plain", "dynamo")
            return Outcome("refused" if is_refusal else "broken", f"{type(error).__name__}: {error}")
    feed = dict(zip(names, map(to_array, inputs), strict=True))
    try:
        actual = support.run(model, *(feed[value.name] for value in model.graph.input))
    except Exception as error:
        return Outcome("broken", f"{type(error).__name__}: {error}")
    try:
        judge(name, sample, actual, expected)
    except AssertionError as error:
        return Outcome("wrong", str(error))
    return Outcome("right")


def judge(name, sample, actual, results):
    """Floats may differ by rounding. All else must be equal."""
    close = Closeness(name, sample)
    assert len(actual) == len(results), f"{len(actual)} results in place of {len(results)}"
    # A Python float has no width of its own.
    expected = [
        np.asarray(b, a.dtype) if isinstance(b, float) and a.dtype.kind == "f" else to_array(b)
        for a, b in zip(actual, results, strict=True)
    ]
    forms = [[(x.shape, x.dtype) for x in side] for side in (actual, expected)]
    assert forms[0] == forms[1], f"{forms[0]} in place of {forms[1]}"
    if name in JUDGES:
        JUDGES[name](*sample, actual, expected, close)
    else:
        for index, (a, b) in enumerate(zip(actual, expected, strict=True)):
            close(a, b, index)
