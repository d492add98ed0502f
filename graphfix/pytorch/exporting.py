"""bind → run → trace each path → translate and join → fix → verify"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from .. import pipeline
from ..diagnostics import Diagnostics, Guarded, NotChecked, Warned
from ..errors import GraphFixError
from ..frontends.program import Captured
from ..frontends.program.translation import OLDEST_OPSET
from ..passes.context import Context, Fetch, InputShapes, Pass, Settings
from ..report import Problem
from ..standard.schemas import NEWEST_OPSET
from .arguments import Example, bind
from .capture import frozen
from .capture.assembly import Capture, assemble
from .capture.jit.tracing import JitTracer
from .capture.paths import explore
from .capture.trace import Restriction
from .interface import DynamicAxes, TensorSpecs, pins, tensor_specs
from .runner import ModelRunner, unwrapped
from .verification.examples import resized, variations
from .verification.outputs import verify

_STATE = "state"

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
    verify: bool
    examples: Sequence[Any]
    tolerance: float | None

    def __post_init__(self) -> None:
        if not isinstance(self.opset, int) or not OLDEST_OPSET <= self.opset <= NEWEST_OPSET:
            raise GraphFixError(f"`opset` must be from {OLDEST_OPSET} to {NEWEST_OPSET}, not {self.opset!r}")


def run(request: Request, settings: Settings, diagnostics: Diagnostics) -> Fetch:
    example, notes = bind(model := unwrapped(request.model), request.args, request.kwargs), list[str]()
    inputs = tensor_specs("input", example.inputs, request.input_names, request.dynamic_axes, notes)
    diagnostics += map(Warned, notes)
    inputs = _pinned(inputs, settings.input_shapes)
    example = example.with_inputs([spec.example for spec in inputs.values()])
    further = [_further(model, args, example) for args in request.examples]
    vouched = settings.vouch
    settings = replace(settings, input_shapes={}, vouch=vouched - {_STATE})

    with ModelRunner(model) as runner:
        _log.info("running the model")
        expected, tracer = runner.expect(example, "the example"), JitTracer(runner, settings, request.opset)
        if _STATE not in vouched and runner.keeps_state(example):
            raise GraphFixError(
                "the model keeps state from one call to the next, but an ONNX model cannot; nothing was "
                "written\nPass the state in and out as tensors. If every run is to start from the present "
                f'state, pass vouch="{_STATE}".'
            )
        start = len(diagnostics)
        while True:  # Each new start has learnt something of the model, which happens only a few times.
            _log.info("tracing")
            first, notes = tracer.first(example, expected), []
            if not first.outputs:
                raise GraphFixError("the model returns no tensor. Return tensors, or containers of them.")
            paths = explore(tracer, first, lambda: chain(further, variations(example)))
            names = request.output_names, request.dynamic_axes, notes, _names(inputs)
            capture = Capture(tracer, paths, inputs, tensor_specs("output", first.outputs, *names))
            diagnostics[start:] = map(Warned, notes + interface_warnings(request, capture))
            check = partial(verify, capture, expected, further, request.tolerance)
            try:
                exported, assumed = assemble(capture, diagnostics)
                last = partial(review, assumed, check if request.verify else unverified)
                return pipeline.run(Captured(exported), last, settings, diagnostics)
            except GraphFixError as error:
                if not tracer.learn(error, diagnostics.of(Problem), paths.traces):
                    raise


def review(assumed: Sequence[Restriction], check: Pass, context: Context) -> None:
    """Only now is it known which guards remain."""
    context.diagnostics += map(Warned, frozen.warnings(assumed, context.diagnostics.of(Guarded)))
    check(context)


def unverified(context: Context) -> None:
    context.diagnostics.append(NotChecked("the numbers, as `verify` is off"))


def _names(side: TensorSpecs) -> list[str]:
    return [spec.name for spec in side.values()]


def interface_warnings(request: Request, capture: Capture) -> list[str]:
    names = _names(capture.inputs) + _names(capture.outputs)
    warnings = [
        f"`dynamic_axes` names {key!r}, which is no input or output, so it makes nothing dynamic. "
        f"The names are: {', '.join(names)}."
        for key in request.dynamic_axes
        if key not in names
    ]
    for path, output in list(capture.outputs.items())[: len(request.output_names or ())]:
        source, *others = {trace.passed.get(path) for trace in capture.paths.traces}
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


def _pinned(inputs: TensorSpecs, shapes: InputShapes) -> TensorSpecs:
    """A pinned axis is traced at its size, and is static."""
    inputs = dict(inputs)
    for (path, spec), sizes in zip(inputs.items(), pins(inputs, shapes), strict=True):
        axes = {axis: label for axis, label in spec.axes.items() if axis not in sizes}
        inputs[path] = replace(spec, example=resized(spec.example, sizes), axes=axes)
    return inputs


def _further(model: Callable[..., Any], args: Any, first: Example) -> Example:
    example = bind(model, args)
    if set(example.inputs) != set(first.inputs):
        raise GraphFixError(
            "each of `examples` must have the same tensors as the first example, spelt as `args` is"
        )
    plain = {path: x for path, x in example.constants.items() if isinstance(x, int | float | str)}
    if other := [path for path, x in plain.items() if first.constants.get(path, x) != x]:
        raise GraphFixError(
            f"one of `examples` has another {other[0][0]!r}, but the ONNX model has the first example's as a "
            "constant. Pass a tensor to get an input."
        )
    return first.with_inputs([example.inputs[path] for path in first.inputs])
