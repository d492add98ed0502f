"""Adding nodes to a model that is run for comparing."""

from collections.abc import Callable, Iterable

import onnx
from onnx import NodeProto

from ..graph.read import nested_graphs


def insert_nodes(
    model: onnx.ModelProto,
    name: str,
    make: Callable[[NodeProto, str], Iterable[NodeProto]],
    after: bool = False,
) -> bool:
    """Beside each node, put what `make` gives for it and a prefix for new names. Returns if it gave any."""
    is_changed = False
    for serial, graph in reversed(list(enumerate(nested_graphs(model.graph)))):
        for index, node in reversed(list(enumerate(graph.node))):
            for new in reversed(list(make(node, f"graphfix/{name}/{serial}/{index}/"))):
                graph.node.insert(index + after, new)
                is_changed = True
    return is_changed
