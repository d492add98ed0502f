"""Proving an export: onnxruntime against eager, on the example and on further inputs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...errors import MismatchError
from ...graph.data import Array
from ...pipeline import Settings
from ...probing.runtime import RunFailed, Runner, runner
from ...report import Report
from ...stages.validate import SESSION
from ...text import count, dimensions
from .. import trees
from ..arguments import Example
from ..arrays import to_array
from ..capture.assembly import Capture
from ..capture.stand_ins import is_item
from ..comparing import Gap, default_tolerance, gap, is_open
from .blame import first_parting
from .examples import other_flags, other_sizes, random_floats, variations
from .noise import Noise

_MAX_SEARCH = 96
"""How many inputs are tried in search of the paths."""
_MAX_FLAGS = 6
_NOTEWORTHY = 0.01
"""A few elements always fall on the other side of a rounding or a threshold."""

Results = dict[trees.Path, Any]


@dataclass(frozen=True)
class Proof:
    capture: Capture
    expected: Results
    """Of the traced example."""
    examples: Sequence[Example]
    tolerance: float | None
    settings: Settings

    def __call__(self, draft: Path, report: Report) -> None:
        if SESSION not in report.checked:
            report.warnings.append(
                "the result was not compared with PyTorch, since onnxruntime cannot run it. "
                "Compare it in your own runtime; verify=False ends this warning."
            )
            return
        run = runner(draft)
        for label, example, expected in self._cases(report):
            self._compare(run, label, example, expected, report)
            report.checked.append(f"against PyTorch on {label}")

    def _cases(self, report: Report) -> Iterator[tuple[str, Example, Results]]:
        first = self.capture.example
        yield "the example", first, self.expected
        for number, example in enumerate(self.examples, 1):
            expected = self.capture.subject.expect(example, f"further example {number}")
            yield f"further example {number} ({self._sizes(example)})", example, expected
        yield from self._random(report)
        yield from self._second_size(report)
        yield from self._other_paths(report)
        yield from self._other_flags()

    def _random(self, report: Report) -> Iterator[tuple[str, Example, Results]]:
        """An example may be degenerate: with a mask of zeros, an inpainting network returns its input."""
        first = self.capture.example
        floats = [x for x in first.inputs.values() if x.numel() and (x.is_floating_point() or x.is_complex())]
        fresh = floats and self._accepted(random_floats(first, 1, least=least) for least in (1, 9))
        if fresh:
            yield "random floats", *fresh
        elif floats:
            report.not_checked.append("random floats, which the model does not accept")
        if any(x.numel() > 8 and bool((x == x.flatten()[0]).all()) for x in floats):
            signed = self._accepted([random_floats(first, 2, signed=True, least=9)])
            yield from [("random floats of both signs", *signed)] if signed else []

    def _second_size(self, report: Report) -> Iterator[tuple[str, Example, Results]]:
        first, axes = self.capture.example, [terminal.axes for terminal in self.capture.inputs.values()]
        labels = list(dict.fromkeys(label for named in axes for label in named.values()))
        if not labels or any(self._sizes(example) != self._sizes(first) for example in self.examples):
            return

        def accepted(varied: Sequence[str]) -> tuple[Example, Results] | None:
            sized = other_sizes(first, axes, set(varied))
            return self._accepted(sized, then=partial(random_floats, seed=3, least=9))

        found = dict.fromkeys(labels, together := accepted(labels))
        if together is None and labels[1:]:
            found = {label: accepted([label]) for label in labels}
        for example, results in [together] if together else filter(None, found.values()):
            yield f"another size ({self._sizes(example)})", example, results
        if fixed := [label for label, case in found.items() if case is None]:
            report.warnings.append(
                f"the result was compared with PyTorch at only one size of {', '.join(fixed)}, since the "
                "model accepts none of the others that were tried. Give one with `examples=[...]`."
            )

    def _other_paths(self, report: Report) -> Iterator[tuple[str, Example, Results]]:
        """Vary the inputs, and then those that reached a new path, until each path is reached."""
        tracer, traces = self.capture.tracer, self.capture.paths.traces
        missing = {tuple(trace.decisions.items()) for trace in traces[1:]}
        seeds = [self.capture.example, *self.examples]
        candidates = (example for seed in seeds for example in (seed, *variations(seed)))
        for example in islice(candidates, 1, _MAX_SEARCH if missing else 0):
            trace = tracer.trace(example)
            if (path := tuple(trace.decisions.items())) in missing and (
                case := self._accepted([example], finite=False)
            ):
                missing.remove(path)
                seeds.append(example)
                sides = (f"{str(r.outcome).lower()} at {r.place}" for r in trace.readings if r.is_fork)
                yield f"the path that is {', '.join(sides)}", *case
                if not missing:
                    return
        if missing:
            report.not_checked.append(
                f"{count(len(missing), 'path')} of {len(traces)}, which no input reached"
            )

    def _other_flags(self) -> Iterator[tuple[str, Example, Results]]:
        """What `item()` gives can steer Python in ways that no trace shows, as by `isinstance`."""
        if any(map(is_item, self.capture.paths.traces[0].stand_ins)):
            for example in islice(other_flags(self.capture.example), _MAX_FLAGS):
                if case := self._accepted([example]):
                    yield "other small integers", *case

    def _accepted(
        self,
        examples: Iterable[Example],
        then: Callable[[Example], Example] | None = None,
        finite: bool = True,
    ) -> tuple[Example, Results] | None:
        """The first of these on which the model runs, and gives NaN only if the example does too."""
        for example in examples:
            try:
                results = self.capture.subject.eager(example)
            except Exception:  # The model does not take this input, and may say so in any way.
                continue
            if not (finite and _has_nan(results) and not _has_nan(self.expected)):
                return (then and self._accepted([then(example)])) or (example, results)
        return None

    def _compare(self, run: Runner, label: str, example: Example, expected: Results, report: Report) -> None:
        feed = {
            terminal.name: to_array(example.inputs[path]) for path, terminal in self.capture.inputs.items()
        }
        try:
            actual = run(feed)
        except RunFailed as error:
            raise self._mismatch(
                f"on {label}, PyTorch runs but onnxruntime fails: {error}", report
            ) from error
        for path, terminal in self.capture.outputs.items():
            if not (found := self._gap(actual[terminal.name], expected, path)):
                continue
            wanted, tolerance = _array(expected.get(path)), self._tolerance(path)
            if wanted is None or not is_open(found, wanted, tolerance, partial(self._rerun, example, path)):
                parting = first_parting(self.capture, example, tolerance, self.settings)
                problem = (
                    f"on {label}, the output {terminal.name!r} {found.text} (the tolerance is {tolerance:g})"
                )
                raise self._mismatch("\n".join([problem, *parting]), report)
            message = (
                f"the output {terminal.name!r} is not comparable with PyTorch's: it is random, or hangs on a "
                "rounding, a tie or the sign of a factor that PyTorch leaves open. Check it by other means."
            )
            if found.share > _NOTEWORTHY and message not in report.warnings:
                report.warnings.append(message)

    def _rerun(self, example: Example, path: trees.Path, seed: int) -> Array | None:
        noise = Noise(seed, rounds=self.tolerance is None)
        example = example.with_inputs(list(map(noise.rounded, example.inputs.values())))
        try:
            return _array(self.capture.subject.eager(example, seed, noise).get(path))
        except Exception:  # Such as a check that a value is whole.
            return None

    def _gap(self, actual: Array, expected: Results, path: trees.Path) -> Gap:
        wanted = _array(expected.get(path))
        if wanted is None:
            return Gap(np.inf, 1, "is no tensor in PyTorch")
        if isinstance(expected[path], torch.Tensor) and actual.dtype != wanted.dtype:
            return Gap(np.inf, 1, f"has the type {actual.dtype} in place of {wanted.dtype}")
        return gap(actual, wanted, self._tolerance(path))

    def _tolerance(self, path: trees.Path) -> float:
        terminals = [*self.capture.inputs.values(), self.capture.outputs[path]]
        tensors = [*(terminal.example for terminal in terminals), *self.capture.subject.weights.values()]
        return default_tolerance(tensors) if self.tolerance is None else self.tolerance

    def _sizes(self, example: Example) -> str:
        named = (
            (terminal.name, example.inputs[path].shape) for path, terminal in self.capture.inputs.items()
        )
        return ", ".join(f"{name}: {dimensions(shape)}" for name, shape in named)

    def _mismatch(self, problem: str, report: Report) -> MismatchError:
        advice = "If that is only rounding, raise `tolerance`. Else check any rule of yours, or report this."
        if frozen := [text for text in report.warnings if " is frozen " in text]:
            advice = "If it never gets such inputs, give its real sizes in `examples`, or pass verify=False."
        lines = ["the ONNX model does not match PyTorch; nothing was written", problem]
        return MismatchError("\n".join([*lines, *(f"Perhaps since {text}" for text in frozen), advice]))


def _array(leaf: Any) -> Array | None:
    if isinstance(leaf, torch.Tensor):
        return to_array(leaf)
    return np.asarray(leaf) if isinstance(leaf, int | float) else None


def _has_nan(results: Mapping[trees.Path, Any]) -> bool:
    return any(bool(x.isnan().any()) for x in results.values() if isinstance(x, torch.Tensor))
