"""Values, nodes and graphs: onnx-graphsurgeon's, plus facts and the protobuf that each came from."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

import onnx
import onnx_graphsurgeon as gs
from onnx import AttributeProto

from .facts import Facts

DEFAULT_DOMAINS = ("", "ai.onnx")


class _Identity:
    """graphsurgeon compares by name and contents, which is slow and makes its objects unhashable."""

    __eq__ = object.__eq__
    __hash__ = object.__hash__
    __setattr__ = object.__setattr__


class Value(_Identity, gs.Variable):
    """An edge. The name of a `generated` value is only a wish; the writer makes it unique."""

    def __init__(self, name: str, facts: Facts | None = None, *, generated: bool = False) -> None:
        super().__init__(name)
        self.facts = facts or Facts()
        self.generated = generated
        self.stored: onnx.TensorProto | onnx.SparseTensorProto | None = None

    @property
    def producer(self) -> Node | None:
        return self.inputs[0] if self.inputs else None

    @property
    def consumers(self) -> Sequence[Node]:
        return self.outputs

    @property
    def absent(self) -> bool:
        """Whether this stands for an optional input or output that is left out."""
        return not self.name

    def twin(self, facts: Facts | None = None) -> Value:
        """The same value, for another graph."""
        value = Value(self.name, facts or self.facts, generated=self.generated)
        value.stored = self.stored
        return value


class Call(NamedTuple):
    """An operator applied to values: a node that is not in any graph yet."""

    op: str
    opset: int
    inputs: Sequence[Value]
    attrs: Mapping[str, AttributeProto] = MappingProxyType({})
    arity: int = 1
    """The number of outputs."""
    domain: str = ""
    graphs: Mapping[str, Graph] = MappingProxyType({})

    @property
    def in_default_domain(self) -> bool:
        return self.domain in DEFAULT_DOMAINS

    def attribute(self, name: str, default: Any = None) -> Any:
        return decode(self.attrs[name]) if name in self.attrs else default


class Node(_Identity, gs.Node):
    """A call in a graph. `source` is its protobuf, if it came from the input file."""

    def __init__(
        self, call: Call, outputs: Sequence[Value], name: str, source: onnx.NodeProto | None = None
    ) -> None:
        super().__init__(call.op, name, inputs=list(call.inputs), outputs=list(outputs), domain=call.domain)
        self.call = call
        self.source = source
        self.operator = call.op if call.in_default_domain else f"{call.domain}::{call.op}"
        """The name that rules know it by."""

    @property
    def results(self) -> Sequence[Value]:
        return self.outputs

    @property
    def label(self) -> str:
        """How a message names it."""
        return self.name or next((value.name for value in self.results if value.name), self.operator)

    def rewire(self, inputs: Sequence[Value]) -> None:
        """graphsurgeon detaches a consumer in linear time, so the old inputs keep it until `prune`."""
        self.call = self.call._replace(inputs=inputs)
        list.clear(self.inputs)
        self.inputs.extend(inputs)

    def reads(self) -> Iterator[Value]:
        """Its inputs, and every value that its subgraphs use."""
        yield from self.call.inputs
        for graph in self.call.graphs.values():
            yield from graph.reads()


@dataclass
class Port:
    """The declaration of an input or output. A `stale` one is not believed, and is declared anew."""

    info: onnx.ValueInfoProto = field(default_factory=onnx.ValueInfoProto)
    stale: bool = True


class Graph(_Identity, gs.Graph):
    """Nodes in topological order. `source` is its protobuf, if it came from the input file."""

    nodes: list[Node]
    inputs: list[Value]
    outputs: list[Value]

    def __init__(self, name: str, source: onnx.GraphProto | None = None) -> None:
        super().__init__(name=name)
        self.source = source
        self.initializers: list[Value] = []
        self.input_ports: list[Port] = []
        self.output_ports: list[Port] = []
        self.value_info: dict[str, onnx.ValueInfoProto] = {}
        self.announced: list[Value] = []
        """Inner values whose known type and shape are written too."""

    def blank(self) -> Graph:
        """An empty graph that is to take this one's place."""
        graph = Graph(self.name, self.source)
        graph.value_info = dict(self.value_info)
        return graph

    def graphs(self) -> Iterator[Graph]:
        """This graph and all that are nested in it."""
        pending = [self]
        while pending:
            yield (graph := pending.pop())
            pending += [
                inner for node in graph.nodes[::-1] if node.call.graphs for inner in node.call.graphs.values()
            ]

    def dismantle(self) -> None:
        """Cut the links from values to nodes, so that memory is freed without waiting for the collector."""
        for graph in self.graphs():
            for value in graph.defines():
                list.clear(value.inputs)
                list.clear(value.outputs)

    def all_nodes(self) -> Iterator[Node]:
        return (node for graph in self.graphs() for node in graph.nodes)

    def defines(self) -> Iterator[Value]:
        yield from self.inputs
        yield from self.initializers
        yield from (value for node in self.nodes for value in node.results if not value.absent)

    def reads(self) -> Iterator[Value]:
        yield from self.outputs
        yield from (value for node in self.nodes for value in node.reads())


def decode(attribute: AttributeProto) -> Any:
    """An attribute as a Python value; a tensor stays a protobuf."""
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRING:
        return value.decode(errors="replace")
    if attribute.type == AttributeProto.STRINGS:
        return [item.decode(errors="replace") for item in value]
    return value
