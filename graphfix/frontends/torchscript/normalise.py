"""Normalise: one name for each placeholder, the exporter's malformed nodes repaired, stale sizes dropped."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, TensorProto, helper

from ...engine.packs import canonical
from ...errors import GraphFixError
from ...graph.flow import downstream
from ...graph.ir import Call, Graph, Node, Spec, Value, decode
from ...graph.read import declared_aval
from ...standard.guards import GUARD, is_guard
from ...standard.target import is_foreign

InputShapes = Mapping[str, Sequence[int | None]]

_ATEN_LABELS = ("operator", "overload_name")


def normalise(graph: Graph, changed: Collection[Value], functions: Collection[tuple[str, str, str]]) -> bool:
    """Returns whether anything is stale: downstream of a placeholder or of the `changed` inputs."""
    for node in graph.all_nodes():
        if node.operator == "Constant":
            _repair_string(node)
        elif is_guard(node):
            node.operator = GUARD
        elif node.call.domain or "::" in node.operator or node.operator == "ATen":
            node.operator = _operator(node)
    stale = downstream(graph, lambda node: is_foreign(node) and function_key(node) not in functions, changed)
    for inner in graph.graphs() if stale else ():
        inner.strays = set()
        for value in stale.intersection(inner.defines()):
            if value.producer is None or not is_foreign(value.producer):  # A kept node needs its declaration.
                inner.value_info.pop(value.name, None)
    if stale:
        distrust_specs(graph, stale.__contains__)
    return bool(stale)


def distrust_specs(graph: Graph, is_stale: Callable[[Value], bool] = lambda value: True) -> None:
    """Have outputs, and the inputs of subgraphs, declared anew."""
    for inner in graph.graphs():
        specs = [*zip(inner.outputs, inner.output_specs, strict=True)]
        specs += zip(inner.inputs, inner.input_specs, strict=True) if inner is not graph else []
        for value, spec in specs:
            spec.stale |= is_stale(value)


def lacks_signal_axis(call: Call) -> bool:
    """The exporter gives STFT a signal without its last axis of 1. Only the checker minds."""
    return (
        call.op == "STFT"
        and call.in_default_domain
        and [len(v.aval.shape or ()) for v in call.inputs[:1]] == [2]
    )


def function_key(node: Node) -> tuple[str, str, str]:
    return node.call.domain, node.call.op, node.source.overload if node.source else ""


def attributes(node: Node) -> dict[str, Any]:
    """The attributes that are arguments of the operator."""
    labels = _ATEN_LABELS if node.call.op == "ATen" else ()
    return {name: decode(attribute) for name, attribute in node.call.attrs.items() if name not in labels}


def pin_inputs(graph: Graph, shapes: InputShapes) -> list[Value]:
    """Give inputs these sizes, where None leaves an axis as it is. Returns the inputs that changed."""
    positions = {value.name: index for index, value in enumerate(graph.inputs)}
    changed = []
    for name, shape in shapes.items():
        if name not in positions:
            known = ", ".join(value.name for value in graph.inputs if value.stored is None)
            raise GraphFixError(f"cannot pin the shape of {name!r}: the model's inputs are {known}")
        shape = [None if size == -1 else size for size in shape]
        value, spec = graph.inputs[positions[name]], graph.input_specs[positions[name]]
        sizes = value.aval.shape if value.aval.shape is not None else [None] * len(shape)
        fits = len(sizes) == len(shape) and value.aval.container is None
        if not fits or not all(map(_can_pin, sizes, shape)):
            raise GraphFixError(
                f"cannot pin {name!r} to {list(shape)}: the model has it as {value.aval}. "
                "Give a size for every axis, and change only the dynamic ones."
            )
        info = onnx.ValueInfoProto.FromString(spec.info.SerializeToString())
        dims = info.type.tensor_type.shape.dim
        dims.extend(onnx.TensorShapeProto.Dimension() for _ in shape[len(dims) :])
        for dim, size in zip(dims, shape, strict=True):
            if size is not None:
                dim.dim_value = size
        if info != spec.info:
            graph.input_specs[positions[name]], value.aval = Spec(info, stale=False), declared_aval(info.type)
            changed.append(value)
    return changed


def _can_pin(size: object, wanted: int | None) -> bool:
    if wanted is None:
        return True
    return (
        hasattr(wanted, "__index__") and 0 <= wanted < 2**63 and (size == wanted or not isinstance(size, int))
    )


def _operator(node: Node) -> str:
    name = canonical(node.operator)
    if name in ("ATen", "aten::ATen") and isinstance(label := node.call.attribute("operator"), str):
        name = label if "::" in label else f"aten::{label}"
    if name.startswith(
        "aten::__"
    ):  # The exporter takes the last underscore of `__not__` for an in-place mark.
        return f"{name.rstrip('_')}__"
    return name.removesuffix("_") if name.startswith("aten::") else name


def _repair_string(node: Node) -> None:
    """PyTorch writes a string argument as a Constant whose tensor is a bare string, which ONNX forbids."""
    attribute = node.call.attrs.get("value")
    if attribute is not None and attribute.type == AttributeProto.STRING:
        text = onnx.TensorProto(data_type=TensorProto.STRING, string_data=[attribute.s])
        node.call = node.call._replace(attrs={"value": helper.make_attribute("value", text)})
