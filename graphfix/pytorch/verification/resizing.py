"""Other lengths for the dynamic axes, which keep the relations between them that the model may need."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations_with_replacement, islice, product
from typing import NamedTuple, TypeAlias

import torch

from ..interface import TensorSpecs
from ..state import State


class Axis(NamedTuple):
    """Axes of one name and one length in the example change together."""

    length: int
    label: str


Lengths: TypeAlias = dict[Axis, int]
Formula: TypeAlias = Callable[[Lengths], int]
Relations: TypeAlias = Mapping[Axis, Formula]
"""The axes whose lengths follow from shorter ones. The others are free."""

# Odd lengths find most faults. Many networks take only multiples of their stride, and a guard may take few.
_GROWTHS: list[Callable[[int, int], int]] = [
    lambda n, rank: n + 1 + rank if n < 8 else n + n // 8 + 2 * rank | 1,
    lambda n, rank: n + 1 if n < 8 else n + 8 * (1 + rank),
    lambda n, rank: n + 1 if n < 8 else n + 32,
    lambda n, rank: max(2 * n, 2),
    lambda n, rank: max(n // 2, 1),
    lambda n, rank: n + 2,
    lambda n, rank: n + 1,
    lambda n, rank: max(n - 1, 1),
]
_MAX_GUESSES = 8


class Layout:
    def __init__(self, inputs: TensorSpecs, state: State) -> None:
        self.inputs, self.paths = list(inputs.values()), list(inputs)
        self.places: dict[Axis, list[tuple[int, int]]] = {}
        """Each input, and its axis, that has this one."""
        for index, spec in enumerate(self.inputs):
            for position, label in spec.axes.items():
                axis = Axis(spec.example.shape[position], label)
                self.places.setdefault(axis, []).append((index, position))
        self.growing = {
            a
            for a, found in self.places.items()
            if any((self.paths[i], at) in state.grown for i, at in found)
        }
        self.past = self._past(state)
        """The axes that belong to a cache alone, and one without places for each value of its counters."""
        self.counters = {
            path: Axis(int(x.example), "")
            for path, x in inputs.items()
            if (path in state.changed or path in state.numbers) and _is_count(x.example)
        }
        self.places |= {axis: [] for axis in self.counters.values()}
        self.growing |= set(self.counters.values())
        self.past |= set(self.counters.values())
        self.held = self.past if self.counters else set()
        """No guess would keep these in step with each other: a window stops growing, and a count does not."""
        self.axes = sorted(self.places, key=lambda axis: axis.length)

    def guesses(self) -> list[Relations]:
        """What the example's lengths suggest. Sums come first: a model may run without one, but not right."""
        sums = {axis: found for axis in self.axes if (found := list(self._sums(axis)))}
        with_sums = [dict(zip(sums, choice, strict=True)) for choice in islice(product(*sums.values()), 3)]
        equal = self._each(lambda a, b: _multiple(a, b) if a.length == b.length else None)
        guesses = [*with_sums, *({**relations, **equal} for relations in with_sums if equal)]
        guesses += [{}, equal] if sums else []
        guesses += [{**self._each(relation), **equal} for relation in (_multiple, _offset)]
        guesses.append({**dict(self._products()), **equal})
        guesses = [{axis: f for axis, f in guess.items() if axis not in self.held} for guess in guesses]
        probe = {axis: 1000 + 37 * index**2 for index, axis in enumerate(self.axes)}
        distinct: dict[object, Relations] = {
            tuple(self.completed(probe, guess).values()): guess for guess in guesses
        }
        return list(distinct.values())[:_MAX_GUESSES]

    def grown(
        self, varied: Sequence[Axis], guesses: Sequence[Relations]
    ) -> Iterator[tuple[Lengths, Relations]]:
        """With these axes changed, in ever more cautious ways."""
        varied = [axis for axis in varied if axis not in self.held]
        ranks = {axis: rank for rank, axis in enumerate(a for a in self.places if a.length >= 8)}
        for growth, guess in sorted(product(range(len(_GROWTHS)), range(len(guesses))), key=sum):
            wish = {axis: _GROWTHS[growth](axis.length, ranks.get(axis, 0)) for axis in varied}
            yield self.completed(wish, guesses[guess]), guesses[guess]

    def free(self, relations: Relations) -> list[Axis]:
        return [axis for axis in self.axes if axis not in {*relations, *self.held}]

    def sources(self, axis: Axis, relations: Relations) -> list[Axis]:
        """Itself if it is free, and else one whose length it follows step by step."""
        leads = (
            a
            for a in self.free(relations)
            if self.completed({a: a.length + 1}, relations)[axis] == axis.length + 1
        )
        return list(islice(leads, 1))

    def completed(self, wish: Lengths, relations: Relations) -> Lengths:
        lengths: Lengths = {}
        for axis in self.axes:
            lengths[axis] = relations[axis](lengths) if axis in relations else wish.get(axis, axis.length)
        return lengths

    def sizes(self, lengths: Lengths) -> list[dict[int, int]]:
        """For each input, the new lengths by its axes."""
        return [
            {position: lengths[Axis(x.example.shape[position], label)] for position, label in x.axes.items()}
            for x in self.inputs
        ]

    def _past(self, state: State) -> set[Axis]:
        """One that does not grow may be a full window, unless another input has it too, as with the batch."""
        places = {axis: [(self.paths[i], at) for i, at in found] for axis, found in self.places.items()}
        outside = {
            (axis.length, at) for axis in places for path, at in places[axis] if path not in state.places
        }
        return {
            axis
            for axis, found in places.items()
            if all(path in state.places for path, _ in found)
            and any(
                (path, at) in state.grown or (path in state.replaced and (axis.length, at) not in outside)
                for path, at in found
            )
        }

    def _sums(self, total: Axis) -> Iterator[Formula]:
        """As a mask is as long as the past and the new tokens, whose number may be static."""
        if total in self.held:
            return
        owners, positions = zip(*self.places[total], strict=True)
        batches = {axis for axis in self.axes if any((index, 0) in self.places[axis] for index in owners)}
        shorter = [axis for axis in self.axes[: self.axes.index(total)] if axis not in batches]
        apart = [axis for axis in shorter if all(index not in owners for index, _ in self.places[axis])]
        pairs = sorted(
            combinations_with_replacement(shorter, 2), key=lambda pair: -sum(a in apart for a in pair)
        )
        for a, b in pairs:
            if a.length + b.length == total.length and a != b and (a in apart or b in apart):
                yield lambda lengths, a=a, b=b: lengths[a] + lengths[b]  # type: ignore[misc]
        static = {
            x.example.shape[position]
            for index, x in enumerate(self.inputs)
            for position in range(x.example.ndim)
            if index not in owners and position in positions and position not in x.axes
        }
        yield from (_offset(total, axis) for axis in apart if total.length - axis.length in static)

    def _products(self) -> Iterator[tuple[Axis, Formula]]:
        for index, axis in enumerate(self.axes):
            for pair in combinations_with_replacement(self.axes[:index], 2):
                if pair[0].length > 1 and math.prod(a.length for a in pair) == axis.length:
                    yield axis, lambda lengths, pair=pair: math.prod(lengths[a] for a in pair)  # type: ignore[misc]

    def _each(self, relation: Callable[[Axis, Axis], Formula | None]) -> dict[Axis, Formula]:
        """Each axis so related to the nearest shorter one, preferably at the same place of another input."""
        found = {}
        for index, axis in enumerate(self.axes):
            positions = {position for _, position in self.places[axis]}
            aligned = [a for a in self.axes[:index] if any(p in positions for _, p in self.places[a])]
            others = reversed([*self.axes[:index], *aligned])
            if formula := next(filter(None, (relation(axis, other) for other in others)), None):
                found[axis] = formula
        return found


def _is_count(x: torch.Tensor) -> bool:
    return not x.ndim and x.dtype in (torch.int32, torch.int64)


def _multiple(axis: Axis, of: Axis) -> Formula | None:
    fits = axis.length == of.length or (of.length > 1 and axis.length % of.length == 0)
    return (lambda lengths: lengths[of] * (axis.length // of.length if of.length else 1)) if fits else None


def _offset(axis: Axis, of: Axis) -> Formula:
    return lambda lengths: lengths[of] + axis.length - of.length
