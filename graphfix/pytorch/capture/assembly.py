"""The whole capture: trace each path, translate it, and join all in one model with its weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx
import torch
from onnx import helper, numpy_helper

from ... import __version__
from ...graph.read import nested_nodes
from ..arguments import Example
from ..arrays import to_array
from ..interface import TensorSpecs
from ..runner import ModelRunner
from .frozen import RAISES, Assumption, Audit
from .guards import demand
from .joining import Pool, Route
from .paths import Paths
from .policy import Policy
from .tracing import Trace, Tracer
from .translation import translate


@dataclass(frozen=True)
class Capture:
    tracer: Tracer
    paths: Paths
    inputs: TensorSpecs
    outputs: TensorSpecs
    policy: Policy

    @property
    def runner(self) -> ModelRunner:
        return self.tracer.runner

    @property
    def example(self) -> Example:
        return self.paths.traces[0].example


def assemble(capture: Capture) -> tuple[onnx.ModelProto, list[Assumption]]:
    """The model with placeholders, and what its guards demand."""
    inputs, outputs, weights = capture.inputs, capture.outputs, capture.runner.weights
    pool, stored = Pool(spec.name for spec in (*inputs.values(), *outputs.values())), dict[str, str]()
    audit, parts = Audit(capture.tracer, capture.paths, capture.policy), []
    for trace in capture.paths.traces:
        part = translate(trace.graph, list(inputs.values()), weights, capture.policy)
        audit.examine(trace, part.model, len(inputs))
        parts += [(trace, part)] if audit.is_possible(trace) else []
    routes, assumed, traces = [], list[Assumption](), [trace for trace, _ in parts]
    for trace, part in parts:
        stored |= {name: pool.names.unique(name) for name in part.weights if name not in stored}
        given = [*(spec.name for spec in inputs.values()), *map(stored.__getitem__, part.weights)]
        assumed += (assumptions := list(audit.assumptions(trace, traces)))
        routes.append(
            _route(pool, trace, pool.add(part.model.graph, given), outputs, assumptions, part.asserts)
        )
    graph = pool.join(routes, [spec.declaration() for spec in outputs.values()])
    opsets = [helper.make_opsetid("", capture.policy.target.opset)]
    model = helper.make_model_gen_version(
        graph, opset_imports=opsets, producer_name="graphfix", producer_version=__version__
    )
    model.graph.input.extend(spec.declaration() for spec in inputs.values())
    for name, unique in stored.items():
        model.graph.initializer.append(numpy_helper.from_array(to_array(weights[name]), unique))
    domains = {node.domain for node in nested_nodes(model.graph.node)} - {""}
    model.opset_import.extend(helper.make_opsetid(domain, 1) for domain in sorted(domains))
    return model, assumed


def _route(
    pool: Pool,
    trace: Trace,
    values: Sequence[str],
    outputs: TensorSpecs,
    assumptions: Sequence[Assumption],
    asserts: Sequence[str],
) -> Route:
    """`values` are the trace's outputs, then its witnesses, then the conditions of its scripts' asserts."""
    rest = iter(values)
    results = dict(zip(trace.outputs, rest, strict=False))
    witnesses = dict(zip(trace.readings, rest, strict=False))
    demands = [demand(witnesses[a.reading], a.value, a.reason, a.rounding) for a in assumptions]
    demands += (demand(x, torch.tensor(True), f"{at}: {RAISES}") for x, at in zip(rest, asserts, strict=True))
    decisions = [(witnesses[r], bool(r.outcome)) for r in trace.readings if r.is_fork]
    return Route(decisions, [results[path] for path in outputs], list(map(pool.add_node, demands)))
