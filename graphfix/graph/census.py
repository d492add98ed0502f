"""Counting a model's nodes and nesting before any work is done on it."""

from collections.abc import Sequence

import onnx

from .. import limits
from ..errors import EXPORT_AGAIN, ModelError
from .read import bodies_of

_Key = tuple[str, str, str]


def check_limits(model: onnx.ModelProto) -> None:
    """A function is counted once and multiplied, since a few that call one another can unfold to billions."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    counted: dict[_Key, tuple[int, int] | None] = {}

    def measure(nodes: Sequence[onnx.NodeProto], level: int) -> tuple[int, int]:
        """How many nodes these come to, and how many levels lie below them."""
        count, below = len(nodes), 0
        if level > limits.MAX_NESTING:
            raise limits.too_deep()
        for node in nodes if count <= limits.MAX_NODES else ():
            inner = [measure(body.node, level + 1) for body in bodies] if (bodies := bodies_of(node)) else []
            if functions and (key := (node.domain, node.op_type, node.overload)) in functions:
                inner.append(called(key, level + 1))
            for more, levels in inner:
                count, below = count + more, max(below, levels + 1)
        if count > limits.MAX_NODES:
            raise limits.too_many_nodes()
        if level + below > limits.MAX_NESTING:
            raise limits.too_deep()
        return count, below

    def called(key: _Key, level: int) -> tuple[int, int]:
        if key not in counted:
            counted[key] = None
            counted[key] = measure(functions[key].node, level)
        if (size := counted[key]) is None:
            raise ModelError(f"the function {key[1]!r} is recursive, which ONNX forbids", EXPORT_AGAIN)
        return size

    measure(model.graph.node, 0)
