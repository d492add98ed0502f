"""One sweep over the graph, which folds, merges and applies patterns."""

from collections import Counter
from collections.abc import Sequence

from onnx import TensorProto

from ...builder.builder import Builder, weight_name
from ...engine.lowering import Lowering
from ...engine.matching import Patterns
from ...engine.rules import Rule
from ...engine.use_counts import UseCounts
from ...errors import Refusal, RuleError
from ...graph.abstract import Avals
from ...graph.ir import Call, Graph, Node, Value
from ...language import Tensor
from ...standard.control import IF_SHAPES_MAY_DIFFER_SINCE, VEIL, taken_branch, unveiled
from ...standard.inference import infer_or_unknown
from ...tensors.regions import set_outputs
from ..context import Context
from .folding import Folding

_MAX_PATTERN_DEPTH = 50


class Sweep:
    """In topological order, in place. Only nodes with better-known inputs are inferred again."""

    def __init__(self, context: Context) -> None:
        root, target, rules = context.graph, context.target, context.settings.rules
        self.lowering = Lowering(rules, target)
        self.context = context
        self.builder = self.new_builder()
        self.builder.is_private = self.is_private
        self.patterns = Patterns(rules.patterns)
        self.events: Counter[str] = Counter()
        self.applying: list[Rule] = []
        self.uses = UseCounts(root)
        self.replacements, self.latest = self.uses.replacements, self.uses.latest
        self.blocked: dict[Value, int] = {}
        """The values whose other readers stood in a pattern's way, and how many readings it allows."""
        self.sharpened: set[Value] = set()
        self.homes: dict[Node | None, Graph] = {}
        self.graph_outputs = {value for graph in root.graphs() for value in graph.outputs}
        self.folding = Folding(root, self.uses, context.work)
        with self.builder.active():
            self.graph(root)

    def new_builder(self) -> Builder:
        context = self.context
        builder = Builder(context.graph, context.target, self.lower, context.store, context.work)
        builder.is_simplifying = True
        return builder

    def lower(self, call: Call, results: Avals) -> Sequence[Value]:
        """A pattern whose replacement the target bars declines: lowering it could lead back to the match."""
        target = self.builder.target
        legal = target.legal_form(call, results)
        if target.converted(call, results) and not (legal and target.has_kernel(legal, results)):
            raise Refusal(target.limit(call, results))
        return self.lowering(call, results)

    def graph(self, graph: Graph) -> None:
        old = graph.blank()
        old.nodes, graph.nodes = graph.nodes, []
        old.initializers, graph.initializers = graph.initializers, []
        self.contents(old.nodes, old.initializers)
        if not self.replacements.keys().isdisjoint(graph.outputs):
            old.outputs, graph.outputs = graph.outputs, []
            old.output_specs, graph.output_specs = graph.output_specs, []
            set_outputs([Tensor(self.latest(value)) for value in old.outputs], old)

    def contents(self, nodes: Sequence[Node], initializers: Sequence[Value] = ()) -> None:
        """Move what stays of these initializers and nodes into the current graph."""
        for value in initializers:
            if value in self.graph_outputs or (shared := self.builder.share(value)) is value:
                self.builder.graph.initializers.append(value)
            else:
                self.uses.replace(value, shared)
                self.events["duplicate"] += 1
        for node in nodes:
            if node in self.uses.live and (values := self.visit(node)):
                for was, now in zip(node.results, values, strict=True):
                    self.uses.replace(was, now)

    def visit(self, node: Node) -> Sequence[Value] | None:
        """The values that replace the node's outputs, if any do."""
        sharper = self.rewire(node)
        if node.operator == "Identity" and not self.must_copy(node):
            self.events["identity"] += 1
            return node.call.inputs
        if taken := taken_branch(node.call):
            self.events["known branch"] += 1
            self.contents(taken.nodes, taken.initializers)
            return [self.latest(unveiled(value)) for value in taken.outputs]
        for graph in node.call.graphs.values():
            with self.builder.inside(graph):
                self.graph(graph)
        if sharper and node.operator != VEIL:
            for value, aval in zip(node.results, infer_or_unknown(node.call), strict=True):
                aval = aval.refined(value.aval)
                if not aval.same_as(value.aval):
                    value.aval = aval
                    self.sharpened.add(value)
        results = [value.aval for value in node.results]
        if node.operator != "Identity" and (values := self.fold(node, results) or self.merge(node, results)):
            return values
        self.builder.graph.nodes.append(node)
        self.homes[node] = self.builder.graph
        self.builder.remember(node.call, node.results)
        if not self.may_be_veil(node):
            self.apply_patterns(node)
        return None

    def may_be_veil(self, node: Node) -> bool:
        """One that was read from a file has no mark, and looks idle if its operand is empty."""
        builder = self.builder
        if builder.opset >= IF_SHAPES_MAY_DIFFER_SINCE or builder.graph is builder.root:
            return False
        is_late = node.operator == "Slice" and any(not x.aval.data for x in node.call.inputs[1:2])
        return is_late and node.results[0] in builder.graph.outputs

    def apply_patterns(self, node: Node) -> None:
        """The nodes of a replacement are visited at once, like any others."""
        if len(self.applying) == _MAX_PATTERN_DEPTH:
            if all(rule.is_built_in for rule in self.applying):  # They are eating their way up a long chain.
                return
            names = sorted({rule.name for rule in self.applying})
            raise RuleError(
                f"these patterns never stop applying: {', '.join(names)}. "
                "A replacement must not contain what a pattern matches."
            )
        self.builder.name_prefix, self.builder.home = node.label, self.builder.graph
        if (found := self.patterns.replace(node)) is None:
            return
        self.events[found.rule.name] += 1
        self.uses.replace(found.old, found.new)
        found.inherit(lambda old: old not in self.uses.live)
        for body in (body for built in found.nodes for body in built.call.graphs.values()):
            self.graph_outputs.update(value for inner in body.graphs() for value in inner.outputs)
        self.applying.append(found.rule)
        self.contents(found.nodes)
        self.applying.pop()

    def is_private(self, value: Value, readings: int) -> bool:
        """Whether it has no more readers. Work is not drawn into a subgraph, which may run many times."""
        if self.uses.count(value) > readings:
            self.blocked[value] = max(readings, self.blocked.get(value, 0))
            return False
        return value.producer is None or self.homes.get(value.producer) is self.builder.home

    def unblocked(self) -> bool:
        """Whether a value that is still needed has lost the readers that stood in a pattern's way."""
        count, live = self.uses.count, self.uses.live
        return any(
            count(value) <= readings and (count(value) > 0 or value.producer in live)
            for value, readings in self.blocked.items()
        )

    def rewire(self, node: Node) -> bool:
        """Give the node the replacements of its inputs. Returns whether more is known of them now."""
        old = node.call.inputs
        if self.replacements.keys().isdisjoint(old):
            return not self.sharpened.isdisjoint(old)
        node.rewire([self.latest(value) for value in old])
        return any(
            a in self.sharpened or b in self.sharpened or not a.aval.same_as(b.aval)
            for a, b in zip(old, node.call.inputs, strict=True)
        )

    def must_copy(self, identity: Node) -> bool:
        """A graph's output must be computed in that graph, and have a name of its own."""
        source = identity.call.inputs[0]
        foreign = self.homes.get(source.producer) is not self.builder.graph or source in self.graph_outputs
        return foreign and identity.results[0] in self.graph_outputs

    def fold(self, node: Node, results: Avals) -> Sequence[Value] | None:
        if self.builder.keeps_narrow(node.call) or not (constants := self.folding.fold(node, results)):
            return None
        self.events["constant"] += 1
        names = ((node.source is None and weight_name(node.call)) or value.name for value in node.results)
        return list(map(self.builder.constant, constants, names))

    def merge(self, node: Node, results: Avals) -> Sequence[Value] | None:
        values = self.builder.recall(node.call, results)
        if not values:
            return None
        if (twin := values[0].producer) and self.homes.get(twin) is not self.builder.graph:
            if node.operator == "Cast":
                return None  # onnxruntime logs a warning for each Cast whose result a subgraph reads.
            if twin not in self.uses.live and results[0].dtype != TensorProto.INT64:  # Positions are cheap.
                return None  # It would run even where the subgraph does not, and may be what that replaces.
        self.events["duplicate"] += 1
        return values
