"""An `If` that is being taken apart."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from ....builder.builder import current
from ....graph.abstract import AbstractValue
from ....graph.ir import Call, Graph, Node, Spec, Value
from ....standard.control import VEIL, chosen

Pair = tuple[Value, Value]
"""A value of each side."""

_COPIES = ("Identity", VEIL)


class Side:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.own = set(graph.defines())

    def source(self, value: Value) -> Value:
        """What it is a copy of. A constant of this side gives way to one that all can read."""
        while value in self.own and value.producer and value.producer.operator in _COPIES:
            value = value.producer.call.inputs[0]
        if value in self.own and value.producer is None and value.aval.data:
            return current().constant(value.aval, value.name)
        return value

    def operands(self, node: Node) -> list[Value]:
        return list(map(self.source, node.call.inputs))

    def producer(self, value: Value) -> Node | None:
        return value.producer if value in self.own else None

    def work(self) -> list[Node]:
        """The nodes that an output needs, but for copies."""
        needed, nodes = set(self.graph.outputs), []
        for node in reversed(self.graph.nodes):
            if not needed.isdisjoint(node.results):
                needed.update(node.reads())
                nodes += [node] * (node.operator not in _COPIES)
        return nodes[::-1]

    def readings(self, but: Sequence[str] = ()) -> Counter[Value]:
        """How often each value is an output, or read by a node that is not one of these operators."""
        read = [value for node in self.work() if node.operator not in but for value in node.reads()]
        return Counter(map(self.source, (*read, *self.graph.outputs)))

    def add_output(self, value: Value) -> None:
        output = Value(value.name, value.aval, generated=True)
        self.graph.nodes.append(copy(value, output))
        self.graph.outputs.append(output)
        self.graph.output_specs.append(Spec())
        self.own.add(output)


class Branch:
    def __init__(self, node: Node) -> None:
        self.node, self.condition = node, node.call.inputs[0]
        self.sides = self.then, self.otherwise = [
            Side(node.call.graphs[f"{x}_branch"]) for x in ("then", "else")
        ]
        self.before: list[Node] = []
        self.after: list[Node] = []

    def nodes(self) -> list[Node]:
        return [*self.before, *[self.node] * bool(self.node.results), *self.after]

    def pairs(self) -> dict[Value, Pair]:
        """Where each result comes from."""
        rows = zip(self.node.results, self.then.graph.outputs, self.otherwise.graph.outputs, strict=True)
        return {result: (self.then.source(a), self.otherwise.source(b)) for result, a, b in rows}

    def either(self, pair: Pair) -> AbstractValue:
        return chosen(self.condition.aval.condition, pair[0].aval, pair[1].aval).refined()

    @contextmanager
    def building(self) -> Iterator[list[Node]]:
        """Gives the nodes that are emitted meanwhile. They are in no graph."""
        current().name_prefix = self.node.label
        with current().inside(Graph("branch")) as graph:
            yield graph.nodes

    def add_result(self, pair: Pair) -> Value:
        for side, value in zip(self.sides, pair, strict=True):
            side.add_output(value)
        result = Value(self.node.label, self.either(pair), generated=True)
        result.producer = self.node
        self._set_results([*self.node.results, result])
        return result

    def replace(self, results: Mapping[Value, Value]) -> list[Node]:
        """The nodes that are to give these results in the If's place."""
        kept = [index for index, result in enumerate(self.node.results) if result not in results]
        for graph in (side.graph for side in self.sides):
            graph.outputs = [graph.outputs[index] for index in kept]
            graph.output_specs = [graph.output_specs[index] for index in kept]
        self._set_results([self.node.results[index] for index in kept])
        return [copy(new, old) for old, new in results.items() if not old.absent]

    def _set_results(self, results: Sequence[Value]) -> None:
        self.node.results, self.node.call = tuple(results), self.node.call._replace(arity=len(results))


def copy(source: Value, result: Value) -> Node:
    return Node(Call("Identity", current().opset, [source]), [result], "")
