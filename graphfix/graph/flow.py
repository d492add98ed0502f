"""Following the edges: what lies downstream of a node, and what no output needs."""

from collections.abc import Callable, Collection

from .ir import Graph, Node, Value


def downstream(graph: Graph, is_source: Callable[[Node], bool], seeds: Collection[Value] = ()) -> set[Value]:
    """The `seeds`, the outputs of the source nodes, and every value that depends on one of those."""
    reached = set(seeds)

    def spread(graph: Graph) -> None:
        for node in graph.nodes:
            bodies = node.call.graphs.values()
            hit = is_source(node) or not reached.isdisjoint(node.call.inputs)
            for body in bodies:
                if hit:
                    reached.update(body.inputs)
                spread(body)
                hit = hit or not reached.isdisjoint(body.outputs)
                if hit and not reached.issuperset(body.inputs):  # A loop feeds its outputs back.
                    reached.update(body.inputs)
                    spread(body)
            if hit:
                reached.update(value for value in node.results if not value.absent)

    if reached or any(map(is_source, graph.all_nodes())):
        spread(graph)
    return reached


def reads_values(value: Value) -> bool:
    """Whether it depends on more than constants and the sizes of tensors."""
    pending, seen = [value], set[Value]()
    while pending:
        if (value := pending.pop()) in seen or value.absent or value.aval.data is not None:
            continue
        seen.add(value)
        if (node := value.producer) is None or node.call.graphs:
            return True
        pending += () if node.call.op in ("Shape", "Size") else node.call.inputs
    return False


def prune(graph: Graph, spared: Collection[Value] = ()) -> None:
    """Drop the nodes and initializers that no output and no spared value needs."""
    needed = set(spared)

    def sweep(graph: Graph) -> None:
        needed.update(graph.inputs, graph.outputs)
        live = []
        for node in reversed(graph.nodes):
            if not needed.isdisjoint(node.results):
                live.append(node)
                needed.update(node.call.inputs)
                for body in node.call.graphs.values() if node.call.graphs else ():
                    sweep(body)
        graph.nodes = live[::-1]
        graph.initializers = [value for value in graph.initializers if value in needed]

    sweep(graph)
    for value in needed:
        value.consumers.clear()
    for node in graph.all_nodes():
        for value in node.call.inputs:
            value.consumers.append(node)
