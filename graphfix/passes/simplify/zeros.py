"""Dropping `+ 0`. It turns -0.0 into 0.0, so it may go only where nothing can tell the two apart."""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from ...engine.parts import fill_of
from ...graph.data import Array
from ...graph.ir import Call, Graph, Node, Value

_BLIND = {"Abs", "Cos", "Cosh", "Exp", "IsInf", "IsNaN", "Log", "NonZero", "Shape", "Sigmoid", "Size"}
_BLIND |= {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_BLIND |= {"ArgMax", "ArgMin", "Hardmax", "LogSoftmax", "Softmax"}
"""Operators that give the same result for both zeros."""
_CARRIERS = {"Add", "Sub", "Mul", "Neg", "Sum", "Mean", "Max", "Min", "Clip", "Where", "Sqrt", "Sin", "Erf"}
_CARRIERS |= {"Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "PRelu", "Relu", "Tanh"}
_CARRIERS |= {"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul", "Resize", "AveragePool", "MaxPool"}
_CARRIERS |= {"GlobalAveragePool", "GlobalMaxPool", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"}
_CARRIERS |= {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Pad"}
_CARRIERS |= {"Concat", "Split", "Slice", "Gather", "GatherElements", "GatherND", "DepthToSpace"}
"""Operators whose results differ at most in the sign of a zero."""
_BIASED = ("BatchNormalization", "InstanceNormalization", "LayerNormalization")
_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
_INTEGERS = (TensorProto.BOOL, TensorProto.UINT8, TensorProto.INT8, TensorProto.INT32, TensorProto.INT64)


class _IdleSum(NamedTuple):
    """`x + 0` or `x - 0`."""

    x: Value
    is_neutral: bool
    """It keeps -0.0 too: the zero is an integer, or it is `+ -0.0` or `- 0.0`."""


def drop_zero_terms(root: Graph) -> int:
    """Make an `Identity` of each such sum, and count them.

    It is no pattern, since a sum that is dropped for one reader might then be merged with another's.
    """
    nodes = root.all_nodes()  # Backwards, each comes after its readers: a subgraph follows its parent.
    terms = {node: term for node in nodes if (term := _idle_sum(node))}
    if not terms:
        return 0
    signed, dropped = {value for graph in root.graphs() for value in graph.outputs}, 0
    for node in reversed(nodes):
        shows = not signed.isdisjoint(node.results)
        if (term := terms.get(node)) and (term.is_neutral or not shows):
            node.call, node.operator = Call("Identity", node.call.opset, [term.x]), "Identity"
            dropped += 1
        signed.update(_signed_operands(node, shows))
    return dropped


def _idle_sum(node: Node) -> _IdleSum | None:
    """None also if the zero broadcasts the other term."""
    if node.operator not in ("Add", "Sub") or len(inputs := node.call.inputs) != 2:
        return None
    for x, zero in (inputs, inputs[::-1]) if node.operator == "Add" else (inputs,):
        if (fill := fill_of(zero)) and fill.is_all(0) and x.aval.dtype in (0, fill.dtype):
            shape = x.aval.shape
            if zero.aval.shape == () or (shape is not None and shape == node.results[0].aval.shape):
                zeros = fill.array()
                is_integer = zeros.dtype.kind in "iu"
                negative = np.signbit(zeros.astype(np.float32))
                return _IdleSum(x, is_integer or bool((negative == (node.operator == "Add")).all()))
    return None


def _signed_operands(node: Node, shows: bool) -> list[Value]:
    """Those in which the sign of a zero matters. `shows` is whether it does in the node's results."""
    op, inputs = node.operator, list(node.call.inputs)
    dtype = node.results[0].aval.dtype if node.results else TensorProto.UNDEFINED
    if op in _BLIND or (op == "Cast" and dtype in _INTEGERS) or (op == "Add" and any(map(_erases, inputs))):
        return []
    if op in _BIASED and len(inputs) > 2 and node.call.arity == 1 and _erases(inputs[2]):
        return inputs[1:]
    if op == "Div" or op in _BIASED or (op == "Pow" and (_numbers(inputs[1]) >= 0).all()):
        return inputs if shows else inputs[1:]
    if op in _CARRIERS or (op == "Cast" and dtype in _FLOATS):
        return inputs if shows else []
    return inputs


def _erases(term: Value) -> bool:
    """A sum is -0.0 only if both its terms are."""
    numbers = _numbers(term)
    return not (np.isnan(numbers) | ((numbers == 0) & np.signbit(numbers))).any()


def _numbers(value: Value) -> Array:
    """The contents of a small constant, and else NaN."""
    return fill.array().astype(np.float64) if (fill := fill_of(value)) else np.array(np.nan)
