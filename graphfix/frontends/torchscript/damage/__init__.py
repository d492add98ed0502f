"""What PyTorch's TorchScript exporter breaks and a file still shows: standard nodes that are not the model's.

Each module finds one kind by the form in which the exporter writes it. The rewrite walk then repairs each
suspect where no honest model has that form, or else guards it, or else refuses it.
"""

from collections.abc import Collection

import onnx

from ....graph.flow import downstream
from ....graph.ir import Graph, Node, Value
from ....graph.read import nested_nodes
from ....standard.target import is_foreign
from ..normalise import function_key
from . import pools, resizes, scatters, transposes, unfolds
from .suspect import Suspect

_KINDS = (unfolds, pools, resizes, transposes, scatters)
_MARK = "graphfix.inspected"
"""The key in `metadata_props` of a model whose suspects are known to be what it does."""


def is_placeholder(node: onnx.NodeProto) -> bool:
    return node.domain == "org.pytorch.aten" or node.op_type == "ATen"


def is_marked(model: onnx.ModelProto) -> bool:
    return any(entry.key == _MARK for entry in model.metadata_props)


def may_be_damaged(model: onnx.ModelProto) -> bool:
    if is_marked(model):
        return False
    return model.producer_name == "pytorch" or any(
        is_placeholder(node)
        for holder in (model.graph, *model.functions)
        for node in nested_nodes(holder.node)  # type: ignore[attr-defined]
    )


def suspects(
    graph: Graph, functions: Collection[tuple[str, str, str]] = (), seeds: Collection[Value] = ()
) -> dict[Node, Suspect]:
    """Calls of `functions` are known to hold no placeholder. `seeds` are inputs that may come from one."""
    hidden = downstream(graph, lambda node: is_foreign(node) and function_key(node) not in functions, seeds)
    return {suspect.node: suspect for kind in _KINDS for suspect in kind.find(graph, hidden)}


def mark(model: onnx.ModelProto, graph: Graph, *, rewritten: bool, vouched: bool) -> None:
    """Keep a later run from suspecting what this one has guarded, made itself, or been told is right."""
    found = suspects(graph).values()
    is_needed = vouched or any(rewritten or not s.is_harmless(lambda value: value.aval) for s in found)
    if is_needed and not is_marked(model):
        model.metadata_props.add(key=_MARK, value="true")
