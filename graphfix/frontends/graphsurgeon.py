"""An onnx-graphsurgeon graph to a model, and back. Import it only on demand."""

import re
from collections.abc import Iterator
from typing import Any

import onnx
import onnx_graphsurgeon as gs
from onnx import AttributeProto, helper
from onnx_graphsurgeon.util.misc import convert_from_onnx_attr_type

from ..engine.graphsurgeon import Writer
from ..errors import ModelError
from ..graph.ir import DEFAULT_DOMAINS
from ..graph.read import all_nodes, nested_nodes

_MARK = re.compile(r"\n(graphfix\.\w+)=(.*)")
"""A graph has no `metadata_props`, so ours stand at the end of its doc string, which a copy keeps too."""
_IMPORTED = {"FLOAT", "INT", "STRING", "TENSOR", "GRAPH", "FLOATS", "INTS", "STRINGS"}


def to_model(graph: gs.Graph) -> onnx.ModelProto:
    if isinstance(graph, gs.Function):
        raise ModelError("expected a gs.Graph, not a gs.Function; pass the graph that calls it")
    if not graph.outputs:
        raise ModelError("the graph has no outputs; set `graph.outputs`")
    model = onnx.ModelProto(producer_name=graph.producer_name, producer_version=graph.producer_version)
    Writer(graph).write(model.graph)
    if untyped := [info.name for info in model.graph.input if not info.HasField("type")]:
        raise ModelError(
            f"the input {untyped[0]!r} is no tensor or sequence of a known type; set its `dtype`"
        )
    helper.set_model_props(model, dict(_MARK.findall(graph.doc_string)))
    model.graph.doc_string = _MARK.sub("", graph.doc_string)
    model.opset_import.extend(_imports(graph, model.graph))
    if len({function.unique_id for function in graph.functions}) < len(graph.functions):
        raise ModelError(
            "graphsurgeon cannot tell two functions of one name apart; pass the ONNX model itself"
        )
    model.functions.extend(map(_function, graph.functions))
    # Below IR 4 a weight must be an input too, which graphsurgeon has forgotten.
    needed = max((9 if function.attribute_proto else 8 for function in model.functions), default=4)
    usual = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    model.ir_version = max(graph.ir_version or usual, needed)
    return model


def _imports(graph: gs.Graph, body: onnx.GraphProto) -> list[onnx.OperatorSetIdProto]:
    versions = {entry.domain: entry.version for entry in graph.import_domains or ()}
    default = next((domain for domain in versions if domain in DEFAULT_DOMAINS), "")
    if versions.setdefault(default, graph.opset) != graph.opset:
        raise ModelError(
            f"the graph's `opset` is {graph.opset}, but its `import_domains` say {versions[default]}. "
            "Make both say what its nodes are written for; to move it, pass `opset=` to graphfix."
        )
    for node in nested_nodes(body.node):
        versions.setdefault(default if node.domain in DEFAULT_DOMAINS else node.domain, 1)
    return [helper.make_opsetid(*entry) for entry in versions.items()]


def _function(function: gs.Function) -> onnx.FunctionProto:
    body = (writer := Writer(function)).write(onnx.GraphProto())
    weights = [helper.make_node("Constant", [], [x.name], value=x) for x in body.initializer]
    given = function.attrs.items()
    return helper.make_function(
        function.domain,
        function.name,
        [info.name for info in body.input],
        [info.name for info in body.output],
        [*weights, *body.node],
        _imports(function, body),
        [name for name, default in given if default is None],
        [writer.attribute(name, default, function.name) for name, default in given if default is not None],
        function.doc_string,
    )


def to_graph(model: onnx.ModelProto) -> gs.Graph:
    """It takes the model over."""
    withheld = [_withhold(node) for node in all_nodes(model)]
    graph = gs.import_onnx(model)
    for node, attrs in zip(_nodes(graph, *graph.functions), withheld, strict=True):
        node.attrs.update(attrs)
    tensors = {t.name: t for node in _nodes(graph) for t in node.inputs} | graph.tensors()  # type: ignore[no-untyped-call]
    # The importer drops an input that has a default.
    graph.inputs = [tensors[info.name] for info in model.graph.input if info.name in tensors]
    graph.doc_string += "".join(f"\n{entry.key}={entry.value}" for entry in model.metadata_props)
    return graph


class _Empty(list[Any], gs.Node.AttributeRef):
    """The exporter cannot tell the type of an empty list, but writes that of a reference to nothing."""


def _withhold(node: onnx.NodeProto) -> dict[str, Any]:
    """Take out the attributes that the importer would drop or fail on, or the exporter after it."""
    attrs: dict[str, Any] = {}
    for attribute in [attribute for attribute in node.attribute if not attribute.ref_attr_name]:
        value = helper.get_attribute_value(attribute)
        is_text = all(x.decode(errors="ignore").encode() == x for x in (attribute.s, *attribute.strings))
        if is_empty := isinstance(value, list) and not value:
            value = _Empty()
            value.name, value.type = "", convert_from_onnx_attr_type(attribute.type)  # type: ignore[no-untyped-call]
        if is_empty or not is_text or AttributeProto.AttributeType.Name(attribute.type) not in _IMPORTED:
            attrs[attribute.name] = value
            node.attribute.remove(attribute)
    return attrs


def _nodes(*graphs: gs.Graph) -> Iterator[gs.Node]:
    """In the order of `nested_nodes`."""
    for node in (node for graph in graphs for node in graph.nodes):
        yield node
        yield from _nodes(*node.subgraphs())
