"""Opening and running a model in onnxruntime."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnxruntime

from ..graph.data import Array
from ..passes.validate.checks import runtime_message
from ..standard.guards import failed_guard


class RunFailed(Exception):
    """onnxruntime's errors share no base class."""


class OutsideDomain(RunFailed):
    """The run failed at a guard. The message is its text."""


def open_session(model: Path | bytes, literal: bool = False, threads: int = 0) -> Any:
    """As a user would. A `literal` one runs the nodes as they are, in the file's order."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.enable_cpu_mem_arena = 4, False
    options.intra_op_num_threads = threads
    if literal:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    try:
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:
        raise RunFailed(runtime_message(error)) from error


def run_session(session: Any, feed: Mapping[str, Array]) -> dict[str, Array]:
    quiet, names = onnxruntime.RunOptions(), [output.name for output in session.get_outputs()]
    quiet.log_severity_level = 4
    try:
        return dict(zip(names, session.run(None, dict(feed), quiet), strict=True))
    except Exception as error:
        if text := failed_guard(str(error)):
            raise OutsideDomain(text) from error
        raise RunFailed(runtime_message(error)) from error
