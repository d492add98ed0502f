"""`dynamic_axes`: which tensors each key means, and the names of their axes."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import count
from typing import TypeAlias

from ..errors import GraphFixError
from ..frontends.program.naming import whole_name
from ..text import listing, suggestion
from .interface import TensorSpec, TensorSpecs
from .trees import Path

Axes: TypeAlias = Mapping[int, str] | Sequence[int]
DynamicAxes: TypeAlias = Mapping[str, Axes]
Probe: TypeAlias = Callable[[TensorSpecs, Collection[str]], TensorSpecs]
"""Takes away those of these labels whose axes cannot vary."""


def input_axes(
    inputs: TensorSpecs, given: DynamicAxes, outputs: Collection[str], probe: Probe = lambda x, _: x
) -> TensorSpecs:
    """The name of an output is no prefix of inputs."""
    names = {spec.name for spec in inputs.values()}
    given = {key: axes for key, axes in given.items() if key in names or key not in outputs}
    return _told_apart(_labelled(inputs, given), given, probe)


def output_axes(outputs: TensorSpecs, given: DynamicAxes, inputs: TensorSpecs) -> TensorSpecs:
    """A key that means inputs leaves the outputs alone: the cache that comes out is longer than `past`."""
    names = {spec.name for spec in outputs.values()}
    given = {key: axes for key, axes in given.items() if key in names or not _meant(key, inputs)}
    return _told_apart(_labelled(outputs, given), given, lambda x, _: x)


def unmatched(given: DynamicAxes, inputs: TensorSpecs, outputs: TensorSpecs) -> list[str]:
    """A warning for each key that means no tensor."""
    names = [[spec.name for spec in side.values()] for side in (inputs, outputs)]
    arguments = [str(spec.path[0]) for spec in inputs.values()]
    return [
        f"`dynamic_axes` names {key!r}, which is no input or output, so it makes nothing dynamic"
        f"{suggestion(str(key), [*names[0], *names[1], *arguments], 0.6)}. "
        f"The inputs are {listing(names[0]) or 'none'}, and the outputs {listing(names[1])}."
        for key in given
        if not _meant(key, inputs) and not _meant(key, outputs)
    ]


def _meant(key: str, specs: TensorSpecs) -> list[Path]:
    """The tensor of this name, or else all whose name or whole path starts with it or fits it."""
    return [path for path, spec in specs.items() if spec.name == key] or [
        path
        for path, spec in specs.items()
        for name in {spec.name, whole_name(spec.path)}
        if name.startswith(str(key)) or fnmatchcase(name, str(key))
    ]


def _labelled(specs: TensorSpecs, given: DynamicAxes) -> TensorSpecs:
    """Of the keys that mean a tensor, its own name wins, and else the key that means the fewest."""
    meant = {key: list(dict.fromkeys(_meant(key, specs))) for key in given}
    chosen: dict[Path, str] = {}
    for key in sorted(given, key=lambda key: -len(meant[key])):
        _check(key, given[key], [specs[path] for path in meant[key]])
        chosen |= dict.fromkeys(meant[key], key)
    chosen |= {path: spec.name for path, spec in specs.items() if spec.name in given}
    return specs | {
        path: replace(specs[path], axes=_labels(key, given[key], specs[path].example.ndim))
        for path, key in chosen.items()
    }


def _check(key: str, axes: Axes, specs: Sequence[TensorSpec]) -> None:
    if not specs:
        return
    if not isinstance(axes, Mapping | list | tuple | range):
        raise GraphFixError(f'`dynamic_axes` for {key!r} must be like {{0: "batch"}} or [0], not {axes!r}')
    widest = max(specs, key=lambda spec: spec.example.ndim)
    rank = widest.example.ndim
    if wrong := [axis for axis in axes if not isinstance(axis, int) or not -rank <= axis < rank]:
        which = "" if widest.name == key else f", and {key!r} means none with more axes"
        raise GraphFixError(
            f"`dynamic_axes` names the axis {wrong[0]!r} of {widest.name!r}, whose shape is "
            f"{list(widest.example.shape)}{which}. Name only axes that it has."
        )


def _labels(key: str, axes: Axes, rank: int) -> dict[int, str]:
    """Under a pattern, a tensor takes the axes that it has: a cache may also hold a counter."""
    if not isinstance(axes, Mapping):
        stem = re.sub(r"_?[*?]+", "", key).strip("_") if re.search(r"[*?]", key) else key
        axes = {axis: f"{stem or 'all'}_dynamic_axes_{index}" for index, axis in enumerate(axes, 1)}
    return {axis % rank: str(label) for axis, label in axes.items() if -rank <= axis < rank}


def _told_apart(specs: TensorSpecs, given: DynamicAxes, probe: Probe) -> TensorSpecs:
    """A pattern may give one label to axes of several lengths, as in a cache with layers of several kinds.

    Each length then gets its own label, `past`, `past_2` and so on, or none if it cannot vary.
    """
    exact = _lengths(spec for spec in specs.values() if spec.name in given)
    loose = {path: spec for path, spec in specs.items() if spec.name not in given}
    doubtful = {
        f"{label} of {length}": label
        for label, lengths in _lengths(loose.values()).items()
        for length in lengths
        if length not in exact[label] and (exact[label] or len(lengths) > 1)
    }
    for path, spec in loose.items():
        own = {axis: f"{label} of {spec.example.shape[axis]}" for axis, label in spec.axes.items()}
        loose[path] = replace(spec, axes=spec.axes | {a: x for a, x in own.items() if x in doubtful})
    specs = probe(specs | loose, doubtful)
    labels = {label: label for label in _lengths(specs.values())}
    for label in (label for label in doubtful if label in labels):
        choices = (f"{doubtful[label]}_{n}" if n > 1 else doubtful[label] for n in count(1))
        labels[label] = next(choice for choice in choices if choice not in labels.values())
    return {path: replace(x, axes={a: labels[n] for a, n in x.axes.items()}) for path, x in specs.items()}


def _lengths(specs: Iterable[TensorSpec]) -> dict[str, dict[int, None]]:
    """By label, the lengths of its axes, in order."""
    lengths = defaultdict[str, dict[int, None]](dict)
    for spec in specs:
        for axis, label in spec.axes.items():
            lengths[label][spec.example.shape[axis]] = None
    return lengths
