"""MNN: its converter with default options, and then its Module API on the CPU.

`MNN.tools` is never imported, since it reports usage over the network. The native converter does not.
"""

import contextlib
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import _tools
import MNN
import numpy as np

from .protocol import ModelFile, Run

_WINOGRAD_MEMORY_LEVEL = 3
_BYTES = {"uint8": MNN.expr.uint8}


def version() -> str:
    return str(MNN.version())


def load(model: ModelFile) -> Run:
    source = str(Path(model.path).absolute())
    # The converter leaves a file in the working folder.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        _tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", source, "--MNNModel", "model.mnn"])
        if not Path("model.mnn").exists():
            raise RuntimeError("its converter refuses the model")
        manager = MNN.nn.create_runtime_manager(({"backend": 0, "numThread": model.threads or 1},))
        manager.set_hint(_WINOGRAD_MEMORY_LEVEL, 0)  # Its larger tiles cost a convolution digits.
        net = MNN.nn.load_module_from_file("model.mnn", model.inputs, model.outputs, runtime_manager=manager)

    def run(feed: Mapping[str, Any]) -> list[Any]:
        outputs = net.forward([_variable(feed[name]) for name in model.inputs])
        if len(outputs) != len(model.outputs):
            raise RuntimeError("the run gives no outputs")
        return list(map(_array, outputs, model.output_types))

    return run


def _variable(array: Any) -> Any:
    """MNN holds every float as float32, and every integer but uint8 as int32."""
    is_float = array.dtype.kind not in "biu"
    kind = MNN.expr.float if is_float else _BYTES.get(array.dtype.name, MNN.expr.int)
    held = np.array(
        array, np.float32 if is_float else array.dtype if array.dtype.name in _BYTES else np.int32
    )
    if not is_float and not np.array_equal(held, array):
        raise OverflowError("an input does not fit in int32")
    return MNN.expr.const(held, list(array.shape), MNN.expr.NCHW, kind)


def _array(variable: Any, dtype: str) -> Any:
    if variable.data_format == MNN.expr.NC4HW4:
        variable = MNN.expr.convert(variable, MNN.expr.NCHW)
    if 0 in variable.shape:
        return np.zeros(variable.shape, dtype)
    return np.array(variable.read()).reshape(variable.shape).astype(dtype)
