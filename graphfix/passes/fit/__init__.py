"""Fit: bring the whole graph within the ranks and the element types that the target has.

No single node can be lowered for those, since its operands and results would still have them.
"""

from dataclasses import replace

from onnx import TensorProto

from ...diagnostics import Kept, Warned
from ...graph.ir import Graph
from ...report import Problem
from ...standard.holding import NARROWER, WIDER, Provisional
from ...standard.schemas import is_malformed
from ..context import Context
from ..simplify import simplify
from .doubles import DoubleGuards
from .integers import guard_integers
from .ranks import RankFolding
from .retyping import Retyping


def fit(context: Context) -> None:
    profile, graph = context.target.profile, context.graph
    if not isinstance(profile, Provisional):
        return
    if context.diagnostics.has(Problem, Kept) and any(is_malformed(node.call) for node in graph.all_nodes()):
        why = "as it keeps a malformed standard node"
        context.diagnostics.append(Warned(f"the model's ranks and types may not suit {profile.name}, {why}"))
        return
    context.announce("fitting ranks and types")
    context.target = replace(context.target, profile=replace(profile, foldable=()))
    ranks = (len(value.aval.shape or ()) for inner in graph.graphs() for value in inner.defines())
    if profile.folds_to and max(ranks, default=0) > profile.folds_to:
        RankFolding(context, profile.folds_to).run()
        simplify(context)
    held = profile.held
    if wider := {dtype: held[dtype] for dtype in WIDER.keys() & held.keys() & _types(graph)}:
        Retyping(context, wider).run()
    if TensorProto.DOUBLE in held.keys() & _types(graph):
        DoubleGuards(context).run()
    is_narrow = TensorProto.INT64 in held.keys() | profile.computes_in.keys()
    if is_narrow or profile.rounds_integers:
        guard_integers(context, is_narrow)
    if narrower := {dtype: held[dtype] for dtype in NARROWER.keys() & held.keys() & _types(graph)}:
        Retyping(context, narrower).run()


def _types(graph: Graph) -> set[int]:
    return {value.aval.dtype for inner in graph.graphs() for value in inner.defines()}
