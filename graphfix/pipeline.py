"""load → retarget → normalise → rewrite → simplify → declare → validate → verify → save"""

import copy
import logging
import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from .command.collector import seldom_collecting
from .engine.rules import RuleSet
from .errors import GraphFixError
from .files.drafts import draft_folder
from .files.writing import lay_out, with_weights, write_runnable
from .frontends.onnx.load import ModelSource, blaming_bad_text, load, load_later
from .frontends.torchscript.damage import is_marked, mark, may_be_damaged
from .frontends.torchscript.normalise import InputShapes, distrust_specs, normalise, pin_inputs
from .graph.ir import Graph
from .graph.read import default_opset, nested_nodes, read_graph
from .graph.weights import Store
from .graph.write import write_back
from .passes.declare import declare
from .passes.domain import domain
from .passes.legalise import Tap, rewrite
from .passes.problems import group, settle
from .passes.save import Draft
from .passes.simplify import simplify
from .passes.targeting import (
    TargetOptions,
    hints,
    idle_keeps,
    resolve_target,
    set_opset_imports,
    unreliable,
    weights_hint,
)
from .passes.validate import InvalidResult, validate
from .passes.vouching import Vouched
from .report import Report

Output = str | os.PathLike[str] | None
Fetch = Callable[[], onnx.ModelProto]
"""Gives the whole result. One that was saved with a weights file is read only then."""

_log = logging.getLogger("graphfix")


@dataclass(frozen=True)
class Settings:
    rules: RuleSet
    input_shapes: InputShapes
    wishes: TargetOptions
    keep_unresolved: bool
    strict: bool
    fold: bool
    vouch: frozenset[str] = frozenset()
    """What looks like the exporter's damage, but is what the model does."""
    simplifies: bool = True
    """False to leave out folding and simplifying, although the user has not asked for a round trip."""
    verification: Callable[[Path, Report], None] | None = None
    """Checks the numbers of the file that is about to be saved."""
    returns_model: bool = True
    """False if only the report is wanted, so that the weights need not be in memory."""
    captured: bool = False
    """The model is `graphfix.export`'s: the exporter has not damaged it, and its outputs are as traced."""


@seldom_collecting()
def run(source: ModelSource, output: Output, settings: Settings, report: Report) -> Fetch:
    """Simplifying can show the checker a fault in a branch that is never taken. Then it is left out."""
    at_first = copy.deepcopy(report)
    try:
        return _run(source, output, settings, report)
    except InvalidResult as error:
        if not report.simplified:
            raise
        vars(report).update(vars(at_first))
        report.warnings.append(f"the model is not simplified, as it would then fail a check: {error.cause}")
    return _run(source, output, replace(settings, simplifies=False), report)


def _run(source: ModelSource, output: Output, settings: Settings, report: Report) -> Fetch:
    with draft_folder(output) as folder, Store(folder).active() as store:
        _log.info("loading")
        model, origin = load(source, store)
        report.bytes_before = origin.size
        with blaming_bad_text(source, store):
            graph = transform(model, settings, report)
        skeleton = model.SerializeToString()
        _log.info("validating")
        draft = None if output is None else Draft(skeleton, store, Path(output), origin)
        report.bytes_after = (draft or lay_out(skeleton, store, "model.onnx.data")).size
        with draft.flushing() if draft else nullcontext():
            validate(skeleton, graph, store, report)
        if settings.verification is None:
            report.not_checked.append("the numbers; --verify compares them")
        else:
            _log.info("verifying")
            settings.verification(draft.path if draft else write_runnable(skeleton, store, "draft"), report)
        if settings.strict and report.warnings:
            raise GraphFixError(
                "\n".join(["a warning is a failure under --strict; nothing was written", *report.warnings])
            )
        is_apart = draft is not None and draft.has_weights
        result = (
            with_weights(skeleton, store) if settings.returns_model and not is_apart else onnx.ModelProto()
        )
        if draft:
            draft.save(report)
        report.ok = not report.problems
        return load_later(draft.destination.path) if draft and is_apart else lambda: result


def transform(model: onnx.ModelProto, settings: Settings, report: Report, tap: Tap | None = None) -> Graph:
    """The stages that change the skeleton. Simplifying would drop what a `tap` keeps, so it is left out."""
    # Training changes the initializers.
    fold = settings.fold and settings.simplifies and not model.training_info
    report.opset_before, report.ir_version_before = default_opset(model), model.ir_version
    target = resolve_target(model, settings.wishes)
    report.opset = target.opset if report.opset_before or target.moves else None
    report.ir_version = target.ir_version or model.ir_version
    report.target = target.profile.name if target.profile else None
    own_opset = report.opset_before or target.opset
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    graph = read_graph(model.graph, own_opset)
    report.nodes_before = len(graph.all_nodes())

    _log.info("rewriting")
    pinned = pin_inputs(graph, settings.input_shapes)
    stale = normalise(graph, pinned, functions)
    if settings.captured:
        distrust_specs(graph)
    from_pytorch, vouched = may_be_damaged(model), Vouched(settings.vouch)
    operators = _operators(graph) | _in_functions(model) if target.keep else set()
    graph = rewrite(
        graph,
        functions,
        target,
        settings.rules,
        report,
        fold=fold,
        stale=stale,
        from_pytorch=from_pytorch and not settings.captured,
        tap=tap,
        vouched=vouched,
        round_trip=not settings.fold,
    )
    report.warnings += [] if is_marked(model) else vouched.idle()
    if target.keep:  # A name may also stand for what a rule emits.
        report.warnings += idle_keeps(target.keep, operators | _operators(graph) | report.kept.keys())
    settle(report, settings.keep_unresolved)

    if fold and not tap:
        _log.info("simplifying")
        simplify(graph, target, settings.rules, report)
    if problems := group(unreliable(graph, target), graph):
        report.problems += problems
        settle(report, settings.keep_unresolved)
    report.domain = domain(graph)
    declare(graph, target.opset, bool(pinned), report)
    model.ir_version = report.ir_version
    write_back(model, graph)
    set_opset_imports(model, graph, target)
    is_changed = fold or stale or settings.captured or target.is_narrow or report.rewritten or report.domain
    if ((from_pytorch and is_changed) or vouched.is_used) and not report.problems:
        mark(model, graph, rewritten=bool(report.rewritten), vouched=vouched.is_used)
    report.nodes_after, report.ir_version = _count_nodes(model), model.ir_version
    report.hints = hints(graph, target) + (weights_hint(model, target.opset) if fold else [])
    return graph


def _operators(graph: Graph) -> set[str]:
    return {name for node in graph.all_nodes() for name in (node.operator, node.call.op)}


def _in_functions(model: onnx.ModelProto) -> set[str]:
    return {node.op_type for function in model.functions for node in nested_nodes(function.node)}


def _count_nodes(model: onnx.ModelProto) -> int:
    return sum(1 for _ in nested_nodes(model.graph.node))
