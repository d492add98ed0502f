"""Protobuf to graph. The graph refers to the protobuf for all that it does not model."""

import heapq
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache

import onnx
from onnx import AttributeProto, NodeProto

from ..errors import DAMAGED, ModelError
from .abstract import AbstractValue, without_shapes
from .data import Data
from .ir import DEFAULT_DOMAINS, EMPTY, Call, Graph, Node, Spec, Value
from .sizes import UNKNOWN, Size, symbol
from .weights import Store

Functions = dict[tuple[str, str, str], onnx.FunctionProto]
"""A model's own, by `function_key`."""

_GRAPH = AttributeProto.GRAPH


def default_opset(model: onnx.ModelProto | onnx.FunctionProto) -> int | None:
    return next((entry.version for entry in model.opset_import if entry.domain in DEFAULT_DOMAINS), None)


def read_graph(proto: onnx.GraphProto, opset: int, store: Store) -> Graph:
    graph = _Reader(opset, store).graph(proto)
    for value, spec in zip(graph.inputs, graph.input_specs, strict=True):
        value.aval = declared_aval(spec.info.type)
    return graph


def read_function(function: onnx.FunctionProto, call: Call, label: str, store: Store | None = None) -> Graph:
    """The function's body for this call, with its attributes filled in and its nodes named under `label`."""
    attributes = {attribute.name: attribute for attribute in function.attribute_proto} | dict(call.attrs)
    body = onnx.GraphProto(name=function.name, node=function.node, value_info=function.value_info)
    body.input.extend(onnx.ValueInfoProto(name=name) for name in function.input)
    body.output.extend(onnx.ValueInfoProto(name=name) for name in function.output)
    for node in nested_nodes(body.node):
        node.name = f"{label}/{(node.name or node.op_type).lstrip('/')}"
        for attribute in [attribute for attribute in node.attribute if attribute.ref_attr_name]:
            name, given = attribute.name, attributes.get(attribute.ref_attr_name)
            if given is None:
                node.attribute.remove(attribute)
            else:
                attribute.CopyFrom(given)
                attribute.name = name
    graph = _Reader(call.opset, store).graph(body)
    for value in graph.defines():
        value.generated = True
    return graph


