"""Judging the suspects as the legaliser comes to them."""

from collections.abc import Sequence

from ....diagnostics import Adjusted, Rewritten
from ....engine.binding import Argument
from ....errors import Refusal
from ....graph.ir import Call, Graph, Node
from ....graph.read import Functions, function_key, nested_nodes
from ....passes.context import Context
from ....passes.legalise.driver import Fixup, Legaliser
from ....passes.problems import Rejection
from ....standard.target import is_foreign
from . import behind_placeholders, is_placeholder, suspects
from .evidence import Evidence
from .suspect import Repair, Suspect


class Inspection:
    """A fix-up that repairs, guards or refuses each suspect."""

    def __init__(self, context: Context, others: Sequence[Fixup]) -> None:
        file, functions = context.graph, context.functions
        self.file, self.others = file, others
        self.evidence: Evidence | None = None
        # A placeholder anywhere may hide sizes from any function, and the reverse.
        self.has_placeholders = bool(functions) and _has_placeholders(file, functions)
        self.plain = () if self.has_placeholders else functions
        self.suspects: dict[Graph, dict[Node, Suspect]] = {}
        """In the main graph, and in the body of each function call."""

    def __call__(
        self, walk: Legaliser, node: Node, operands: Sequence[Argument]
    ) -> Sequence[Argument] | None:
        if (suspect := self._suspects_in(walk.scope).get(node)) is None:
            return None
        self.evidence, guards = self.evidence or Evidence(walk, self.others), len(walk.builder.graph.guards)
        try:
            if repair := _judge(suspect, self.evidence):
                return _repaired(walk, suspect, repair)
        except Refusal as refusal:
            raise Rejection("lost", str(refusal), is_damaged=True) from refusal
        walk.events += [Adjusted()] * (len(walk.builder.graph.guards) - guards)
        return None

    def _suspects_in(self, scope: Graph) -> dict[Node, Suspect]:
        if scope not in self.suspects:
            seeds = scope.inputs if self.has_placeholders and scope is not self.file else ()
            self.suspects[scope] = suspects(scope, behind_placeholders(scope, self.plain, seeds))
        return self.suspects[scope]


def _judge(suspect: Suspect, evidence: Evidence) -> Repair | None:
    """Raises `Refusal`."""
    names = suspect.kind, suspect.node.label
    if suspect.was_resized(evidence) and not evidence.vouches(*names):
        raise Refusal(
            "it looks frozen by the exporter at other sizes than the file now has; convert the export as "
            f"it was, with --input-shape, or pass --vouch {suspect.kind} if the node is right"
        )
    if not evidence.is_pinned and suspect.is_harmless(evidence.current):
        return None
    if suspect.is_harmless(evidence.exported) or evidence.vouches(*names):
        return None
    return suspect.mend(evidence)


def _repaired(walk: Legaliser, suspect: Suspect, repair: Repair) -> Sequence[Argument]:
    """By the rule for the placeholder that the exporter should have left."""
    node = suspect.node
    call = Call(repair.operator, node.call.opset, [], arity=node.call.arity, domain="aten")
    placeholder = Node(call, [value.clone() for value in node.results], node.label)
    rule, arguments = walk.rules.find(walk.context.frontend.arguments(placeholder, repair.operands))
    assert rule is not None
    try:
        results = walk.apply(rule, placeholder, arguments, walk.unread(node))
    except Refusal as refusal:
        raise Refusal(
            f"it looks like an {placeholder.operator} that the exporter got wrong, and cannot be repaired, "
            f"as {refusal}. Pass --vouch {suspect.kind} if the node is right as it stands"
        ) from refusal
    reason = f"repaired: the exporter wrote a wrong {node.operator}"
    walk.events.append(Rewritten(placeholder.operator, reason, is_repair=True))
    return results


def _has_placeholders(file: Graph, functions: Functions) -> bool:
    inner = (node for function in functions.values() for node in nested_nodes(function.node))
    foreign = (node for node in file.all_nodes() if is_foreign(node))
    return any(function_key(node) not in functions for node in foreign) or any(map(is_placeholder, inner))
