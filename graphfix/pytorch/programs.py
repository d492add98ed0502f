"""Exporting a program from torch.export, which is captured already: name → translate → fix → verify"""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, zip_longest
from typing import Any

import torch
from onnx import numpy_helper

from .. import pipeline
from ..diagnostics import Diagnostics, Warned
from ..errors import GraphFixError
from ..frontends.program import Captured
from ..frontends.program.exported.conditions import axis_names
from ..frontends.program.ir import Variable
from ..graph.data import numpy_dtype
from ..passes.context import Context, Fetch, Settings
from .arguments import Example, bind
from .arrays import to_array
from .axes import input_axes
from .capture.assembly import Capture
from .capture.fx import signature
from .capture.fx.examples import Symbols, made_up
from .capture.fx.program import FlatProgram, flattened
from .capture.trace import UNSTEERED, Steering, Trace, Tracer
from .dimensions import Dimensions
from .exporting import Request, interface_warnings, output_specs, review, unverified
from .interface import TensorSpecs, as_input_shapes, bounds, inside, output_names, pins, tensor_specs
from .runner import ModelRunner
from .trees import Path
from .verification.examples import Sizes, at_sizes
from .verification.outputs import verify

_FLAT = inspect.signature(lambda *inputs: None)
_ATTEMPTS = 3
_NOT_RUN = (
    "the result was not compared with PyTorch, which cannot run `torch.onnx.ops.symbolic`. "
    "Compare it yourself; verify=False ends this warning."
)
_TRAINING = (
    "a normalisation is in training mode, and its new statistics are no outputs. "
    "Call `eval()` before torch.export, or pass the ExportedProgram itself."
)


def run(request: Request, settings: Settings, diagnostics: Diagnostics) -> Fetch:
    if request.dynamic_shapes is not None:
        raise GraphFixError("a program has its shapes already. Give `dynamic_shapes` to torch.export.")
    program, notes = flattened(request.model), list[str]()
    if request.verify and not program.can_run:
        request = replace(request, verify=False)
        notes.append(_NOT_RUN)
    if program.hides_updates:
        notes.append(_TRAINING)
    has_args = bool(request.kwargs) or not (isinstance(request.args, tuple) and not request.args)
    if has_args:
        seeds = [_given(program, request.args, request.kwargs)]
    elif program.example_inputs:
        seeds = [_example(program, program.inputs_of(*program.example_inputs))]
    else:
        seeds = [_example(program, made_up(program, attempt)) for attempt in range(_ATTEMPTS)]
    inputs = _input_specs(program, seeds[0], request, notes)
    symbols = Symbols(program, list(seeds[0].inputs.values()))
    pinned, ranges = pins(inputs, settings.input_shapes), bounds(inputs, settings.input_shapes)
    fixed = symbols.fixed_by(pinned)
    if settings.input_shapes:
        _check_pins(inputs, pinned)
        symbols.values |= symbols.fixed_by([*map(inside, inputs.values(), ranges)])
        choices = [symbols.sizes(symbols.values | fixed), *symbols.others(fixed)]
        seeds = [at_sizes(x, _merged(sizes, pinned)) for sizes in choices for x in seeds]
    further = [_given(program, args) for args in request.examples]

    with ModelRunner(program, may_keep_state=True) as runner:
        example = _first_that_runs(runner, seeds) if request.verify else seeds[0]
        static = _merged(symbols.sizes(fixed), pinned)
        inputs = {
            path: replace(spec, example=x).static_in(sizes)
            for (path, x), spec, sizes in zip(example.inputs.items(), inputs.values(), static, strict=True)
        }
        outputs = _output_specs(program, inputs, request, notes)
        tracer = _Traced(runner, settings, request.opset, program, outputs, list(symbols.others(fixed)))
        capture = Capture(tracer, tracer.trace(example), inputs, outputs, Dimensions().within(inputs, ranges))
        diagnostics += map(Warned, notes + interface_warnings(request, capture))
        model, assumed = capture.assemble(diagnostics)
        for spec in islice(inputs.values(), len(program.arguments), None):
            model.graph.initializer.append(numpy_helper.from_array(to_array(spec.example), spec.name))

        def check(context: Context) -> None:
            verify(capture, runner.expect(example, "the example"), further, request.tolerance, context)

        last = partial(review, assumed, check if request.verify else unverified)
        return pipeline.run(
            Captured(model),
            last,
            replace(settings, input_shapes=as_input_shapes(inputs, ranges)),
            diagnostics,
        )


