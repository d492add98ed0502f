"""A mark in the tracer's graph. It is a `prim::Print` with an index, since no pass removes or moves that."""

from collections.abc import Sequence
from typing import Any

import torch

from .graphs import Block, C, Graph, blocks_of, outputs_of, untraced
from .numbers import Number, as_number
from .origins import MARK, Origins

_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64}
_CONVERSIONS = {"prim::Constant", "aten::Int", "aten::ScalarImplicit"}


def write_mark(origins: Origins, index: int, operands: Sequence[Any], like: Sequence[Any]) -> list[Any]:
    """Each result is a new tensor or stand-in, over the memory of its own in `like`."""
    graph = C._get_tracing_state().graph()
    with C.DisableTorchFunction():
        with untraced():
            given, results = list(map(_tensor, operands)), [_tensor(x).detach() for x in like]
        origins.admit(given)
        node = graph.create(MARK, list(map(C._get_value_trace, given)), len(results))
        graph.insertNode(node.i_("index", index))
        for x, value in zip(results, outputs_of(node), strict=True):
            with untraced():
                value.inferTypeFrom(x)
            C._set_value_trace(x, value)
    return [as_number(x) if type(y) in (Number, *_NUMBERS) else x for x, y in zip(results, like, strict=True)]


def keep_alive(graph: Graph, block: Block) -> None:
    """Another side of a branch may need what this trace does not, so none of it is to be dropped."""
    unread = []
    for node in list(block.nodes()):
        if node.kind() == "prim::TracedModuleForward":
            keep_alive(graph, blocks_of(node)[0])
        elif not node.outputsSize() and not node.kind().startswith("prim::"):
            node.destroy()  # A call that has failed.
        elif node.kind() not in _CONVERSIONS and not node.hasUses():
            unread += outputs_of(node)
    graph.create(MARK, unread, 0).insertBefore(block.returnNode())


def _tensor(x: Any) -> torch.Tensor:
    return torch.tensor(x, dtype=_NUMBERS[type(x)]) if type(x) in _NUMBERS else x
