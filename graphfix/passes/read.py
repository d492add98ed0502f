"""Read: the front end's model as a graph, with the target resolved and the user's sizes pinned."""

from collections import Counter
from collections.abc import Callable, Collection

from ..diagnostics import Statistics
from ..graph.flow import downstream
from ..graph.ir import DEFAULT_DOMAINS, Graph, Value
from ..graph.read import default_opset, read_graph
from ..standard.guards import GUARD, is_guard
from ..standard.target import is_foreign
from ..standard.work import WorkBudget
from .bounds import shape_inputs
from .context import Context
from .targeting import check_lowered, resolve_target
from .vouching import Vouched


def read(context: Context) -> None:
    context.announce("loading")
    model, context.origin = context.frontend.load(context.store)
    opset, size, found = default_opset(model), context.origin.size, context.diagnostics
    found.append(Statistics(opset_before=opset, ir_version_before=model.ir_version, bytes_before=size))
    context.model, context.work, context.vouched = model, WorkBudget(size), Vouched(context.settings.vouch)
    imported = {entry.domain for holder in (model, *model.functions) for entry in holder.opset_import}  # type: ignore[attr-defined]
    check_lowered(context.settings.target.lower, context.settings.rules, imported.difference(DEFAULT_DOMAINS))
    context.target = target = resolve_target(model, context.settings.target)
    context.functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    context.graph = graph = read_graph(model.graph, opset or target.opset, context.store)
    name, nodes = target.profile.name if target.profile else None, len(graph.all_nodes())
    opset, ir_version = target.opset if opset or target.moves else None, target.ir_version or model.ir_version
    found.append(Statistics(target=name, nodes_before=nodes, opset=opset, ir_version=ir_version))
    pinned = shape_inputs(graph, context.settings.input_shapes)
    context.bounds = {value.name: bounds for value, bounds in pinned.items()}
    normalise(graph, pinned, context)
    found.append(Statistics(operators_before=operator_counts(graph)))
    context.is_pinned = bool(pinned)
    context.is_verbatim = not (context.folds or target.is_restricted or graph.has_stale_values)


def normalise(graph: Graph, changed: Collection[Value], context: Context) -> None:
    """For the main graph or a function's body. What lies behind the `changed` inputs may have other sizes."""
    for node in filter(is_guard, graph.all_nodes()):
        node.call, node.operator = node.call._replace(op="Reshape").on(node.call.inputs[:2]), GUARD
    context.frontend.normalise(graph, context)
    distrust(graph, downstream(graph, lambda node: False, changed) if changed else ())


def operator_counts(graph: Graph) -> dict[str, int]:
    """A guard counts as the operator that it is made of."""
    names = (node.call.op if node.operator == GUARD else node.operator for node in graph.all_nodes())
    return dict(Counter(names).most_common())


def distrust(graph: Graph, stale: Collection[Value]) -> None:
    """Forget what the model declares of these values."""
    if not stale:
        return
    graph.has_stale_values = True
    distrust_specs(graph, stale.__contains__)
    for inner in graph.graphs():
        inner.strays = set()
        for value in filter(stale.__contains__, inner.defines()):
            if value.producer is None or not is_foreign(value.producer):  # A kept node needs its declaration.
                inner.value_info.pop(value.name, None)


def distrust_specs(graph: Graph, is_stale: Callable[[Value], bool] = lambda value: True) -> None:
    """Have outputs, and the inputs of subgraphs, declared anew."""
    for inner in graph.graphs():
        specs = [*zip(inner.outputs, inner.output_specs, strict=True)]
        specs += zip(inner.inputs, inner.input_specs, strict=True) if inner is not graph else []
        for value, spec in specs:
            spec.stale |= is_stale(value)
