"""What became of a case. Run as a program, this is the worker that judges one case after another."""

import faulthandler
import os
import pickle
import resource
import signal
import sys
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

import onnx

import graphfix
from graphfix.graph.read import bodies_of, nested_nodes
from graphfix.standard.additions import ADDITIONS

MEMORY = 3 * 2**30
"""Of address space."""

GOOD = ("valid", "unsimplified", "informal", "kept", "refused", "rejected")
"""A model, one that is valid only unsimplified, one that keeps its input's fault of form, one with nodes left
as asked, an `UnresolvedError`, and any other deliberate `GraphFixError`."""


class Outcome(NamedTuple):
    kind: str
    """One of `GOOD`, or a finding: invalid, bug, memory, hang or crash."""
    place: str = ""
    """The same for findings of one cause."""
    detail: str = ""


def judge(model, options):
    try:
        with warnings.catch_warnings(action="ignore"):
            result = graphfix.convert(onnx.ModelProto.FromString(model), **options)
    except Exception as error:
        return _judge_error(error)
    if any("bad_alloc" in warning for warning in result.report.warnings):
        return Outcome("memory", "in onnxruntime", "\n".join(result.report.warnings))
    if result.report.problems:
        return Outcome("kept")
    try:
        onnx.checker.check_model(_checkable(result.model), full_check=True)
    except Exception as error:
        named = any("runtimes do not" in item for item in result.report.not_checked)
        if named and _is_informal(onnx.ModelProto.FromString(model), str(error)):
            return Outcome("informal")
        return Outcome("invalid", str(error)[:40], str(error))
    fell_back = any("would then fail a check" in warning for warning in result.report.warnings)
    return Outcome("unsimplified" if fell_back else "valid", "", "\n".join(result.report.warnings))


def _checkable(model):
    """The checker knows nothing of what onnxruntime adds to the default domain, but passes another domain."""
    bodies = [model.graph.node, *(function.node for function in model.functions)]
    for node in (node for body in bodies for node in nested_nodes(body)):
        if not node.domain and node.op_type in ADDITIONS:
            node.domain = "added"
    for owner in (model, *model.functions):
        owner.opset_import.add(domain="added", version=1)
    return model


def _is_informal(model, why_illegal):
    """Whether the input has a fault that runtimes overlook."""
    graph = model.graph
    bodies = [body for node in nested_nodes(graph.node) for body in bodies_of(node)]
    infos = [info for g in (graph, *bodies) for info in (*g.input, *g.output, *g.value_info)]
    negative = any(dim.dim_value < 0 for info in infos for dim in info.type.tensor_type.shape.dim)
    unranked = not all(info.type.tensor_type.HasField("shape") for info in (*graph.input, *graph.output))
    return negative or (unranked and "is required" in why_illegal) or _is_too_old(model)


def _is_too_old(model):
    default = [entry for entry in model.opset_import if not entry.domain]
    return model.ir_version < onnx.helper.find_min_ir_version_for(default, ignore_unknown=True)


def _judge_error(error):
    """graphfix turns its own bugs into a `GraphFixError` too, but that names no cause."""
    message = str(error)
    if isinstance(error.__cause__, MemoryError) or "MemoryError" in message or "bad_alloc" in message:
        kind = "memory"
    elif isinstance(error, graphfix.RuleError) or "graphfix could not process" in message:
        kind = "bug"
    elif isinstance(error, graphfix.GraphFixError):
        return Outcome("refused" if isinstance(error, graphfix.UnresolvedError) else "rejected", "", message)
    else:
        kind = "bug"
    if isinstance(error, graphfix.RuleError):
        reasons = (problem.reason for problem in error.report.problems if problem.kind == "failed")
        return Outcome(kind, next(reasons, message).split(": ")[0], message)
    cause = error.__cause__ or error
    frames = [
        frame for frame in traceback.extract_tb(cause.__traceback__) if "-packages" not in frame.filename
    ]
    place = f"{type(cause).__name__} at {Path(frames[-1].filename).name}:{frames[-1].lineno}"
    return Outcome(kind, place, "".join(traceback.format_exception(cause, limit=-8)))


def serve():
    """A case that runs out of processor time ends the process, like a crash, with its stack on stderr."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Native code may print.
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGPROF, all_threads=False, chain=True)
    while sys.stdin.buffer.peek(1):
        model, options, seconds = pickle.load(sys.stdin.buffer)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        outcome = judge(model, options)
        signal.setitimer(signal.ITIMER_PROF, 0)
        pickle.dump(tuple(outcome), answers)
        answers.flush()


if __name__ == "__main__":
    serve()
