"""What becomes of a valid standard node that the target may not take as it is."""

from collections.abc import Sequence

from ...diagnostics import Adjusted, Kept, Rewritten
from ...engine.binding import Arguments
from ...engine.lowering import root_cause
from ...engine.walk import Walk
from ...errors import Refusal
from ...graph.abstract import AbstractValue, Avals
from ...graph.ir import Call, Node, Value
from ...report import ProblemKind
from ...standard.guards import GUARD
from ...standard.inference import infer_or_unknown
from ...standard.schemas import schema
from ...standard.target import Target
from ...standard.windows import POOLS
from ..problems import Event, Unresolved, describe

_RACES = "onnxruntime loses its updates to one place on several threads"


def fit_to_target(walk: Walk[Event], node: Node, call: Call, results: Avals) -> Sequence[Value]:
    """Carry the node into the target's form, or else lower it, or else leave it unresolved."""
    builder, target = walk.builder, walk.builder.target
    legal = (target.converted if node.operator == GUARD else target.legal_form)(call, results)
    if legal is None and target.keeps(call.op) and schema(call.op, target.opset) is None:
        walk.events.append(Kept(node.operator))
        return builder.add(call, results, node)
    if legal is None or target.avoids(call):
        try:
            return _lower(walk, node, call, results)
        except Refusal as refusal:
            if legal is None:
                return _unlowered(walk, node, call, results, root_cause(refusal)).results
    if (legal.op, legal.inputs, legal.attrs) != (call.op, call.inputs, call.attrs):
        walk.events.append(Adjusted())
    if call.op in POOLS:  # A later opset may leave no doubt about the sizes.
        results = list(map(AbstractValue.refined, results, infer_or_unknown(legal)))
    return builder.add(builder.adopt(legal, call), results, node)


def lower_race(walk: Walk[Event], node: Node, call: Call, results: Avals) -> Sequence[Value]:
    try:
        values = walk.builder.lower(call, results)
    except Refusal as refusal:
        reason = f"{_RACES}, and it cannot be lowered: {root_cause(refusal) or refusal}"
        return leave(walk, node, call, results, "illegal", reason).results
    walk.events.append(Rewritten(node.operator, _RACES))
    return values


def _lower(walk: Walk[Event], node: Node, call: Call, results: Avals) -> Sequence[Value]:
    builder = walk.builder
    builder.name_prefix = node.label
    if all(aval.data for aval in results):
        walk.events.append(Adjusted())
        return list(map(builder.constant, results, (old.name for old in node.results)))
    start = len(builder.graph.nodes)
    values, built = builder.lower(call, results), builder.graph.nodes[start:]
    for old, new, aval in zip(node.results, values, results, strict=True):
        if new.producer in built:  # What holds in a branch need not hold of a value from outside it.
            new.aval = new.aval.refined(aval)
        if new.generated and new.producer and not old.absent:
            new.name = old.name
    walk.events.append(Rewritten(node.operator, builder.target.limit(call, results)))
    return values


def _unlowered(walk: Walk[Event], node: Node, call: Call, results: Avals, why: Refusal | None) -> Node:
    target = walk.builder.target
    reason, converted = target.limit(call, results), target.converted(call, results)
    reason += f", and it cannot be lowered: {why}" if why else ", and no rule lowers this form of it"
    later = (n for n in range(target.opset + 1, call.opset + 1) if Target(n).converted(call, results))
    if converted is None and (least := next(later, None)):
        reason += f"; opset {least} takes it"
    # In a domain of its own, no runtime can mistake it for the target opset's operator of that name.
    left = converted or call._replace(domain=f"ai.onnx.opset{call.opset}")
    return leave(walk, node, walk.builder.adopt(left, call), results, "illegal", reason)


def leave(
    walk: Walk[Event],
    node: Node,
    call: Call,
    results: Avals,
    kind: ProblemKind,
    reason: str,
    given: Arguments | None = None,
) -> Node:
    """Put the node in the graph, unresolved. A rule would be `given` this, or else what the call has."""
    walk.builder.add(call, results, node)
    left = walk.builder.graph.nodes[-1]
    given = given or Arguments.of(call)
    walk.events.append(Unresolved(left, kind, reason, describe(given), given))
    return left
