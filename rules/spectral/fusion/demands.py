"""What the model reads of a transform's result."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Literal, TypeAlias

from graphfix.language import Readers, Tensor, edge_of

from .moves import Chain, Move, is_shape, move_of

Axis: TypeAlias = int | Literal["halves"]
"""An axis of the transform, or the one that holds the real and imaginary parts."""
Places: TypeAlias = Mapping[Axis, int]
"""Where those are among the axes of a tensor."""

_MAX_DEPTH = 40


@dataclass(frozen=True)
class Demand:
    """A tensor with these selections made, times a factor."""

    selections: frozenset[tuple[Axis, Chain]] = frozenset()
    factor: float = 1

    @property
    def chains(self) -> dict[Axis, Chain]:
        return dict(self.selections)


class Region:
    """The nodes behind a result that leave the positions along some of its axes apart.

    Its `leaves` are the last selections. All that the model reads of the result passes through one of them.
    """

    def __init__(self, root: Tensor, places: Places, readers: Readers, scales: bool = False) -> None:
        """With `scales`, a constant factor counts as a selection."""
        self.root, self.readers, self.scales = root, readers, scales
        self.places: dict[Hashable, Places] = {edge_of(root): places}
        self.inner: dict[Hashable, Tensor] = {}
        """The tensors before the leaves, which need not be computed."""
        self._found: dict[Hashable, dict[Hashable, Tensor] | None] = {}
        found = self._leaves(root, 0)
        self.leaves = [root] if found is None else list(found.values())
        self._drop_those_behind_leaves()

    def demands(self) -> list[Demand]:
        """Those that the leaves make of the root."""
        pending, seen = [(leaf, Demand()) for leaf in self.leaves], dict[tuple[Hashable, Demand], None]()
        while pending:
            x, demand = pending.pop()
            if (edge_of(x), demand) not in seen and x is not self.root:
                pending += (pair for pair in self._operands(x, demand) if pair)
            seen[edge_of(x), demand] = None
        return [demand for edge, demand in seen if edge == edge_of(self.root)]

    def rebuilt(self, leaf: Tensor, meet: Callable[[Demand], Tensor]) -> Tensor:
        """The leaf, by the same nodes on what `meet` gives for the root."""
        built: dict[tuple[Hashable, Demand], Tensor] = {}

        def build(x: Tensor, demand: Demand) -> Tensor:
            if (key := (edge_of(x), demand)) not in built:
                built[key] = meet(demand) if x is self.root else replay(x, demand)
            return built[key]

        def replay(x: Tensor, demand: Demand) -> Tensor:
            move, places = _move(x), self.places[edge_of(x)]
            chains = {places[axis]: chain for axis, chain in demand.selections}
            operands = [
                build(*pair) if pair else _selected(y, {a: chains[b] for a, b in axes.items() if b in chains})
                for pair, y, axes in zip(self._operands(x, demand), move.operands, move.axes, strict=True)
            ]
            if self.scales and move.factor:
                return operands[0]
            return move.replay(
                operands, self.places[edge_of(move.operands[0])].values() if move.selections else ()
            )

        return build(leaf, Demand())

    def _leaves(self, x: Tensor, depth: int) -> dict[Hashable, Tensor] | None:
        """None if `x` itself is needed."""
        if edge_of(x) not in self._found:
            self._found[edge_of(x)] = found = self._search(x, depth)
            if found is not None:
                self.inner[edge_of(x)] = x
        return self._found[edge_of(x)]

    def _drop_those_behind_leaves(self) -> None:
        """The search passes some readers of a tensor before it meets one that needs all of it."""
        for edge, x in list(self.inner.items())[::-1]:  # Each comes before its readers.
            if x is not self.root and self.inner.keys().isdisjoint(map(edge_of, _move(x).operands)):
                del self.inner[edge]

    def _search(self, x: Tensor, depth: int) -> dict[Hashable, Tensor] | None:
        leaves: dict[Hashable, Tensor] = {}
        for reader in (reader for reader in self.readers(x) if not is_shape(reader)):
            if reader is None or depth == _MAX_DEPTH or (move := move_of(reader)) is None:
                return None
            # A Concat of slices reads what they are slices of, and has the same axes.
            indices = [i for i, y in enumerate(move.operands) if edge_of(y) == edge_of(x)]
            source = x if indices else move.operands[0]
            if not indices and not (move.operator == "Concat" and edge_of(source) in self.places):
                return None
            places = self._after(move, (indices or [0])[0], self.places[edge_of(source)])
            if places is None or self.places.setdefault(edge_of(reader), places) != places:
                return None
            below = self._leaves(reader, depth + 1)
            if below is None and not self._selects(move):
                return None
            leaves |= {edge_of(reader): reader} if below is None else below
        return leaves

    def _after(self, move: Move, index: int, places: Places) -> Places | None:
        """None if the node mixes the positions along one of the axes."""
        axes = move.axes[index]
        if self.scales and not (len(move.operands) == 1 and (move.is_layout or move.factor)):
            return None
        if any(place not in axes and place not in move.selections for place in places.values()):
            return None
        return {axis: axes[place] for axis, place in places.items() if place in axes}

    def _selects(self, move: Move) -> bool:
        places = self.places.get(edge_of(move.operands[0]), {})
        return bool(self.scales and move.factor) or any(place in move.selections for place in places.values())

    def _operands(self, x: Tensor, demand: Demand) -> Iterator[tuple[Tensor, Demand] | None]:
        """What this demand asks of each operand. None for one that is there anyway."""
        move = _move(x)
        factor = move.factor if self.scales and move.factor else 1
        for operand in move.operands:
            if (inner := self.inner.get(edge_of(operand))) is None:
                yield None
                continue
            chains = demand.chains
            for axis, place in self.places[edge_of(inner)].items():
                if place in move.selections:
                    chains[axis] = move.selections[place], *chains.get(axis, ())
            yield inner, Demand(frozenset(chains.items()), demand.factor * factor)


def _move(x: Tensor) -> Move:
    move = move_of(x)
    assert move is not None
    return move


def _selected(x: Tensor, chains: Mapping[int, Chain]) -> Tensor:
    steps = ((selection, axis) for axis, chain in chains.items() for selection in chain)
    return reduce(lambda y, step: step[0].on(y, step[1]), steps, x)
