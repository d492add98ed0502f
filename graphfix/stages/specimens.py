"""One node of each kind, for onnxruntime to open in place of a large graph.

It takes quadratic time to open one with many initializers: half a minute for 100,000 nodes. What it finds
beyond ONNX's checker, a missing kernel or an attribute that a kernel rejects, is the same for equal nodes.
"""

from collections.abc import Hashable

import onnx

from ..graph.ir import Graph, Node, Port, Value
from ..graph.write import write_back

WHOLE_UP_TO = 5000
"""A graph with no more nodes than this, apart from its subgraphs, is opened as it is."""


def reduce_to_specimens(model: onnx.ModelProto, graph: Graph) -> int:
    """Leave out of the model each node that repeats another; its results become inputs. Returns how many."""
    specimens: dict[Hashable, Node] = {}
    for node in graph.nodes:
        if node.operator != "Constant":
            specimens.setdefault(_kind(node), node)
    kept, sample = set(specimens.values()), graph.blank()
    sample.nodes = [node for node in graph.nodes if node in kept]
    read = dict.fromkeys(value for node in sample.nodes for value in node.reads())
    constants = [n for n in graph.nodes if n.operator == "Constant" and n.results[0] in read]
    sample.nodes[:0] = constants
    left_out = set(graph.nodes).difference(sample.nodes)
    borders = [value for value in read if value.producer in left_out]
    inputs = {v: port for v, port in zip(graph.inputs, graph.input_ports, strict=True) if v in read}
    sample.initializers = [value for value in graph.initializers if value in read]
    sample.inputs, sample.input_ports = [*inputs, *borders], [*inputs.values(), *map(_port, borders)]
    sample.outputs = [value for node in specimens.values() for value in node.results if not value.absent]
    sample.output_ports = [Port() for _ in sample.outputs]
    write_back(model, sample)
    return len(left_out)


def _kind(node: Node) -> Hashable:
    """A node whose results have no known type is one of a kind, as they could not be made inputs."""
    call = node.call
    kind: list[Hashable] = [node.operator, node.source and node.source.overload, len(call.inputs)]
    for value in (*call.inputs, *node.results):
        facts = value.facts
        if value.name and not facts.dtype:
            return node
        kind += facts.dtype, facts.shape and len(facts.shape), facts.data is None
    for name, attribute in call.attrs.items() if call.attrs and call.op != "Constant" else ():
        inner = call.graphs.get(name)
        kind.append(tuple(map(_kind, inner.nodes)) if inner else attribute.SerializeToString())
    return tuple(kind)


def _port(value: Value) -> Port:
    sizes = value.facts.shape
    shape = None if sizes is None else [size if isinstance(size, int) else None for size in sizes]
    return Port(onnx.helper.make_tensor_value_info("", value.facts.dtype, shape))
