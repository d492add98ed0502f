"""The whole capture: the tree of all traces, translated into one model with its weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx
from onnx import GraphProto, helper, numpy_helper

from ...diagnostics import Diagnostics
from ...frontends.program.emitter import Emitter
from ...frontends.program.ir import Block, Call
from ...frontends.program.translation import model_of, translate
from ...graph.read import nested_nodes
from ...graph.write import Names
from ..arguments import Example
from ..arrays import to_array
from ..dimensions import Dimensions
from ..interface import TensorSpec, TensorSpecs
from ..runner import ModelRunner
from ..trees import Path
from .control.emission import emit
from .control.exploration import explore
from .control.findings import Findings
from .control.grafting import Tree
from .control.growth import Growth
from .control.probing import constants, probe
from .control.search import Neighbours
from .frozen import Guards
from .fx.decomposition import decomposed
from .trace import Restriction, Trace, Tracer


@dataclass
class Capture:
    tracer: Tracer
    first: Trace
    inputs: TensorSpecs
    outputs: TensorSpecs
    dimensions: Dimensions = field(default_factory=Dimensions)

    def __post_init__(self) -> None:
        self.growth = Growth(self.tracer, self.first, Findings())
        self.guards = Guards(self.growth)

    @property
    def runner(self) -> ModelRunner:
        return self.tracer.runner

    @property
    def example(self) -> Example:
        return self.first.example

    @property
    def traces(self) -> list[Trace]:
        """Those that the model has parts of, the example's own first."""
        return self.growth.tree.traces

    def explore(self, expected: Mapping[Path, Any], neighbours: Neighbours) -> None:
        explore(self.growth, expected, self._constants, neighbours)

    def assemble(self, diagnostics: Diagnostics) -> tuple[onnx.ModelProto, list[Restriction]]:
        """The model with placeholders, and what its guards demand."""
        tree, values = self.growth.tree, self.growth.findings.values
        decided = {key: bool(x) for key, x in values.items() if x is not None and not x.ndim}
        block, assumed = emit(tree, list(self.outputs), self.guards, decided), self.guards.restrictions
        assumed += (restriction for trace in tree.traces for restriction in trace.restrictions)
        graph = self._translated(
            decomposed(self.tracer.finished(block), self.tracer.settings, diagnostics, assumed)
        )
        for declared, spec in zip(graph.output, self.outputs.values(), strict=True):
            declared.CopyFrom(spec.declaration())
        names = [declared.name for declared in graph.input[len(self.inputs) :]]
        del graph.input[len(self.inputs) :]
        model = model_of(graph, self.tracer.opset)
        read = {name for node in nested_nodes(graph.node) for name in node.input}
        for name, (_, x) in (
            pair for pair in zip(names, tree.weights.values(), strict=True) if pair[0] in read
        ):
            array = to_array(x)  # In place, since appending a tensor would copy it once more.
            tensor = model.graph.initializer.add(
                name=name, data_type=helper.np_dtype_to_tensor_dtype(array.dtype), dims=array.shape
            )
            tensor.raw_data = numpy_helper.tobytes_little_endian(array)
        return model, assumed

    def _constants(self, tree: Tree) -> dict[int, Any]:
        readings = {test.reading.key: test.reading for _, test in tree.root.tests()}
        if all(reading.is_check and not reading.is_turned for reading in readings.values()):
            return dict.fromkeys(readings)
        block = emit(tree, list(self.outputs), lambda _, test, __: [probe(test)], {})
        block.calls[:0] = _not_empty(block, self.inputs, [x.example for x in tree.traces if x.error is None])
        block = decomposed(self.tracer.finished(block), self.tracer.settings, Diagnostics(), [])
        model = model_of(self._translated(block), self.tracer.opset)
        return constants(model, len(self.inputs), self.tracer.settings, readings)

    def _translated(self, block: Block) -> GraphProto:
        """With the weights as further inputs."""
        given, outputs = ([spec.name for spec in side.values()] for side in (self.inputs, self.outputs))
        names = Names([*given, *outputs])
        weights = [TensorSpec(names.unique(name), x, {}) for name, (_, x) in self.growth.tree.weights.items()]
        specs = [*self.inputs.values(), *weights]
        graph = translate(self.dimensions.guarded(block, self.inputs), [spec.name for spec in specs], outputs)
        for declared, spec in zip(graph.input, specs, strict=True):
            declared.CopyFrom(spec.declaration())
        return graph


def _not_empty(block: Block, inputs: TensorSpecs, examples: Sequence[Example]) -> list[Call]:
    """Of the axes that are empty in no example. Only then is it known what a mask broadcasts to."""
    out, others = Emitter(), [example.inputs for example in examples]
    for x, (path, spec) in zip(block.inputs, inputs.items(), strict=False):
        for axis in (axis for axis in spec.axes if all(other[path].shape[axis] for other in others)):
            out.require(out.python("gt", out.size(x, axis), 0), "a probe: no axis is empty")
    return out.calls
