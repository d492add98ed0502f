"""Runs a case's model and its conversions in onnxruntime, with the optimiser off, and compares them."""

import copy
import warnings
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime

import graphfix
from graphfix.sessions import frugal_options
from graphfix.standard.guards import failed_guard

from .graphs import Precision

GOOD = ("right", "unsimplified", "guarded", "fails when empty", "refused", "no kernel", "no reference")
"""The first four are right wherever they run. `unsimplified` comes of an invalid branch that is not taken,
and `fails when empty` of a lowered operator. With `no kernel`, onnxruntime lacks an operator in the new
opset, and with `no reference` the input is invalid or runs at no size.
"""
FINDINGS = ("wrong", "false shape", "fails", "error")

_QUIET = onnxruntime.RunOptions()
_QUIET.log_severity_level = 4


class Outcome(NamedTuple):
    kind: str
    detail: str = ""
    runs: int = 0
    """How many were compared."""


def references(case, pinned=()):
    """Each of the case's feeds that the input runs on, with its results. `pinned` fixes sizes of `x`."""
    model, found = copy.deepcopy(case.model), []
    for dim, size in zip(model.graph.input[0].type.tensor_type.shape.dim, pinned, strict=False):
        if isinstance(size, int):
            dim.dim_value = size
    with suppress(Exception):  # onnxruntime's errors share no base class.
        onnx.checker.check_model(model, full_check=True)
        session = _session(model)
        for feed in case.feeds:
            with suppress(Exception):
                found.append((feed, session.run(None, feed, _QUIET)))
    return found


def judge(case, **options):
    """An outcome for each conversion of the case."""
    runs = cache(partial(references, case))
    return [
        _judge(case, runs(conversion.get("input_shapes", {}).get("x", ())), conversion | options)
        for conversion in case.conversions
    ]


def _judge(case, runs, options):
    if not runs:
        return Outcome("no reference")
    try:
        with warnings.catch_warnings(action="ignore"):
            result = graphfix.convert(case.model, **options)
        if limits := [warning for warning in result.report.warnings if "cannot run it" in warning]:
            return Outcome("no kernel" if "opset" in options else "error", limits[0])
        session = _session(result.model)
    except graphfix.UnresolvedError as error:
        return Outcome("refused" if options.keys() & {"lower", "opset"} else "error", str(error))
    except Exception as error:
        return Outcome("error", str(error))
    worst = Outcome("right")
    for feed, expected in runs:
        at = f"at {[x.shape for x in feed.values()]}"
        try:
            actual = session.run(None, feed, _QUIET)
        except Exception as error:
            is_lowered = bool(result.report.rewritten)
            is_empty = any(0 in x.shape for x in [*feed.values(), *expected])
            kind = "fails when empty" if is_lowered and is_empty else "fails"
            if worst.kind != "fails":
                worst = Outcome("guarded" if failed_guard(str(error)) else kind, f"{at}: {error}")
            continue
        for declared, a, b, precision in zip(
            result.model.graph.output, actual, expected, case.precisions, strict=True
        ):
            if not _agree(a, b, precision, case.tolerance):
                return Outcome("wrong", f"{declared.name} {at}: {a!r:.300} in place of {b!r:.300}")
            if not _is_true(declared, a, result.model, feed):
                return Outcome(
                    "false shape", f"{onnx.printer.to_text(result.model.graph)[:200]} {at}: {a.shape}"
                )
    if unsimplified := [warning for warning in result.report.warnings if "not simplified" in warning]:
        worst = Outcome("unsimplified", unsimplified[0]) if worst.kind == "right" else worst
    return worst._replace(runs=len(runs))


def _agree(actual, expected, precision, tolerance):
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    if precision == Precision.ROUNDED:
        scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=1))
        return np.allclose(actual, expected, 0, tolerance * scale, equal_nan=True)
    same_signs = (np.signbit(actual) == np.signbit(expected))[expected == 0].all()
    return np.array_equal(actual, expected, equal_nan=True) and (same_signs or precision == Precision.VALUE)


def _is_true(declared, array, model, feed):
    """A size that is declared by the name of an input's axis must be that axis's."""
    named = {
        dim.dim_param: size
        for value in model.graph.input
        for dim, size in zip(value.type.tensor_type.shape.dim, feed[value.name].shape, strict=True)
        if dim.dim_param
    }
    dims = declared.type.tensor_type.shape.dim
    sizes = [dim.dim_value if dim.HasField("dim_value") else named.get(dim.dim_param) for dim in dims]
    return len(sizes) == array.ndim and all(n in (None, m) for n, m in zip(sizes, array.shape, strict=True))


def _session(model):
    return onnxruntime.InferenceSession(model.SerializeToString(), frugal_options(), ["CPUExecutionProvider"])
