"""Simplify: fold constants, merge duplicates, apply patterns and drop dead nodes, until nothing changes."""

import gc
from collections import Counter, defaultdict
from collections.abc import Sequence

from ..engine.binding import Argument
from ..engine.matching import matches
from ..engine.rules import Pattern, RuleSet
from ..engine.walk import FOLD_ALLOWANCE, Walk
from ..errors import Refusal, RuleError
from ..graph.facts import Facts
from ..graph.flow import prune
from ..graph.ir import Graph, Node, Value
from ..language import Tensor
from ..report import Report
from ..standard.evaluation import evaluate

_MAX_PATTERN_ROUNDS = 50


def simplify(graph: Graph, opset: int, rules: RuleSet, report: Report) -> Graph:
    tally: Counter[str] = Counter()
    names = {pattern.replacement.name for pattern in rules.patterns}
    pattern_rounds, node_limit = 0, 1000 + 100 * _size(graph)[0]
    while True:
        before, walk = _size(graph), _Simplifier(graph, opset, rules)
        graph = walk.run()
        prune(graph)
        tally.update(walk.events)
        if not walk.events and _size(graph) == before:
            report.simplified = dict(tally.most_common())
            return graph
        if applied := sorted(names.intersection(walk.events)):
            pattern_rounds += 1
            if pattern_rounds > _MAX_PATTERN_ROUNDS or _size(graph)[0] > node_limit:
                raise RuleError(
                    f"these patterns never stop applying: {', '.join(applied)}. "
                    "A replacement must not contain what a pattern matches."
                )
        if walk.folded_weights:  # The old weights hang in reference cycles.
            del walk
            gc.collect()


def _size(graph: Graph) -> tuple[int, int]:
    return sum(len(inner.nodes) for inner in graph.graphs()), sum(len(g.initializers) for g in graph.graphs())


class _Simplifier(Walk[str]):
    def __init__(self, graph: Graph, opset: int, rules: RuleSet) -> None:
        super().__init__(graph, opset, rules)
        self.folded_weights = False
        self.patterns: dict[str, list[Pattern]] = defaultdict(list)
        for pattern in rules.patterns:
            if pattern.target.producer is not None:
                self.patterns[pattern.target.producer.operator].append(pattern)

    def believed(self, node: Node) -> Sequence[Facts]:
        return [value.facts for value in node.results]

    def initializer(self, value: Value) -> Argument:
        twin = value.twin()
        shared = twin if value in self.exported else self.builder.share(twin)
        if shared is twin:
            self.builder.graph.initializers.append(twin)
        return Tensor(shared)

    def visit(self, node: Node, operands: Sequence[Argument]) -> Sequence[Argument]:
        if node.operator == "Identity":  # One that an output needs comes back when the outputs are set.
            self.events += ["identity"] * (node.results[0] not in self.exported)
            return operands
        call = self.with_subgraphs(node, [x._value if isinstance(x, Tensor) else Value("") for x in operands])
        unchanged = all(
            new.facts.same_as(old.facts) for new, old in zip(call.inputs, node.call.inputs, strict=True)
        )
        results = self.believed(node) if unchanged else self.facts(node, call)
        constants = (
            results if all(f.data for f in results) else evaluate(call, results, self._fold_limit(node))
        )
        if constants:
            self.events += ["constant"] * (node.operator != "Constant")
            self.folded_weights |= any((facts.nbytes or 0) > 2**20 for facts in constants)
            values: Sequence[Value] = list(
                map(self.builder.constant, constants, (v.name for v in node.results))
            )
        elif known := self.builder.recall(call, results):
            self.events.append("duplicate")
            values = known
        else:
            values = self.builder.add(call, results, node)
            values = self._replace(node, values[0]) or values
            self.builder.remember(call, values)
        return list(map(Tensor, values))

    def _fold_limit(self, node: Node) -> int:
        """A fold may use the room of the weights that only this node needs."""
        weights = {
            value for value in node.call.inputs if value.producer is None and value not in self.exported
        }
        freed = (value for value in weights if all(consumer is node for consumer in value.consumers))
        return FOLD_ALLOWANCE + sum(value.facts.nbytes or 0 for value in freed)

    def _replace(self, node: Node, value: Value) -> list[Value] | None:
        for pattern in self.patterns.get(node.operator, ()) if node.call.arity == 1 else ():
            rule = pattern.replacement
            for bindings in matches(pattern.target, value, {}):
                wanted = {name: x for name, x in bindings.items() if name in rule.signature.parameters}
                arguments = {name: Tensor(x) if isinstance(x, Value) else x for name, x in wanted.items()}
                try:
                    result = rule.apply([], arguments, 1)[0]
                except Refusal:
                    continue
                if result is None or (isinstance(result, Tensor) and result._value is value):
                    continue
                if not isinstance(result, Tensor) or result._value.facts.contradicts(value.facts):
                    raise RuleError(
                        f"the pattern `{rule.name}` in {rule.filename} turns {node.label} "
                        f"from {value.facts} into {result}. "
                        "A replacement must keep the type and shape; return None to decline."
                    )
                self.events.append(rule.name)
                result._value.facts = result._value.facts.refined(value.facts)
                return [result._value]
        return None