@dataclass
class _Traced(Tracer):
    """A program is its own trace, whatever the example."""

    flat: FlatProgram
    outputs: TensorSpecs
    sizes: Sequence[Sequence[Sizes]]

    def first(self, example: Example, expected: Mapping[Path, Any]) -> Trace:
        return self.trace(example)

    def trace(self, example: Example, steering: Steering = UNSTEERED) -> Trace:
        block, _ = self.flat.program
        results = [block.outputs[position] for (position,) in self.outputs]
        trace = Trace(example, outputs={path: spec.example for path, spec in self.outputs.items()})
        trace.imports = lambda: self.flat.program._replace(block=replace(block, outputs=results))
        trace.has_items = any(x.variable.is_number for x in self.flat.arguments) or trace.calls("aten::item")
        if self.runner.model is not self.flat:
            trace.error = GraphFixError("a program has no modules to look into")
        return trace

    def other_sizes(self) -> Sequence[Sequence[Sizes]]:
        return self.sizes


def _example(program: FlatProgram, inputs: Sequence[torch.Tensor]) -> Example:
    return Example(_FLAT, {"inputs": (*inputs, *program.state.values())}, frozenset())


def _given(program: FlatProgram, args: Any, kwargs: Mapping[str, Any] | None = None) -> Example:
    """An argument may be given by position or by name, however the program was."""
    values = list(bind(program.module, args, kwargs).arguments.items())
    count = signature.positional_count(program.module)
    return _example(program, program.inputs_of([x for _, x in values[:count]], dict(values[count:])))


def _first_that_runs(runner: ModelRunner, examples: Sequence[Example]) -> Example:
    for example in examples if len(examples) > 1 else ():
        with suppress(Exception):  # The program may turn it away in any way.
            runner.eager(example)
            return example
    if len(examples) > 1:
        try:
            runner.expect(examples[0], "the inputs that graphfix made up for it")
        except GraphFixError as error:
            advice = "Pass an example that it takes as `args`, and pin only sizes that it allows."
            raise GraphFixError(f"{error}\n{advice}") from error
    return examples[0]


def _input_specs(program: FlatProgram, example: Example, request: Request, notes: list[str]) -> TensorSpecs:
    """By their places in the example, but named by their paths in the program's arguments."""
    paths = [*(x.path for x in program.arguments), *(("module", name) for name in program.state)]
    tensors = dict(zip(paths, example.inputs.values(), strict=True))
    results = output_names(list(signature.paths(program.module._out_spec)), request.output_names)
    named = tensor_specs("input", tensors, request.input_names, notes)
    specs = list(input_axes(named, request.dynamic_axes, results).values())
    known = dict(program.dim_names)
    for spec, argument in zip_longest(specs, program.arguments):
        for axis, label in spec.axes.items():
            if not (argument and argument.sizes) or not isinstance(size := argument.sizes[axis], str):
                raise GraphFixError(
                    f"`dynamic_axes` names the axis {axis} of {spec.name!r}, which is static in the program. "
                    "Give torch.export a `dynamic_shapes` that has it."
                )
            known[size] = label
    for index, axes in enumerate(axis_names(program.arguments, [spec.name for spec in specs], known)):
        specs[index] = replace(specs[index], axes=axes | specs[index].axes)
    return dict(zip(example.inputs, specs, strict=True))


def _output_specs(
    program: FlatProgram, inputs: TensorSpecs, request: Request, notes: list[str]
) -> TensorSpecs:
    """By their positions among the results. A tensor or a number is an output, and nothing else is."""
    names = [spec.name for spec in inputs.values()]
    paths = [
        *signature.paths(program.module._out_spec),
        *(("new", f"{names[i]}_out") for i in program.changed),
    ]
    results = enumerate(zip(paths, program.program.block.outputs, strict=True))
    found = {
        (index,): (path, _like(x)) for index, (path, x) in results if isinstance(x, Variable | int | float)
    }
    if not found:
        raise GraphFixError("the program returns no tensor. Return tensors, or containers of them.")
    specs = output_specs(dict(found.values()), inputs, request, notes)
    return dict(zip(found, specs.values(), strict=True))


def _like(x: Variable | int | float) -> torch.Tensor:
    """Of its type and rank."""
    if not isinstance(x, Variable):
        return torch.tensor(x, dtype=torch.float64 if isinstance(x, float) else None)
    zero = torch.zeros((), dtype=getattr(torch, numpy_dtype(x.dtype).name))
    return zero.expand([n or 0 for n in x.sizes or ()])


def _check_pins(inputs: TensorSpecs, pinned: Sequence[Sizes]) -> None:
    for spec, sizes in zip(inputs.values(), pinned, strict=True):
        if wrong := [a for a, n in sizes.items() if a not in spec.axes and n != spec.example.shape[a]]:
            raise GraphFixError(
                f"cannot pin the axis {wrong[0]} of {spec.name!r} to {sizes[wrong[0]]}: the program only "
                f"takes {spec.example.shape[wrong[0]]}. Give torch.export a `dynamic_shapes` that has it."
            )


def _merged(sizes: Sequence[Sizes], pinned: Sequence[Sizes]) -> list[Sizes]:
    return [{**(own or {}), **(given or {})} for own, given in zip_longest(sizes, pinned)]
