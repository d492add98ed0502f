"""What passes between graphfix and a worker: lines of JSON, which node and a browser can read too.

{"version": true}         ->  {"version": "1.2"}
{"load": ModelFile}       ->  {}
{"run": {name: value}}    ->  {"outputs": [value]}
any of these              ->  {"error": "..."}
"""

import base64
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes  # noqa: F401  # It teaches NumPy the names of ONNX's other types.
import numpy as np

Run: TypeAlias = Callable[[Mapping[str, Any]], Sequence[Any]]
"""From the inputs by name to the outputs in the model's order."""


class ModelFile(NamedTuple):
    path: str
    inputs: list[str]
    """Their names, without those that have a default."""
    outputs: list[str]
    output_types: list[str]
    """By NumPy's names, and empty for what is no tensor."""
    threads: int
    """0 leaves their number to the runtime."""


def encode(value: Any) -> Any:
    """Of an array, a list or map of them, or None."""
    if value is None or isinstance(value, list):
        return value and list(map(encode, value))
    if isinstance(value, dict):
        return {"items": [(key, encode(item)) for key, item in value.items()]}
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        texts = [x.decode() if isinstance(x, bytes) else str(x) for x in array.flat]
        return {"type": "string", "dims": array.shape, "data": texts}
    return {"type": array.dtype.name, "dims": array.shape, "data": base64.b64encode(array.tobytes()).decode()}


def decode(value: Any) -> Any:
    if value is None or isinstance(value, list):
        return value and list(map(decode, value))
    if "items" in value:
        return {key: decode(item) for key, item in value["items"]}
    if value["type"] == "string":
        return np.array(value["data"], object).reshape(value["dims"])
    return np.frombuffer(bytearray(base64.b64decode(value["data"])), value["type"]).reshape(value["dims"])
