"""Graph to protobuf. Whatever has a source is copied from it, so nothing that we do not model is lost."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import onnx
from google.protobuf.message import Message

from .ir import DEFAULT_DOMAINS, Graph, Node, Port, Value
from .read import nested_nodes

_GRAPH_CONTENTS = {"node", "initializer", "sparse_initializer", "input", "output", "value_info"}


def write_back(model: onnx.ModelProto, graph: Graph) -> None:
    """Put the graph into the model that it was read from. Weights that stay are not even copied.

    The functions and opset imports that only the old graph used go.
    """
    called, domains = _reachable(model.graph, model.functions), _domains(model)
    versions = {
        entry.domain: entry.version for function in model.functions for entry in function.opset_import
    }
    stored = {tensor.name for tensor in model.graph.initializer}
    resident = {
        v for v in graph.initializers if v.stored is not None and not v.generated and v.name in stored
    }
    written = onnx.GraphProto()
    _Writer(graph, model.ir_version, resident).graph(graph, written, set())

    names = {value.name for value in resident}
    _remove(model.graph.initializer, lambda _, tensor: tensor.name not in names)
    for name in _GRAPH_CONTENTS:
        if name != "initializer":
            model.graph.ClearField(name)
        getattr(model.graph, name).extend(getattr(written, name))

    inlined = called - _reachable(model.graph, model.functions)
    _remove(model.functions, lambda index, _: index in inlined)
    used = _domains(model)
    _remove(model.opset_import, lambda _, entry: entry.domain in domains - used - set(DEFAULT_DOMAINS))
    for domain in sorted(used - {entry.domain for entry in model.opset_import} - set(DEFAULT_DOMAINS)):
        model.opset_import.add(domain=domain, version=versions.get(domain, 1))


def drop_uncalled_functions(model: onnx.ModelProto) -> None:
    called = _reachable(model.graph, model.functions)
    _remove(model.functions, lambda index, _: index not in called)


def _remove(items: Any, is_unwanted: Callable[[int, Any], bool]) -> None:
    for index in reversed(range(len(items))):
        if is_unwanted(index, items[index]):
            del items[index]


class Names:
    """Hands out names that are not reserved and not yet taken."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.taken = set(reserved)
        self.suffixes: Counter[str] = Counter()

    def unique(self, wish: str) -> str:
        name = wish
        while name in self.taken:
            self.suffixes[wish] += 1
            name = f"{wish}_{self.suffixes[wish]}"
        self.taken.add(name)
        return name


class _Writer:
    def __init__(self, root: Graph, ir_version: int, resident: set[Value]) -> None:
        self.ir_version, self.resident = ir_version, resident
        values = (value for graph in root.graphs() for value in graph.defines())
        self.value_names = Names(value.name for value in values if not value.generated)
        self.node_names = Names(node.name for node in root.all_nodes() if node.source is not None)
        self.names: dict[Value, str] = {}

    def graph(self, graph: Graph, proto: onnx.GraphProto, outer: set[str]) -> None:
        if graph.source is None:
            proto.name = graph.name
        else:
            copy_fields(graph.source, proto, without=_GRAPH_CONTENTS)
        visible = set(outer)
        for value in (*graph.inputs, *graph.outputs):  # The interface has first pick.
            self.name(value, visible)
        inputs = set(graph.inputs)
        for value in graph.initializers:
            name = self.name(value, visible)
            if value not in self.resident:
                self.initializer(value, proto, name, value in inputs)
        node_names: set[str] = set()
        for node in graph.nodes:
            self.node(node, proto.node.add(), visible, node_names)
        proto.input.extend(map(self.port, graph.inputs, graph.input_ports))
        proto.output.extend(map(self.port, graph.outputs, graph.output_ports))
        present = {self.names[value] for value in graph.defines() if not value.generated}
        proto.value_info.extend(info for name, info in graph.value_info.items() if name in present)
        proto.value_info.extend(map(self.announcement, graph.announced))

    def announcement(self, value: Value) -> onnx.ValueInfoProto:
        name = self.names[value]
        shape = [
            size if isinstance(size, int) else size.label or f"{name}_dim_{axis}"
            for axis, size in enumerate(value.facts.shape or ())
        ]
        return onnx.helper.make_tensor_value_info(name, value.facts.dtype, shape)

    def name(self, value: Value, visible: set[str]) -> str:
        if value not in self.names:
            free = value.absent or not (value.generated or value.name in visible)
            self.names[value] = value.name if free else self.value_names.unique(value.name)
            visible.add(self.names[value])
        return self.names[value]

    def port(self, value: Value, port: Port) -> onnx.ValueInfoProto:
        info = onnx.ValueInfoProto()
        info.CopyFrom(port.info)
        info.name = self.names[value]
        return info

    def initializer(self, value: Value, proto: onnx.GraphProto, name: str, is_input: bool) -> None:
        if isinstance(value.stored, onnx.SparseTensorProto):
            proto.sparse_initializer.append(value.stored)
            proto.sparse_initializer[-1].values.name = name
            return
        if self.ir_version >= 4 or is_input:
            tensor = proto.initializer.add()
        else:  # Below IR 4 an initializer would have to be an input too.
            node = proto.node.add(op_type="Constant", output=[name])
            tensor = node.attribute.add(name="value", type=onnx.AttributeProto.TENSOR).t
        tensor.CopyFrom(value.stored or (value.facts.data.proto() if value.facts.data else tensor))
        tensor.name = name

    def node(self, node: Node, proto: onnx.NodeProto, visible: set[str], node_names: set[str]) -> None:
        if node.source is not None:
            copy_fields(node.source, proto, without={"input", "output", "attribute"})
        proto.op_type = node.call.op
        if node.call.domain:
            proto.domain = node.call.domain
        if node.name and (node.source is None or node.name in node_names):
            proto.name = self.node_names.unique(node.name)
        node_names.add(proto.name)
        proto.input.extend(self.name(value, visible) for value in node.call.inputs)
        for name, attribute in node.call.attrs.items():
            if name in node.call.graphs:
                copy_fields(attribute, written := proto.attribute.add(), without={"g"})
                self.graph(node.call.graphs[name], written.g, visible)
            else:
                proto.attribute.append(attribute)
        proto.output.extend(self.name(value, visible) for value in node.results)


def copy_fields(source: Message, target: Message, without: set[str]) -> None:
    for field, value in source.ListFields():
        if field.name in without:
            continue
        if isinstance(value, str | bytes | int | float):
            setattr(target, field.name, value)
        else:
            getattr(target, field.name).MergeFrom(value)


def _reachable(graph: onnx.GraphProto, functions: Iterable[onnx.FunctionProto]) -> set[int]:
    """The indices of the functions that the graph calls, directly or not."""
    uncalled = {(f.domain, f.name, f.overload): (index, f) for index, f in enumerate(functions)}
    reached = set()
    bodies = [graph.node] if uncalled else []
    while bodies:
        for node in nested_nodes(bodies.pop()):
            if found := uncalled.pop((node.domain, node.op_type, node.overload), None):
                reached.add(found[0])
                bodies.append(found[1].node)
    return reached


def _domains(model: onnx.ModelProto) -> set[str]:
    bodies = [model.graph.node, *(function.node for function in model.functions)]
    return {node.domain for body in bodies for node in nested_nodes(body)}
