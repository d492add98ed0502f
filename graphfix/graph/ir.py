"""Values, nodes and graphs, each with the protobuf that it came from."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto

from .abstract import NOTHING, AbstractValue
from .data import Data

DEFAULT_DOMAINS = ("", "ai.onnx")
EMPTY: Mapping[str, Any] = MappingProxyType({})


class Value:
    """An edge. The name of a `generated` value is only a wish; the writer makes it unique."""

    __slots__ = ("aval", "consumers", "generated", "name", "producer", "stored")

    def __init__(self, name: str, aval: AbstractValue | None = None, *, generated: bool = False) -> None:
        self.name = name
        self.aval = aval or NOTHING
        self.generated = generated
        self.stored: onnx.TensorProto | onnx.SparseTensorProto | None = None
        self.producer: Node | None = None
        self.consumers: list[Node] = []
        """It may also list nodes that have been rewired or dropped since the last `prune`."""

    @property
    def absent(self) -> bool:
        """Whether this stands for an optional input or output that is left out."""
        return not self.name

    def clone(self, aval: AbstractValue | None = None) -> Value:
        """The same value, for another graph."""
        value = Value(self.name, aval or self.aval, generated=self.generated)
        value.stored = self.stored
        return value


class Call(NamedTuple):
    """An operator applied to values: a node that is not in any graph yet."""

    op: str
    opset: int
    inputs: Sequence[Value]
    attrs: Mapping[str, AttributeProto] = EMPTY
    arity: int = 1
    """The number of outputs."""
    domain: str = ""
    graphs: Mapping[str, Graph] = EMPTY
    weight: Data | None = None
    """The contents of its `value` attribute, if that refers to the store."""

    @property
    def in_default_domain(self) -> bool:
        return self.domain in DEFAULT_DOMAINS

    def on(self, inputs: Sequence[Value]) -> Call:
        """The same call on other operands."""
        op, opset, _, attrs, arity, domain, graphs, weight = self
        return tuple.__new__(Call, (op, opset, inputs, attrs, arity, domain, graphs, weight))

    def attributes(self) -> dict[str, Any]:
        decoded = {name: decode(attribute) for name, attribute in self.attrs.items()}
        return decoded | {"value": self.weight} if self.weight else decoded

    def attribute(self, name: str, default: Any = None) -> Any:
        return decode(self.attrs[name]) if name in self.attrs else default


class Node:
    """A call in a graph. `source` is its protobuf, if it came from the input file."""

    __slots__ = ("call", "name", "operator", "results", "source")

    def __init__(
        self, call: Call, outputs: Sequence[Value], name: str, source: onnx.NodeProto | None = None
    ) -> None:
        self.call, self.name, self.source = call, name, source
        self.results: Sequence[Value] = tuple(outputs)
        self.operator = call.op if call.domain in DEFAULT_DOMAINS else f"{call.domain}::{call.op}"
        """The name that rules know it by."""
        for value in call.inputs:
            value.consumers.append(self)
        for value in outputs:
            value.producer = self

    @property
    def label(self) -> str:
        """How a message names it."""
        if self.name:
            return self.name
        for value in self.results:
            if value.name:
                return value.name
        return self.operator

    def rewire(self, inputs: Sequence[Value]) -> None:
        """Detaching a consumer takes linear time, so the old inputs keep it until `prune`."""
        self.call = self.call.on(inputs)
        for value in inputs:
            value.consumers.append(self)

    def reads(self) -> Iterator[Value]:
        """Its inputs, and every value that its subgraphs use."""
        yield from self.call.inputs
        for graph in self.call.graphs.values():
            yield from graph.outputs
            yield from (value for node in graph.nodes for value in node.reads())


@dataclass
class Spec:
    """The declaration of an input or output. A `stale` one is not believed, and is declared anew."""

    info: onnx.ValueInfoProto = field(default_factory=onnx.ValueInfoProto)
    stale: bool = True


class Graph:
    """Nodes in topological order. `source` is its protobuf, if it came from the input file."""

    def __init__(self, name: str, source: onnx.GraphProto | None = None) -> None:
        self.name, self.source = name, source
        self.nodes: list[Node] = []
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self.initializers: list[Value] = []
        self.input_specs: list[Spec] = []
        self.output_specs: list[Spec] = []
        self.value_info: dict[str, onnx.ValueInfoProto] = {}
        self.has_stale_values = False
        """Whether some may have other sizes than were declared for them."""
        self.strays: set[str] = set()
        """The names in `value_info` that the source does not define."""
        self.announced: list[Value] = []
        """Inner values whose known type and shape are written too."""
        self.guards: dict[Hashable, Value] = {}
        """While it is built, the guard of each condition that its outputs are still to depend on."""

    def blank(self) -> Graph:
        """An empty graph that is to take this one's place."""
        graph = Graph(self.name, self.source)
        graph.value_info, graph.strays = dict(self.value_info), self.strays
        return graph

    def graphs(self) -> Iterator[Graph]:
        """This graph and all that are nested in it."""
        pending = [self]
        while pending:
            yield (graph := pending.pop())
            holders = [node.call.graphs for node in graph.nodes[::-1] if node.call.graphs]
            pending += [inner for graphs in holders for inner in graphs.values()]

    def dismantle(self) -> None:
        """Cut the links from values to nodes, so that memory is freed without waiting for the collector."""
        for graph in self.graphs():
            for value in graph.defines():
                value.producer = None
                value.consumers.clear()

    def all_nodes(self) -> list[Node]:
        return [node for graph in self.graphs() for node in graph.nodes]

    def defines(self) -> list[Value]:
        results = [value for node in self.nodes for value in node.results if value.name]
        return [*self.inputs, *self.initializers, *results]


def decode(attribute: AttributeProto) -> Any:
    """An attribute as a Python value; a tensor stays a protobuf."""
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRING:
        return value.decode(errors="replace")
    if attribute.type == AttributeProto.STRINGS:
        return [item.decode(errors="replace") for item in value]
    return value
