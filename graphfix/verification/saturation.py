"""Keeping onnxruntime's integer products exact.

On many x86 CPUs it adds two products of a uint8 and an int8 in 16 bits, and clips the sum. With two uint8 it
does not, so a model that is run for comparing gets its weights as those.
"""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from ..graph.read import nested_graphs
from .insertion import insert_nodes

_Places = tuple[int, int]
"""Of an operand and its zero point, among a node's inputs."""

_PRODUCTS: dict[str, tuple[_Places | None, list[_Places]]] = {
    **dict.fromkeys(("MatMulInteger", "ConvInteger"), ((0, 2), [(1, 3)])),
    **dict.fromkeys(("QLinearMatMul", "QLinearConv", "QGemm"), ((0, 2), [(3, 5)])),
    "MatMulIntegerToFloat": ((0, 4), [(1, 5)]),
    "QAttention": ((0, 6), [(1, 7)]),
    "DynamicQuantizeMatMul": (None, [(1, 3)]),
    "DynamicQuantizeLSTM": (None, [(1, 9), (2, 11)]),
}
"""The activation, unless the operator makes it uint8 itself, and the weights."""


def avoid_saturation(model: onnx.ModelProto) -> bool:
    """Add 128 to the int8 weights beside uint8 activations, and to their zero points. Returns if any were."""
    types = dict(item for graph in nested_graphs(model.graph) for item in _types(graph))

    def holds(node: NodeProto, places: _Places, dtype: int) -> bool:
        return any(types.get(node.input[place]) == dtype for place in places if place < len(node.input))

    def shifts(node: NodeProto, prefix: str) -> list[NodeProto]:
        activation, weights = _PRODUCTS.get(node.op_type, (None, []))
        if activation and not holds(node, activation, TensorProto.UINT8):
            return []
        signed = [place for pair in weights if holds(node, pair, TensorProto.INT8) for place in pair]
        return [new for place in signed for new in _shift(node, place, f"{prefix}{place}/")]

    return insert_nodes(model, "unsigned", shifts)


def _types(graph: onnx.GraphProto) -> Iterator[tuple[str, int]]:
    """Those that need no inference. One of an operand and its zero point is nearly always among them."""
    yield from ((x.name, x.type.tensor_type.elem_type) for x in graph.input)
    yield from ((x.name, x.data_type) for x in graph.initializer)
    for node in graph.node:
        if node.op_type == "DynamicQuantizeLinear":
            yield from ((name, TensorProto.UINT8) for name in node.output[:1])
        elif node.op_type == "Constant":
            yield from ((name, x.t.data_type) for name, x in zip(node.output, node.attribute, strict=False))


def _shift(node: NodeProto, place: int, prefix: str) -> Iterator[NodeProto]:
    node.input.extend([""] * (place + 1 - len(node.input)))
    half, wide, total, result = (prefix + name for name in ("half", "wide", "total", "result"))
    yield helper.make_node("Constant", [], [half], value=numpy_helper.from_array(np.array(128, np.int32)))
    if given := node.input[place]:
        yield helper.make_node("Cast", [given], [wide], to=TensorProto.INT32)
        yield helper.make_node("Add", [wide, half], [total])
    yield helper.make_node("Cast", [total if given else half], [result], to=TensorProto.UINT8)
    node.input[place] = result
