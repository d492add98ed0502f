"""Random quantised operands, and small models of them."""

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

import graphfix
from graphfix.graph.read import nested_nodes

RANDOM = np.random.default_rng(0)


def reseed():
    RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state


def floats(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def integers(dtype, *shape):
    bounds = ml_dtypes.iinfo(dtype)
    return np.asarray(RANDOM.integers(bounds.min, bounds.max + 1, shape)).astype(dtype)


def weights(dtype, *shape):
    """An int8 has 7 bits here. On AVX2, onnxruntime adds two products with a whole byte in 16 bits."""
    return integers(dtype, *shape) // np.array(2 if dtype == np.int8 else 1, dtype)


def scales(*shape, around=0.02, dtype=np.float32):
    return np.asarray(RANDOM.uniform(around / 2, around * 2, shape)).astype(dtype)


def model_of(nodes, inputs, outputs, constants, opset, ir_version=10):
    """`inputs` and `outputs` give each name its type and shape, and `constants` its array."""
    ports = (
        [helper.make_tensor_value_info(name, _code(dtype), shape) for name, (dtype, shape) in side.items()]
        for side in (inputs, outputs)
    )
    tensors = [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()]
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "model", *ports, tensors)
    return helper.make_model(graph, opset_imports=imports, ir_version=ir_version)


def vendor_node(operator, inputs, output, **attributes):
    return helper.make_node(operator, inputs, [output], domain="com.microsoft", **attributes)


def standardised(model, lower=(), **options):
    """Only standard nodes remain, the file grows by under a third, and a second pass changes nothing."""
    options["lower"] = ["com.microsoft", *lower]
    fixed = graphfix.fix(model, **options)
    onnx.checker.check_model(fixed)
    assert not any(node.domain or node.op_type in lower for node in nested_nodes(fixed.graph.node))
    assert fixed.ByteSize() < model.ByteSize() * 4 / 3
    assert graphfix.fix(fixed, **options).SerializeToString() == fixed.SerializeToString()
    return fixed


def _code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
