"""ONNX's published node tests of the standard operators that have a rule."""

import importlib
import importlib.resources
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case import node as node_tests

LOWERED = [
    *("DFT", "STFT", "HannWindow", "HammingWindow", "BlackmanWindow", "Col2Im", "GridSample", "AffineGrid"),
    *("DeformConv", "MaxUnpool", "Einsum", "Trilu", "LayerNormalization", "GroupNormalization"),
    *("RMSNormalization", "Gelu", "Mish", "HardSwish", "Attention", "RotaryEmbedding"),
]
DATA = {"Attention": 7, "RotaryEmbedding": 4, "MaxUnpool": 2, "Trilu": 2, "Einsum": 9}
"""How many leading inputs stay inputs although they are integers. The others are axes and sizes."""


@cache
def published(operator):
    """ONNX makes an operator's tests when their module is imported."""
    folder = importlib.resources.files(node_tests)
    for file in folder.iterdir():
        if file.name.replace("_", "") == f"{operator.lower()}.py":
            importlib.import_module(f"{node_tests.__name__}.{file.name.removesuffix('.py')}")
    return [
        case
        for case in node_tests._NodeTestCases
        if [node.op_type for node in case.model.graph.node] == [operator]
    ]


def with_constant_sizes(case, operator):
    model, (inputs, _) = onnx.ModelProto.FromString(case.model.SerializeToString()), case.data_sets[0]
    feed, data = [], model.graph.node[0].input[: DATA.get(operator, 0)]
    for info, x in zip(case.model.graph.input, inputs, strict=True):
        x = numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
        if x.dtype.kind == "i" and info.name not in data:
            model.graph.input.remove(info)
            model.graph.initializer.append(numpy_helper.from_array(x, info.name))
        else:
            feed.append(x)
    return model, feed
