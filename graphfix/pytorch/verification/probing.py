"""Which of the axes that may be dynamic the model really takes at other lengths."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, islice

from ..arguments import Example
from ..interface import TensorSpecs
from ..runner import ModelRunner
from .examples import at_sizes
from .resizing import Axis, Layout
from .stepping import emptied

_MAX_TRIES = 12


def without_fixed_axes(
    inputs: TensorSpecs, optional: Collection[str], runner: ModelRunner, example: Example
) -> TensorSpecs:
    """Those of these labels are static for which PyTorch runs no other length, alone or with others."""
    if not (fixed := set(optional)):
        return inputs
    layout, tried = Layout(inputs, example.state), set()
    fixed -= {axis.label for axis in _windows(layout, runner, example)}
    positions = {axis: places[0][1] if places else None for axis, places in layout.places.items()}
    alike = (
        [b for b in layout.axes if (a.length, positions[a]) == (b.length, positions[b])] for a in layout.axes
    )
    for varied in [layout.axes, *alike, *([axis] for axis in layout.axes)]:
        for lengths, _ in islice(layout.grown(varied, [*layout.guesses(), {}]), _MAX_TRIES):
            changed = fixed & {axis.label for axis, n in lengths.items() if n != axis.length}
            if changed and (key := tuple(lengths.values())) not in tried:
                tried.add(key)
                with suppress(Exception):  # The model may turn it away in any way.
                    runner.eager(at_sizes(example, layout.sizes(lengths)))
                    fixed -= changed
    return {
        path: replace(x, axes={axis: label for axis, label in x.axes.items() if label not in fixed})
        for path, x in inputs.items()
    }


def _windows(layout: Layout, runner: ModelRunner, example: Example) -> set[Axis]:
    """Of the axes that change only together with a counter: those that grow, or may start empty."""
    growing, full = layout.held & layout.growing, sorted(layout.held - layout.growing)
    choices = (some for count in range(len(full), 0, -1) for some in combinations(full, count))
    for axes in (growing.union(some) for some in islice(choices, _MAX_TRIES)):
        with suppress(Exception):
            runner.eager(emptied(example, layout, layout.guesses()[0], axes))
            return axes
    return growing
