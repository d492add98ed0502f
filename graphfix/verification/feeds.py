"""The inputs that a model is verified on: the user's, and seeded random ones for the rest."""

import itertools
import math
import os
import zipfile
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from ..errors import GraphFixError
from ..graph.abstract import MAX_ELEMENTS
from ..graph.data import Array, numpy_dtype
from ..graph.ir import Graph, Value
from ..standard.schemas import schema_of
from ..text import dimensions, listing
from .counters import tokens
from .gaps import Trial
from .lengths import Axes, Lengths, implied, names_of

InputSource: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]

_FEW = 4
_MAX_AXES = 6
_MODEST = 2**20
_MAX_RANDOM_ELEMENTS = 2**26
_SIZE_OPERANDS = {"shape", "size", "sizes", "scales", "repeats", "limit", "pads", "split", "starts", "ends"}
_SIZE_OPERANDS |= {"K", "M", "depth", "dft_length", "frame_step", "frame_length"}
_SIZE_OPERANDS |= {"output_shape", "image_shape", "block_shape"}


@dataclass(frozen=True)
class Feed:
    arrays: dict[str, Array]
    lengths: Lengths
    signed: bool

    def __str__(self) -> str:
        """Of many inputs, those of one shape are listed together."""
        groups = defaultdict[Hashable, list[str]](list)
        for name, x in self.arrays.items():
            groups[x.shape if len(self.arrays) > _FEW else name].append(name)
        texts = (f"{listing(names)}: {dimensions(self.arrays[names[0]].shape)}" for names in groups.values())
        return ", ".join(texts) or "no inputs"

    @property
    def size(self) -> int:
        return sum(x.size for x in self.arrays.values())

    @cached_property
    def key(self) -> Hashable:
        """Equal for equal inputs."""
        return tuple((x.shape, hash(x.tobytes())) for x in self.arrays.values())

    def nudged(self, trial: Trial) -> dict[str, Array]:
        return dict(zip(self.arrays, trial.nudged(self.arrays.values()), strict=True))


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


class Feeds:
    """Whole sets of inputs. Each method gives alternatives, of which the first that runs is enough."""

    def __init__(
        self, graph: Graph, given: Mapping[str, Array], domain: Sequence[str], counters: Mapping[str, int]
    ) -> None:
        """`counters` are the inputs that count tokens, with how many they leave out."""
        self._counters = counters
        inputs = {value.name: value for value in graph.inputs}
        if unknown := given.keys() - inputs.keys():
            raise GraphFixError(
                f"the inputs have an array {min(unknown)!r}, but the model's inputs are {', '.join(inputs)}"
            )
        self.given = {name: _fitted(inputs[name], x) for name, x in given.items()}
        self.missing = [value for value in graph.inputs if value.name not in given and value.stored is None]
        for value in (value for value in self.missing if value.name not in counters):
            _check_can_invent(graph, value)
        axes = (zip(names_of(inputs[name]), x.shape, strict=False) for name, x in self.given.items())
        fixed = {name: n for pairs in axes for name, n in pairs if isinstance(name, str)}
        self.axes = Axes(self.missing, fixed, domain)
        self._implied = {name: n for name, n in implied(graph).items() if name in self.axes.places}
        self._divisors = {value for value in self.missing if _is_a_divisor(graph, value)}

    def at(self, guesses: Sequence[Sequence[int]]) -> Iterator[Feed]:
        """With floats of either sign, or else of one."""
        plain = list(map(self.axes.guessed, guesses))
        doubled = itertools.islice(self.axes.doubled(plain[0]), _MAX_AXES)
        for guess in [plain[0], *doubled, *plain[1:]]:
            # The guess comes first, since the result may have frozen an axis by a fault.
            for lengths in [guess, guess | self._implied] if self._implied else [guess]:
                yield from (feed for signed in (True, False) if (feed := self._feed(lengths, signed)))

    def edges(self, base: Feed) -> Iterator[Feed]:
        """Each axis at 1, all of them, each at its bound, and integers below 0. They are no alternatives."""
        ones = [{name: 1} for name, n in base.lengths.items() if n != 1][:_MAX_AXES]
        for wish in [*ones, dict.fromkeys(base.lengths, 1)]:
            yield from filter(None, [self._feed(base.lengths | wish, base.signed)])
        for name, n in itertools.islice(base.lengths.items(), _MAX_AXES):
            if n < (most := self.axes.ranges[name][-1]) and base.size * most // max(n, 1) <= _MODEST:
                yield from filter(None, [self._feed(base.lengths | {name: most}, base.signed)])
        yield from filter(None, [self._feed(base.lengths, base.signed, least=-1)])

    def _feed(self, lengths: Lengths, signed: bool, least: int = 0) -> Feed | None:
        """Integers are `least` or one more, which any table has."""
        shapes, generator, arrays = self.axes.shapes(lengths), np.random.default_rng(0), dict(self.given)
        sizes = list(map(math.prod, shapes.values()))
        if min(sizes, default=0) < 0 or (sum(sizes) > _MAX_RANDOM_ELEMENTS and set(lengths.values()) - {1}):
            return None
        for value in self.missing:
            dtype, shape = numpy_dtype(value.aval.dtype), shapes[value.name]
            if value.name in self._counters:
                others = [x.shape for x in self.given.values()] + [
                    shapes[x] for x in shapes if x not in self._counters
                ]
                x: Any = np.full(shape, tokens(others) - self._counters[value.name])
            elif dtype.kind in "biu":
                low = 1 if value in self._divisors else least if dtype.kind == "i" else 0
                x = generator.integers(low, low + 2, shape)
            else:
                x = generator.standard_normal(shape) if signed else generator.uniform(0.1, 1, shape)
            arrays[value.name] = np.asarray(x).astype(dtype)
        return Feed(arrays, lengths, signed)


