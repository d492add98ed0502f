"""Write: put the graph back into the model's skeleton, with the target's opset and IR version."""

from ..diagnostics import Statistics
from ..graph.read import nested_nodes
from ..graph.write import write_back
from .context import Context
from .targeting import hints, set_opset_imports


def write(context: Context) -> None:
    model = context.model
    model.ir_version = context.target.ir_version or model.ir_version
    write_back(model, context.graph)
    set_opset_imports(model, context.graph, context.target)
    context.frontend.finish(context)
    nodes = sum(1 for _ in nested_nodes(model.graph.node))
    context.diagnostics += [Statistics(nodes_after=nodes, ir_version=model.ir_version), *hints(context)]
