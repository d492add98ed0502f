"""The model's domain: what its guards demand of the inputs, whether this run made them or an earlier one."""

from ..diagnostics import Guarded
from ..errors import GraphFixError
from ..standard.guards import FAILING, GUARD, guard_text
from .context import Context


def state_domain(context: Context) -> None:
    """Raises if a guard can never pass, as when sizes outside the domain are pinned."""
    root, texts = context.graph, []
    bodies = (node.call.graphs["body"] for node in root.all_nodes() if "body" in node.call.graphs)
    looped = {graph for body in bodies for graph in body.graphs()}
    for graph in root.graphs():
        for node in (node for node in graph.nodes if node.operator == GUARD):
            text, decided = guard_text(node.name), node.call.inputs[1].aval.data
            fails = decided is not None and decided.array().tolist() == FAILING
            if decided is None or (fails and graph is not root):
                texts.append(f"{text}, in each step of its loop" if graph in looped else text)
            elif fails:
                raise GraphFixError(
                    f"the model only {text}, and at these sizes that is never so; nothing was written\n"
                    "Give sizes or bounds for which it holds, or export the model again for those you need."
                )
    context.diagnostics += map(Guarded, dict.fromkeys(texts))
