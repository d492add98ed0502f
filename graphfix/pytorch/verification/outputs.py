"""Verifying an export: onnxruntime against eager, on the example and on further inputs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ...diagnostics import Checked, Kept, NotChecked, Warned
from ...errors import GraphFixError, MismatchError
from ...graph.data import Array
from ...passes.context import Context
from ...passes.validate import SESSION
from ...report import Problem
from ...sessions import RunFailed
from ...verification.gaps import MOST_OPEN, Trial, Verdict, gap, judge
from ...verification.runtime import OutsideDomain, Runner, result_runner
from ...verification.taps import Tapped, tapped
from .. import trees
from ..arguments import Example
from ..arrays import to_array, to_tensor
from ..capture.assembly import Capture
from ..comparing import default_tolerance
from .blame import first_parting
from .cases import Cases, Outcome, sizes_of
from .choices import CHOOSERS, UNINITIALISED, Choices
from .rounding import Rounding

Results = dict[trees.Path, Any]
Arrays = dict[trees.Path, Array]

_BY_OTHER_MEANS = "pass verify=False and check the result yourself"
_IF_UNWANTED = "If the model never gets such inputs, make that axis static. Else please report this."
_IF_ROUNDING = "If that is only rounding, raise `tolerance`. Else check any rule of yours, or report this."


@dataclass(frozen=True)
class Verification:
    capture: Capture
    expected: Results
    """Of the traced example."""
    examples: Sequence[Example]
    tolerance: float | None

    def __call__(self, context: Context) -> None:
        context.announce("verifying")
        found = context.diagnostics
        if found.has(Kept, Problem):
            cause = (
                "the result was not compared with PyTorch, since onnxruntime lacks the nodes that you keep"
            )
            found.append(Warned(f"{cause}. Compare it in your own runtime; verify=False ends this warning."))
        elif SESSION not in found.of(Checked):
            lines = [
                "the result cannot be compared with PyTorch; nothing was written",
                *found.of(Warned)[-1:],
                f"Export the model in float32 or at another opset, or {_BY_OTHER_MEANS}.",
            ]
            raise GraphFixError("\n".join(lines))
        else:
            _Comparisons(self, context).run()


class _Comparisons:
    def __init__(self, verification: Verification, context: Context) -> None:
        self.verification, self.capture, self.context = verification, verification.capture, context
        self.runner, self.diagnostics = result_runner(context), context.diagnostics
        self.open, self.sizes = Counter[str](), Counter[str]()
        """For each output, its elements in all comparisons together."""
        graphs = [trace.graph for trace in self.capture.paths.traces]
        self.allocates = any(graph.findNode(f"aten::{name}") for graph in graphs for name in UNINITIALISED)

    def run(self) -> None:
        self._given("the example", self.capture.example, self.verification.expected)
        for number, example in enumerate(self.verification.examples, 1):
            expected = self.capture.runner.expect(example, label := f"further example {number}")
            self._given(f"{label} ({sizes_of(self.capture, example)})", example, expected)
        Cases(self.capture, self.verification.examples, self._attempt, self.diagnostics).run()
        for name, elements in (+self.open).items():
            share = f"{elements:,} of {self.sizes[name]:,} elements of the output {name!r}"
            if elements > MOST_OPEN * self.sizes[name]:
                raise GraphFixError(
                    "too little is left to compare with PyTorch; nothing was written\n"
                    f"PyTorch itself leaves {share} open: they are uninitialised, hang on a rounding, "
                    "or come from a distribution that ONNX lacks.\n"
                    "Initialise them, return the tensor from before that step, pass the random numbers as an "
                    f"input, or {_BY_OTHER_MEANS}."
                )
            self.diagnostics.append(NotChecked(f"{share}, which PyTorch leaves open"))

    def _given(self, label: str, example: Example, expected: Results) -> None:
        try:
            self._compare(label, example, expected)
        except OutsideDomain as guard:
            raise _mismatch(
                f"on {label}, it fails at a guard: it only {guard}",
                advice="Change that line of the model, or give only examples for which it holds.",
            ) from guard

    def _attempt(self, label: str, example: Example, admits_nan: bool) -> Outcome:
        try:
            expected = self.capture.runner.eager(example)
        except Exception:  # The model does not take this input, and may say so in any way.
            return Outcome.REJECTED
        if not admits_nan and _has_nan(expected) and not _has_nan(self.verification.expected):
            return Outcome.REJECTED
        try:
            self._compare(label, example, expected)
        except OutsideDomain:
            return Outcome.OUTSIDE
        return Outcome.COMPARED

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
        actual, wanted = (
            {path: results[spec.name] for path, spec in outputs.items()},
            self._arrays(expected),
        )
        for path, spec in outputs.items():
            if path not in wanted:
                raise _mismatch(f"on {label}, the output {spec.name!r} is no tensor in PyTorch")
            if isinstance(expected[path], torch.Tensor) and actual[path].dtype != wanted[path].dtype:
                types = f"{actual[path].dtype} in place of {wanted[path].dtype}"
                raise _mismatch(f"on {label}, the output {spec.name!r} has the type {types}")
        for path, verdict in self._verdicts(example, feed, actual, wanted).items():
            name, tolerance = outputs[path].name, self._tolerance(path)
            if verdict.fault:
                raise _mismatch(
                    f"on {label}, the output {name!r} {verdict.fault} (the tolerance is {tolerance:g})",
                    *first_parting(self.capture, example, tolerance, self.context),
                )
            self.open[name] += verdict.open
            self.sizes[name] += verdict.size
        self.diagnostics.append(Checked(f"against PyTorch on {label}"))

    def _verdicts(
        self, example: Example, feed: Mapping[str, Array], actual: Arrays, expected: Arrays
    ) -> dict[trees.Path, Verdict]:
        """Against a run that makes the ONNX model's choices, if the plain one will not do."""

        def differ(these: Arrays, those: Arrays) -> bool:
            return any(gap(these[path], x, self._tolerance(path)) for path, x in those.items())

        def run(mode: Choices, seed: int = 0) -> Arrays:
            with suppress(Exception):  # Such as a check that a value is whole.
                return expected | self._arrays(self.capture.runner.eager(example, seed, mode))
            return expected

        def rerun(trial: Trial) -> Arrays:
            return run(
                Rounding(choices.answers, trial, rounds=self.verification.tolerance is None), trial.seed
            )

        if not (self.allocates or differ(actual, expected)):
            return {path: Verdict(None, 0, x.size) for path, x in expected.items()}
        expected = run(choices := Choices())
        if differ(actual, expected):
            if differ(run(choices), expected):
                raise _mismatch(
                    "PyTorch gives another result on each call, with the same seed: the model draws from "
                    "NumPy or `random`, or keeps state, and the ONNX model has that as a constant.",
                    advice="Draw with `torch.rand` or `torch.randn`, or pass those values as an input.",
                )
            if choices.has_chosen:
                expected = run(choices := Choices(self._answers(feed)))
        return judge(actual, expected, self._tolerance, rerun, suspect=self.allocates)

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

    def _arrays(self, results: Results) -> Arrays:
        return {
            path: to_array(x) if isinstance(x, torch.Tensor) else np.asarray(x)
            for path in self.capture.outputs
            if isinstance(x := results.get(path), torch.Tensor | int | float)
        }

    def _tolerance(self, path: trees.Path) -> float:
        specs = [*self.capture.inputs.values(), self.capture.outputs[path]]
        tensors = [*(spec.example for spec in specs), *self.capture.runner.weights.values()]
        return (
            default_tolerance(tensors) if self.verification.tolerance is None else self.verification.tolerance
        )


def _mismatch(*lines: str, advice: str = _IF_ROUNDING) -> MismatchError:
    return MismatchError(
        "\n".join(["the ONNX model does not match PyTorch; nothing was written", *lines, advice])
    )


def _has_nan(results: Results) -> bool:
    return any(bool(x.isnan().any()) for x in results.values() if isinstance(x, torch.Tensor))
