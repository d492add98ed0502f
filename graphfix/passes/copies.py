"""The nodes that graphfix adds past the search for lowerings: an output's Identity, and a guard's Reshape."""

from collections.abc import Iterator

from onnx import helper

from ..graph.ir import Call, Node
from ..standard.guards import GUARD
from ..standard.schemas import RULE_OPSET
from .context import Context
from .problems import Unresolved, report_problems


def legalise_copies(context: Context) -> None:
    """It comes after simplifying, which would take any other copy for idle, and put an Identity back."""
    target, problems = context.target, []
    if target.has("Identity") and target.has("Reshape"):
        return
    for node in context.graph.all_nodes():
        results = [value.aval for value in node.results]
        if node.operator == "Identity" and not target.has("Identity"):
            if copy := next(filter(None, (target.legal_form(call, results) for call in _copies(node))), None):
                node.call, node.operator, node.source = copy, copy.op, None
            else:
                reason = "an output needs a copy, but the target has no Identity, Cast, Concat or Max for it"
                problems.append(Unresolved(node, "illegal", reason))
        elif node.operator == GUARD and not target.has("Reshape"):
            problems.append(Unresolved(node, "illegal", "a guard needs Reshape, which the target lacks"))
    report_problems(problems, context)


def _copies(node: Node) -> Iterator[Call]:
    (source,) = inputs = node.call.inputs
    if source.aval.dtype and source.aval.container is None:
        yield Call("Cast", RULE_OPSET, inputs, {"to": helper.make_attribute("to", source.aval.dtype)})
        if source.aval.shape:
            yield Call("Concat", RULE_OPSET, inputs, {"axis": helper.make_attribute("axis", 0)})
        yield Call("Max", RULE_OPSET, inputs)
