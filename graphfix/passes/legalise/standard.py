"""What becomes of a valid standard node that the target may not take as it is."""

from collections.abc import Sequence
from typing import NamedTuple

from ...builder.builder import Builder
from ...diagnostics import Kept, Rewritten
from ...engine.binding import Arguments
from ...engine.lowering import root_cause
from ...errors import Refusal
from ...graph.abstract import AbstractValue
from ...graph.ir import Call, Node, Value
from ...language import Tensor
from ...standard.inference import infer_or_unknown
from ...standard.schemas import schema
from ...standard.target import Target
from ...standard.windows import POOLS
from ..problems import Unresolved, describe

_RACES = "onnxruntime loses its updates to one place on several threads"


class Outcome(NamedTuple):
    values: Sequence[Value]
    event: Rewritten | Kept | Unresolved | None = None
    is_changed: bool = False
    """It reads otherwise now, although there is nothing to report."""


def fit_to_target(builder: Builder, node: Node, call: Call, results: Sequence[AbstractValue]) -> Outcome:
    """Carry the node into the target's form, or else lower it, or else leave it unresolved."""
    target = builder.target
    legal = target.legal_form(call, results)
    if legal is None and target.keeps(call.op) and schema(call.op, target.opset) is None:
        return Outcome(builder.add(call, results, node), Kept(node.operator))
    if legal is None or target.avoids(call):
        try:
            return _lower(builder, node, call, results)
        except Refusal as refusal:
            if legal is None:
                return _leave(builder, node, call, results, root_cause(refusal))
    is_changed = (legal.op, legal.inputs, legal.attrs) != (call.op, call.inputs, call.attrs)
    if call.op in POOLS:  # A later opset may leave no doubt about the sizes.
        results = list(map(AbstractValue.refined, results, infer_or_unknown(legal)))
    return Outcome(builder.add(builder.adopt(legal, call), results, node), is_changed=is_changed)


def lower_race(builder: Builder, node: Node, call: Call, results: Sequence[AbstractValue]) -> Outcome:
    try:
        return Outcome(builder.lower(call, results), Rewritten(node.operator, _RACES))
    except Refusal as refusal:
        reason = f"{_RACES}, and it cannot be lowered: {root_cause(refusal) or refusal}"
        return _unresolved(builder, node, call, results, reason)


def _lower(builder: Builder, node: Node, call: Call, results: Sequence[AbstractValue]) -> Outcome:
    builder.origin = node.label
    if all(aval.data for aval in results):
        return Outcome(
            list(map(builder.constant, results, (old.name for old in node.results))), is_changed=True
        )
    start = len(builder.graph.nodes)
    values, built = builder.lower(call, results), builder.graph.nodes[start:]
    for old, new, aval in zip(node.results, values, results, strict=True):
        if new.producer in built:  # What holds in a branch need not hold of a value from outside it.
            new.aval = new.aval.refined(aval)
        if new.generated and new.producer and not old.absent:
            new.name = old.name
    return Outcome(values, Rewritten(node.operator, builder.target.limit(call, results)))


def _leave(
    builder: Builder, node: Node, call: Call, results: Sequence[AbstractValue], cause: Refusal | None
) -> Outcome:
    target = builder.target
    reason, converted = target.limit(call, results), target.converted(call, results)
    reason += f", and it cannot be lowered: {cause}" if cause else ", and no rule lowers this form of it"
    later = (n for n in range(target.opset + 1, call.opset + 1) if Target(n).converted(call, results))
    if converted is None and (least := next(later, None)):
        reason += f"; opset {least} takes it"
    # In a domain of its own, no runtime can mistake it for the target opset's operator of that name.
    left = converted or call._replace(domain=f"ai.onnx.opset{call.opset}")
    return _unresolved(builder, node, builder.adopt(left, call), results, reason)


def _unresolved(
    builder: Builder, node: Node, call: Call, results: Sequence[AbstractValue], reason: str
) -> Outcome:
    operands = [None if value.absent else Tensor(value) for value in call.inputs]
    values, arguments = builder.add(call, results, node), Arguments(operands, call.attributes())
    return Outcome(values, Unresolved(builder.graph.nodes[-1], "illegal", reason, describe(arguments)))
