"""tract. It plans a model for given input sizes, so a dynamic one is planned once for each."""

import os
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import tract

from .protocol import ModelFile, Run

os.environ["RUST_BACKTRACE"] = "0"  # Else every message carries one.


def version() -> str:
    return str(tract.version())


def load(model: ModelFile) -> Run:
    @lru_cache(maxsize=1)
    def plan(*facts: str) -> Any:
        source = tract.onnx().load(model.path)
        for index, fact in enumerate(facts):
            source.set_input_fact(index, fact)
        for index in range(source.output_count()):
            source.set_output_fact(index, None)  # Their axes' names would not agree with the sizes.
        return source.into_model().into_runnable()

    def run(feed: Mapping[str, Any]) -> list[Any]:
        inputs = [feed[name] for name in model.inputs]
        outputs = plan(*map(_fact, inputs)).run(inputs)
        return list(map(_array, outputs, model.output_types))

    return run


def _fact(array: Any) -> str:
    kind = "bool" if array.dtype == bool else f"{array.dtype.kind}{array.itemsize * 8}"
    return ",".join([*map(str, array.shape), kind])


def _array(tensor: Any, dtype: str) -> Any:
    """An int64 that tract has cast, or has read from a shape, is of a symbolic type of its own."""
    return (tensor.convert_to(tract.tensor.DatumType.I64) if dtype == "int64" else tensor).to_numpy()