def nested_nodes(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    """These nodes and all in their subgraphs."""
    for node in nodes:
        bodies = bodies_of(node)
        yield node
        for body in bodies:
            yield from nested_nodes(body.node)


def all_nodes(model: onnx.ModelProto) -> Iterator[NodeProto]:
    """Those of the main graph and then of each function, with all in their subgraphs."""
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        yield from nested_nodes(nodes)


def nested_graphs(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    """This graph and its subgraphs at any depth."""
    return [graph, *(body for node in nested_nodes(graph.node) for body in bodies_of(node))]


def declared_aval(declared: onnx.TypeProto) -> AbstractValue:
    """Each dynamic axis gets a symbol of its own: no runtime checks that axes of one name are equal."""

    def size(dim: onnx.TensorShapeProto.Dimension) -> Size:
        return dim.dim_value if is_fixed(dim) else symbol(label=dim.dim_param, follows_input=True)

    aval = _type_and_rank(declared.SerializeToString())
    if aval.shape is not None:
        aval = AbstractValue(aval.dtype, tuple(map(size, declared.tensor_type.shape.dim)))
    return aval.refined()


def is_fixed(dim: onnx.TensorShapeProto.Dimension) -> bool:
    return dim.HasField("dim_value") and dim.dim_value >= 0


@lru_cache(maxsize=1024)
def _type_and_rank(encoded: bytes) -> AbstractValue:
    """Declared sizes are often stale, so only those of the model's inputs are believed."""
    declared = onnx.TypeProto.FromString(encoded)
    if declared.WhichOneof("value") not in ("tensor_type", None):
        return AbstractValue(container=without_shapes(declared))
    tensor = declared.tensor_type
    ranked = tensor.elem_type and tensor.HasField("shape")
    return AbstractValue(tensor.elem_type, (UNKNOWN,) * len(tensor.shape.dim) if ranked else None)


class _Reader:
    """It slices repeated fields, which is several times quicker than iterating over them."""

    def __init__(self, opset: int, store: Store | None) -> None:
        self.opset, self.store = opset, store
        self.scope: dict[str, Value] = {}

    def graph(self, proto: onnx.GraphProto) -> Graph:
        graph, scope = Graph(proto.name, proto), self.scope
        graph.value_info = {info.name: info for info in proto.value_info[:]}
        graph.input_specs = [Spec(info, stale=False) for info in proto.input[:]]
        graph.output_specs = [Spec(info, stale=False) for info in proto.output[:]]
        declared = graph.value_info | {info.name: info for info in (*proto.output, *proto.input)}
        shadowed: dict[str, Value | None] = {}

        def define(name: str, aval: AbstractValue | None = None) -> Value:
            if name in shadowed:
                raise ModelError(f"the model defines {name!r} twice", ", so it is damaged. Export it again.")
            if aval is None and name in declared:
                aval = _type_and_rank(declared[name].type.SerializeToString())
            value = Value(name, aval)
            if name:
                shadowed[name], scope[name] = scope.get(name), value
            return value

        graph.inputs = [define(info.name) for info in proto.input[:]]
        unset = {value.name: value for value in graph.inputs}  # An input may have a default.
        for tensor in proto.initializer[:]:
            name = tensor.name
            value = unset.pop(name, None) or define(name, AbstractValue.of(Data(tensor, self.store)))
            value.stored = tensor
            graph.initializers.append(value)
        for sparse in proto.sparse_initializer:
            aval = AbstractValue(sparse.values.data_type, tuple(sparse.dims))
            value = unset.pop(name) if (name := sparse.values.name) in unset else define(name, aval)
            value.stored = sparse
            graph.initializers.append(value)
        for node, inputs, outputs in _in_order(proto.node[:]):
            call = self.call(node, inputs, len(outputs))
            graph.nodes.append(Node(call, [*map(define, outputs)], node.name, node))
        graph.outputs = self.find([info.name for info in proto.output[:]], None)
        graph.strays = graph.value_info.keys() - shadowed.keys()
        for name, outer in shadowed.items():
            scope.pop(name) if outer is None else scope.update({name: outer})
        return graph

    def call(self, node: NodeProto, inputs: list[str], arity: int) -> Call:
        attrs, graphs, weight = EMPTY, EMPTY, None
        if node.attribute:
            attrs = {sys.intern(attribute.name): attribute for attribute in node.attribute[:]}
            graphs = {name: self.graph(a.g) for name, a in attrs.items() if a.type == _GRAPH} or EMPTY
            if "value" in attrs and attrs["value"].t.external_data:
                weight = Data(attrs["value"].t, self.store)
        op = sys.intern(node.op_type)
        return Call(op, self.opset, self.find(inputs, node), attrs, arity, node.domain, graphs, weight)

    def find(self, names: list[str], node: NodeProto | None) -> list[Value]:
        scope = self.scope
        try:
            return [scope[name] if name or not node else Value("") for name in names]
        except KeyError as error:
            user = f"the node {node.name or node.op_type!r}" if node else "the model's output list"
            raise ModelError(f"{user} uses {error}, which nothing defines", DAMAGED) from None


def _in_order(nodes: list[NodeProto]) -> list[tuple[NodeProto, list[str], list[str]]]:
    """Each node with its inputs and outputs, in a topological order that leaves sorted nodes as they are."""
    entries = [(node, node.input[:], node.output[:]) for node in nodes]
    later = {name for _, _, outputs in entries for name in outputs if name}
    for node, inputs, outputs in entries:
        if not later.isdisjoint(_free_names(node) if bodies_of(node) else inputs):
            return [entries[index] for index in _sorted(nodes)]
        later.difference_update(outputs)
    return entries


def _sorted(nodes: list[NodeProto]) -> list[int]:
    producers = {name: index for index, node in enumerate(nodes) for name in node.output[:] if name}
    needs = [{producers[name] for name in _free_names(node) if name in producers} for node in nodes]
    users: list[list[int]] = [[] for _ in nodes]
    for index, earlier in enumerate(needs):
        for producer in earlier:
            users[producer].append(index)
    ready = [index for index, earlier in enumerate(needs) if not earlier]
    order = []
    while ready:
        index = heapq.heappop(ready)
        order.append(index)
        for user in users[index]:
            needs[user].remove(index)
            if not needs[user]:
                heapq.heappush(ready, user)
    if len(order) < len(nodes):
        stuck = next(node.name or node.op_type for node, need in zip(nodes, needs, strict=True) if need)
        raise ModelError(f"the graph has a cycle at or before the node {stuck!r}", DAMAGED)
    return order


def bodies_of(node: NodeProto) -> Sequence[onnx.GraphProto]:
    attributes = node.attribute
    return [a.g for a in attributes[:] if a.type == _GRAPH and not a.ref_attr_name] if attributes else ()


def _free_names(node: NodeProto) -> set[str]:
    names = set(node.input[:])
    for body in bodies_of(node):
        used = {info.name for info in body.output}.union(*map(_free_names, body.node))
        local = {item.name for item in body.input} | {item.name for item in body.initializer}
        local |= {item.values.name for item in body.sparse_initializer}
        names |= used - local.union(*(inner.output[:] for inner in body.node))
    return names


def function_key(node: Node) -> tuple[str, str, str]:
    return node.call.domain, node.call.op, node.source.overload if node.source else ""
