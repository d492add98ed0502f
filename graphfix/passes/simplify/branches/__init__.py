"""Taking out of an `If` what does not need it, until often nothing is left."""

from ....builder.builder import Builder
from ....graph.flow import prune
from ....graph.ir import Node
from ....standard.control import malformation
from .branch import Branch
from .choosing import choose
from .sharing import hoist, sink


def simplify_branches(builder: Builder) -> int:
    """Inner ones first. Counts those that changed, which leave copies for a sweep to drop."""
    graphs = [graph for graph in builder.root.graphs() if any(map(_is_branch, graph.nodes))]
    changed = 0
    with builder.active():
        for graph in reversed(graphs):
            nodes, graph.nodes = graph.nodes, []
            for node in nodes:
                if not _is_branch(node):
                    graph.nodes.append(node)
                    continue
                branch = Branch(node)
                changed += sum(step(branch) for step in (hoist, choose, sink, choose)) > 0
                graph.nodes += branch.nodes()
    if graphs:
        prune(builder.root)
    return changed


def _is_branch(node: Node) -> bool:
    """A sequence or an optional cannot carry a guard, so it may rely on the results beside it to do so."""
    if node.operator != "If" or malformation(node.call):
        return False
    outputs = [value for side in node.call.graphs.values() for value in side.outputs]
    are_tensors = all(value.aval.dtype and value.aval.container is None for value in outputs)
    return are_tensors and len(outputs) == 2 * node.call.arity
