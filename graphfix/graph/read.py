"""Protobuf to graph. The graph refers to the protobuf for all that it does not model."""

import heapq
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence

import onnx
from onnx import AttributeProto, NodeProto

from ..errors import ModelError
from .facts import Facts, without_shapes
from .ir import DEFAULT_DOMAINS, Call, Graph, Node, Port, Value
from .sizes import UNKNOWN, Size, symbol

_Scope = ChainMap[str, Value]


def default_opset(model: onnx.ModelProto | onnx.FunctionProto) -> int | None:
    return next((entry.version for entry in model.opset_import if entry.domain in DEFAULT_DOMAINS), None)


def read_graph(proto: onnx.GraphProto, opset: int) -> Graph:
    graph = _Reader(opset).graph(proto, ChainMap())
    for value, port in zip(graph.inputs, graph.input_ports, strict=True):
        value.facts = input_facts(port.info.type)
    return graph


def read_function(function: onnx.FunctionProto, call: Call, label: str) -> Graph:
    """The function's body for this call, with its attributes filled in and its nodes named under `label`."""
    attributes = {attribute.name: attribute for attribute in function.attribute_proto} | dict(call.attrs)
    body = onnx.GraphProto(
        name=function.name,
        node=function.node,
        input=[onnx.ValueInfoProto(name=name) for name in function.input],
        output=[onnx.ValueInfoProto(name=name) for name in function.output],
        value_info=function.value_info,
    )
    for node in nested_nodes(body.node):
        node.name = f"{label}/{(node.name or node.op_type).lstrip('/')}"
        for attribute in [attribute for attribute in node.attribute if attribute.ref_attr_name]:
            name, given = attribute.name, attributes.get(attribute.ref_attr_name)
            if given is None:
                node.attribute.remove(attribute)
            else:
                attribute.CopyFrom(given)
                attribute.name = name
    graph = _Reader(call.opset).graph(body, ChainMap())
    for value in graph.defines():
        value.generated = True
    return graph


def nested_nodes(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    """These nodes and all in their subgraphs."""
    for node in nodes:
        bodies = [a.g for a in node.attribute if a.type == AttributeProto.GRAPH and not a.ref_attr_name]
        yield node
        for body in bodies:
            yield from nested_nodes(body.node)


def input_facts(declared: onnx.TypeProto) -> Facts:
    """Each dynamic axis gets a symbol of its own: no runtime checks that axes of one name are equal."""

    def size(dim: onnx.TensorShapeProto.Dimension) -> Size:
        fixed = dim.HasField("dim_value") and dim.dim_value >= 0
        return dim.dim_value if fixed else symbol(label=dim.dim_param, follows_input=True)

    facts = _type_and_rank(declared)
    if facts.shape is not None:
        facts = Facts(facts.dtype, tuple(map(size, declared.tensor_type.shape.dim)))
    return facts.refined()


def _type_and_rank(declared: onnx.TypeProto) -> Facts:
    """Declared sizes are often stale, so only those of the model's inputs are believed."""
    if declared.WhichOneof("value") not in ("tensor_type", None):
        return Facts(container=without_shapes(declared))
    tensor = declared.tensor_type
    ranked = tensor.elem_type and tensor.HasField("shape")
    return Facts(tensor.elem_type, (UNKNOWN,) * len(tensor.shape.dim) if ranked else None)


class _Reader:
    def __init__(self, opset: int) -> None:
        self.opset = opset

    def graph(self, proto: onnx.GraphProto, outer: _Scope) -> Graph:
        graph = Graph(proto.name, proto)
        graph.value_info = {info.name: info for info in proto.value_info}
        graph.input_ports = [Port(info, stale=False) for info in proto.input]
        graph.output_ports = [Port(info, stale=False) for info in proto.output]
        declared = graph.value_info | {info.name: info for info in (*proto.output, *proto.input)}
        scope = outer.new_child()

        def define(name: str, facts: Facts | None = None) -> Value:
            if name in scope.maps[0]:
                raise ModelError(f"the model defines {name!r} twice, so it is damaged. Export it again.")
            value = Value(name, facts or (_type_and_rank(declared[name].type) if name in declared else None))
            if name:
                scope[name] = value
            return value

        graph.inputs = [define(info.name) for info in proto.input]
        overridable = {value.name: value for value in graph.inputs}
        for tensor in proto.initializer:
            value = overridable.get(tensor.name) or define(tensor.name, Facts.of(tensor))
            value.stored = tensor
            graph.initializers.append(value)
        for sparse in proto.sparse_initializer:
            facts = Facts(sparse.values.data_type, tuple(sparse.dims))
            value = overridable.get(sparse.values.name) or define(sparse.values.name, facts)
            value.stored = sparse
            graph.initializers.append(value)
        for node in _in_order(proto.node):
            call = self.call(node, scope)
            graph.nodes.append(Node(call, [define(name) for name in node.output], node.name, node))
        graph.outputs = [_find(info.name, scope, "the model's output list") for info in proto.output]
        return graph

    def call(self, node: NodeProto, scope: _Scope) -> Call:
        user = f"the node {node.name or node.op_type!r}"
        inputs = [_find(name, scope, user) if name else Value("") for name in node.input]
        attrs = {attribute.name: attribute for attribute in node.attribute}
        graphs = {name: self.graph(a.g, scope) for name, a in attrs.items() if a.type == AttributeProto.GRAPH}
        return Call(node.op_type, self.opset, inputs, attrs, len(node.output), node.domain, graphs)


def _find(name: str, scope: Mapping[str, Value], user: str) -> Value:
    try:
        return scope[name]
    except KeyError:
        raise ModelError(
            f"{user} uses {name!r}, which nothing defines, so the model is damaged. Export it again."
        ) from None


def _in_order(protos: Sequence[NodeProto]) -> list[NodeProto]:
    """A topological order that leaves sorted nodes as they are."""
    nodes = list(protos)
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = [{producers[name] for name in _free_names(node) if name in producers} for node in nodes]
    users: list[list[int]] = [[] for _ in nodes]
    for index, earlier in enumerate(needs):
        for producer in earlier:
            users[producer].append(index)
    ready = [index for index, earlier in enumerate(needs) if not earlier]
    order = []
    while ready:
        index = heapq.heappop(ready)
        order.append(nodes[index])
        for user in users[index]:
            needs[user].remove(index)
            if not needs[user]:
                heapq.heappush(ready, user)
    if len(order) < len(nodes):
        stuck = next(node for node, earlier in zip(nodes, needs, strict=True) if earlier)
        raise ModelError(
            f"the graph has a cycle at or before the node {stuck.name or stuck.op_type!r}, "
            "so the model is damaged. Export it again."
        )
    return order


def _free_names(node: NodeProto) -> set[str]:
    names = set(node.input)
    for body in (attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH):
        used = {info.name for info in body.output}.union(*map(_free_names, body.node))
        local = {item.name for item in body.input} | {item.name for item in body.initializer}
        names |= used - local.union(*(inner.output for inner in body.node))
    return names
