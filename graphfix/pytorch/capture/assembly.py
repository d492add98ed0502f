"""The whole capture: trace each path, translate it, and join all in one model with its weights."""

from collections.abc import Iterable
from dataclasses import dataclass

import onnx
from onnx import helper, numpy_helper

from ... import __version__
from ...graph.read import nested_nodes
from ..arguments import Example
from ..arrays import to_array
from ..interface import Terminal, Terminals
from ..subject import Subject
from . import frozen
from .joining import Pool, Route
from .origins import Source
from .paths import Paths, is_harmless
from .policy import Policy
from .readings import Reading
from .tracing import Trace, Tracer
from .translation import translate


@dataclass(frozen=True)
class Capture:
    tracer: Tracer
    paths: Paths
    inputs: Terminals
    outputs: Terminals
    policy: Policy

    @property
    def subject(self) -> Subject:
        return self.tracer.subject

    @property
    def example(self) -> Example:
        return self.paths.traces[0].example


def assemble(capture: Capture) -> tuple[onnx.ModelProto, list[str]]:
    """The model with placeholders, and a warning for each thing that is frozen in it."""
    tracer, paths, inputs, outputs, policy = vars(capture).values()
    weights, terminals = tracer.subject.weights, [*inputs.values(), *outputs.values()]
    pool, stored = Pool(terminal.name for terminal in terminals), dict[str, str]()
    routes, readings, judged = [], [], set[tuple[int, str]]()
    for trace in paths.traces:
        part, used = translate(trace.graph, list(inputs.values()), weights, policy)
        _redeclare(part, inputs.values())
        readings += _frozen(tracer, trace, part, len(inputs), policy, judged)
        stored |= {name: pool.names.unique(name) for name in used if name not in stored}
        values = pool.add(
            part.graph, [*(terminal.name for terminal in inputs.values()), *map(stored.__getitem__, used)]
        )
        results, witnesses = dict(zip(trace.outputs, values, strict=False)), values[len(outputs) :]
        decisions = [
            (name, bool(r.outcome)) for name, r in zip(witnesses, trace.readings, strict=True) if r.is_fork
        ]
        routes.append(Route(decisions, [results[path] for path in outputs]))
    model = _empty_model(policy.target.opset)
    model.graph.CopyFrom(pool.join(routes, [terminal.declaration() for terminal in outputs.values()]))
    model.graph.input.extend(terminal.declaration() for terminal in inputs.values())
    for name, unique in stored.items():
        model.graph.initializer.append(numpy_helper.from_array(to_array(weights[name]), unique))
    domains = {node.domain for node in nested_nodes(model.graph.node)} - {""}
    model.opset_import.extend(helper.make_opsetid(domain, 1) for domain in sorted(domains))
    return model, frozen.warnings_for(readings, paths.frozen)


def _redeclare(part: onnx.ModelProto, inputs: Iterable[Terminal]) -> None:
    for declared, terminal in zip(part.graph.input, inputs, strict=False):
        declared.type.CopyFrom(terminal.declaration().type)


def _frozen(
    tracer: Tracer,
    trace: Trace,
    part: onnx.ModelProto,
    inputs: int,
    policy: Policy,
    judged: set[tuple[int, str]],
) -> list[Reading]:
    """The readings of this path that differ between runs and matter, leaving out those `judged` already."""
    fresh = {
        index: r
        for index, r in enumerate(trace.readings)
        if not r.is_fork and (r.origin.key, r.place) not in judged
    }
    judged.update((reading.origin.key, reading.place) for reading in fresh.values())
    if any(reading.origin.source == Source.SIZES for reading in fresh.values()):
        varies = frozen.varying(part, inputs, policy)[len(trace.outputs) :]
        fresh = {index: reading for index, reading in fresh.items() if varies[index]}
    by_code = {
        (reading.place, reading.stack[:1], reading.outcome): reading for reading in reversed(fresh.values())
    }
    return [r for r in reversed(by_code.values()) if r.outcome is None or not is_harmless(tracer, trace, r)]


def _empty_model(opset: int) -> onnx.ModelProto:
    imports = [helper.make_opsetid("", opset)]
    return onnx.ModelProto(
        ir_version=helper.find_min_ir_version_for(imports),
        opset_import=imports,
        producer_name="graphfix",
        producer_version=__version__,
    )
