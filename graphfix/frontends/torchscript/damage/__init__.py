"""What PyTorch's TorchScript exporter breaks and a file still shows: standard nodes that are not the model's.

Each module finds one kind by the form in which the exporter writes it. The inspection then repairs each
suspect where no honest model has that form, or else guards it, or else refuses it.
"""

from collections.abc import Collection

import onnx

from ....diagnostics import Guarded, Rewritten
from ....graph.flow import downstream
from ....graph.ir import Graph, Node, Value
from ....graph.read import all_nodes, function_key
from ....passes.context import Context
from ....report import Problem
from ....standard.target import is_foreign
from . import pools, resizes, rolls, scatters, transposes, unfolds
from .suspect import Suspect

_KINDS = (unfolds, pools, resizes, transposes, scatters, rolls)
_MARK = "graphfix.inspected"
"""The key in `metadata_props` of a model whose suspects are known to be what it does."""


def is_placeholder(node: onnx.NodeProto) -> bool:
    return node.domain == "org.pytorch.aten" or node.op_type == "ATen"


def is_marked(model: onnx.ModelProto) -> bool:
    """What has come through onnx-graphsurgeon has the mark in its doc string."""
    in_text = f"{_MARK}=true" in str(model.graph.doc_string).splitlines()
    return in_text or any(entry.key == _MARK for entry in model.metadata_props)


def may_be_damaged(model: onnx.ModelProto) -> bool:
    if is_marked(model):
        return False
    return model.producer_name == "pytorch" or any(map(is_placeholder, all_nodes(model)))


def behind_placeholders(
    graph: Graph, functions: Collection[tuple[str, str, str]], seeds: Collection[Value] = ()
) -> set[Value]:
    """Calls of `functions` are no placeholders. `seeds` are inputs that may come from one."""
    return downstream(graph, lambda node: is_foreign(node) and function_key(node) not in functions, seeds)


def suspects(graph: Graph, hidden: Collection[Value]) -> dict[Node, Suspect]:
    """`hidden` are the values whose sizes the exporter could not infer."""
    return {suspect.node: suspect for kind in _KINDS for suspect in kind.find(graph, hidden)}


def mark(context: Context, was_inspected: bool) -> None:
    """Keep a later run from suspecting what this one has guarded, made itself, or been told is right."""
    graph, found = context.graph, context.diagnostics
    rewritten, is_needed = found.has(Rewritten), context.vouched.is_used
    if was_inspected and not is_needed and (rewritten or found.has(Guarded) or not context.is_verbatim):
        left = suspects(graph, behind_placeholders(graph, ())).values()
        is_needed = any(rewritten or not suspect.is_harmless(lambda value: value.aval) for suspect in left)
    if is_needed and not found.has(Problem) and not is_marked(context.model):
        context.model.metadata_props.add(key=_MARK, value="true")
