"""One trace of the model: a TorchScript graph of the path that it takes, or is made to take."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch

from ...errors import GraphFixError
from ..arguments import Example
from ..arrays import as_real
from ..runner import ModelRunner
from ..trees import Path, tensors
from . import hooks
from .jit import C, Graph
from .origins import Origins
from .readings import Freezes, Reader, Reading, StandIn
from .scripted import inlining_scripts
from .tracing_mode import TracingMode


@dataclass
class Trace:
    example: Example
    forced: Mapping[int, bool]
    graph: Graph = None
    """Its outputs are the model's, and then the witness of each reading."""
    outputs: dict[Path, torch.Tensor] = field(default_factory=dict)
    passed: dict[Path, Path] = field(default_factory=dict)
    """The outputs that are merely inputs."""
    keys: list[int] = field(default_factory=list)
    """How each output is computed."""
    readings: list[Reading] = field(default_factory=list)
    stand_ins: list[StandIn] = field(default_factory=list)
    error: Exception | None = None

    @property
    def decisions(self) -> dict[int, bool]:
        """The side taken at each branch on a value, in order."""
        return {reading.origin.key: bool(reading.outcome) for reading in self.readings if reading.is_fork}


@dataclass
class Tracer:
    runner: ModelRunner
    opset: int
    freezes: Freezes = lambda _: False
    holds_ranks: bool = False
    """Whether `squeeze` is to give the example's rank at every size."""
    opened: set[type] = field(default_factory=set)
    """The autograd Functions to trace through, though they have a symbolic."""
    keys: dict[object, int] = field(default_factory=dict)
    """The key of each `Origin`, in all traces."""

    def trace(
        self, example: Example, forced: Mapping[int, bool] | None = None, garbles: bool = False
    ) -> Trace:
        """A failure of the model is not raised, but kept in the trace. See `Reader` for the options."""
        trace, examples = Trace(example, forced or {}), list(example.inputs.values())

        def run(*inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
            origins = Origins(C._get_tracing_state().graph(), self.keys)
            reader = Reader(origins, trace.forced, self.freezes, garbles)
            given = [
                torch.view_as_complex(x) if like.is_complex() else x
                for x, like in zip(inputs, examples, strict=True)
            ]
            origins.admit(self.runner.weights)
            try:
                with (
                    reader.active(),
                    TracingMode(reader, self.holds_ranks).active(),
                    hooks.unrolling_vmap(),
                    inlining_scripts(origins.admit),
                    hooks.opening_functions(self._opens, reader.opaque),
                ):
                    found = tensors(example.with_inputs(given).passed_to(self.runner.model))
                    arguments = zip(example.inputs, given, strict=True)
                    untouched = {id(x): path for path, x in arguments if not x._version}
                    trace.passed = {path: untouched[id(x)] for path, x in found.items() if id(x) in untouched}
                    trace.outputs = {path: x.clone() for path, x in found.items()}
            finally:
                trace.readings, trace.stand_ins = reader.findings(), reader.stand_ins
            results = [*trace.outputs.values(), *(reading.witness for reading in trace.readings)]
            trace.keys = [origins.of(x).key for x in trace.outputs.values()]
            return tuple(map(as_real, results))

        inputs = [as_real(x.detach()).clone() for x in examples]
        with self.runner.running(), hooks.exporting(self.opset), hooks.naming(self.runner.modules):
            try:
                trace.graph, _ = C._create_graph_by_tracing(run, inputs, lambda _: "", False, False)
                hooks.inline_functions(trace.graph, self._opens)
            except GraphFixError:
                raise
            except Exception as error:
                trace.error = error
        return trace

    def _opens(self, function: type) -> bool:
        return function in self.opened or not hasattr(function, "symbolic")
