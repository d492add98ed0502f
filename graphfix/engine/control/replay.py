"""Building a subgraph's nodes again, in the graph around it or in one that is thrown away."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ...builder.builder import Builder, current
from ...errors import Refusal
from ...graph.abstract import AbstractValue, Avals
from ...graph.facts import Facts
from ...graph.ir import Call, Graph, Node, Value
from ...graph.sizes import UNKNOWN
from ...language import Tensor, tensor, where
from ...standard.control import VEIL
from ...standard.guards import GUARD, PASSING
from ...standard.schemas import schema_of
from ...standard.target import Target
from ...tensors.guards import add_guard_node
from ...tensors.tensor import value_of
from ..binding import Argument
from ..walk import Walk


def captures(graph: Graph) -> list[Value]:
    """What it reads from outside."""
    own = {value for inner in graph.graphs() for value in inner.defines()}
    read = (*(value for node in graph.nodes for value in node.reads()), *graph.outputs)
    return [value for value in dict.fromkeys(read) if value not in own and not value.absent]


class Replay(Walk[None]):
    """Each node is inferred anew, since what a branch made sure of holds no longer."""

    def __init__(self, graph: Graph, given: Mapping[Value, Tensor] = {}, runs: Tensor | None = None) -> None:
        """`given` take the place of values from outside. Guards act only where the subgraph `runs`."""
        super().__init__(graph, current())
        self.value_map |= {value: given.get(value, Tensor(value)) for value in captures(graph)}
        self.runs = runs

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        origin = self.builder.name_prefix
        try:
            return [x for x in self.contents(self.old, inputs) if isinstance(x, Tensor)]
        finally:
            self.builder.name_prefix = origin

    def initializer(self, value: Value) -> Argument:
        if value.aval.data is None:
            raise Refusal(f"its weight {value.name!r} is sparse")
        return Tensor(self.builder.constant(value.aval, value.name))

    def visit(self, node: Node, operands: Sequence[Argument]) -> Sequence[Argument]:
        self.builder.budget.spend()
        inputs = [value_of(x) if isinstance(x, Tensor) else Value("") for x in operands]
        if node.operator in ("Identity", VEIL):
            return operands[:1]
        if node.operator == GUARD:  # It goes to the graph's outputs, so that the data need not carry it.
            self.guard(node, Tensor(inputs[1]))
            return operands[:1]
        return list(map(Tensor, self.emit(node, self.with_subgraphs(node, inputs))))

    def guard(self, node: Node, shape: Tensor) -> None:
        add_guard_node(shape if self.runs is None else where(self.runs, shape, tensor(PASSING)), node.name)

    def emit(self, node: Node, call: Call) -> Sequence[Value]:
        if schema_of(call) is None:
            return self.builder.add(call, [old.aval.fixed_part.refined() for old in node.results])
        if call.op == "Expand" and (shape := call.inputs[1].aval.data) and 0 in shape.array():
            return [value_of(Tensor(call.inputs[0]).expand(*shape.array().tolist()))]  # That minds a 0.
        start, values = len(nodes := self.builder.graph.nodes), self.builder.emit(call)
        if len(nodes) == start + 1 and nodes[-1].operator == node.operator:
            nodes[-1].name = node.label
        for old, new in zip(node.results, values, strict=True):
            if new.aval.shape is None and old.aval.shape is not None:  # A rule may have known the rank.
                new.aval = replace(new.aval, shape=(UNKNOWN,) * len(old.aval.shape)).refined()
        return values

    def add_control_flow(self, node: Node, call: Call, results: Avals) -> Sequence[Value]:
        self.builder.name_prefix = node.label
        return super().add_control_flow(node, call, results)


class Rehearsal(Replay):
    """A replay within `rehearsing`, for what it shows of the values."""

    def __init__(self, graph: Graph, given: Mapping[Value, Tensor] = {}) -> None:
        super().__init__(graph, {value: Tensor(value.clone()) for value in captures(graph)} | dict(given))

    def guard(self, node: Node, shape: Tensor) -> None:
        pass


@contextmanager
def rehearsing(facts: Facts) -> Iterator[None]:
    """Build into a graph that is thrown away, and that takes any node."""
    real = current()
    builder = _Scratch(Graph("rehearsal"), Target(real.opset), real.lower, None, real.work)
    builder.facts = facts
    with builder.active():
        yield


class _Scratch(Builder):
    def legalise(self, call: Call, results: Sequence[AbstractValue]) -> Sequence[Value]:
        return self.add(call, [aval.refined() for aval in results])
