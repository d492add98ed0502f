"""The inputs that a model is verified on: the user's, and seeded random ones for the rest."""

import itertools
import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from ..errors import GraphFixError
from ..graph.data import Array, numpy_dtype
from ..graph.facts import MAX_ELEMENTS
from ..graph.ir import Graph, Value
from ..standard.schemas import schema_of

InputSource: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]

# Lengths to try for a dynamic first axis, for a second one, and for the others.
_GUESSES = [(2, 40, 40), (1, 64, 64), (1, 3, 64), (1, 256, 256), (1, 3, 224)]
_GUESSES += [(1, 4096, 4096), (1, 16_000, 16_000), (1, 1, 1)]
_MAX_RANDOM_ELEMENTS = 2**26
_SIZE_OPERANDS = {"shape", "size", "sizes", "scales", "repeats", "limit", "pads", "split", "starts", "ends"}
_SIZE_OPERANDS |= {"K", "M", "depth", "dft_length", "frame_step", "frame_length"}
_SIZE_OPERANDS |= {"output_shape", "image_shape", "block_shape"}


def read_inputs(source: InputSource | None) -> dict[str, Array]:
    if source is None or isinstance(source, Mapping):
        return {name: np.asarray(x) for name, x in (source or {}).items()}
    try:
        with np.load(source, allow_pickle=False) as archive:
            return dict(archive)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        reason = getattr(error, "strerror", None) or "it is not an .npz file of plain arrays"
        raise GraphFixError(
            f"cannot read the inputs in {os.fspath(source)}: {reason}. "
            "Write them with numpy.savez(file, name=array), under the names of the model's inputs."
        ) from error


def feeds(graph: Graph, given: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    """Whole sets of inputs, with other guesses at the dynamic axes, and with floats of either sign or one."""
    inputs = {value.name: value for value in graph.inputs}
    if unknown := given.keys() - inputs.keys():
        raise GraphFixError(
            f"the inputs have an array {min(unknown)!r}, but the model's inputs are {', '.join(inputs)}"
        )
    fixed = {name: _fitted(inputs[name], x) for name, x in given.items()}
    missing = [value for value in graph.inputs if value.name not in given and value.stored is None]
    for value in missing:
        if (
            value.facts.shape is None
            or numpy_dtype(value.facts.dtype).kind == "O"
            or _is_a_size(graph, value)
        ):
            what = "is a size" if _is_a_size(graph, value) else "is no plain tensor"
            raise GraphFixError(
                f"the input {value.name!r} ({value.facts}) {what}, so --verify cannot invent it; "
                "nothing was written\nGive it with --inputs FILE.npz, from numpy.savez(file, name=array)."
            )
    pairs = (
        pair
        for name, x in fixed.items()
        for pair in zip(inputs[name].facts.shape or (), x.shape, strict=False)
    )
    named = {size.label: length for size, length in pairs if not isinstance(size, int) and size.label}
    guesses = dict.fromkeys(_shapes(missing, dict(named), guess) for guess in _GUESSES)
    modest = [shapes for shapes in guesses if sum(map(math.prod, shapes)) <= _MAX_RANDOM_ELEMENTS]
    for shapes, signed in itertools.product(modest or [*guesses][-1:], (True, False)):
        generator, wanted = np.random.default_rng(0), zip(missing, shapes, strict=True)
        yield fixed | {value.name: _random(value, shape, signed, generator) for value, shape in wanted}


def _fitted(value: Value, x: Array) -> Array:
    sizes = x.shape if value.facts.shape is None else value.facts.shape
    dtype = numpy_dtype(value.facts.dtype)
    fits = len(sizes) == x.ndim and all(
        a == b for a, b in zip(sizes, x.shape, strict=True) if isinstance(a, int)
    )
    if not fits or not np.can_cast(x.dtype, dtype, "same_kind"):
        raise GraphFixError(
            f"the array {value.name!r} is {x.dtype}{list(x.shape)}, but the model takes {value.facts}"
        )
    return x.astype(dtype)


def _shapes(
    values: list[Value], named: dict[str, int], guess: tuple[int, ...]
) -> tuple[tuple[int, ...], ...]:
    """Axes of one name get one length."""

    def length(axis: int, rank: int, label: str) -> int:
        guessed = guess[min(axis, 2) if rank > 1 else 2]
        return named.setdefault(label, guessed) if label else guessed

    shapes = [value.facts.shape or () for value in values]
    return tuple(
        tuple(n if isinstance(n, int) else length(axis, len(s), n.label) for axis, n in enumerate(s))
        for s in shapes
    )


def _random(value: Value, shape: tuple[int, ...], signed: bool, generator: np.random.Generator) -> Array:
    """Integers are 0 or 1, which any table has."""
    dtype = numpy_dtype(value.facts.dtype)
    floats = generator.standard_normal(shape) if signed else generator.uniform(0.1, 1, shape)
    return np.asarray(generator.integers(0, 2, shape) if dtype.kind in "biu" else floats).astype(dtype)


def _is_a_size(graph: Graph, source: Value) -> bool:
    """Whether its elements reach an operand that says how large a result is, through small tensors alone."""
    reached = {source} if _is_small(source) else set()
    for node in graph.nodes:
        for inner in (node, *(n for body in node.call.graphs.values() for n in body.all_nodes())):
            signature = schema_of(inner.call)
            hits = (
                {p.name for p, value in signature.operands(inner.call) if value in reached}
                if signature
                else set()
            )
            if hits & _SIZE_OPERANDS or (hits and inner.operator == "ConstantOfShape"):
                return True
            if hits and inner.operator not in ("Shape", "Size"):
                reached.update(filter(_is_small, inner.results))
    return False


def _is_small(value: Value) -> bool:
    shape = value.facts.shape
    if shape is None or len(shape) > 1:
        return False
    return (value.facts.static_shape is None and numpy_dtype(value.facts.dtype).kind in "iu") or (
        value.facts.static_shape is not None and math.prod(value.facts.static_shape) <= MAX_ELEMENTS
    )
