"""One case: converted for a target, run in its runtime, and compared."""

import hashlib
import warnings
from typing import NamedTuple

import numpy as np
import onnx

import graphfix
from graphfix.graph.read import all_nodes
from graphfix.passes.validate import InvalidResult
from graphfix.runtimes import Failure
from graphfix.sessions import RunFailed, frugal_options, open_session, run_session
from graphfix.standard.evaluation import RANDOM
from graphfix.standard.guards import failed_guard, guard_text

from .corpus import is_exotic

OUTCOMES = ("right", "lowered", "guarded", "refused", "fails", "wrong")
FAULTS = ("fails", "wrong")
_LAST_PLACES = {"float16": 2**-9, "bfloat16": 2**-6}
"""The published bounds are for the same arithmetic. Another order of sums may differ by so much."""


class Verdict(NamedTuple):
    outcome: str
    detail: str = ""
    digest: str = ""
    """Of the converted model and the runtime's version."""


def judge(case, target, runtime, earlier=None):
    """An `earlier` verdict stands if it found the very same model right."""
    try:
        with warnings.catch_warnings(action="ignore"):
            result = graphfix.convert(onnx.ModelProto.FromString(case.model), target=target)
    except graphfix.UnresolvedError as error:
        return Verdict("refused", "; ".join(problem.reason for problem in error.report.problems))
    except graphfix.GraphFixError as error:
        is_ours = isinstance(error, InvalidResult) or "bug in graphfix" in str(error)
        return Verdict("fails" if is_ours and _is_valid(case) else "refused", f"graphfix: {error}")
    model = result.model
    digest = hashlib.sha256(runtime.version.encode() + model.SerializeToString()).hexdigest()[:16]
    if earlier and earlier.digest == digest and earlier.outcome not in FAULTS:
        return earlier
    try:
        results = runtime.run(model, [feed for feed, _ in case.calls])
    except Failure as failure:
        guard = _failed_guard(model, case, str(failure))
        return Verdict("guarded", guard, digest) if guard else Verdict("fails", str(failure), digest)
    is_random = not case.operators.isdisjoint(RANDOM) and _draws(case)
    for actual, (feed, expected) in zip(results, case.calls, strict=True):
        if case.operators == {"DynamicQuantizeLinear"}:
            actual[0] = _with_ties_settled(actual[0], expected[0], *feed.values(), expected[1:])
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            if difference := _difference(*pair, case, is_random):
                return Verdict("wrong", f"output {index} {difference}", digest)
    return Verdict("lowered" if result.report.rewritten else "right", "", digest)


def _with_ties_settled(actual, expected, x, grid):
    """A value that lies midway between two steps, but for its last digit, may go to either."""
    if not grid or actual.shape != expected.shape:
        return actual
    steps = x.astype(np.float64) / grid[0]
    is_tie = np.abs(steps % 1 - 0.5) <= 2**-23 * np.abs(steps)
    return np.where(is_tie & (np.abs(np.int32(actual) - expected) == 1), expected, actual)


def _is_valid(case):
    """A few cases do not pass ONNX's own checker."""
    try:
        onnx.checker.check_model(case.model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def _draws(case):
    """Whether two runs may differ. A Dropout's do only in training, with a ratio above 0."""
    return "Dropout" not in case.operators or ("training" in case.name and "zero_ratio" not in case.name)


def _failed_guard(model, case, message):
    """onnxruntime decides whether one should fail. Where it lacks a kernel, the runtime's `message` does."""
    if not (guards := list(filter(None, (guard_text(node.name) for node in all_nodes(model))))):
        return None
    try:
        session = open_session(model.SerializeToString(), frugal_options())
    except RunFailed:
        return next((guard for guard in guards if guard in message), None)
    try:
        for feed, _ in case.calls:
            run_session(session, feed)
    except RunFailed as error:
        return failed_guard(str(error.__cause__))
    return None


def _difference(a, b, case, is_random):
    if isinstance(b, list):
        if not isinstance(a, list) or len(a) != len(b):
            return f"is no list of {len(b)}"
        differences = (_difference(x, y, case, is_random) for x, y in zip(a, b, strict=True))
        return next(filter(None, differences), None)
    if b is None or not isinstance(a, np.ndarray):
        return None if a is b else f"is {type(a).__name__} in place of {type(b).__name__}"
    if b.dtype.kind in "OU":
        a, b = a.astype(str).astype(object), b.astype(str).astype(object)
    if (a.shape, a.dtype) != (b.shape, np.float32 if is_exotic(b.dtype) else b.dtype):
        return f"is {a.dtype}{list(a.shape)} in place of {b.dtype}{list(b.shape)}"
    wrong = np.asarray(a != b if b.dtype.kind in "biuO" else ~_close(a, b, case))
    if is_random or not wrong.any():
        return None
    return f"has {a[wrong][:4]} in place of {b[wrong][:4]}, in {wrong.sum()} of {wrong.size} elements"


def _close(a, b, case):
    a, wide = a.astype(np.float64), b.astype(np.float64)
    scale = np.abs(wide[np.isfinite(wide)]).max(initial=0)
    if case.rtol is None:
        return np.isclose(a, wide, 0, case.atol * (scale or 1), equal_nan=True)
    least = max(case.atol, _LAST_PLACES.get(b.dtype.name, 2**-20) * scale)
    return np.isclose(a, wide, case.rtol, least, equal_nan=True)
