"""For a target that lacks sequences, one of a known length is a list of tensors while the walk lasts."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from ...diagnostics import Rewritten
from ...engine.binding import Argument, Arguments
from ...engine.rules import RuleSet
from ...engine.walk import Walk
from ...errors import Refusal
from ...graph.ir import Node, Value
from ...standard.schemas import is_malformed
from ..problems import Event

_MAKING = (
    "SequenceConstruct",
    "SequenceEmpty",
    "SequenceErase",
    "SequenceInsert",
    "SplitToSequence",
    "SequenceMap",
)
OPERATORS = (*_MAKING, "ConcatFromSequence", "SequenceAt", "SequenceLength")


def on_lists(
    walk: Walk[Event], rules: RuleSet, node: Node, operands: Sequence[Argument]
) -> Sequence[Argument] | None:
    """The results of one of the `OPERATORS`, unless it needs a real sequence."""
    lacking = [name for name in (node.operator, *OPERATORS) if not walk.builder.target.has(name)]
    if not lacking or is_malformed(node.call):
        return None
    is_source = node.operator in ("SequenceConstruct", "SequenceEmpty", "SplitToSequence")
    if not (operands and isinstance(operands[0], list)) and not is_source:
        return None
    if is_source and _escapes(node.results[0], walk.graph_outputs):
        return None
    with suppress(Refusal), walk.builder.tentatively():
        if node.operator == "SequenceMap":
            results = _mapped(walk, node, operands)
        elif rule := rules.bare(node.operator):
            results = rule.apply(
                Arguments(operands, node.call.attributes(), node.operator, node.call.opset), 1
            )
        else:
            return None
        walk.events.append(Rewritten(node.operator, f"the target has no {lacking[0]}"))
        return results
    return None


def _mapped(walk: Walk[Event], node: Node, operands: Sequence[Argument]) -> list[Argument]:
    """Its body, once for each item."""
    body, counts = node.call.graphs["body"], {len(x) for x in operands if isinstance(x, list)}
    if len(counts) > 1 or (len(body.inputs), len(body.outputs)) != (len(operands), node.call.arity):
        raise Refusal("its sequences and its body do not fit one another")
    rows = [
        walk.contents(body, [x[index] if isinstance(x, list) else x for x in operands])
        for index in range(counts.pop())
    ]
    return [[row[place] for row in rows] for place in range(node.call.arity)]


def _escapes(sequence: Value, outputs: Collection[Value]) -> bool:
    """Whether it, or one that is made from it, leaves its graph or enters a node that needs a real one."""
    pending, seen = [sequence], {sequence}
    while pending:
        value = pending.pop()
        if value in outputs or any(node.operator not in (*OPERATORS, "Loop") for node in value.consumers):
            return True
        for node in value.consumers:
            if node.operator == "Loop" and not _is_counted(node):
                return True
            made = [x for x in node.results if node.operator in _MAKING and x not in seen]
            pending += made
            seen.update(made)
    return False


def _is_counted(loop: Node) -> bool:
    """The walk unrolls such a loop if it carries a list."""
    return bool(loop.call.inputs) and not loop.call.inputs[0].absent
