"""Examples near a given one, on which a branch may take its other side or a loop have a step."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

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

_MODEST = 2**20
"""So many elements are never too many to try."""
_MAX_GUESSES, _MAX_VARIATIONS = 3, 12


@dataclass(frozen=True)
class Neighbours:
    runner: ModelRunner
    inputs: TensorSpecs
    dimensions: Dimensions
    given: Sequence[Example]
    """The user's further examples, which come first."""

    def __call__(self, trace: Trace, reading: Reading, condition: Variable) -> Iterator[Example]:
        example = trace.example
        inputs = {path: replace(spec, example=example.inputs[path]) for path, spec in self.inputs.items()}
        layout = Layout(inputs, example.state)
        guesses = layout.guesses()[:_MAX_GUESSES]
        yield from self.given
        if reading.source >= Source.COUNTS:
            yield from steps(self.runner, example, layout, guesses[0])
            yield from islice(variations(example), _MAX_VARIATIONS)
        turns = [
            (a, n) for a in layout.axes for n, _ in turning_points(trace.program.block, [condition], a.length)
        ]
        for axis, length in turns:
            if axis in layout.past and not length:
                yield emptied(example, layout, guesses[0], layout.past)
            for guess in guesses:
                for source in layout.sources(axis, guess):
                    lengths = layout.completed({source: length + source.length - axis.length}, guess)
                    yield from self._at(example, layout, lengths)
        if turns and not any(length for _, length in turns):
            return  # Only an empty tensor takes that side.
        for lengths in _lengths(layout, guesses):
            yield from self._at(example, layout, lengths)
        if reading.source < Source.COUNTS:
            yield from steps(self.runner, example, layout, guesses[0])

    def _at(self, example: Example, layout: Layout, lengths: Lengths) -> Iterator[Example]:
        """If those are valid, and not too large."""
        allowed = self.dimensions.fitted({axis.label: n for axis, n in lengths.items()})
        sizes = layout.sizes({axis: allowed.get(axis.label, n) for axis, n in lengths.items()})
        pairs = list(zip(example.inputs.values(), sizes, strict=True))
        elements = sum(math.prod(new.get(*axis) for axis in enumerate(x.shape)) for x, new in pairs)
        is_new = any(x.shape[axis] != n for x, new in pairs for axis, n in new.items())
        is_modest = elements <= max(_MODEST, 16 * sum(x.numel() for x, _ in pairs))
        if is_new and is_modest and min(lengths.values()) >= 0:
            yield at_sizes(example, sizes)


def _lengths(layout: Layout, guesses: Sequence[Relations]) -> Iterator[Lengths]:
    free: list[Axis] = layout.free(guesses[0])
    yield from (layout.completed({axis: 1}, guesses[0]) for axis in free)
    yield from (lengths for lengths, _ in islice(layout.grown(free, guesses[:1]), 5))
    for varied in (free, *([axis] for axis in free)):
        for factor in (4, 1 / 4):
            yield layout.completed({axis: math.ceil(axis.length * factor) for axis in varied}, guesses[0])
    yield from (layout.completed({axis: 0}, guesses[0]) for axis in free)
    yield from (lengths for lengths, _ in layout.grown(free, guesses))
