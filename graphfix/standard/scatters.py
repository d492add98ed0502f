"""When a ScatterND may write to one place twice."""

import numpy as np
from onnx import TensorProto

from ..graph.abstract import AbstractValue
from ..graph.ir import Call

_RACING = ("add", "mul", "min", "max")


def loses_updates(call: Call) -> bool:
    """onnxruntime shares the updates out among threads, which then race. Its ScatterElements does not."""
    if call.op != "ScatterND" or call.attribute("reduction") not in _RACING:
        return False
    if call.inputs[1].aval.dtype == TensorProto.INT32:  # It has no kernel for those.
        return False
    return not has_distinct_points(call.inputs[0].aval, call.inputs[1].aval)


def has_distinct_points(data: AbstractValue, indices: AbstractValue) -> bool:
    if not indices.shape or all(size == 1 for size in indices.shape[:-1]) or 0 in indices.shape[:-1]:
        return bool(indices.shape)
    if indices.data is None or indices.shape[-1] == 0:
        return False
    points = indices.data.array().reshape(-1, indices.data.shape[-1]).copy()
    for axis, column in enumerate(points.T):
        if (column < 0).any() and (column >= 0).any():
            if not isinstance(length := dict(enumerate(data.shape or ())).get(axis), int):
                return False
            column[column < 0] += length
    return len(np.unique(points, axis=0)) == len(points)
