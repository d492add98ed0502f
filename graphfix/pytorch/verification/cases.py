"""The inputs that an export is compared on, beyond the user's own."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import islice, takewhile

from ...diagnostics import Diagnostics, NotChecked, Warned
from ...errors import MismatchError
from ...sessions import RunFailed
from ...text import count, dimensions, listing
from ..arguments import Example
from ..arrays import has_floats
from ..capture.assembly import Capture
from ..capture.control.marks import Source
from .conditions import conditions_in, from_free_values, turning_points
from .examples import at_sizes, negative_indices, other_flags, random_floats, shuffled, variations
from .resizing import Layout, Lengths, Relations
from .stepping import emptied, steps

_MAX_SEARCH = 96
"""How many inputs are tried in search of the paths."""
_CALLS_TO_A_TRY = 100
"""A trace counts once more for each so many calls."""
_MAX_SIZES = 24
"""How many are tried in search of a second size."""
_MAX_OF_A_KIND = 6
_MODEST = 2**20
"""So many elements are never too many to try."""


class Outcome(Enum):
    COMPARED = auto()
    REJECTED = auto()
    """PyTorch raises, or gives NaN."""
    OUTSIDE = auto()
    """A guard fails."""


Attempt = Callable[[str, Example, bool], Outcome]
"""Compares on a labelled input if it can. The flag admits one on which PyTorch gives NaN."""


def sizes_of(capture: Capture, example: Example) -> str:
    inputs = example.inputs
    return listing(f"{x.name}: {dimensions(inputs[path].shape)}" for path, x in capture.inputs.items())


class Cases:
    def __init__(
        self, capture: Capture, examples: Sequence[Example], attempt: Attempt, diagnostics: Diagnostics
    ) -> None:
        self.capture, self.examples, self.attempt, self.diagnostics = capture, examples, attempt, diagnostics
        self.first, self.layout = capture.example, Layout(capture.inputs, capture.example.state)
        self.least: float = math.inf
        """The float inputs of at least so many elements are known to take fresh values."""
        self.guesses = self.layout.guesses()
        self.relations: Relations = self.guesses[0]
        self.tried = {tuple(axis.length for axis in self.layout.axes)}

    def run(self) -> None:
        self._random()
        self._second_size()
        self._edges()
        self._steps()
        for example in islice(negative_indices(self.first), _MAX_OF_A_KIND):
            self.attempt("negative integers", example, False)
        self._other_paths()
        # What `item()` gives can steer Python in ways that no trace shows, as by `isinstance`.
        if self.capture.first.has_items:
            for example in islice(other_flags(self.first), _MAX_OF_A_KIND):
                self.attempt("other small integers", example, False)

    def _random(self) -> None:
        """An example may be degenerate: with a mask of zeros, an inpainting network returns its input."""
        floats = list(filter(has_floats, self.first.inputs.values()))
        if not floats:
            return
        sizes, outcomes = sorted({x.numel() for x in floats}), set()
        for least in sorted({sizes[0], next((n for n in sizes if n > 8), sizes[-1]), sizes[-1]}):
            outcomes.add(self.attempt("random floats", random_floats(self.first, 1, least=least), False))
            if Outcome.COMPARED in outcomes:
                self.least = least
                break
        else:
            why = "are outside its domain" if Outcome.OUTSIDE in outcomes else "the model does not accept"
            self.diagnostics.append(NotChecked(f"random floats, which {why}"))
            self.attempt("the example's floats in another order", shuffled(self.first), False)
        if any(x.numel() > 8 and bool((x == x.flatten()[0]).all()) for x in floats):
            self.attempt("random floats of both signs", random_floats(self.first, 2, True, 9), False)

    def _second_size(self) -> None:
        """All axes at once, or else each alone."""
        axes, changed, guarded = self.layout.axes, {a.label for a in self.layout.held}, set[str]()
        for example in self.examples:
            for path, x in self.capture.inputs.items():
                shape = example.inputs[path].shape
                changed.update(
                    label for axis, label in x.axes.items() if shape[axis] != x.example.shape[axis]
                )
        for sizes in self.capture.tracer.other_sizes():
            lengths = {a: sizes[index][at] for a, ((index, at), *_) in self.layout.places.items()}
            labels = {axis.label for axis in axes if lengths[axis] != axis.length}
            if labels - changed and self._at("another size", lengths) is Outcome.COMPARED:
                changed |= labels
        for varied in [axes, *([axis] for axis in axes)]:
            if all(axis.label in changed for axis in varied):
                continue
            guesses = self.guesses if varied is axes else [self.relations]
            for lengths, relations in self._untried(self.layout.grown(varied, guesses)):
                labels = {axis.label for axis in axes if lengths[axis] != axis.length}
                if (outcome := self._at("another size", lengths)) is Outcome.COMPARED:
                    changed, self.relations = changed | labels, relations
                    break
                guarded |= labels if outcome is Outcome.OUTSIDE else set()
        fixed = list(dict.fromkeys(axis.label for axis in self.layout.places if axis.label not in changed))
        if outside := [label for label in fixed if label in guarded]:
            why = "as none that was tried is in the model's domain"
            self.diagnostics.append(NotChecked(f"other sizes of {', '.join(outside)}, {why}"))
        if rejected := [label for label in fixed if label not in guarded]:
            self.diagnostics.append(
                Warned(
                    f"PyTorch runs the model at only one size of {', '.join(rejected)} among those that were "
                    "tried. Make that axis static, or give another size with `examples=[...]`."
                )
            )

    def _edges(self) -> None:
        """Each axis at 1, and on both sides of each condition on it."""
        free, main = self.layout.free(self.relations), self.capture.traces[0]
        conditions = conditions_in(main)
        turns = (
            {source: length + source.length - axis.length}
            for axis in self.layout.axes
            for pair in dict.fromkeys(turning_points(main.program.block, conditions, axis.length))
            for length in pair
            for source in self.layout.sources(axis, self.relations)
        )
        for label, wishes in [("an axis of 1", ({a: 1} for a in free)), ("a size near a condition", turns)]:
            cases = ((self.layout.completed(wish, self.relations), self.relations) for wish in wishes)
            for lengths, _ in islice(self._untried(cases), _MAX_OF_A_KIND):
                self._at(label, lengths)

    def _steps(self) -> None:
        """A cache as the model itself hands it on, and an empty one."""
        for example in steps(self.capture.runner, self.first, self.layout, self.relations):
            label = f"its own state ({sizes_of(self.capture, example)})"
            if self.attempt(label, example, False) is not Outcome.COMPARED:
                break
        if any(axis.length for axis in self.layout.past):
            example = emptied(self.first, self.layout, self.relations, self.layout.past)
            try:
                if self.attempt("an empty past", example, False) is Outcome.OUTSIDE:
                    advice = "Give one in `examples`, or start from a cache that has something in it."
                    self.diagnostics.append(Warned(f"the model fails a guard on an empty past. {advice}"))
            except MismatchError as error:
                if not isinstance(cause := error.__cause__, RunFailed):
                    raise
                advice = "Start from a cache that has something in it, and please report this."
                self.diagnostics.append(Warned(f"onnxruntime fails on an empty past: {cause}. {advice}"))

    def _untried(self, cases: Iterable[tuple[Lengths, Relations]]) -> Iterator[tuple[Lengths, Relations]]:
        most = max(_MODEST, 16 * sum(x.numel() for x in self.first.inputs.values()))

        def is_new(lengths: Lengths) -> bool:
            pairs = zip(self.first.inputs.values(), self.layout.sizes(lengths), strict=True)
            elements = sum(math.prod(new.get(*axis) for axis in enumerate(x.shape)) for x, new in pairs)
            is_valid = all(n > 0 or n == axis.length for axis, n in lengths.items())
            return is_valid and elements <= most and tuple(lengths.values()) not in self.tried

        def fitted(lengths: Lengths) -> Lengths:
            allowed = self.capture.dimensions.fitted({axis.label: n for axis, n in lengths.items()})
            return {axis: allowed.get(axis.label, n) for axis, n in lengths.items()}

        inside = ((fitted(lengths), relations) for lengths, relations in cases)
        return islice((case for case in inside if is_new(case[0])), _MAX_SIZES)

    def _at(self, label: str, lengths: Lengths) -> Outcome:
        self.tried.add(tuple(lengths.values()))
        plain = at_sizes(self.first, self.layout.sizes(lengths))
        label = f"{label} ({sizes_of(self.capture, plain)})"
        return self.attempt(label, random_floats(plain, 3, least=self.least, like=self.first), False)

    def _other_paths(self) -> None:
        """The examples on which sides were found. For sides on values, variations of all that served."""
        tracer, traces = self.capture.tracer, self.capture.traces
        found = {id(t.example): t.example for t in traces if t.example is not self.first}
        for example in found.values():
            self.attempt(f"another side of a branch ({sizes_of(self.capture, example)})", example, False)
        tests = [test for _, test in self.capture.growth.tree.root.tests() if len(test.outcomes) > 1]
        if (
            self.first.state.places
        ):  # Only the steps change a cache's counters, and those are compared already.
            steerable = {x for trace in traces for x in from_free_values(trace)}
            tests = [t for t in tests if t.witness in steerable or t.reading.source == Source.COUNTS]
        sides = {(t.reading.key, o) for t in tests if t.reading.source >= Source.COUNTS for o in t.outcomes}
        missing, seeds = sides.difference(traces[0].outcomes), [self.first, *self.examples]
        varied = (example for seed in seeds for example in (seed, *variations(seed)))
        cost = 1 + len(traces[0].program.block.calls) // _CALLS_TO_A_TRY
        for example in takewhile(lambda _: missing, islice(varied, 1, 2 + _MAX_SEARCH // cost)):
            if not tracer.runner.takes(example):  # A trace costs ten runs.
                continue
            trace = tracer.trace(example)
            new = [r for r in trace.readings if (r.key, r.outcome) in missing]
            places = ", ".join(dict.fromkeys(f"{str(r.outcome).lower()} at {r.place}" for r in new))
            if new and self.attempt(f"the path that is {places}", example, True) is Outcome.COMPARED:
                missing.difference_update(trace.outcomes)
                seeds.append(example)
        if missing:
            unreached = f"{count(len(missing), 'side')} of the {len(sides)} of its branches on values"
            self.diagnostics.append(NotChecked(f"{unreached}, which no input reached"))
