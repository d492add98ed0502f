"""Graph to protobuf. Whatever has a source is copied from it, so nothing that we do not model is lost."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import onnx
from google.protobuf.message import Message

from .ir import Graph, Node, Port, Value
from .read import nested_nodes

_GRAPH_CONTENTS = {"node", "initializer", "sparse_initializer", "input", "output", "value_info"}


def write_model(source: onnx.ModelProto, graph: Graph) -> onnx.ModelProto:
    """`source` with this graph, less the functions and opset imports that only the old graph used."""
    model = onnx.ModelProto()
    _copy(source, model, without={"graph", "functions", "opset_import"})
    _Writer(graph, source.ir_version).graph(graph, model.graph, set())

    inlined = _reachable(source.graph, source.functions) - _reachable(model.graph, source.functions)
    model.functions.extend(
        function for index, function in enumerate(source.functions) if index not in inlined
    )

    used = _domains(model)
    obsolete = _domains(source) - used - {"", "ai.onnx"}
    model.opset_import.extend(entry for entry in source.opset_import if entry.domain not in obsolete)
    versions = {
        entry.domain: entry.version for function in source.functions for entry in function.opset_import
    }
    for domain in sorted(used - {entry.domain for entry in model.opset_import} - {"", "ai.onnx"}):
        model.opset_import.add(domain=domain, version=versions.get(domain, 1))
    return model


def write_file(model: onnx.ModelProto, path: Path) -> int:
    """The bytes of `SerializeToString`, but a weight at a time, which takes a third of the memory."""
    weights = [
        _field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, [tensor.SerializeToString()])
        for tensor in model.graph.initializer
    ]
    graph = _around(model.graph, "initializer", [piece for weight in weights for piece in weight])
    with path.open("wb") as file:
        file.writelines(_around(model, "graph", _field(onnx.ModelProto.GRAPH_FIELD_NUMBER, graph)))
        return file.tell()


def _around(message: Message, name: str, pieces: list[bytes]) -> list[bytes]:
    """The message's other fields, with `pieces` in the place of this one."""
    numbers = {field.name: field.number for field in message.DESCRIPTOR.fields}
    before, after = type(message)(), type(message)()
    _copy(message, before, without={other for other in numbers if numbers[other] >= numbers[name]})
    _copy(message, after, without={other for other in numbers if numbers[other] <= numbers[name]})
    return [before.SerializeToString(), *pieces, after.SerializeToString()]


def _field(number: int, pieces: list[bytes]) -> list[bytes]:
    """A length-delimited protobuf field."""
    header, length = bytearray([number << 3 | 2]), sum(map(len, pieces))
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return [bytes([*header, length]), *pieces]


class _Names:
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
    def __init__(self, root: Graph, ir_version: int) -> None:
        self.ir_version = ir_version
        values = (value for graph in root.graphs() for value in graph.defines())
        self.value_names = _Names(value.name for value in values if not value.generated)
        self.node_names = _Names(node.name for node in root.all_nodes() if node.source is not None)
        self.names: dict[Value, str] = {}

    def graph(self, graph: Graph, proto: onnx.GraphProto, outer: set[str]) -> None:
        if graph.source is None:
            proto.name = graph.name
        else:
            _copy(graph.source, proto, without=_GRAPH_CONTENTS)
        visible = set(outer)
        for value in (*graph.inputs, *graph.outputs):  # The interface has first pick.
            self.name(value, visible)
        inputs = set(graph.inputs)
        for value in graph.initializers:
            self.initializer(value, proto, self.name(value, visible), value in inputs)
        node_names: set[str] = set()
        for node in graph.nodes:
            self.node(node, proto.node.add(), visible, node_names)
        proto.input.extend(map(self.port, graph.inputs, graph.input_ports))
        proto.output.extend(map(self.port, graph.outputs, graph.output_ports))
        present = {self.names[value] for value in graph.defines() if not value.generated}
        proto.value_info.extend(info for name, info in graph.value_info.items() if name in present)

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
        if node.source is None:
            proto.op_type = node.call.op
            if node.call.domain:
                proto.domain = node.call.domain
        else:
            _copy(node.source, proto, without={"input", "output", "attribute"})
        if node.name and (node.source is None or node.name in node_names):
            proto.name = self.node_names.unique(node.name)
        node_names.add(proto.name)
        proto.input.extend(self.name(value, visible) for value in node.call.inputs)
        for name, attribute in node.call.attrs.items():
            if name in node.call.graphs:
                _copy(attribute, written := proto.attribute.add(), without={"g"})
                self.graph(node.call.graphs[name], written.g, visible)
            else:
                proto.attribute.append(attribute)
        proto.output.extend(self.name(value, visible) for value in node.results)


def _copy(source: Message, target: Message, without: set[str]) -> None:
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
