"""Random operands, and running onnxruntime's kernel on them."""

import numpy as np
import onnx
from onnx import helper

from graphfix.testing import check_rule

from ....support import session

RANDOM = np.random.default_rng(0)
OPSETS = (11, 23)
OTHER_OPSETS = (10, 13, 17, 21, 24, 25, 28)


def floats(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def int32(*values):
    return np.array(values, np.int32)


def halves(example):
    return [x.astype(np.float16) if x is not None and x.dtype == np.float32 else x for x in example]


def angles(positions, pairs):
    angle = floats(positions, pairs) * 3
    return np.cos(angle), np.sin(angle)


def feed_of(inputs):
    return {f"x{i}": np.array(x, order="C") for i, x in enumerate(inputs) if x is not None}


def node_model(operator, inputs, outputs, attributes):
    """One node of `com.microsoft`. The fourth output, if any, is float32."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    results = [onnx.ValueInfoProto(name=f"y{i}") for i in range(outputs)]
    results[3:] = [helper.make_tensor_value_info(y.name, onnx.TensorProto.FLOAT, None) for y in results[3:]]
    node = helper.make_node(operator, names, [y.name for y in results], domain="com.microsoft", **attributes)
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed_of(inputs).items()
    ]
    imports = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "kernel", declared, results)
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


def kernel(operator, *inputs, outputs=1, **attributes):
    return session(node_model(operator, inputs, outputs, attributes)).run(None, feed_of(inputs))


def compare(operator, *examples, outputs=1, opsets=OPSETS, options=None, **attributes):
    """`check_rule` against the kernel. `options` are those of `check_rule`."""
    options = {
        "reference": lambda *inputs, **named: kernel(operator, *inputs, outputs=outputs, **named),
        **(options or {}),
    }
    name = f"com.microsoft::{operator}"
    return check_rule(name, *examples, attributes=attributes, outputs=outputs, opsets=opsets, **options)


def kinds(model):
    return {node.op_type for node in model.graph.node}
