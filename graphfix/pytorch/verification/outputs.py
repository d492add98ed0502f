"""Verifying an export: onnxruntime against eager, on the example and on further inputs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ...diagnostics import Checked, Kept, NotChecked, Warned
from ...errors import GraphFixError, MismatchError
from ...graph.data import Array
from ...passes.context import Context
from ...report import Problem
from ...sessions import RunFailed
from ...verification.deployment import Deployment
from ...verification.gaps import Tally, Verdict, differ, judge, tolerance_of
from ...verification.runtime import OutsideDomain, Runner, result_runner
from ...verification.taps import Tapped, tapped
from .. import trees
from ..arguments import Example
from ..arrays import as_real, to_array, to_tensor
from ..capture.assembly import Capture
from ..capture.trace import UNINITIALISED
from .blame import first_parting
from .cases import Cases, Outcome, sizes_of
from .choices import CHOOSERS, Choices
from .quantisation import QUANTISING, allowing_steps
from .rounding import rerunning

Results = dict[trees.Path, Any]
Arrays = dict[trees.Path, Array]

_BY_OTHER_MEANS = "pass verify=False and check the result yourself"
_IF_UNWANTED = "If the model never gets such inputs, make that axis static. Else please report this."
_IF_ROUNDING = "If that is only rounding, raise `tolerance`. Else check any rule of yours, or report this."
_TOO_OPEN = (
    "too little is left to compare with PyTorch; nothing was written\n"
    "PyTorch itself leaves {} open: they are uninitialised, hang on a rounding, "
    "or come from a distribution that ONNX lacks.\n"
    "Initialise them, return the tensor from before that step, pass the random numbers as an "
    f"input, or {_BY_OTHER_MEANS}."
)


class FailsGuard(MismatchError):
    """One of the user's examples does."""


def verify(
    capture: Capture,
    expected: Results,
    examples: Sequence[Example],
    tolerance: float | None,
    context: Context,
) -> None:
    """`expected` are the results of the traced example."""
    context.announce("verifying")
    found = context.diagnostics
    if found.has(Kept, Problem):
        cause = "the result was not compared with PyTorch, since onnxruntime lacks the nodes that you keep"
        found.append(Warned(f"{cause}. Compare it in your own runtime; verify=False ends this warning."))
        Deployment(context).conclude()
        return
    if not context.is_runnable:
        lines = [
            "the result cannot be compared with PyTorch; nothing was written",
            *found.of(Warned)[-1:],
            f"Export the model in float32 or at another opset, or {_BY_OTHER_MEANS}.",
        ]
        raise GraphFixError("\n".join(lines))
    outputs = _Outputs(capture, context, tolerance, gives_nan=_has_nan(expected))
    outputs.given("the example", capture.example, expected)
    for number, example in enumerate(examples, 1):
        expected = capture.runner.expect(example, label := f"further example {number}")
        outputs.given(f"{label} ({sizes_of(capture, example)})", example, expected)
    Cases(capture, examples, outputs.attempt, found).run()
    outputs.deployment.conclude()
    for share in outputs.tally.open_shares(_TOO_OPEN):
        found.append(NotChecked(f"{share}, which PyTorch leaves open"))


