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
from .frozen import Audit
from .joining import Pool, Route
from .paths import Paths
from .policy import Policy
from .tracing import Tracer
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
    inputs, outputs, weights = capture.inputs, capture.outputs, capture.subject.weights
    pool, stored = Pool(terminal.name for terminal in (*inputs.values(), *outputs.values())), dict[str, str]()
    routes, audit = [], Audit(capture.tracer, capture.paths, capture.policy)
    for trace in capture.paths.traces:
        part, used = translate(trace.graph, list(inputs.values()), weights, capture.policy)
        _redeclare(part, inputs.values())
        audit.examine(trace, part, len(inputs))
        stored |= {name: pool.names.unique(name) for name in used if name not in stored}
        values = pool.add(
            part.graph, [*(terminal.name for terminal in inputs.values()), *map(stored.__getitem__, used)]
        )
        results, witnesses = dict(zip(trace.outputs, values, strict=False)), values[len(outputs) :]
        decisions = [
            (name, bool(r.outcome)) for name, r in zip(witnesses, trace.readings, strict=True) if r.is_fork
        ]
        routes.append(Route(decisions, [results[path] for path in outputs]))
    model = _empty_model(capture.policy.target.opset)
    model.graph.CopyFrom(pool.join(routes, [terminal.declaration() for terminal in outputs.values()]))
    model.graph.input.extend(terminal.declaration() for terminal in inputs.values())
    for name, unique in stored.items():
        model.graph.initializer.append(numpy_helper.from_array(to_array(weights[name]), unique))
    domains = {node.domain for node in nested_nodes(model.graph.node)} - {""}
    model.opset_import.extend(helper.make_opsetid(domain, 1) for domain in sorted(domains))
    return model, audit.warnings()


def _redeclare(part: onnx.ModelProto, inputs: Iterable[Terminal]) -> None:
    for declared, terminal in zip(part.graph.input, inputs, strict=False):
        declared.type.CopyFrom(terminal.declaration().type)


def _empty_model(opset: int) -> onnx.ModelProto:
    imports = [helper.make_opsetid("", opset)]
    return onnx.ModelProto(
        ir_version=helper.find_min_ir_version_for(imports),
        opset_import=imports,
        producer_name="graphfix",
        producer_version=__version__,
    )
