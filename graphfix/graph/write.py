"""Graph to protobuf. Whatever has a source is copied from it, so nothing that we do not model is lost."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import onnx

from .ir import DEFAULT_DOMAINS, Graph, Node, Spec, Value
from .read import all_nodes, default_opset, nested_nodes

GRAPH_CONTENTS = ("node", "initializer", "sparse_initializer", "input", "output", "value_info")
_ANY_CONSTANT_SINCE = 9
_FLOATS = (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)


def write_back(model: onnx.ModelProto, graph: Graph) -> None:
    """Put the graph into the model that it was read from.

    The functions and opset imports that only the old graph used go.
    """
    called, imported = _reachable(model), {entry.domain for entry in model.opset_import}
    formerly_used = {n.domain for n in all_nodes(model)} if imported.difference(DEFAULT_DOMAINS) else set()
    versions = {entry.domain: entry.version for f in model.functions for entry in f.opset_import}
    _Writer(graph, model.ir_version, default_opset(model)).graph(graph, model.graph)

    inlined = called - _reachable(model)
    _remove(model.functions, lambda index, _: index in inlined)
    used = {node.call.domain for node in graph.all_nodes()}.union(DEFAULT_DOMAINS)
    unused = formerly_used - used - {node.domain for f in model.functions for node in nested_nodes(f.node)}
    _remove(model.opset_import, lambda _, entry: entry.domain in unused)
    for domain in sorted(used.difference(imported, DEFAULT_DOMAINS)):
        model.opset_import.add(domain=domain, version=versions.get(domain, 1))


def drop_uncalled_functions(model: onnx.ModelProto) -> None:
    called = _reachable(model)
    _remove(model.functions, lambda index, _: index not in called)


def drop_unused_imports(model: onnx.ModelProto) -> None:
    """Those of other domains than the default one, in the model and in its functions."""
    holders = [(model.opset_import, all_nodes(model))]
    for imports, nodes in holders + [(f.opset_import, nested_nodes(f.node)) for f in model.functions]:
        if unused := {entry.domain for entry in imports}.difference(DEFAULT_DOMAINS):
            unused.difference_update(node.domain for node in nodes)
        for index in reversed([index for index, entry in enumerate(imports) if entry.domain in unused]):
            del imports[index]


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
    def __init__(self, root: Graph, ir_version: int, opset: int | None) -> None:
        self.root, self.ir_version = root, ir_version
        self.has_only_float_nodes = opset is not None and opset < _ANY_CONSTANT_SINCE
        graphs = list(root.graphs())
        self.value_names = Names(v.name for graph in graphs for v in graph.defines() if not v.generated)
        for graph in graphs:
            self.value_names.taken.update(graph.strays, _annotated(graph.source) if graph.source else ())
        self.node_names = Names(node.name for node in root.all_nodes() if node.source is not None)
        self.names: dict[Value, str] = {}
        self.visible: dict[str, None] = {}
        """The names in scope. The latest are the innermost."""

    def graph(self, graph: Graph, proto: onnx.GraphProto) -> None:
        """`proto` starts as the graph's source, or a copy of it. Its parts outlive being cleared from it."""
        infos, annotated = proto.value_info[:], _annotated(proto)
        for field in GRAPH_CONTENTS:
            proto.ClearField(field)
        mark = len(self.visible)
        for value in (*graph.inputs, *graph.outputs):  # The interface has first pick.
            self.name(value)
        inputs = set(graph.inputs)
        listed = {x: None for x in graph.initializers if x not in inputs and self.must_be_input(x, graph)}
        for value in graph.initializers:
            self.initializer(value, proto, value in inputs or value in listed)
        node_names: set[str] = set()
        add = proto.node.add
        for node in graph.nodes:
            self.node(node, add(), node_names)
        proto.input.extend(map(self.spec, graph.inputs, graph.input_specs))
        proto.input.extend(map(self.announcement, listed))
        proto.output.extend(map(self.spec, graph.outputs, graph.output_specs))
        if infos or annotated:
            present = {self.names[value] for value in graph.defines() if not value.generated} | graph.strays
            kept = present.intersection(graph.value_info)
            proto.value_info.extend(info for info in infos if info.name in kept)
            _mend_annotations(proto, annotated, present)
        proto.value_info.extend(map(self.announcement, graph.announced))
        while len(self.visible) > mark:
            self.visible.popitem()

    def must_be_input(self, constant: Value, graph: Graph) -> bool:
        """Where it can be neither a free initializer nor a Constant node."""
        is_old = self.ir_version < 4 and self.has_only_float_nodes and graph is self.root
        return is_old and constant.aval.dtype not in _FLOATS

    def announcement(self, value: Value) -> onnx.ValueInfoProto:
        name, sizes = self.names[value], enumerate(value.aval.shape or ())
        shape = [n if isinstance(n, int) else n.label or f"{name}_dim_{axis}" for axis, n in sizes]
        return onnx.helper.make_tensor_value_info(name, value.aval.dtype, shape)

    def name(self, value: Value) -> str:
        if (name := self.names.get(value)) is None:
            name = value.name
            if name and (value.generated or name in self.visible):
                name = self.value_names.unique(name)
            self.names[value], self.visible[name] = name, None
        return name

    def spec(self, value: Value, spec: Spec) -> onnx.ValueInfoProto:
        info = onnx.ValueInfoProto()
        info.CopyFrom(spec.info)
        if info.name != self.names[value]:
            info.name = self.names[value]
        return info

    def initializer(self, value: Value, proto: onnx.GraphProto, is_input: bool) -> None:
        name = self.name(value)
        if isinstance(value.stored, onnx.SparseTensorProto):
            proto.sparse_initializer.append(value.stored)
            proto.sparse_initializer[-1].values.name = name
            return
        if self.ir_version >= 4 or is_input:
            tensor = proto.initializer.add()
        else:  # Below IR 4 an initializer would have to be an input too.
            node = proto.node.add(op_type="Constant", output=[name])
            tensor = node.attribute.add(name="value", type=onnx.AttributeProto.TENSOR).t
        tensor.CopyFrom(value.stored or (value.aval.data.proto() if value.aval.data else tensor))
        if tensor.name != name:
            tensor.name = name

    def node(self, node: Node, proto: onnx.NodeProto, node_names: set[str]) -> None:
        """Only what differs from the source is set."""
        call, source = node.call, node.source
        if source is not None:
            proto.CopyFrom(source)
        if proto.op_type != call.op:
            proto.op_type = call.op
        if call.domain:
            proto.domain = call.domain
        if node.name:
            if source is None or node.name in node_names:
                proto.name = self.node_names.unique(node.name)
            node_names.add(proto.name)
        if proto.input != (inputs := [*map(self.name, call.inputs)]):
            proto.input[:] = inputs
        if [*call.attrs.values()] != (source.attribute[:] if source else []):
            proto.ClearField("attribute")
            proto.attribute.extend(call.attrs.values())
        for attribute in proto.attribute if call.graphs else ():
            if graph := call.graphs.get(attribute.name):
                attribute.g.CopyFrom(graph.source or onnx.GraphProto(name=graph.name))
                self.graph(graph, attribute.g)
        if proto.output != (outputs := [*map(self.name, node.results)]):
            proto.output[:] = outputs


