"""A program's assertions on its inputs' sizes, as from `Dim(min=, max=)`, become the bounds of those axes."""

from collections.abc import Sequence

from ...engine.binding import Argument
from ...graph.bounds import ANY_SIZE, range_of
from ...graph.ir import Graph, Node, Value
from ...passes.bounds import narrow
from ...passes.bounds.guards import guard_bounds
from ...passes.legalise.driver import Legaliser
from ...standard.inference import infer_or_unknown
from ...tensors.guards import located
from .ir import ASSERT


def assume_bounds(graph: Graph) -> None:
    for node in graph.nodes:
        if found := _bound(node, graph):
            narrow(found[0], {found[1]: found[2]})


def guard_bound(walk: Legaliser, node: Node, operands: Sequence[Argument]) -> None:
    """The assertion itself is known to hold by now, so its own rule leaves nothing."""
    if walk.builder.graph is walk.builder.root and (found := _bound(node, walk.old)):
        value, axis, sizes = found
        x = walk.builder.root.inputs[walk.old.inputs.index(value)]
        own = range_of((x.aval.shape or ())[axis])
        if sizes.start == own.start > 0 or sizes.stop == own.stop:  # Else a tighter bound has a guard.
            guard_bounds(x, {axis: sizes}, located(node.call.attribute("reason")))


def _bound(node: Node, graph: Graph) -> tuple[Value, int, range] | None:
    """The input, its axis and the sizes that the node allows, if it is such an assertion."""
    is_kept = node.operator == ASSERT and node.call.inputs and node.results[0].consumers
    test = node.call.inputs[0].producer if is_kept else None
    if test is None or test.operator != "graphfix::Python" or len(test.call.inputs) != 2:
        return None
    function, size, limit = test.call.attribute("function"), test.call.inputs[0].producer, test.call.inputs[1]
    if function not in ("ge", "le") or size is None or size.operator != "aten::sym_size":
        return None
    value, axis, n = size.call.inputs[0], _integer(size.call.inputs[-1]), _integer(limit)
    if value not in graph.inputs or axis is None or n is None or not 0 <= axis < len(value.aval.shape or ()):
        return None
    sizes = range(max(n, 0), ANY_SIZE.stop) if function == "ge" else range(min(n + 1, ANY_SIZE.stop))
    return (value, axis, sizes) if sizes and sizes != ANY_SIZE else None


def _integer(value: Value) -> int | None:
    node = value.producer
    aval = infer_or_unknown(node.call)[0] if node and node.operator == "Constant" else value.aval
    return aval.elements.item() if aval.data and aval.shape == () and aval.elements is not None else None
