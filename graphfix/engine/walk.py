"""One pass over a graph in topological order, into its subgraphs, building the graph that replaces it."""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from onnx import TensorProto

from ..builder.builder import Builder
from ..errors import EXPORT_AGAIN, ModelError, Refusal
from ..graph.abstract import AbstractValue
from ..graph.ir import Call, Graph, Node, Value
from ..language import Complex, Tensor, check, op, tensor
from ..limits import MAX_LOOP_WALKS
from ..standard.control import body_inputs, is_control_flow, malformation, taken_branch
from ..standard.inference import infer
from ..tensors.regions import Operand, build_body, build_branches, halves, set_inputs, set_outputs, wholes
from ..tensors.tensor import aval_of, value_of
from .binding import Argument
from .widening import Carrier

Event = TypeVar("Event")

_MAX_UNROLLED = 256

_log = logging.getLogger("graphfix")


@dataclass
class _SideFails(Exception):
    side: Graph
    reason: str


class Walk(ABC, Generic[Event]):
    """The old graph stays as it is, so a loop's body can be walked again when its sizes turn out to vary."""

    takes_known_branches = True

    def __init__(self, old: Graph, builder: Builder) -> None:
        self.old, self.builder = old, builder
        self.events: list[Event] = []
        self.value_map: dict[Value, Argument] = {}
        self.graph_outputs = {value for graph in old.graphs() for value in graph.outputs}
        self.walks: Counter[Graph] = Counter()
        self.visited = self.branches_taken = 0

    @abstractmethod
    def visit(self, node: Node, operands: Sequence[Argument]) -> Sequence[Argument]:
        """What takes the place of each output of a node that is not an If, a Loop or a Scan."""

    def add_control_flow(self, node: Node, call: Call, results: Sequence[AbstractValue]) -> Sequence[Value]:
        """The outputs of what replaces an If, a Loop or a Scan."""
        return self.builder.legalise(call, results)

    def certain_failure(self, events: Sequence[Event]) -> str | None:
        """Why the current graph, in which these have happened, fails whenever it runs, if it does."""
        return None

    def initializer(self, value: Value) -> Argument:
        self.builder.graph.initializers.append(clone := value.clone())
        if len({node.operator for node in value.consumers}) > 1:
            self.builder.shared.add(clone)
        return Tensor(clone)

    def run(self, aval: Sequence[AbstractValue] = ()) -> Graph:
        """`aval` take the place of the inputs' own."""
        with self.builder.active():
            like = list(map(Tensor, self.old.inputs))
            inputs = set_inputs(aval or [value.aval for value in self.old.inputs], like, self.old)
            results = self.results(self.old, inputs)
            set_outputs([x.packed() if isinstance(x, Complex) else x for x in results], self.old)
        return self.builder.root

    def contents(self, old: Graph, inputs: Sequence[Argument]) -> list[Argument]:
        """Build the old graph's nodes into the current one, and return its outputs."""
        given = dict(zip(old.inputs, inputs, strict=True))
        self.value_map.update(given)
        for value in old.initializers:
            if isinstance(default_of := given.get(value), Tensor):
                self.builder.graph.initializers.append(value_of(default_of))
            else:
                self.value_map[value] = self.initializer(value)
        value_map, builder = self.value_map, self.builder
        for node in old.nodes:
            builder.name_prefix = node.label
            operands = [*map(value_map.get, node.call.inputs)]
            results = (self.control_flow if is_control_flow(node.call) else self.visit)(node, operands)
            for value, result in zip(node.results, results, strict=True):
                value_map[value] = result
            self.visited += 1
            if self.visited % 500 == 0:
                _log.debug("%d nodes", self.visited)
        return [self.value_map[value] for value in old.outputs]

    def results(self, old: Graph, inputs: Sequence[Argument]) -> list[Operand]:
        return list(map(_crossing, self.contents(old, inputs), old.outputs))

    def with_subgraphs(self, node: Node, inputs: Sequence[Value]) -> Call:
        """The node's call on new inputs. Nothing is assumed about how it calls any subgraphs it has."""
        if not node.call.graphs:
            return node.call.on(inputs)
        graphs = {}
        for name, old in node.call.graphs.items():
            with self.builder.inside(old.blank()) as graphs[name]:
                like = list(map(Tensor, old.inputs))
                set_outputs(self.results(old, set_inputs([v.aval for v in old.inputs], like, old)), old)
        return node.call._replace(inputs=inputs, graphs=graphs)

    def control_flow(self, node: Node, operands: Sequence[Argument]) -> Sequence[Argument]:
        controls = operands[: {"If": 1, "Loop": 2}.get(node.operator, 0)]
        is_complex = any(isinstance(x, Complex) for x in controls)
        if fault := "has a complex count or condition" if is_complex else malformation(node.call):
            raise ModelError(f"the {node.operator} node {node.label!r} {fault}", EXPORT_AGAIN)
        if node.operator == "Loop" and (state := self._unrolled(node, operands)) is not None:
            return state
        pairs = zip(operands, node.call.inputs, strict=True)
        inputs = [Tensor(Value("")) if x is None else _crossing(x, old) for x, old in pairs]
        return self._if(node, inputs) if node.operator == "If" else self._loop(node, inputs)

    def _if(self, node: Node, inputs: Sequence[Operand]) -> Sequence[Argument]:
        olds = {name: node.call.graphs[name] for name in ("then_branch", "else_branch")}
        builder, (condition,), mark = self.builder, halves(inputs), len(self.events)
        if self.takes_known_branches and (taken := taken_branch(node.call.on([builder.decided(condition)]))):
            self.branches_taken += 1
            return self.contents(taken, [])[: node.call.arity]
        carrier, test = Carrier(), Tensor(condition)

        def side(old: Graph) -> Sequence[Operand]:
            start, results = len(self.events), self.results(old, [])
            if reason := self.certain_failure(self.events[start:]):
                raise _SideFails(old, reason)
            return carrier.widen(results)

        sides, count = [partial(side, old) for old in olds.values()], len(olds["then_branch"].outputs)
        try:
            graphs, like = build_branches(
                test, sides, [*olds.values()], returns_guards=count == node.call.arity
            )
        except _SideFails as failure:
            del self.events[mark:]
            builder.name_prefix, passes = (
                failure.reason.partition(": ")[0],
                failure.side is olds["else_branch"],
            )
            check(test if passes else ~test, failure.reason)
            return self._if(node, [tensor(passes)])
        if len(like) > count:  # The guards stay, even if no more than the results' sizes are read.
            node = Node(
                node.call.on([]),
                [*map(Value.clone, node.results), Value("guards", generated=True)],
                node.name,
                node.source,
            )
        results = carrier.restore(self._add(node, inputs, dict(zip(olds, graphs, strict=True)), like))
        for zero in halves(results[count:]):
            builder.graph.guards[zero] = value_of(Tensor(zero).unsqueeze(0, 1))
        return results[:count]

    def _unrolled(self, node: Node, operands: Sequence[Argument]) -> Sequence[Argument] | None:
        """A counted loop that carries a list, since only a sequence could enter its body."""
        count, going, *state = [*operands, None][: max(len(operands), 2)]
        if not isinstance(count, Tensor) or not any(isinstance(x, list) for x in state):
            return None
        if not aval_of(count).data or int(count) > _MAX_UNROLLED or node.call.arity != len(state):
            return None
        if going is not None and not self.builder.target.is_restricted:
            return None
        mark, stops = len(self.events), going is not None
        with suppress(Refusal), self.builder.tentatively():  # The condition may be known only at run time.
            for index in range(int(count)):
                if stops and not going:
                    break
                going, *state = self.contents(node.call.graphs["body"], [tensor(index), tensor(True), *state])
            return state
        del self.events[mark:]
        return None

    def _loop(self, node: Node, inputs: Sequence[Operand]) -> Sequence[Argument]:
        old, mark = node.call.graphs["body"], len(self.events)
        _check_scan(node, inputs)

        def step(arguments: Sequence[Operand]) -> Sequence[Operand]:
            self.walks[old] += 1
            if self.walks[old] > MAX_LOOP_WALKS:
                raise ModelError(
                    f"{node.label!r} lies in more than 8 nested loops whose state changes its sizes, "
                    "the most that graphfix takes. Export the model with less nesting."
                )
            del self.events[mark:]
            results = self.results(old, inward.restore(arguments))
            return [*results[: bool(before)], *outward.widen(results[bool(before) :])]

        inward, outward = Carrier(), Carrier()
        inputs = inward.widen(inputs)
        before, after = body_inputs(node.call.on(halves(inputs)))
        state = slice(len(before), len(inputs) - len(after))
        body, initial, results = build_body(step, inputs[state], old, before, after)
        _check_scan(node, results)
        inputs = [*inputs[: state.start], *initial, *inputs[state.stop :]]
        return outward.restore(self._add(node, inputs, {"body": body}, results[bool(before) :]))

    def _add(
        self, node: Node, inputs: Sequence[Operand], graphs: dict[str, Graph], like: Sequence[Operand]
    ) -> Sequence[Operand]:
        """What replaces a control-flow node, with two outputs for each complex one."""
        pairs = zip(node.results, like, strict=False)
        olds = [old for old, x in pairs for _ in range(1 + isinstance(x, Complex))]
        call = node.call._replace(inputs=halves(inputs), graphs=graphs, arity=len(olds))
        widened = Node(call.on([]), [old.clone() for old in olds], node.name, node.source)
        known = [aval.refined() for aval in infer(call, self.builder.facts)[: len(olds)]]
        outputs = self.add_control_flow(widened, call, known)
        return wholes(outputs, like[: len(node.results)])


def _crossing(x: Argument, old: Value) -> Operand:
    """The form in which a value enters or leaves a graph."""
    if x is None or (isinstance(x, list) and not all(isinstance(item, Tensor) for item in x)):
        raise Refusal("a graph's output is None or a list of complex values, which ONNX cannot express")
    if not isinstance(x, list):
        return x
    return op.SequenceConstruct(*x) if x else op.SequenceEmpty(dtype=old.aval.dtype or TensorProto.FLOAT)


def _check_scan(node: Node, crossing: Sequence[Operand]) -> None:
    if node.operator == "Scan" and any(isinstance(x, Complex) for x in crossing):
        raise Refusal(f"a complex value enters or leaves the Scan {node.label!r}; pass it as `view_as_real`")
