"""Running a model in onnxruntime as its user will."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeAlias

import onnxruntime

from ..graph.data import Array
from ..stages.validate import runtime_message

Runner: TypeAlias = Callable[[Mapping[str, Array]], dict[str, Array]]


class RunFailed(Exception):
    """onnxruntime's errors share no base class."""


def runner(model: Path | bytes) -> Runner:
    options, quiet = onnxruntime.SessionOptions(), onnxruntime.RunOptions()
    options.log_severity_level = quiet.log_severity_level = 4
    options.enable_cpu_mem_arena = False
    try:
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    except Exception as error:
        raise RunFailed(runtime_message(error)) from error
    names = [output.name for output in session.get_outputs()]

    def run(feed: Mapping[str, Array]) -> dict[str, Array]:
        try:
            return dict(zip(names, session.run(None, dict(feed), quiet), strict=True))
        except Exception as error:
            raise RunFailed(runtime_message(error)) from error

    return run
