"""Opening and running a model in onnxruntime."""

import ctypes
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype, tensor_dtype_to_np_dtype
from onnxruntime import (
    ExecutionOrder,
    GraphOptimizationLevel,
    InferenceSession,
    OrtValue,
    RunOptions,
    SessionOptions,
)

_FATAL_ONLY = 4
_BFLOAT16 = "tensor(bfloat16)"
"""onnxruntime takes and gives it only as raw memory."""


class RunFailed(Exception):
    """onnxruntime's errors share no base class. Its own is the cause of this one."""


def session_options(threads: int = 0, literal: bool = False) -> SessionOptions:
    """As a user's would be. A `literal` session runs the nodes as they are, in the file's order."""
    options = SessionOptions()
    options.log_severity_level, options.enable_cpu_mem_arena = _FATAL_ONLY, False
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # PyTorch runs in between.
    # Else a MatMul behind a DequantizeLinear becomes a kernel that rounds its other operand to int8.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    if literal:
        options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
        options.execution_order = ExecutionOrder.PRIORITY_BASED
    return options


def frugal_options() -> SessionOptions:
    """With its optimiser on, onnxruntime would fold constants itself, without a size limit."""
    options = session_options(threads=1)
    options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_reuse = False
    options.add_session_config_entry("session.disable_prepacking", "1")
    return options


def open_session(model: Path | bytes, options: SessionOptions) -> InferenceSession:
    try:
        return InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:
        raise RunFailed(runtime_message(error)) from error


def run_session(session: InferenceSession, feed: Mapping[str, Any]) -> dict[str, Any]:
    quiet, names = RunOptions(), [output.name for output in session.get_outputs()]
    quiet.log_severity_level = _FATAL_ONLY
    try:
        return dict(zip(names, outputs_of(session, feed, quiet), strict=True))
    except Exception as error:
        raise RunFailed(runtime_message(error)) from error


def outputs_of(session: InferenceSession, feed: Mapping[str, Any], options: RunOptions | None = None) -> Any:
    """`session.run`, for bfloat16 too."""
    if all(x.type != _BFLOAT16 for x in (*session.get_inputs(), *session.get_outputs())):
        return session.run(None, dict(feed), options)
    values = {name: _ort_value(x) for name, x in feed.items()}
    return list(map(_array, session.run_with_ort_values(None, values, options)))


def _ort_value(x: Any) -> OrtValue:
    return OrtValue.ortvalue_from_numpy_with_onnx_type(
        np.asarray(x, order="C"), np_dtype_to_tensor_dtype(x.dtype)
    )


def _array(value: OrtValue) -> Any:
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(data, tensor_dtype_to_np_dtype(value.element_type())).reshape(value.shape())


def runtime_message(error: Exception) -> str:
    text = " ".join(re.sub(r"Load model from .*? failed:", "", str(error), count=1).split())
    return re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)[:600]
