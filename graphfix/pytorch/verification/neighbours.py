"""Examples near a given one, on which a branch may take its other side or a loop have a step."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product

import torch

from ...frontends.program.ir import Variable
from ..arguments import Example
from ..capture.control.marks import Reading, Source
from ..capture.trace import Trace
from ..dimensions import Dimensions
from ..interface import TensorSpecs
from ..runner import ModelRunner
from .conditions import turning_points
from .examples import at_sizes, variations
from .resizing import Axis, Layout, Lengths, Relations
from .stepping import emptied, steps
from .structure import has_boxes

_MODEST = 2**20
"""So many elements are never too many to try."""
_MAX_GUESSES, _MAX_VARIATIONS = 3, 12
_LONGEST_PAST = 8200


@dataclass(frozen=True)
class Neighbours:
    runner: ModelRunner
    inputs: TensorSpecs
    dimensions: Dimensions
    given: Sequence[Example]
    """The user's further examples, which come first."""

    def obvious(self, trace: Trace, conditions: Sequence[Variable]) -> Iterator[Example]:
        """Models take other paths for a single step or an empty past, which often fail on longer inputs."""
        layout = self._layout(trace.example)
        for axis, length in _turns(trace, layout, conditions):
            if length == 1 or (length, axis.length) == (2, 1) or (not length and axis in layout.past):
                yield from islice(
                    filter(self.runner.takes, self._turned(trace.example, layout, axis, length)), 1
                )

    def turns_at_zero(self, trace: Trace, condition: Variable) -> bool:
        return any(not length for _, length in _turns(trace, self._layout(trace.example), [condition]))

    def empty(self, trace: Trace, condition: Variable) -> Iterator[Example]:
        layout = self._layout(trace.example)
        for axis in (axis for axis, length in _turns(trace, layout, [condition]) if not length):
            yield from self._turned(trace.example, layout, axis, 0)

    def all(self, trace: Trace, reading: Reading, condition: Variable) -> Iterator[Example]:
        example, layout = trace.example, self._layout(trace.example)
        guesses, turns = layout.guesses()[:_MAX_GUESSES], _turns(trace, layout, [condition])
        yield from self.given
        for axis, length in (turn for turn in turns if turn[1]):
            yield from self._turned(example, layout, axis, length)
        if reading.source >= Source.COUNTS:
            yield from steps(self.runner, example, layout, guesses[0])
            yield from islice(variations(example), _MAX_VARIATIONS)
        yield from self.empty(trace, condition)
        if turns and not any(length for _, length in turns):
            return  # Only an empty tensor takes that side.
        yield from self._after_a_long_past(trace, layout, condition)
        for lengths in _lengths(layout, guesses):
            yield from self._at(example, layout, lengths)
        if reading.source < Source.COUNTS:
            yield from steps(self.runner, example, layout, guesses[0])

    def _after_a_long_past(self, trace: Trace, layout: Layout, condition: Variable) -> Iterator[Example]:
        """A past costs little, so it may grow further than other axes, as beyond a window."""
        guess = layout.guesses()[0]
        for past, axis in product(layout.past.intersection(layout.free(guess)), layout.axes):
            for length, _ in turning_points(trace.program.block, [condition], axis.length, _LONGEST_PAST):
                lengths = layout.completed({past: length + past.length - axis.length}, guess)
                if lengths[axis] == length > axis.length:
                    yield at_sizes(trace.example, layout.sizes(lengths))

    def _layout(self, example: Example) -> Layout:
        inputs = {path: replace(spec, example=example.inputs[path]) for path, spec in self.inputs.items()}
        return Layout(inputs, example.state)

    def _turned(self, example: Example, layout: Layout, axis: Axis, length: int) -> Iterator[Example]:
        """With this axis at this length, and the others as they may follow."""
        guesses = layout.guesses()[:_MAX_GUESSES]
        if axis in layout.past and not length:
            yield from (emptied(example, layout, guess, layout.past) for guess in guesses)
        for guess in guesses:
            for source in layout.sources(axis, guess):
                lengths = layout.completed({source: length + source.length - axis.length}, guess)
                for inside in self._at(example, layout, lengths):
                    yield from (inside, *_with_own_integers(inside, example))

    def _at(self, example: Example, layout: Layout, lengths: Lengths) -> Iterator[Example]:
        """If those are valid, and not too large."""
        allowed = self.dimensions.fitted({axis.label: n for axis, n in lengths.items()})
        sizes = layout.sizes({axis: allowed.get(axis.label, n) for axis, n in lengths.items()})
        pairs = list(zip(example.inputs.values(), sizes, strict=True))
        elements = sum(math.prod(new.get(*axis) for axis in enumerate(x.shape)) for x, new in pairs)
        is_new = any(x.shape[axis] != n for x, new in pairs for axis, n in new.items())
        is_modest = elements <= max(_MODEST, 16 * sum(x.example.numel() for x in self.inputs.values()))
        if is_new and is_modest and min(lengths.values()) >= 0:
            yield at_sizes(example, sizes)


def _with_own_integers(shrunk: Example, example: Example) -> Iterator[Example]:
    """An integer that was taken for an index may be the size of something else, as in a grid of patches."""
    pairs = list(zip(shrunk.inputs.values(), example.inputs.values(), strict=True))
    inputs = [own if own.shape == x.shape else x for x, own in pairs]
    if not any(map(has_boxes, inputs)) and not all(map(torch.equal, inputs, shrunk.inputs.values())):
        yield example.with_inputs(inputs)


def _turns(trace: Trace, layout: Layout, conditions: Sequence[Variable]) -> list[tuple[Axis, int]]:
    block = trace.program.block
    return list(
        dict.fromkeys((a, n) for a in layout.axes for n, _ in turning_points(block, conditions, a.length))
    )


def _lengths(layout: Layout, guesses: Sequence[Relations]) -> Iterator[Lengths]:
    free: list[Axis] = layout.free(guesses[0])
    yield from (layout.completed({axis: 1}, guesses[0]) for axis in free)
    yield from (lengths for lengths, _ in islice(layout.grown(free, guesses[:1]), 5))
    for varied in (free, *([axis] for axis in free)):
        for factor in (4, 1 / 4):
            yield layout.completed({axis: math.ceil(axis.length * factor) for axis in varied}, guesses[0])
    yield from (layout.completed({axis: 0}, guesses[0]) for axis in free)
    yield from (lengths for lengths, _ in layout.grown(free, guesses))