def _check_can_invent(graph: Graph, value: Value) -> None:
    is_plain = value.aval.shape is not None and numpy_dtype(value.aval.dtype).kind != "O"
    if not is_plain or _is_a_size(graph, value):
        raise GraphFixError(
            f"the input {value.name!r} ({value.aval}) {'is a size' if is_plain else 'is no plain tensor'}, "
            "so --verify cannot invent it; nothing was written\n"
            "Give it with --inputs FILE.npz, from numpy.savez(file, name=array)."
        )


def _fitted(value: Value, x: Array) -> Array:
    sizes = x.shape if value.aval.shape is None else value.aval.shape
    dtype = numpy_dtype(value.aval.dtype)
    fits = len(sizes) == x.ndim and all(
        a == b for a, b in zip(sizes, x.shape, strict=True) if isinstance(a, int)
    )
    if not fits or not np.can_cast(x.dtype, dtype, "same_kind"):
        raise GraphFixError(
            f"the array {value.name!r} is {x.dtype}{list(x.shape)}, but the model takes {value.aval}"
        )
    return x.astype(dtype)


def _is_a_divisor(graph: Graph, source: Value) -> bool:
    """Of integers, where a 0 can kill the process."""
    reached = {source}
    for node in graph.all_nodes():
        if node.operator in ("Div", "Mod") and not reached.isdisjoint(node.call.inputs[1:]):
            return True
        if node.operator not in ("Shape", "Size") and not reached.isdisjoint(node.call.inputs):
            reached.update(x for x in node.results if x.aval.dtype and numpy_dtype(x.aval.dtype).kind in "iu")
    return False


def _is_a_size(graph: Graph, source: Value) -> bool:
    """Whether its elements reach an operand that says how large a result is, through small tensors alone."""
    reached = {source} if _is_small(source) else set()
    for node in graph.nodes:
        for inner in (node, *(n for body in node.call.graphs.values() for n in body.all_nodes())):
            operands = signature.operands(inner.call) if (signature := schema_of(inner.call)) else ()
            hits = {formal.name for formal, value in operands if value in reached}
            if hits & _SIZE_OPERANDS or (hits and inner.operator == "ConstantOfShape"):
                return True
            if hits and inner.operator not in ("Shape", "Size"):
                reached.update(filter(_is_small, inner.results))
    return False


def _is_small(value: Value) -> bool:
    shape = value.aval.shape
    if shape is None or len(shape) > 1:
        return False
    if value.aval.static_shape is None:
        return numpy_dtype(value.aval.dtype).kind in "iu"
    return math.prod(value.aval.static_shape) <= MAX_ELEMENTS
