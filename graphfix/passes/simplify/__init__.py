"""Simplify: fold constants, merge duplicates, apply patterns and drop dead nodes, until nothing changes."""

from ...diagnostics import Kept, Simplified, Warned
from ...graph.flow import prune
from ...report import Problem
from ...standard.schemas import is_malformed
from ..context import Context
from .branches import simplify_branches
from .sweep import Sweep
from .unread import drop_unread_results
from .zeros import drop_zero_terms

_MAX_SWEEPS = 20  # Each takes in the whole graph, so their number must not grow with it.


def simplify(context: Context) -> None:
    """One sweep does it all, but for a fold or a pattern that must wait until later nodes are gone."""
    if not context.folds:
        return
    context.announce("simplifying")
    graph, found = context.graph, context.diagnostics
    if found.has(Problem, Kept) and any(is_malformed(node.call) for node in graph.all_nodes()):
        found.append(Warned("the model is not simplified, as it keeps a malformed standard node"))
        return
    for _ in range(_MAX_SWEEPS):
        sweep = Sweep(context)
        prune(graph)
        sweep.folding.measure(graph)
        sweep.events["unread result"] = unread = drop_unread_results(graph)
        sweep.events["zero term"] = dropped = drop_zero_terms(graph)
        sweep.events["shared branch"] = joined = simplify_branches(sweep.new_builder())
        found += [Simplified(counts)] if (counts := +sweep.events) else []
        if not (dropped or joined or unread) and not sweep.folding.has_room_now() and not sweep.unblocked():
            break
