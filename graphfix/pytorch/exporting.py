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
from ..errors import GraphFixError, MismatchError, UnresolvedError
from ..frontends.torchscript import Captured
from ..passes.context import Context, Fetch, InputShapes, Pass, Settings
from ..report import Problem
from ..standard.schemas import NEWEST_OPSET
from ..standard.target import Target
from .arguments import Example, bind
from .capture import frozen, hooks
from .capture.assembly import Capture, assemble
from .capture.guards import with_guard_rules
from .capture.paths import explore
from .capture.policy import Policy
from .capture.stand_ins import first_trace, is_item
from .capture.tracing import Tracer
from .capture.translation import OpaqueFunctions
from .interface import DynamicAxes, TensorSpecs, tensor_specs
from .runner import ModelRunner, unwrapped
from .verification.examples import resized, variations
from .verification.outputs import verify

_STATE = "state"
_OLDEST_OPSET = 10
_LAST_NEW_FORMS = 20
"""What the exporter writes for this opset means the same in later ones."""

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


def run(request: Request, settings: Settings, diagnostics: Diagnostics) -> Fetch:
    policy = Policy(
        Target(request.opset, settings.target.keep), settings.rules, _exporters_opset(request.opset)
    )
    example, notes = bind(model := unwrapped(request.model), request.args, request.kwargs), list[str]()
    inputs = tensor_specs("input", example.inputs, request.input_names, request.dynamic_axes, notes)
    diagnostics += map(Warned, notes)
    inputs = _pinned(inputs, settings.input_shapes)
    example = example.with_inputs([spec.example for spec in inputs.values()])
    further = [_further(model, args, example) for args in request.examples]
    vouched, rules = settings.vouch, with_guard_rules(settings.rules)
    settings = replace(settings, rules=rules, input_shapes={}, vouch=vouched - {_STATE})

    with ModelRunner(model) as runner:
        _log.info("running the model")
        expected, tracer = runner.expect(example, "the example"), Tracer(runner, policy.opset)
        if _STATE not in vouched and runner.keeps_state(example):
            raise GraphFixError(
                "the model keeps state from one call to the next, but an ONNX model cannot; nothing was "
                "written\nPass the state in and out as tensors. If every run is to start from the present "
                f'state, pass vouch="{_STATE}".'
            )
        start = len(diagnostics)
        while True:  # Each new start has learnt something of the model, which happens only a few times.
            _log.info("tracing")
            first, notes = first_trace(tracer, example, expected), []
            paths = explore(tracer, first, lambda: chain(further, variations(example)))
            names = request.output_names, request.dynamic_axes, notes, _names(inputs)
            capture = Capture(tracer, paths, inputs, tensor_specs("output", first.outputs, *names), policy)
            diagnostics[start:] = map(Warned, notes + _interface_warnings(request, capture))
            check = partial(verify, capture, expected, further, request.tolerance)
            try:
                exported, assumed = assemble(capture)
                review = partial(_review, assumed, check if request.verify else _unverified)
                return pipeline.run(Captured(exported), review, settings, diagnostics)
            except OpaqueFunctions as unknown:
                tracer.opened |= unknown.functions
            except UnresolvedError:
                if not _freeze_more(capture, diagnostics.of(Problem)):
                    raise
            except MismatchError:  # What follows a `squeeze` may go by the example's rank.
                if not _hold_ranks(capture):
                    raise


def _review(assumed: Sequence[frozen.Assumption], check: Pass, context: Context) -> None:
    """Only now is it known which guards remain."""
    context.diagnostics += map(Warned, frozen.warnings(assumed, context.diagnostics.of(Guarded)))
    check(context)


def _unverified(context: Context) -> None:
    context.diagnostics.append(NotChecked("the numbers, as `verify` is off"))


def _freeze_more(capture: Capture, problems: Sequence[Problem]) -> bool:
    """Most rules need one rank, which a dynamic `squeeze` lacks, and some a number rather than a tensor."""
    tracer, stand_ins = capture.tracer, capture.paths.traces[0].stand_ins
    if any(problem.kind == "refused" for problem in problems) and _hold_ranks(capture):
        return True
    if tracer.freezes is is_item or not any(is_item(s) and not tracer.freezes(s) for s in stand_ins):
        return False
    tracer.freezes = is_item
    return True


def _hold_ranks(capture: Capture) -> bool:
    """Have each `squeeze` give the example's rank, under a guard. Returns whether that is news."""
    tracer, traces = capture.tracer, capture.paths.traces
    if tracer.holds_ranks or not any(trace.graph.findNode("aten::squeeze") for trace in traces):
        return False
    tracer.holds_ranks = True
    return True


def _names(side: TensorSpecs) -> list[str]:
    return [spec.name for spec in side.values()]


def _interface_warnings(request: Request, capture: Capture) -> list[str]:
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


def _exporters_opset(opset: int) -> int:
    newest = hooks.newest_opset()
    highest = NEWEST_OPSET if newest >= _LAST_NEW_FORMS else newest
    if not isinstance(opset, int) or not _OLDEST_OPSET <= opset <= highest:
        raise GraphFixError(
            f"`opset` must be from {_OLDEST_OPSET} to {highest} with this PyTorch and onnx, not {opset!r}"
        )
    return min(opset, _LAST_NEW_FORMS)


def _pinned(inputs: TensorSpecs, shapes: InputShapes) -> TensorSpecs:
    """A pinned axis is traced at its size, and is static."""
    paths, inputs = {spec.name: path for path, spec in inputs.items()}, dict(inputs)
    for name, shape in shapes.items():
        if name not in paths:
            raise GraphFixError(
                f"cannot pin the shape of {name!r}: the model's inputs are {', '.join(paths)}"
            )
        spec = inputs[paths[name]]
        sizes = {axis: size for axis, size in enumerate(shape) if size not in (None, -1)}
        if len(shape) != spec.example.ndim:
            raise GraphFixError(f"cannot pin {name!r} to {list(shape)}: it has {spec.example.ndim} axes")
        axes = {axis: label for axis, label in spec.axes.items() if axis not in sizes}
        inputs[paths[name]] = replace(spec, example=resized(spec.example, sizes), axes=axes)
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
