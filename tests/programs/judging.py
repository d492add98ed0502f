"""Exports a case's program, and compares it with eager on each of its inputs."""

import re
import traceback
import warnings
from collections import Counter
from contextlib import redirect_stderr
from io import StringIO
from typing import NamedTuple

import numpy as np
import onnxruntime
import torch

import graphfix
from graphfix.standard.guards import failed_guard

from .source import DefinedWrites, Undefined, refusing_deprecated

GOOD = ("right", "guarded", "fails when empty", "fails", "refused", "not captured")
"""From best to worst. The first four are right wherever they run; the last is torch.export's own error."""
FINDINGS = ("WRONG", "crash")

_QUIET = onnxruntime.RunOptions()
_QUIET.log_severity_level = 4


class Outcome(NamedTuple):
    kind: str
    why: str = ""
    """The same for all cases with that cause."""
    detail: str = ""
    runs: Counter = Counter()  # noqa: RUF012


class _Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def judge(case, capture="function", **options):
    """The worst outcome on any input."""
    function, example = case.function(), _copies(case.feeds[0])
    with warnings.catch_warnings(action="ignore"):
        if capture == "function":
            source = function, example
            options["dynamic_axes"] = {name: dict(enumerate(axes)) for name, axes in case.axes.items()}
        else:
            try:
                source = (_program(function, example, capture),)
            except Exception as error:
                return Outcome("not captured", type(error).__name__, str(error))
        try:
            model = graphfix.export(*source, opset=case.opset, **{"verify": False} | options)
            session = _session(model, optimised=True)
        except graphfix.GraphFixError as error:
            kind = "crash" if re.search(r"\bbug\b", str(error)) else "refused"
            return Outcome(kind, _cause(str(error)), str(error))
        except Exception as error:
            return Outcome("crash", type(error).__name__, traceback.format_exc())
        outcomes = [_compare(session, function, feed) for feed in case.feeds]
        for index, outcome in enumerate(outcomes):
            is_failure = outcome.kind.startswith("fails")
            if is_failure and _compare(_session(model, False), function, case.feeds[index]).kind == "right":
                outcomes[index] = outcome._replace(why=f"{outcome.why}, only under onnxruntime's optimiser")
    order = [*GOOD, *FINDINGS]
    worst = max((x for x in outcomes if x.kind in order), key=lambda x: order.index(x.kind), default=None)
    return (worst or Outcome("right"))._replace(runs=Counter(x.kind for x in outcomes))


def _program(function, example, capture):
    shapes = tuple([torch.export.Dim.AUTO] * x.ndim for x in example)
    with redirect_stderr(StringIO()):  # On failure it prints the graph so far.
        program = torch.export.export(_Module(function), example, dynamic_shapes=(shapes,))
    return program.run_decompositions() if capture == "core" else program


def _compare(session, function, feed):
    at, failure = f"at {[list(x.shape) for x in feed.values()]}", None
    arrays = {given.name: x.numpy() for given, x in zip(session.get_inputs(), feed.values(), strict=True)}
    try:
        actual = session.run(None, arrays, _QUIET)
    except Exception as error:  # onnxruntime's errors share no base class.
        failure = str(error)
    try:
        with refusing_deprecated():
            expected = [x.numpy() for x in function(*_copies(feed))]
    except Exception:
        return Outcome("eager raises, and so does the model" if failure else "eager alone raises")
    if not failure and all(map(_agree, actual, expected)) and len(actual) >= len(expected):
        return Outcome("right")
    try:
        with DefinedWrites():
            function(*_copies(feed))
    except Undefined:
        return Outcome("undefined in eager")
    if failure and (guard := failed_guard(failure)):
        return Outcome(
            "guarded", _cause(re.split(r" \((?=[a-z`]+ [a-z`]|program)", guard)[-1]), f"{at}: {guard}"
        )
    if failure and "invalid dimensions for input" in failure:
        return Outcome("guarded", "torch.export has made an axis static", f"{at}: {failure}")
    if failure:
        kind = "fails when empty" if any(0 in x.shape for x in feed.values()) else "fails"
        operator = re.search(r"running (\w+) node", failure)
        return Outcome(kind, operator[1] if operator else _cause(failure), f"{at}: {failure}")
    index = [*map(_agree, actual, expected), False].index(False)
    return Outcome("WRONG", "", f"result {index} {at}: {actual[index:][:1]} in place of {expected[index]!r}")


def _agree(actual, expected):
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind == "f":
        return np.allclose(actual, expected, 1e-5, 1e-6, equal_nan=True)
    return np.array_equal(actual, expected)


def _cause(message):
    """Without the names and numbers of one case."""
    text = " ".join(message.split()).rpartition("nothing was written ")[2] or message
    return re.sub(r"program_\d+\.py:\d+: |,? (first )?at /\S*|\([\w ,]*\[.*?\]\)| x\d+|-?\d+|\)$", "", text)[
        :150
    ]


def _copies(feed):
    return tuple(x.clone() for x in feed.values())


def _session(model, optimised):
    options = onnxruntime.SessionOptions()
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
