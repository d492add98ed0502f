"""Finding the pattern that applies at a node, and building its replacement."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from ..builder.builder import UNNAMED, current
from ..errors import Refusal, RuleError
from ..graph.ir import Graph, Node, Value
from ..language import Tensor
from ..tensors.tensor import aval_of, value_of
from .binding import Arguments
from .parts import Match, Part, kind_of
from .recording import part_of
from .rules import Pattern, Rule


class Replacement(NamedTuple):
    rule: Rule
    matched: Sequence[Node]
    old: Value
    new: Value
    nodes: list[Node]
    """The new ones, which are in no graph yet."""

    def inherit(self, is_gone: Callable[[Node], bool]) -> None:
        """Pass names, doc strings and metadata from the nodes that go to those that take their places."""
        root, *inner = dict.fromkeys(self.matched)
        donors = [node for node in (root, *inner) if is_gone(node)]
        for node in reversed(self.nodes):
            is_result = node is self.new.producer
            alike = [old for old in donors if old.operator == node.operator]
            alike += [root] * (is_result and root in donors) or [x for x in donors if _share_weight(x, node)]
            if donor := next(iter(alike), None):
                node.name, node.source = donor.name, donor.source
                donors.remove(donor)
                if donor.operator == node.operator:
                    _name_weights(node, donor)
                    _name_weights(node, root, alike=True)  # As a new bias, after a BatchNormalization's.
            if is_result:
                self.new.name, self.new.generated = self.old.name, self.old.generated


class Patterns:
    def __init__(self, patterns: Sequence[Pattern]) -> None:
        self.by_operator: dict[str, list[tuple[Part, Rule]]] = {}
        for pattern in patterns:
            part = part_of(pattern.target)
            for operator in part.kinds or ():
                self.by_operator.setdefault(operator, []).append((part, pattern.replacement))
        self.fitting: dict[Hashable, list[tuple[Part, Rule]]] = {}
        self.scratch = Graph("replacement")

    def replace(self, node: Node) -> Replacement | None:
        """By the first pattern that applies at this node."""
        if node.operator not in self.by_operator:
            return None
        call = node.call
        kinds = frozenset(map(kind_of, call.inputs))
        if (fitting := self.fitting.get(key := (call.op, call.opset, call.arity, kinds))) is None:
            fitting = self.fitting[key] = [x for x in self.by_operator[call.op] if x[0].fits(node, kinds)]
        for part, rule in fitting:
            for value in node.results:
                for match in part.matches(value, Match({})):
                    if self._is_enclosed(match, value) and (built := self._build(rule, match, value)):
                        return built
        return None

    def _is_enclosed(self, match: Match, result: Value) -> bool:
        """The last node's other outputs must be unread, and the private values read only within the match."""
        others = [value for value in match.nodes[0].results if value is not result]
        read = [value for node in set(match.nodes) for value in node.call.inputs]
        return all(current().is_private(value, read.count(value)) for value in (*others, *match.private))

    def _build(self, rule: Rule, match: Match, old: Value) -> Replacement | None:
        """Apart from the graph, so that a function that declines leaves nothing behind."""
        parameters = rule.signature.parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        arguments = {
            name: _argument(x) for name, x in match.variables.items() if takes_all or name in parameters
        }
        self.scratch.nodes = nodes = list[Node]()
        try:
            with current().inside(self.scratch):
                result = rule.apply(Arguments([], arguments), 1)[0]
        except Refusal:
            return None
        if result is None or (isinstance(result, Tensor) and value_of(result) is old):
            return None
        if not isinstance(result, Tensor) or aval_of(result).contradicts(old.aval):
            if rule.is_built_in:  # As where a run-time size is known to be a number only in `old`.
                return None
            raise RuleError(
                f"the pattern `{rule.name}` in {rule.filename} turns {match.nodes[0].label} "
                f"from {old.aval} into {result}. "
                "A replacement must keep the type and shape; return None to decline."
            )
        new = value_of(result)
        # What holds in a branch need not hold of a value from outside it.
        if new.producer and new.producer in nodes:
            is_opaque = bool(new.producer.call.graphs)  # Its sizes are new symbols, which later nodes lack.
            new.aval = old.aval.refined(new.aval) if is_opaque else new.aval.refined(old.aval)
        return Replacement(rule, match.nodes, old, new, nodes)


def _share_weight(old: Node, new: Node) -> bool:
    return any(
        value.aval.data and len(value.aval.shape or ()) > 1 and value in old.call.inputs
        for value in new.call.inputs
    )


def _name_weights(node: Node, donor: Node, alike: bool = False) -> None:
    """A new constant is named after the one whose place it takes; with `alike`, only of the same shape."""
    for new, old in zip(node.call.inputs, donor.call.inputs, strict=False):
        if alike and (new.aval.dtype, new.aval.shape) != (old.aval.dtype, old.aval.shape):
            continue
        if new.aval.data and old.aval.data and new.generated and new.name == UNNAMED:
            new.name = old.name


def _argument(found: Any) -> Any:
    if isinstance(found, list):
        return list(map(_argument, found))
    return Tensor(found) if isinstance(found, Value) else found
