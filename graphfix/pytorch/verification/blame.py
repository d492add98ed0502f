"""Finding the first module where the ONNX model and PyTorch part."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from ...diagnostics import Diagnostics
from ...errors import GraphFixError
from ...frontends.program import Captured
from ...graph.data import Array
from ...passes.context import Context
from ...passes.unchecked import convert_unchecked
from ...sessions import RunFailed
from ...verification.gaps import gap
from ...verification.runtime import result_runner
from ...verification.taps import tapped
from ..arguments import Example
from ..arrays import as_real, to_array
from ..capture.assembly import Capture
from ..capture.control.plans import Plans
from ..capture.fx.importer import hint
from ..capture.jit.graphs import untraced
from ..interface import TensorSpec
from ..state import State
from ..trees import tensors
from .choices import Choices
from .nodes import check_nodes

_SAMPLE = 2**16
"""How many elements of each tensor are compared, about."""


class _Probed:
    """The model, returning a sample of all that enters and leaves each of its modules, in order."""

    def __init__(self, model: Callable[..., Any], modules: dict[nn.Module, str]) -> None:
        self.model, self.modules = model, modules
        self.steps: dict[Any, int] = {}
        self.places: dict[Any, str] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> dict[Any, torch.Tensor]:
        samples, calls, stack = dict[Any, torch.Tensor](), Counter[nn.Module](), ["the model's own code"]

        def note(module: nn.Module, side: str, tree: Any, place: str) -> None:
            for path, x in tensors(tree).items():
                key = self.modules.get(module), calls[module], side, path
                with untraced():
                    step = self.steps.setdefault(key, (hint(x.numel()) or 0) // _SAMPLE | 1)
                samples[key], self.places[key] = as_real(x).flatten()[::step].clone(), place

        def enter(module: nn.Module, inputs: Any) -> None:
            calls[module] += 1
            name = f"{self.modules.get(module) or 'the model'} ({type(module).__name__})"
            note(module, "in", inputs, f"{stack[-1]}, before it calls {name}")
            stack.append(name)

        def leave(module: nn.Module, _: Any, result: Any) -> None:
            note(module, "out", result, stack.pop())

        with register_module_forward_pre_hook(enter), register_module_forward_hook(leave):
            result = self.model(*args, **kwargs)
        note(nn.Identity(), "out", result, stack[0])
        return samples


def first_parting(
    capture: Capture, example: Example, feed: Mapping[str, Array], tolerance: float, context: Context
) -> Iterator[str]:
    """Lines that name the module, and the rewritten node if one is at fault."""
    with suppress(GraphFixError, RunFailed):
        yield from _module(capture, example, feed, tolerance, context)
    with suppress(GraphFixError, RunFailed):
        probe = tapped(context)
        if wrong := check_nodes(probe.nodes, probe.runner()(feed), tolerance).wrong:
            yield f"The rule for {wrong}."


def _unwatched(example: Example) -> Example:
    """The probed model does not return its state."""
    return replace(example, state=State())


def _module(
    capture: Capture, example: Example, feed: Mapping[str, Array], tolerance: float, context: Context
) -> Iterator[str]:
    """The export is repeated, with each module's tensors as outputs."""
    probed = _Probed(capture.runner.model, capture.runner.modules)
    runner = capture.runner.calling(probed)
    tracer, example = replace(capture.tracer, runner=runner, plans=Plans()), _unwatched(example)
    # A size that the first example has frozen shows only in that one's trace.
    first = _unwatched(capture.example)
    sides = [[side for side in tracer.trace(x).outcomes if side[1] is not None] for x in (example, first)]
    probed.steps.clear()
    trace = tracer.trace(first if sides[0] == sides[1] else example)
    if trace.error is not None:
        return
    outputs = {path: TensorSpec(f"probe/{n}", x, {}) for n, (path, x) in enumerate(trace.outputs.items())}
    model, _ = replace(capture, tracer=tracer, first=trace, outputs=outputs).assemble(Diagnostics())
    actual = result_runner(convert_unchecked(context.fork(Captured(model))))(feed)
    for path, expected in runner.eager(example, 0, Choices()).items():
        if path in outputs and gap(actual[outputs[path].name], to_array(expected), tolerance):
            yield f"They first part in {probed.places[path[0]]}."
            return
