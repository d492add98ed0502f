"""Dropping the results of an `If`, and the states of a `Loop`, that no output of the model needs."""

from collections.abc import Collection, Iterator, Sequence
from typing import TypeVar

from onnx import TensorProto

from ...graph.flow import prune
from ...graph.ir import Graph, Node, Value
from ...standard.control import malformation

Item = TypeVar("Item")

_LOOP_MAY_LACK_STATE_SINCE = 11


def drop_unread_results(root: Graph) -> int:
    """With the nodes that only they needed. Returns their count."""
    nodes = [node for node in root.all_nodes() if node.call.graphs and _is_separable(node)]
    if not nodes:
        return 0
    needed, count = _needed(root, nodes), 0
    for node in nodes:
        unread = {index for index, result in enumerate(node.results) if result not in needed}
        if 0 < len(unread) < len(node.results):
            _drop(node, unread)
            count += len(unread)
    if count:
        prune(root)
    return count


def _is_separable(node: Node) -> bool:
    """A result that holds no numbers cannot carry a guard, so it may rely on those beside it to do so."""
    if node.operator not in ("If", "Loop") or malformation(node.call):
        return False
    outputs = [value.aval for value in next(iter(node.call.graphs.values())).outputs]
    hold_numbers = all(x.dtype not in (0, TensorProto.STRING) and x.container is None for x in outputs)
    return hold_numbers and len(outputs) == node.call.arity + (node.operator == "Loop")


def _needed(root: Graph, nodes: Sequence[Node]) -> set[Value]:
    """Here a result needs only its own outputs of the subgraphs, and what steers its node."""
    sources = {value: own for node in nodes for value, own in _sources(node)}
    needed, pending = set[Value](), list(root.outputs)
    while pending:
        if (value := pending.pop()) in needed:
            continue
        needed.add(value)
        if value in sources:
            pending += sources[value]
        elif value.producer:
            call = value.producer.call
            pending += [*call.inputs, *(x for graph in call.graphs.values() for x in graph.outputs)]
    return needed


def _sources(node: Node) -> Iterator[tuple[Value, list[Value]]]:
    inputs, graphs = node.call.inputs, node.call.graphs
    if node.operator == "If":
        for index, result in enumerate(node.results):
            yield result, [*inputs, *(side.outputs[index] for side in graphs.values())]
        return
    going, *outputs = graphs["body"].outputs
    steering = [*inputs[:2], going, *node.results[: node.call.opset < _LOOP_MAY_LACK_STATE_SINCE]]
    for index, result in enumerate(node.results):
        yield result, [*steering, outputs[index], *inputs[2 + index : 3 + index]]
    for state, result in zip(graphs["body"].inputs[2:], node.results, strict=False):
        yield state, [result]


def _drop(node: Node, unread: Collection[int]) -> None:
    def without(items: Sequence[Item], skipped: int) -> list[Item]:
        return [item for index, item in enumerate(items, -skipped) if index not in unread]

    is_loop = node.operator == "Loop"
    for graph in node.call.graphs.values():
        graph.inputs, graph.input_specs = without(graph.inputs, 2), without(graph.input_specs, 2)
        graph.outputs = without(graph.outputs, int(is_loop))
        graph.output_specs = without(graph.output_specs, int(is_loop))
    node.results = tuple(without(node.results, 0))
    node.call = node.call._replace(inputs=without(node.call.inputs, 2), arity=len(node.results))
