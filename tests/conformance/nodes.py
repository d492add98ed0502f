"""ONNX's node tests: as published, with sizes and other parameters as constants, and with dynamic axes."""

import numpy as np
import onnx
from onnx import numpy_helper

from graphfix.graph.read import nested_nodes

from .. import node_suite
from .corpus import Case

_PARAMETERS = {
    *("scales", "roi", "min", "max", "constant_value", "ratio", "training_mode", "values", "depth", "window"),
    *("iou_threshold", "score_threshold", "W", "w", "R", "B", "P", "slope", "scale", "Scale", "bias"),
    *("input_mean", "input_var", "sample_rate", "lower_edge_hertz", "upper_edge_hertz"),
}
"""The names of the inputs that are constants in real models, beside the integers after the first."""
_ELEMENTWISE = {"A", "B", "X", "Y", "data_0", "inputs", "updates", "target", "labels"}


def cases():
    for test in node_suite.cases():
        inputs, outputs = (node_suite.plain(list(values)) for values in test.data_sets[0])
        feed = {info.name: x for info, x in zip(test.model.graph.input, inputs, strict=True)}
        operators = frozenset(node.op_type for node in nested_nodes(test.model.graph.node))
        constant, rest = _with_constants(test.model, feed)
        forms = {"published": (test.model, feed), "constant": (constant, rest)}
        forms["dynamic"] = _with_dynamic_axes(constant), rest
        seen = set()
        for form, (model, given) in forms.items():
            if (encoded := model.SerializeToString()) not in seen:
                seen.add(encoded)
                name = test.name.removeprefix("test_")
                yield Case(name, form, operators, encoded, [(given, outputs)], test.rtol, test.atol)


def _with_constants(model, feed):
    model, feed = onnx.ModelProto.FromString(model.SerializeToString()), dict(feed)
    node = model.graph.node[0]
    formals = onnx.defs.get_schema(node.op_type, model.opset_import[0].version).inputs
    for name, formal in zip(node.input[1:], formals[1:], strict=False):
        if isinstance(x := feed.get(name), np.ndarray) and _is_parameter(formal, x, len(node.input)):
            model.graph.input.remove(next(info for info in model.graph.input if info.name == name))
            model.graph.initializer.append(numpy_helper.from_array(feed.pop(name), name))
    return model, feed


def _is_parameter(formal, x, count):
    if formal.name in _ELEMENTWISE and count == 2:
        return False
    is_size = x.dtype.kind == "i" and x.itemsize >= 4 and formal.name not in _ELEMENTWISE
    return is_size or formal.name in _PARAMETERS or formal.name.endswith(("_scale", "_zero_point"))


def _with_dynamic_axes(model):
    """The first axis and, of an image, those after the channels."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    first, axes = model.graph.input[:1], False
    shapes = [[dim.dim_value for dim in x.type.tensor_type.shape.dim] for x in first]
    for info in model.graph.input:
        dims = info.type.tensor_type.shape.dim
        is_shape = info.type.tensor_type.elem_type == onnx.TensorProto.INT64 and len(dims) == 1
        if not is_shape and [dim.dim_value for dim in dims] in shapes:
            for index, dim in enumerate(dims):
                if index == 0 or (index > 1 and len(dims) > 2):
                    dim.dim_param, axes = f"n{index}", True
    for info in model.graph.output if axes else ():
        for dim in info.type.tensor_type.shape.dim:
            dim.Clear()
    return model
