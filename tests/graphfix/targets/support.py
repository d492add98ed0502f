"""A user's profile, and what a written model holds, as ONNX's own inference sees it."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from graphfix.graph.read import nested_nodes


def profile(folder, text):
    (path := folder / "npu.toml").write_text(f"opsets = [11, 23]\n{text}")
    return path


def parse(text, opset=17):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {text}')


def run(model, **feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def assert_same(model, original, rtol=0, **feed):
    for actual, expected in zip(run(model, **feed), run(original, **feed), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if rtol:
            np.testing.assert_allclose(actual, expected, rtol, rtol * abs(expected).max(initial=0))
        else:
            np.testing.assert_array_equal(actual, expected)


def tensors(model):
    """The element type and the rank of each tensor, in subgraphs too. An unknown rank is None."""
    graph, found = onnx.shape_inference.infer_shapes(model, data_prop=True).graph, {}
    inner = (a.g for node in nested_nodes(graph.node) for a in node.attribute if a.HasField("g"))
    for part in (graph, *inner):
        for info in (*part.input, *part.value_info, *part.output):
            kind = info.type.tensor_type
            found[info.name] = kind.elem_type, len(kind.shape.dim) if kind.HasField("shape") else None
        found |= {x.name: (x.data_type, len(x.dims)) for x in part.initializer}
    return found


def greatest_rank(model):
    return max(rank or 0 for _, rank in tensors(model).values())


def computing_in(model, dtype):
    """The operators that read or give this type where ONNX would let them have another."""
    types, found = tensors(model), set()
    for node in nested_nodes(model.graph.node):
        schema = onnx.defs.get_schema(node.op_type, model.opset_import[0].version)
        for names, formals in ((node.input, schema.inputs), (node.output, schema.outputs)):
            for index, name in enumerate(names):
                is_free = len(formals[min(index, len(formals) - 1)].types) > 1
                if is_free and types.get(name, [0])[0] == dtype:
                    found.add(node.op_type)
    return found - {"Cast"}
