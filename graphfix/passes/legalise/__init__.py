"""Legalise: keep each legal node, and apply a rule to each other one."""

from collections.abc import Collection

from ...diagnostics import Kept, Warned
from ...errors import Refusal
from ...graph.flow import prune
from ...graph.ir import Graph, Value
from ...graph.read import nested_nodes
from ...standard.schemas import RULE_OPSET
from ...standard.target import Target
from ...text import suggestion
from ..context import Context
from ..problems import Unresolved, report_problems
from .advice import with_advice
from .driver import Legaliser, Tap
from .rebuilding import rebuild


def legalise(context: Context, tap: Tap | None = None) -> None:
    context.announce("rewriting")
    old, keep = context.graph, context.target.keep
    operators = _operators(old) if keep else set()
    if context.folds:
        prune(old)
    unread = set() if context.folds else {value.name for value in _values(old) if not value.consumers}
    walk = Legaliser(context, context.target, context.frontend.fixups(context), tap)
    try:
        context.graph = graph = walk.run()
    except Refusal:
        _blame_unresolved(walk, context)
        raise
    old.dismantle()
    if context.folds and tap is None:  # A tap shows each node's own result.
        rebuild(context, walk.builder)
    dead = {v for v in (_values(graph) if unread else ()) if v.name in unread and not v.generated}
    prune(graph, walk.tapped | dead)
    context.diagnostics += (event for event in walk.events if not isinstance(event, Unresolved))
    context.diagnostics += map(Warned, context.vouched.idle())
    if keep:  # A name may also stand for what a rule emits.
        operators |= _operators(graph) | {kept.operator for kept in context.diagnostics.of(Kept)}
        operators |= {node.op_type for f in context.functions.values() for node in nested_nodes(f.node)}
        context.diagnostics += map(Warned, _idle_keeps(keep, operators))
    report_problems(with_advice([x for x in walk.events if isinstance(x, Unresolved)], context), context)


def _blame_unresolved(walk: Legaliser, context: Context) -> None:
    """Nothing is known behind an unresolved node, so that is why the walk could not end, if there is one."""
    if unresolved := [x for x in walk.events if isinstance(x, Unresolved)]:
        context.graph = graph = walk.builder.root
        reached = set(graph.all_nodes())  # A subgraph that was given up is not part of it.
        graph.nodes += [x.node for x in unresolved if x.node not in reached]
        report_problems(with_advice(unresolved, context), context)


def _values(graph: Graph) -> list[Value]:
    return [value for inner in graph.graphs() for value in inner.defines()]


def _operators(graph: Graph) -> set[str]:
    return {name for node in graph.all_nodes() for name in (node.operator, node.call.op)}


def _idle_keeps(keep: Collection[str], operators: set[str]) -> list[str]:
    """A warning for each name to keep that none of these operators answers to."""
    return [
        f"--keep {name} matches no node{suggestion(name, operators)}"
        for name in sorted(keep)
        if not any(map(Target(RULE_OPSET, frozenset([name])).keeps, operators))
    ]
