"""ONNX's node tests: as published, with sizes and other parameters as constants, and with dynamic axes."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from graphfix.graph.read import nested_nodes

from .. import node_suite
from .corpus import Case, is_exotic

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
        published, constant = _in_plain_types(test.model), _in_plain_types(constant)
        forms = {"published": (published, feed), "constant": (constant, rest)}
        forms["dynamic"] = with_dynamic_axes(constant), rest
        seen = set()
        for form, (model, given) in forms.items():
            if (encoded := model.SerializeToString()) not in seen:
                seen.add(encoded)
                name = test.name.removeprefix("test_")
                call = {key: _plain(x) for key, x in given.items()}, outputs
                yield Case(name, form, operators, encoded, [call], test.rtol, test.atol)


def _plain(x):
    return x.astype(np.float32) if isinstance(x, np.ndarray) and is_exotic(x.dtype) else x


def _in_plain_types(model):
    """With a Cast from or to float32 at each input and output of an exotic type."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    graph = model.graph
    for info in (*graph.input, *graph.output):
        if (code := info.type.tensor_type.elem_type) and is_exotic(helper.tensor_dtype_to_np_dtype(code)):
            name, inner = info.name, f"{info.name}_exotic"
            for names in (names for node in graph.node for names in (node.input, node.output)):
                names[:] = [inner if x == name else x for x in names]
            if info in graph.input:
                keeps_infinity = {"saturate": 0} if code == TensorProto.FLOAT8E5M2 else {}
                graph.node.insert(0, helper.make_node("Cast", [name], [inner], to=code, **keeps_infinity))
            else:
                graph.node.append(helper.make_node("Cast", [inner], [name], to=TensorProto.FLOAT))
            info.type.tensor_type.elem_type = TensorProto.FLOAT
    return model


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
    if formal.name == "axes" and x.dtype == np.int32:  # ONNX's own checker fails on such a constant.
        return False
    is_size = x.dtype.kind == "i" and x.itemsize >= 4 and formal.name not in _ELEMENTWISE
    return is_size or formal.name in _PARAMETERS or formal.name.endswith(("_scale", "_zero_point"))


def with_dynamic_axes(model):
    """The first axis and, of an image, those after the channels."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    first, axes = model.graph.input[:1], False
    shapes = [[dim.dim_value for dim in x.type.tensor_type.shape.dim] for x in first]
    for info in model.graph.input:
        dims = info.type.tensor_type.shape.dim
        is_shape = info.type.tensor_type.elem_type == TensorProto.INT64 and len(dims) == 1
        if not is_shape and [dim.dim_value for dim in dims] in shapes:
            for index, dim in enumerate(dims):
                if index == 0 or (index > 1 and len(dims) > 2):
                    dim.dim_param, axes = f"n{index}", True
    for info in (*model.graph.output, *model.graph.value_info) if axes else ():
        for dim in info.type.tensor_type.shape.dim:
            dim.Clear()
    return model
