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
                if not hit:
                    spread(body)
                if hit or not reached.isdisjoint(body.outputs):  # A loop feeds its outputs back.
                    hit = True
                    reached.update(body.inputs)
                    spread(body)
            if hit:
                reached.update(value for value in node.results if not value.absent)

    spread(graph)
    return reached


def prune(graph: Graph, spare: Callable[[Value], bool] = lambda value: False) -> int:
    """Drop the nodes and initializers that no output and no spared value needs. Returns how many nodes."""
    needed: set[Value] = set()
    live: set[Node] = set()

    def is_needed(value: Value) -> bool:
        return value in needed or spare(value)

    def sweep(graph: Graph) -> int:
        dropped = 0
        needed.update(graph.inputs, graph.outputs)
        for node in reversed(graph.nodes):
            if any(map(is_needed, node.results)):
                live.add(node)
                needed.update(value for value in node.call.inputs if not value.absent)
                dropped += sum(map(sweep, node.call.graphs.values()))
            else:
                dropped += 1
        graph.nodes = [node for node in graph.nodes if node in live]
        graph.initializers = list(filter(is_needed, graph.initializers))
        return dropped

    dropped = sweep(graph)
    for value in needed:  # All at once: graphsurgeon detaches consumers one by one, in quadratic time.
        list.clear(value.outputs)
    for node in graph.all_nodes():
        for value in node.call.inputs:
            list.append(value.outputs, node)
    return dropped
