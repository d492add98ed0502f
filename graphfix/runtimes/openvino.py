"""OpenVINO on the CPU."""

import sys
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

from .protocol import ModelFile, Run


@cache
def _openvino() -> Any:
    # Importing its converter reports usage over the network. It does without a module that is None.
    sys.modules.update(dict.fromkeys(["openvino.tools.ovc", "openvino_telemetry"]))  # type: ignore[arg-type]
    import openvino

    return openvino


@cache
def _core() -> Any:
    return _openvino().Core()


def version() -> str:
    return str(_openvino().__version__).partition("-")[0]


def load(model: ModelFile) -> Run:
    # Left alone, it computes in 16 bits on the processors that can, and rounds operands of quantised weights.
    options = {
        "INFERENCE_PRECISION_HINT": "f32",
        "EXECUTION_MODE_HINT": "ACCURACY",
        "INFERENCE_NUM_THREADS": model.threads,
    }
    compiled = _core().compile_model(_core().read_model(model.path), "CPU", options)
    request = compiled.create_infer_request()
    # It drops an input that nothing reads, and may rename one that is also an output.
    is_complete = len(compiled.inputs) == len(model.inputs)
    known = {name: port for port in compiled.inputs for name in port.names}
    ports = dict(zip(model.inputs, compiled.inputs, strict=True)) if is_complete else known

    def run(feed: Mapping[str, Any]) -> list[Any]:
        # On one thread `infer` swallows every error, and leaves the outputs as they were.
        request.start_async({ports[name]: _tensor(x) for name, x in feed.items() if name in ports})
        request.wait()
        return list(map(_array, request.output_tensors))

    return run


def _tensor(x: Any) -> Any:
    if getattr(x, "dtype", None) == bfloat16:
        return _openvino().Tensor(x.view(np.float16), list(x.shape), _openvino().Type.bf16)
    return x.astype(str) if getattr(x, "dtype", None) == np.object_ else x


def _array(tensor: Any) -> Any:
    if tensor.element_type == _openvino().Type.string:
        return tensor.str_data
    return tensor.data.view(bfloat16) if tensor.element_type == _openvino().Type.bf16 else tensor.data
