"""One name for each placeholder, and the exporter's malformed strings repaired."""

import onnx
from onnx import AttributeProto, TensorProto, helper

from ...engine.rules import canonical
from ...graph.ir import Graph, Node


def normalise(graph: Graph) -> None:
    for node in graph.all_nodes():
        if node.operator == "Constant":
            _repair_string(node)
        elif node.call.domain or "::" in node.call.op or node.operator == "ATen":
            node.operator = _operator(node)


def _operator(node: Node) -> str:
    name = canonical(node.operator)
    if name in ("ATen", "aten::ATen") and isinstance(label := node.call.attribute("operator"), str):
        name = label if "::" in label else f"aten::{label}"
    if name.startswith("aten::__"):  # The exporter takes the last `_` of `__not__` for an in-place mark.
        return f"{name.rstrip('_')}__"
    return name.removesuffix("_") if name.startswith("aten::") else name


def _repair_string(node: Node) -> None:
    """PyTorch writes a string argument as a Constant whose tensor is a bare string, which ONNX forbids."""
    attribute = node.call.attrs.get("value")
    if attribute is not None and attribute.type == AttributeProto.STRING:
        text = onnx.TensorProto(data_type=TensorProto.STRING, string_data=[attribute.s])
        node.call = node.call._replace(attrs={"value": helper.make_attribute("value", text)})
