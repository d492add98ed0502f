"""Going through a legal graph in place, to put other nodes before or instead of some."""

from abc import ABC, abstractmethod

from ...builder.builder import Builder
from ...diagnostics import Rewritten
from ...engine.lowering import Lowering
from ...errors import Refusal, UnresolvedError
from ...graph.flow import prune
from ...graph.ir import Graph, Node, Value
from ...language import Tensor
from ...tensors.regions import set_outputs
from ...tensors.tensor import value_of
from ..context import Context
from ..problems import Unresolved, report_problems


class Editor(ABC):
    """A node that is replaced stays until the end, when nothing reads it any more."""

    def __init__(self, context: Context) -> None:
        assert context.target.profile is not None
        self.context, self.target, self.profile = context, context.target, context.target.profile
        lowering = Lowering(context.settings.rules, self.target)
        self.builder = Builder(context.graph, self.target, lowering, context.store, context.work)
        self.replacements: dict[Value, Value] = {}
        self._unresolved: list[Unresolved] = []

    @abstractmethod
    def visit(self, node: Node) -> None:
        """It must call `keep`, and `subgraph` for each that the node has. Raises `Refusal`."""

    def run(self) -> None:
        with self.builder.active():
            try:
                self._edit(self.context.graph)
            except Refusal as refusal:
                raise UnresolvedError(f"{refusal}; nothing was written") from refusal
        prune(self.context.graph)
        report_problems(self._unresolved, self.context)

    def enter(self, graph: Graph) -> None:  # noqa: B027
        """Before its first node."""

    def outputs(self, graph: Graph) -> list[Value]:
        """After its last node: what the graph is to give."""
        return [self.replacements.get(value, value) for value in graph.outputs]

    def subgraph(self, graph: Graph) -> None:
        origin = self.builder.name_prefix
        with self.builder.inside(graph):
            self._edit(graph)
        self.builder.name_prefix = origin

    def keep(self, node: Node) -> None:
        self.builder.graph.nodes.append(node)

    def replace(self, old: Value, new: Tensor) -> None:
        value = self.replacements[old] = value_of(new)
        if value.generated and value.producer and not old.absent:
            value.name = old.name

    def note(self, node: Node, reason: str) -> None:
        self.context.diagnostics.append(Rewritten(node.call.op, reason))

    def _edit(self, graph: Graph) -> None:
        nodes, graph.nodes = graph.nodes, []
        self.enter(graph)
        for node in nodes:
            self.builder.name_prefix = node.label
            if not self.replacements.keys().isdisjoint(node.call.inputs):
                node.rewire([self.replacements.get(value, value) for value in node.call.inputs])
            try:
                self.visit(node)
            except Refusal as refusal:
                shown = ", ".join(str(value.aval) for value in node.call.inputs if not value.absent)
                self._unresolved.append(Unresolved(node, "illegal", str(refusal), f"({shown})"))
                if node not in graph.nodes:
                    self.keep(node)
        if (outputs := self.outputs(graph)) != graph.outputs or graph.guards:
            old = graph.blank()
            old.outputs, graph.outputs = graph.outputs, []
            old.output_specs, graph.output_specs = graph.output_specs, []
            set_outputs([*map(Tensor, outputs)], old)