def _annotated(proto: onnx.GraphProto) -> dict[str, onnx.TensorProto | None]:
    """What the graph defines, if it has quantisation annotations. Those may name unused initializers."""
    if not proto.quantization_annotation:
        return {}
    results = dict.fromkeys(name for node in proto.node for name in node.output)
    return results | {tensor.name: tensor for tensor in proto.initializer}


def _mend_annotations(
    proto: onnx.GraphProto, before: dict[str, onnx.TensorProto | None], present: set[str]
) -> None:
    """An annotation goes with its tensor, and otherwise keeps its scale and zero point."""
    gone = before.keys() - present
    _remove(proto.quantization_annotation, lambda _, annotation: annotation.tensor_name in gone)
    entries = (entry for item in proto.quantization_annotation for entry in item.quant_parameter_tensor_names)
    needed = sorted(gone.intersection(entry.value for entry in entries))
    proto.initializer.extend(filter(None, map(before.get, needed)))


def _reachable(model: onnx.ModelProto) -> set[int]:
    """The indices of the functions that the main graph calls, directly or not."""
    uncalled = {(f.domain, f.name, f.overload): (index, f) for index, f in enumerate(model.functions)}
    reached = set()
    bodies = [model.graph.node] if uncalled else []
    while bodies:
        for node in nested_nodes(bodies.pop()):
            if found := uncalled.pop((node.domain, node.op_type, node.overload), None):
                reached.add(found[0])
                bodies.append(found[1].node)
    return reached
