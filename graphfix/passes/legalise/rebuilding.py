"""Taking the offers of the rules that asked to see the legal graph around their results."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from ...builder.builder import Builder
from ...engine.use_counts import UseCounts
from ...errors import Refusal
from ...graph.facts import Facts
from ...graph.ir import Call, Graph, Node, Value
from ...language import Offer, Readers, Tensor
from ...tensors.tensor import aval_of, value_of
from ..context import Context


def rebuild(context: Context, first: Builder) -> None:
    """What the offers replace stays in the graph, for pruning to drop."""
    if first.reconsidered:
        builder = Builder(first.root, first.target, first.lower, context.store, context.work)
        builder.is_simplifying, builder.reconsidered = True, first.reconsidered
        with builder.active():
            rebuilding = _Rebuilding(builder)
            for value, (function, facts) in first.reconsidered.items():
                rebuilding.ask(value, function, facts)
            if rebuilding.offers:
                rebuilding.walk(first.root)


class _Rebuilding:
    def __init__(self, builder: Builder) -> None:
        self.builder, self.uses = builder, UseCounts(builder.root)
        self.offers: dict[Value, tuple[Callable[[], Tensor], Facts]] = {}
        self.readers = defaultdict[Value, list[Value | None]](list)
        for graph in builder.root.graphs():
            own = set(graph.defines())
            for value in graph.outputs:
                self.readers[value].append(None)
            for node in graph.nodes:
                needed = [value for value in node.results if self.uses.count(value)]
                for value in set(node.call.inputs) if needed else ():
                    self.readers[value] += needed if value in own else [None]

    def ask(self, value: Value, function: Callable[[Readers], Iterable[Offer]], facts: Facts) -> None:
        def readers(x: Tensor) -> list[Tensor | None]:
            return [None if y is None else Tensor(y) for y in self.readers[value_of(x)]]

        if value.producer in self.uses.live:
            with self.builder.inside(Graph("scratch")), self.builder.budget.for_one_node(), suppress(Refusal):
                self.builder.facts = facts
                self.offers |= {value_of(x): (build, facts) for x, build in function(readers)}

    def walk(self, graph: Graph) -> None:
        builder = self.builder
        nodes, graph.nodes = graph.nodes, []
        for node in nodes:
            for body in node.call.graphs.values():
                with builder.inside(body):
                    self.walk(body)
            results, builder.name_prefix = node.results, node.label
            node.results = tuple(map(self._rebuilt, results))
            for value in node.results:
                value.producer = node
            graph.nodes.append(node)
            if node in self.uses.live:  # A new node must not bring a dead one back for the sake of a size.
                builder.remember(node.call, results)

    def _rebuilt(self, old: Value) -> Value:
        """What its node gives from now on. `old` stays, as a copy of the offer, so no reader changes."""
        if old not in self.offers:
            return old
        builder, (build, facts) = self.builder, self.offers[old]
        outer, builder.facts = builder.facts, facts
        try:
            with builder.tentatively(), builder.budget.for_one_node():
                new = build()
                if aval_of(new).contradicts(old.aval.fixed_part):
                    raise Refusal(f"it gives {new} in place of {old.aval}")
        except Refusal:
            return old
        finally:
            builder.facts = outer
        copy = Call("Identity", builder.opset, [value_of(new)])
        builder.graph.nodes.append(Node(copy, [old], f"{builder.name_prefix}/Identity"))
        return Value(old.name, old.aval, generated=True)
