"""The model's domain: what its guards demand of the inputs, whether this run made them or an earlier one."""

from ..diagnostics import Guarded
from ..errors import GraphFixError
from ..standard.guards import FAILING, GUARD, guard_text
from .context import Context


def state_domain(context: Context) -> None:
    """Raises if a guard can never pass, as when sizes outside the domain are pinned."""
    root, texts = context.graph, []
    for graph in root.graphs():
        for node in (node for node in graph.nodes if node.operator == GUARD):
            text, decided = guard_text(node.name), node.call.inputs[1].aval.data
            if decided is None:
                texts.append(text if graph is root else f"{text}, where that branch or loop runs")
            elif decided.array().tolist() == FAILING:
                raise GraphFixError(
                    f"the model only {text}, and at these sizes that is never so; nothing was written\n"
                    "Pin sizes for which it holds, or export the model again at the sizes that you need."
                )
    context.diagnostics += map(Guarded, dict.fromkeys(texts))