class _Outputs:
    """The result's outputs against eager's. `gives_nan` says that the traced example's hold NaN."""

    def __init__(self, capture: Capture, context: Context, tolerance: float | None, gives_nan: bool) -> None:
        self.capture, self.context, self.tolerance, self.gives_nan = capture, context, tolerance, gives_nan
        self.runner, self.deployment, self.tally = result_runner(context), Deployment(context), Tally()
        own = {"new_empty_strided"} if capture.runner.gradients.are_taken else set()  # Autograd fills these.
        allocations = [f"aten::{name}" for name in UNINITIALISED - own]
        self.allocates = any(trace.calls(*allocations) for trace in capture.traces)
        calls = (call for trace in capture.traces for call in trace.program.block.all_calls())
        self.quantises = any(QUANTISING.match(call.operator) for call in calls)

    def given(self, label: str, example: Example, expected: Results) -> None:
        try:
            self._compare(label, example, expected)
        except OutsideDomain as guard:
            raise _mismatch(
                f"on {label}, it fails at a guard: it only {guard}",
                advice="Change that line of the model, or give only examples for which it holds.",
                kind=FailsGuard,
            ) from guard

    def attempt(self, label: str, example: Example, admits_nan: bool) -> Outcome:
        self.context.mention(f"trying {label}")
        try:
            expected = self.capture.runner.eager(example)
        except Exception:  # The model does not take this input, and may say so in any way.
            return Outcome.REJECTED
        if not (admits_nan or self.gives_nan) and _has_nan(expected):
            return Outcome.REJECTED
        self.capture.runner.refuse_state(example)  # It may read its state only in a single step, say.
        try:
            self._compare(label, example, expected)
        except OutsideDomain:
            return Outcome.OUTSIDE
        except MismatchError as error:
            if isinstance(error.__cause__, RunFailed) and self._takes_a_frozen_side(example):
                return Outcome.OUTSIDE
            raise
        return Outcome.COMPARED

    def _takes_a_frozen_side(self, example: Example) -> bool:
        """Then a guard fails, although the runtime may come to another node first that fails too."""
        excluded = self.capture.guards.excluded
        return bool(excluded) and not excluded.isdisjoint(self.capture.tracer.trace(example).outcomes)

    def _compare(self, label: str, example: Example, expected: Results) -> None:
        inputs, outputs = example.inputs, self.capture.outputs
        feed = {spec.name: to_array(inputs[path]) for path, spec in self.capture.inputs.items()}
        try:
            results = self.runner(feed)
        except OutsideDomain:
            raise
        except RunFailed as error:
            raise _mismatch(
                f"on {label}, PyTorch runs but onnxruntime fails: {error}", advice=_IF_UNWANTED
            ) from error
        actual, wanted = {path: results[spec.name] for path, spec in outputs.items()}, self._arrays(expected)
        for path, spec in outputs.items():
            if path not in wanted:
                raise _mismatch(f"on {label}, the output {spec.name!r} is no tensor in PyTorch")
            if isinstance(expected[path], torch.Tensor) and actual[path].dtype != wanted[path].dtype:
                types = f"{actual[path].dtype} in place of {wanted[path].dtype}"
                raise _mismatch(f"on {label}, the output {spec.name!r} has the type {types}")
        for path, verdict in self._verdicts(example, feed, actual, wanted).items():
            name = outputs[path].name
            if verdict.fault:
                tolerance = self._tolerances()[path]
                raise _mismatch(
                    f"on {label}, the output {name!r} {verdict.fault} (the tolerance is {tolerance:g})",
                    *first_parting(self.capture, example, feed, tolerance, self.context),
                )
            self.tally.add(name, verdict)

        def fault(results: Mapping[str, Array]) -> str | None:
            theirs = {path: results[spec.name] for path, spec in outputs.items()}
            verdicts = self._verdicts(example, feed, theirs, wanted).items()
            return next(
                (f"the output {outputs[path].name!r} {x.fault}" for path, x in verdicts if x.fault), None
            )

        self.deployment.check(feed, label, fault)
        self.context.diagnostics.append(Checked(f"against PyTorch on {label}"))

    def _verdicts(
        self, example: Example, feed: Mapping[str, Array], actual: Arrays, expected: Arrays
    ) -> dict[trees.Path, Verdict]:
        """Against a run that makes the ONNX model's choices, if the plain one will not do."""

        def run(mode: Choices, seed: int = 0) -> Arrays:
            with suppress(Exception):  # The model may refuse, in any way, what the mode gives it.
                return expected | self._arrays(self.capture.runner.eager(example, seed, mode))
            return expected

        tolerances = self._tolerances()
        if not (self.allocates or differ(actual, expected, tolerances)):
            return {path: Verdict(None, 0, x.size) for path, x in expected.items()}
        expected = run(choices := Choices())
        if differ(actual, expected, tolerances):
            if differ(run(choices), expected, tolerances):
                raise _mismatch(
                    "PyTorch gives another result on each call, with the same seed: the model draws from "
                    "NumPy or `random`, or keeps state, and the ONNX model has that as a constant.",
                    advice="Draw with `torch.rand` or `torch.randn`, or pass those values as an input.",
                )
            if choices.has_chosen:
                expected = run(choices := Choices(self._answers(feed)))
        excuses_rounding = self.tolerance is None and differ(actual, expected, tolerances)
        rerun = rerunning(run, choices.answers, excuses_rounding)
        if self.quantises and excuses_rounding:
            return judge(actual, expected, *allowing_steps(actual, expected, tolerances, rerun, run))
        return judge(actual, expected, tolerances, rerun, suspect=self.allocates)

    def _answers(self, feed: Mapping[str, Array]) -> list[list[torch.Tensor]]:
        found = []
        with suppress(GraphFixError, RunFailed):
            probe, runner = self._choosers
            values = runner(feed)
            for node in probe.nodes:
                with suppress(LookupError):
                    found += [[to_tensor(x) for x in node.filled(values)[1] if isinstance(x, np.ndarray)]]
        return list(filter(None, found))

    @cached_property
    def _choosers(self) -> tuple[Tapped, Runner]:
        probe = tapped(self.context).only(CHOOSERS)
        return probe, probe.runner()

    def _tolerances(self) -> dict[trees.Path, float]:
        inputs, weights = self.capture.example.inputs, self.capture.runner.weights
        types = {x.dtype for x in (*inputs.values(), *weights.values())}
        return {
            path: tolerance_of(*types, spec.example.dtype) if self.tolerance is None else self.tolerance
            for path, spec in self.capture.outputs.items()
        }

    def _arrays(self, results: Results) -> Arrays:
        found = {path: results.get(path) for path in self.capture.outputs}
        return {path: to_array(x) for path, x in found.items() if isinstance(x, torch.Tensor | int | float)}


def _mismatch(
    *lines: str, advice: str = _IF_ROUNDING, kind: type[MismatchError] = MismatchError
) -> MismatchError:
    return kind("\n".join(["the ONNX model does not match PyTorch; nothing was written", *lines, advice]))


def _has_nan(results: Results) -> bool:
    return any(bool(as_real(x).isnan().any()) for x in results.values() if isinstance(x, torch.Tensor))
