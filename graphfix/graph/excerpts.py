"""Some of a large graph's nodes as small models, for checks that take quadratic time on the whole."""

from collections.abc import Hashable, Iterator, Sequence

import onnx

from .ir import Graph, Node, Spec, Value
from .write import GRAPH_CONTENTS, write_back

_SECTION = 1000


def specimens(graph: Graph) -> list[Node]:
    """The first node of each kind: of equal operator and attributes, on operands of equal type and rank."""
    found: dict[Hashable, Node] = {}
    for node in graph.nodes:
        if node.operator != "Constant":
            found.setdefault(_kind(node), node)
    return [*found.values()]


def excerpts(skeleton: bytes, graph: Graph, nodes: Sequence[Node]) -> Iterator[onnx.ModelProto]:
    """These nodes of the model's main graph, in sections. What they read from other nodes becomes inputs."""
    shell = onnx.ModelProto.FromString(skeleton)
    for field in (*GRAPH_CONTENTS, "quantization_annotation"):
        shell.graph.ClearField(field)
    empty = shell.SerializeToString()
    order = {value: index for index, value in enumerate(graph.defines())}
    stored = set(graph.initializers)
    inputs = dict(zip(graph.inputs, graph.input_specs, strict=True))
    outputs = dict(zip(graph.outputs, graph.output_specs, strict=True))
    for start in range(0, len(nodes), _SECTION):
        section, model = Graph(graph.name), onnx.ModelProto.FromString(empty)
        chosen, read = _with_what_they_need(nodes[start : start + _SECTION], order)
        section.nodes = sorted(chosen, key=lambda node: max(order.get(v, 0) for v in node.results))
        section.initializers = [value for value in read if value in stored]
        section.inputs = [v for v in read if v in inputs or (v.producer and v.producer not in chosen)]
        section.input_specs = [inputs.get(value) or _spec(value) for value in section.inputs]
        section.outputs = [value for node in section.nodes for value in node.results if not value.absent]
        section.output_specs = [outputs.get(value) or _declared(value, graph) for value in section.outputs]
        write_back(model, section)
        yield model


def _with_what_they_need(nodes: Sequence[Node], outer: dict[Value, int]) -> tuple[set[Node], list[Value]]:
    """A constant cannot be an input, nor can a value of unknown type, so the nodes that make them join."""
    chosen, pending = set(nodes), list(nodes)
    read: dict[Value, None] = {}
    while pending:
        for value in pending.pop().reads():
            if value in outer and value not in read:
                read[value] = None
                maker = value.producer
                if maker and maker not in chosen and (maker.operator == "Constant" or not value.aval.dtype):
                    chosen.add(maker)
                    pending.append(maker)
    return chosen, [*read]


def _kind(node: Node) -> Hashable:
    call = node.call
    kind: list[Hashable] = [node.operator, node.source and node.source.overload, len(call.inputs)]
    for value in (*call.inputs, *node.results):
        aval = value.aval
        if value.name and not aval.dtype:
            return node
        kind += aval.dtype, aval.shape and len(aval.shape), aval.data is None
    for name, attribute in call.attrs.items() if call.attrs and call.op != "Constant" else ():
        inner = call.graphs.get(name)
        kind.append(tuple(map(_kind, inner.nodes)) if inner else attribute.SerializeToString())
    return tuple(kind)


def _spec(value: Value) -> Spec:
    return Spec(onnx.helper.make_value_info("", value.aval.type_proto()))


def _declared(value: Value, graph: Graph) -> Spec:
    info = None if value.generated else graph.value_info.get(value.name)
    return Spec() if info is None else Spec(info)
