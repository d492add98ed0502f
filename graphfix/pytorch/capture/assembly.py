"""The whole capture: translate the trace of each path, and join all in one model with its weights."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

import onnx
from onnx import GraphProto, helper, numpy_helper

from ...diagnostics import Diagnostics
from ...frontends.program.ir import FROZEN, Call, variables
from ...frontends.program.translation import model_of, translate
from ..arguments import Example
from ..arrays import to_array
from ..dimensions import Dimensions
from ..interface import TensorSpec, TensorSpecs
from ..runner import ModelRunner
from .frozen import Assumption, Audit
from .fx.decomposition import decomposed
from .joining import Pool, Route
from .operands import constant
from .paths import Paths
from .trace import Restriction, Trace, Tracer


@dataclass(frozen=True)
class Capture:
    tracer: Tracer
    paths: Paths
    inputs: TensorSpecs
    outputs: TensorSpecs
    dimensions: Dimensions = field(default_factory=Dimensions)

    @property
    def runner(self) -> ModelRunner:
        return self.tracer.runner

    @property
    def example(self) -> Example:
        return self.paths.traces[0].example


def assemble(capture: Capture, diagnostics: Diagnostics) -> tuple[onnx.ModelProto, list[Restriction]]:
    """The model with placeholders, and what its guards demand."""
    inputs, outputs, audit = capture.inputs, capture.outputs, Audit(capture.tracer, capture.paths)
    for trace in capture.paths.traces:
        block = decomposed(trace.program.block, capture.tracer.settings, diagnostics, trace.restrictions)
        trace.program = trace.program._replace(block=capture.dimensions.guarded(block, inputs))
        audit.examine(trace, partial(_translated, trace, inputs), len(inputs))
    traces = list(filter(audit.is_possible, capture.paths.traces))
    pool = Pool(spec.name for spec in (*inputs.values(), *outputs.values()))
    weights = {name: x for trace in traces for name, x in trace.program.weights.items()}
    stored, routes, assumed = {name: pool.names.unique(name) for name in weights}, [], list[Restriction]()
    for trace in traces:
        assumptions = list(audit.assumptions(trace, traces))
        assumed += [*(assumption.restriction for assumption in assumptions), *trace.restrictions]
        given = [*(spec.name for spec in inputs.values()), *map(stored.__getitem__, trace.program.weights)]
        values = pool.add(_translated(trace, inputs, assumptions), given)
        results = dict(zip([*trace.outputs, *trace.readings], values, strict=True))
        decisions = [(results[r], bool(r.outcome)) for r in trace.readings if r.is_fork]
        routes.append(Route(decisions, [results[path] for path in outputs]))
    graph = pool.join(routes, [spec.declaration() for spec in outputs.values()])
    graph.input.extend(spec.declaration() for spec in inputs.values())
    model = model_of(graph, capture.tracer.opset)
    for name, x in weights.items():
        array = to_array(x)  # In place, since appending a tensor would copy it once more.
        tensor = model.graph.initializer.add(
            name=stored[name], data_type=helper.np_dtype_to_tensor_dtype(array.dtype), dims=array.shape
        )
        tensor.raw_data = numpy_helper.tobytes_little_endian(array)
    return model, assumed


def _translated(trace: Trace, inputs: TensorSpecs, assumptions: Sequence[Assumption] = ()) -> GraphProto:
    """With a guard for each assumption, and with the weights as further inputs."""
    block, weights = trace.program
    witnesses = dict(zip(trace.readings, block.outputs[len(trace.outputs) :], strict=True))
    demands, calls = defaultdict(list), []
    for assumption in assumptions:
        witness = witnesses[assumption.reading]
        arguments = {"witness": witness, "value": constant(assumption.value)}
        attributes = {"reason": assumption.restriction.reason, "rounding": float(assumption.rounding)}
        demands[witness].append(Call(FROZEN, arguments, attributes=attributes))
    # Each stands as early as it can, or a rule's guard of the same condition would take its place.
    for call in block.calls:
        calls += [call, *(demand for x in variables(call.results) for demand in demands.pop(x, ()))]
    calls += chain(*demands.values())
    names = [f"given_{index}" for index in range(len(block.inputs))]
    graph = translate(replace(block, calls=calls), names)
    for declared, spec in zip(graph.input, inputs.values(), strict=False):
        declared.type.CopyFrom(spec.declaration().type)
    for declared, x in zip(graph.input[len(inputs) :], weights.values(), strict=True):
        declared.type.CopyFrom(TensorSpec("", x, {}).declaration().type)
    return graph
