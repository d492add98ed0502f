"""Inputs with another past: the state that the model itself hands on, and none at all."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

import torch

from ..arguments import Example
from ..interface import TensorSpec
from ..runner import ModelRunner
from ..trees import Path
from .examples import at_sizes
from .resizing import Axis, Layout, Lengths, Relations


def steps(runner: ModelRunner, first: Example, layout: Layout, relations: Relations) -> Iterator[Example]:
    """Each has the state that the one before it leaves. A longer input comes first, and then single steps."""
    outputs, example = first.state.outputs, first
    of_state = {
        axis for axis in layout.axes if any(layout.paths[i] in outputs for i, _ in layout.places[axis])
    }
    own = [axis for axis in layout.axes if axis not in of_state | layout.past]
    for wish in ({axis: 2 * axis.length + 1 for axis in own}, dict.fromkeys(own, 1)) if outputs else ():
        previous = example
        with suppress(Exception):  # The model may turn it away in any way.
            results = runner.eager(example)
            state = {path: results[place] for path, place in outputs.items()}
            lengths = layout.completed(wish | _lengths(state, layout), relations)
            inputs = at_sizes(first, layout.sizes(lengths)).inputs | state
            if all(map(_fits, inputs.values(), layout.inputs)):
                example = first.with_inputs(list(inputs.values()))
        if example is previous:
            return
        yield example


def emptied(first: Example, layout: Layout, relations: Relations, axes: Collection[Axis]) -> Example:
    """With these axes at the length 0, and with zeros in all that a call changes."""
    lengths = layout.completed(dict.fromkeys(axes, 0), relations)
    inputs, changed = at_sizes(first, layout.sizes(lengths)).inputs, {*first.state.changed, *layout.counters}
    return first.with_inputs([torch.zeros_like(x) if path in changed else x for path, x in inputs.items()])


def _lengths(state: Mapping[Path, torch.Tensor], layout: Layout) -> Lengths:
    """Of the past. Where several were equal in the example, a mask follows the one that has grown most."""
    found = [(axis, int(state[path])) for path, axis in layout.counters.items()]
    found += [(a, state[layout.paths[i]].shape[at]) for a in layout.past for i, at in layout.places[a]]
    return {axis: max(n for other, n in found if other.length == axis.length) for axis in layout.past}


def _fits(x: torch.Tensor, spec: TensorSpec) -> bool:
    like = spec.example
    return (x.dtype, x.ndim) == (like.dtype, like.ndim) and all(
        axis in spec.axes or n == like.shape[axis] for axis, n in enumerate(x.shape)
    )
