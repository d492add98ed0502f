"""bind → run → trace each path → translate and join → fix → verify"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from .. import pipeline
from ..diagnostics import Diagnostics, Guarded, NotChecked, Warned
from ..errors import GraphFixError
from ..frontends.program import Captured
from ..frontends.program.translation import OLDEST_OPSET
from ..passes.context import Context, Fetch, Pass, Settings
from ..passes.save import StrictFailure
from ..report import Problem
from ..standard.schemas import NEWEST_OPSET
from .arguments import Example, bind, is_scripted
from .axes import DynamicAxes, input_axes, output_axes, unmatched
from .caches import with_found_state, without_fixed_lengths
from .capture import frozen, order
from .capture.assembly import Capture
from .capture.control.plans import Plans
from .capture.jit.tracing import JitTracer
from .capture.trace import Restriction, Trace, Tracer
from .dimensions import Dimensions, declared
from .interface import (
    TensorSpecs,
    as_input_shapes,
    bounds,
    input_specs,
    inside,
    output_names,
    pins,
    tensor_specs,
)
from .runner import STATE, KeepsState, ModelRunner, unwrapped
from .state import StateFound
from .trees import Path
from .verification.examples import resized
from .verification.neighbours import Neighbours
from .verification.outputs import FailsGuard, verify
from .verification.probing import without_fixed_axes

_log = logging.getLogger("graphfix")


@dataclass(frozen=True, kw_only=True)
class Request:
    model: Callable[..., Any]
    args: Any
    kwargs: Mapping[str, Any] | None
    opset: int
    input_names: Sequence[str] | None
    output_names: Sequence[str] | None
    dynamic_axes: DynamicAxes
    dynamic_shapes: Any
    verify: bool
    examples: Sequence[Any]
    tolerance: float | None

    def __post_init__(self) -> None:
        if not isinstance(self.opset, int) or not OLDEST_OPSET <= self.opset <= NEWEST_OPSET:
            raise GraphFixError(f"`opset` must be from {OLDEST_OPSET} to {NEWEST_OPSET}, not {self.opset!r}")


def run(request: Request, settings: Settings, diagnostics: Diagnostics) -> Fetch:
    example = bind(model := unwrapped(request.model), request.args, request.kwargs)
    with ModelRunner(model, STATE in settings.vouch) as runner:
        _log.info("running the model")
        axes = {} if request.input_names or request.examples else request.dynamic_axes  # Both fix the inputs.
        example, start = with_found_state(runner, example, axes, diagnostics), len(diagnostics)
        while True:
            try:
                return _run(request, runner, example, settings, diagnostics)
            except StateFound as found:
                example = example.with_state(found.state)
                del diagnostics[start:]


def _run(
    request: Request, runner: ModelRunner, example: Example, settings: Settings, diagnostics: Diagnostics
) -> Fetch:
    model, notes = runner.model, list[str]()
    inputs = input_specs(example, request.input_names, notes)
    diagnostics += map(Warned, notes)
    dimensions = declared(request.dynamic_shapes, example, inputs)
    pinned = dict(zip(inputs, pins(inputs, settings.input_shapes), strict=True))
    ranges = dict(zip(inputs, bounds(inputs, settings.input_shapes), strict=True))
    sizes = {path: pinned[path] | inside(x, ranges[path]) for path, x in inputs.items()}
    inputs = {path: replace(x, example=resized(x.example, sizes[path])) for path, x in inputs.items()}
    example = example.with_inputs([spec.example for spec in inputs.values()])
    further = [_further(model, args, example) for args in request.examples]
    settings = replace(
        settings, input_shapes=as_input_shapes(inputs, [*ranges.values()]), vouch=settings.vouch - {STATE}
    )

    expected = runner.expect(example, "the example")
    runner.refuse_state(example)
    probe = partial(without_fixed_axes, runner=runner, example=example)
    results = [path for path, x in expected.items() if isinstance(x, torch.Tensor)]
    inputs = input_axes(inputs, request.dynamic_axes, output_names(results, request.output_names), probe)
    inputs = {
        path: x.dynamic_in(ranges[path]).static_in(pinned[path])
        for path, x in dimensions.named(inputs).items()
    }
    dimensions = dimensions.within(inputs, [*ranges.values()])
    optional = [label for label, dim in dimensions.by_label.items() if dim.is_optional]
    inputs = probe(without_fixed_lengths(inputs, example.state), optional)
    job = _Job(request, example, expected, further, inputs, dimensions, diagnostics, len(diagnostics))
    first = JitTracer(runner, settings, request.opset)
    if runner.gradients.are_taken:  # The JIT tracer would freeze the sizes and tensors that autograd keeps.
        return job.convert(_second_tracer(first, inputs))
    if is_scripted(model):
        return job.convert(first)
    return order.best(job.convert, first, partial(_second_tracer, first, inputs), diagnostics)


@dataclass(frozen=True)
class _Job:
    request: Request
    example: Example
    expected: dict[Path, Any]
    further: Sequence[Example]
    inputs: TensorSpecs
    dimensions: Dimensions
    diagnostics: Diagnostics
    start: int
    """How many of the diagnostics come before any capture."""

    def convert(self, tracer: Tracer) -> Fetch:
        """Each new start has learnt something or tries for less, which happens only a few times."""
        failures: list[GraphFixError] = []
        while True:
            _log.info("tracing")
            del self.diagnostics[self.start :]
            tracer.plans = Plans(tracer.plans.ambition)
            traces = [first := tracer.first(self.example, self.expected)]
            try:
                return self._converted(tracer, traces)
            except (StrictFailure, KeepsState, FailsGuard):  # Trying for less would only guard more.
                raise
            except GraphFixError as error:
                if tracer.learn(error, problems := self.diagnostics.of(Problem), traces):
                    continue
                failures.append(error)
                # An operator that the example itself needs has no rule, whatever becomes of the branches.
                is_hopeless = any(first.calls(p.operator) for p in problems if p.kind == "missing")
                if is_hopeless or not tracer.plans.retreat([mark for x in traces for mark in x.marks]):
                    raise next((x for x in failures if type(x) is type(error)), error) from error.__cause__

    def _converted(self, tracer: Tracer, traces: list[Trace]) -> Fetch:
        """`traces` has the first, and gets all that go into the model."""
        (first,), request, diagnostics = traces, self.request, self.diagnostics
        if not first.outputs:
            raise GraphFixError("the model returns no tensor. Return tensors, or containers of them.")
        outputs = output_specs(first.outputs, self.inputs, request, notes := list[str]())
        capture = Capture(tracer, first, self.inputs, outputs, self.dimensions)
        try:
            capture.explore(
                self.expected, Neighbours(tracer.runner, self.inputs, self.dimensions, self.further)
            )
        finally:
            traces[:] = capture.traces
        diagnostics += map(
            Warned, notes + _withheld(first, self.expected) + interface_warnings(request, capture)
        )
        exported, assumed = capture.assemble(diagnostics)
        check = partial(verify, capture, self.expected, self.further, request.tolerance)
        last = partial(review, assumed, check if request.verify else unverified)
        return pipeline.run(Captured(exported), last, tracer.settings, diagnostics)


def review(
    assumed: Sequence[Restriction],
    check: Pass,
    context: Context,
) -> None:
    """Only now is it known which guards remain."""
    domain = context.diagnostics.of(Guarded)
    context.diagnostics += map(Warned, frozen.warnings(assumed, domain).values())
    check(context)


def unverified(context: Context) -> None:
    context.diagnostics.append(NotChecked("the numbers, as `verify` is off"))


def _second_tracer(first: Tracer, inputs: TensorSpecs) -> Tracer:
    from .capture.fx.tracing import FxTracer

    _log.info("trying torch.export's tracer")
    return FxTracer(first.runner, first.settings, first.opset, {path: x.axes for path, x in inputs.items()})


def output_specs(
    examples: Mapping[Path, torch.Tensor], inputs: TensorSpecs, request: Request, notes: list[str]
) -> TensorSpecs:
    outputs = tensor_specs("output", examples, request.output_names, notes, list(inputs.values()))
    return output_axes(outputs, request.dynamic_axes, inputs)


def interface_warnings(request: Request, capture: Capture) -> list[str]:
    warnings = unmatched(request.dynamic_axes, capture.inputs, capture.outputs)
    for path, output in list(capture.outputs.items())[: len(request.output_names or ())]:
        source, *others = {trace.passed.get(path) for trace in capture.traces}
        if source and not others:
            warnings.append(
                f"the output {output.name!r} is merely the input {capture.inputs[source].name!r}. "
                "`output_names` go by position; leave them out to name a dict's outputs by its keys."
            )
    if arrays := [path for path, x in capture.example.constants.items() if isinstance(x, np.ndarray)]:
        warnings.append(
            f"the NumPy array in {arrays[0][0]!r} becomes a constant. Pass a tensor to get an input."
        )
    return warnings


def _withheld(trace: Trace, expected: Mapping[Path, Any]) -> list[str]:
    return [
        f"the model returns {'.'.join(map(str, path))!r} in PyTorch, but not while it is exported, so that "
        "is no output. Look for a test such as `torch.onnx.is_in_onnx_export()` in it."
        for path in trace.lacks(expected)[:1]
    ]


def _further(model: Callable[..., Any], args: Any, first: Example) -> Example:
    example = bind(model, args)
    if set(example.inputs) != first.inputs.keys() - first.numbers:
        raise GraphFixError(
            "each of `examples` must have the same tensors as the first example, spelt as `args` is"
        )
    example = example.with_state(first.state)
    plain = {path: x for path, x in example.constants.items() if isinstance(x, int | float | str)}
    if other := [path for path, x in plain.items() if first.constants.get(path, x) != x]:
        raise GraphFixError(
            f"one of `examples` has another {other[0][0]!r}, but the ONNX model has the first example's as a "
            "constant. Pass a tensor to get an input."
        )
    return first.with_inputs([example.inputs[path] for path in first.inputs])
