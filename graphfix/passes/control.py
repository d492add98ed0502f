"""Lower the model's own If, Loop and Scan nodes that the target lacks, or gets wrong.

They wait until the model is simplified, since that takes much out of an If, and often all.
"""

from collections.abc import Iterator

from ..builder.builder import Builder
from ..diagnostics import Rewritten
from ..engine.control import lower_control
from ..engine.lowering import Lowering
from ..errors import Refusal
from ..graph.flow import prune
from ..graph.ir import Call, Graph, Node
from ..language import Tensor
from ..standard.control import is_control_flow
from ..standard.guards import condition_of
from ..standard.target import Target
from ..tensors.regions import set_outputs
from ..tensors.tensor import value_of
from .context import Context
from .problems import Unresolved, report_problems
from .simplify import simplify


def lower_control_flow(context: Context) -> None:
    root, target = context.graph, context.target
    if not target.is_restricted or not any(barred(root, target)):
        return
    context.announce("lowering control flow")
    builder = Builder(root, target, Lowering(context.settings.rules, target), context.store, context.work)
    with builder.active():
        unresolved = list(_lower_within(builder, context))
    prune(root)
    report_problems(unresolved, context)
    simplify(context)


def barred(graph: Graph, target: Target) -> Iterator[Node]:
    return (node for node in graph.all_nodes() if _why_barred(node, target))


def _why_barred(node: Node, target: Target) -> str | None:
    results = [value.aval for value in node.results]
    if not is_control_flow(node.call) or target.legal_form(node.call, results):
        return None
    return target.limit(node.call, results)


def _lower_within(builder: Builder, context: Context) -> Iterator[Unresolved]:
    """The outermost first, since a step's number may settle the control flow within it."""
    graph, old = builder.graph, builder.graph.blank()
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        if why := _why_barred(node, builder.target):
            builder.name_prefix = node.label
            try:
                _replace(node, builder)
            except Refusal as refusal:
                yield Unresolved(node, "illegal", f"{why}, and it cannot be lowered: {refusal}")
            else:
                context.diagnostics.append(Rewritten(node.operator, why))
                continue
        for name, inner in node.call.graphs.items():
            is_side = node.operator == "If"
            with (
                builder.on_side(inner, node.call.inputs[0], name == "then_branch")
                if is_side
                else builder.inside(inner)
            ):
                yield from _lower_within(builder, context)
        graph.nodes.append(node)
        builder.assume(condition_of(node))
    if graph.guards:
        old.outputs, graph.outputs = graph.outputs, []
        old.output_specs, graph.output_specs = graph.output_specs, []
        results = list(map(Tensor, old.outputs))
        old.outputs = [value.clone() for value in old.outputs]
        for value in (value for value in map(value_of, results) if value.producer):
            value.generated = True  # Its name goes to what carries the guards.
        set_outputs(results, old)


def _replace(node: Node, builder: Builder) -> None:
    """Its results stay, as copies."""
    values = lower_control(node.call, [result.aval for result in node.results])
    for value, result in zip(values, node.results, strict=True):
        if not result.absent:
            builder.graph.nodes.append(Node(Call("Identity", builder.opset, [value]), [result], ""))
