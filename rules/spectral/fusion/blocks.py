"""A transform's input as a few blocks among zeros."""

import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from operator import and_
from typing import TypeAlias

import numpy as np

from graphfix.language import (
    Dim,
    Readers,
    Refusal,
    Size,
    Tensor,
    cat,
    edge_of,
    full,
    integers,
    is_constant,
    sizes,
    step_of,
    surely,
    tensor,
    where,
)

from ...common.terms import number
from .assignments import Assignment, assignment_of, run_of
from .moves import Chain, Move, data_readers, length, move_of, positions

Axes: TypeAlias = tuple[int, ...]
"""Where the transform's axes are in a tensor."""
Cell: TypeAlias = tuple[Chain, ...]
"""For each of those, the positions of a block. An empty chain is the whole axis."""
Block: TypeAlias = Callable[[], Tensor]

_COPIES = "Cast", "Expand", "Gather", "Identity", "Reshape", "Slice", "Transpose", "Unsqueeze"
_MAX_CELLS = 32
_MAX_DEPTH = 100


@dataclass(frozen=True)
class Blocks:
    """The sum of some blocks, each at its place."""

    cells: Mapping[Cell, Block]
    fill: Tensor | None = None
    """What lies around the only block, if that is not zero."""

    @property
    def is_whole(self) -> bool:
        return any(not any(cell) for cell in self.cells)

    def chains(self, index: int) -> list[Chain]:
        return list(dict.fromkeys(cell[index] for cell in self.cells))

    def compact(self, axes: Axes, counts: Sequence[Dim]) -> Tensor:
        """The blocks side by side, in the order of `chains`. The axes had these lengths."""
        built = {cell: block() for cell, block in self.cells.items()}
        like = next(iter(built.values()))

        def joined(cell: Cell) -> Tensor:
            if len(cell) < len(axes):
                return cat([joined((*cell, chain)) for chain in self.chains(len(cell))], axes[len(cell)])
            if cell in built:
                return built[cell]
            spans = (positions(chain, count).shape[0] for chain, count in zip(cell, counts, strict=True))
            return _zeros(like, dict(zip(axes, spans, strict=True)))

        return joined(())


class Finder:
    def __init__(self, readers: Readers) -> None:
        self.readers = readers
        self.replaced: list[Tensor] = []
        """The tensors that the blocks stand for."""
        self._found: dict[tuple[Hashable, Axes], Blocks] = {}
        self._depth = 0

    def blocks(self, x: Tensor, axes: Axes) -> Blocks:
        """Among zeros. Where nothing is known, `x` is the one block."""
        found = self._blocks(x, axes)
        return found if found.fill is None else _whole(x, axes)

    def joined(
        self,
        parts: Sequence[Tensor],
        axes: Axes,
        join: Callable[[list[Tensor]], Tensor],
        along: int | None = None,
    ) -> Blocks:
        """Of tensors whose sizes are equal but `along` one axis, which is not among the transform's."""
        found = [self.blocks(part, axes) for part in parts]

        def block(cell: Cell) -> Tensor:
            built = [blocks.cells[cell]() if cell in blocks.cells else None for blocks in found]
            like = next(x for x in built if x is not None)
            spans = [{} if along is None else {along: length(part, along)} for part in parts]
            return join(
                [_zeros(like, span) if x is None else x for x, span in zip(built, spans, strict=True)]
            )

        return Blocks({cell: partial(block, cell) for blocks in found for cell in blocks.cells})

    def _blocks(self, x: Tensor, axes: Axes) -> Blocks:
        if (key := (edge_of(x), axes)) not in self._found:
            found, self._depth = None, self._depth + 1
            with suppress(Refusal):
                found = self._described(x, axes) if self._depth < _MAX_DEPTH else None
            self._depth -= 1
            if found is None or not is_useful(found, axes):
                found = _whole(x, axes)
            else:
                self.replaced.append(x)
            self._found[key] = found
        return self._found[key]

    def _described(self, x: Tensor, axes: Axes) -> Blocks | None:
        if _is_zero(x):
            return Blocks({})
        if (assignment := assignment_of(x, axes)) and not self.blocks(assignment.base, axes).is_whole:
            return self._assigned(x, axes, assignment)
        step, move = step_of(x), move_of(x)
        if step.operator == "Pad" and step.attributes.get("mode", "constant") == "constant":
            return self._padded(axes, *step.operands)
        if move is None:
            return None
        if move.operator == "Concat" and not move.selections:
            axis = x.axis(step.attributes["axis"])
            if axis in axes:
                return self._chained(move.operands, axes, axis)
            return self.joined(move.operands, axes, partial(cat, axis=axis), axis)
        return self._moved(x, axes, move) if move.is_layout or move.factor else self._mapped(axes, move)

    def _moved(self, x: Tensor, axes: Axes, move: Move) -> Blocks | None:
        sources = {target: source for source, target in move.axes[0].items()}
        if not sources.keys() >= set(axes):
            return None
        before = tuple(sources[axis] for axis in axes)
        rolls = {axis: move.selections[axis].inverse for axis in before if axis in move.selections}
        if None in rolls.values():
            return self._sliced(axes, move) if before == axes and len(move.selections) == 1 else None
        if rolls and len(data_readers(x, self.readers)) > 1:
            return None
        prefix = tuple((back,) if (back := rolls.get(axis)) else () for axis in before)
        found = (
            self.blocks(move.operands[0], before) if move.factor else self._blocks(move.operands[0], before)
        )

        def moved(block: Block) -> Tensor:
            return move.replay([block()], rolls)

        return Blocks(
            {_within(prefix, cell): partial(moved, b) for cell, b in found.cells.items()}, found.fill
        )

    def _sliced(self, axes: Axes, move: Move) -> Blocks | None:
        """If each block is surely outside the slice, or is known to have been put inside it."""
        ((axis, selection),), (x,) = move.selections.items(), move.operands
        index, cells = axes.index(axis), dict[Cell, Block]()
        for cell, block in self.blocks(x, axes).cells.items():
            if cell[index][:1] == (selection,):
                cells[(*cell[:index], cell[index][1:], *cell[index + 1 :])] = block
            elif not cell[index] or not surely(~_is_among(cell[index], (selection,), length(x, axis))):
                return None
        return Blocks(cells)

    def _mapped(self, axes: Axes, move: Move) -> Blocks | None:
        """An elementwise node on one block, as in a soft threshold. What it makes of 0 lies around it."""
        found: list[Blocks | Tensor] = []
        for operand, places in zip(move.operands, move.axes, strict=True):
            is_aligned = all(places.get(axis) == axis for axis in axes)
            if not is_aligned and number(operand) is None:
                return None
            found.append(self._blocks(operand, axes) if is_aligned else operand)
        cells = {tuple(x.cells) for x in found if isinstance(x, Blocks)}
        if len(cells) != 1 or len(only := cells.pop()) != 1 or not any(only[0]):
            return None
        fills = [
            x if isinstance(x, Tensor) else tensor(0, y.dtype) if x.fill is None else x.fill
            for x, y in zip(found, move.operands, strict=True)
        ]
        around = move.replay(fills, ()).numpy()

        def mapped() -> Tensor:
            return move.replay([x if isinstance(x, Tensor) else x.cells[only[0]]() for x in found], ())

        return Blocks({only[0]: mapped}, tensor(around.reshape(())) if around.any() else None)

    def _padded(
        self, axes: Axes, x: Tensor, pads: Tensor, value: Tensor | None = None, *rest: Tensor
    ) -> Blocks | None:
        widths = integers(pads)
        is_plain = not rest and len(widths) == 2 * x.ndim and all(map(_is_natural, widths))
        if not is_plain or (value is not None and number(value) != 0):
            return None
        padded = [axis for axis in range(x.ndim) if widths[axis :: x.ndim] != [0, 0]]
        if not set(padded) <= set(axes):
            return None
        runs = {axis: (run_of(widths[axis], partial(pads.take, axis, 0), x, axis),) for axis in padded}
        return _placed(self.blocks(x, axes), tuple(runs.get(axis, ()) for axis in axes))

    def _chained(self, pieces: Sequence[Tensor], axes: Axes, axis: int) -> Blocks | None:
        found = [self.blocks(piece, axes) for piece in pieces]
        if all(blocks.is_whole for blocks in found):
            return None

        def offset(count: int) -> Dim:
            return sum(length(piece, axis) for piece in pieces[:count])

        cells: dict[Cell, Block] = {}
        for index, (piece, blocks) in enumerate(zip(pieces, found, strict=True)):
            start = sum(sizes(before)[axis] for before in pieces[:index])
            run = run_of(start, partial(offset, index), piece, axis)
            cells |= _placed(blocks, tuple((run,) if a == axis else () for a in axes)).cells
        return Blocks(cells)

    def _assigned(self, x: Tensor, axes: Axes, assignment: Assignment) -> Blocks:
        """What lay there before is cleared, since corners overlap at small sizes."""
        place = tuple((assignment.region[axis],) if axis in assignment.region else () for axis in axes)

        def cleared(cell: Cell, block: Block) -> Tensor:
            masks = []
            for axis, own, new in zip(axes, cell, place, strict=True):
                if new and own[:1] != new:
                    mask = _is_among(own, new, length(x, axis))
                    if surely(~mask):
                        return block()
                    masks.append(mask.unsqueeze(*range(1, x.ndim - axis)))
            return where(reduce(and_, masks), 0, block()) if masks else _zeros(block(), {})

        earlier = self.blocks(assignment.base, axes).cells
        cells: dict[Cell, Block] = {cell: partial(cleared, cell, block) for cell, block in earlier.items()}
        self.replaced += assignment.between
        found = self.blocks(assignment.source, axes)
        return Blocks({**cells, **_placed(found, place).cells})  # An earlier block in the same cell is gone.


def is_useful(found: Blocks, axes: Axes) -> bool:
    grid = math.prod(len(found.chains(index)) for index in range(len(axes)))
    return not found.is_whole and grid <= _MAX_CELLS


def _is_among(own: Chain, others: Chain, count: Dim) -> Tensor:
    """For each of its own positions."""
    return (positions(own, count)[:, None] == positions(others, count)).to(np.float32).sum(1) > 0


def _whole(x: Tensor, axes: Axes) -> Blocks:
    return Blocks({((),) * len(axes): lambda: x})


def _placed(found: Blocks, place: Cell) -> Blocks:
    return Blocks({_within(place, cell): block for cell, block in found.cells.items()})


def _within(outer: Cell, inner: Cell) -> Cell:
    return tuple(itertools.starmap(tuple.__add__, zip(outer, inner, strict=True)))


def _zeros(like: Tensor, spans: Mapping[int, Dim]) -> Tensor:
    return full([spans.get(axis, size) for axis, size in enumerate(like.shape)], 0, like.dtype)


def _is_natural(size: Size) -> bool:
    return (size if isinstance(size, int) else size.least) >= 0


def _is_zero(x: Tensor) -> bool:
    while (step := step_of(x)).operator in _COPIES:
        x = step.operands[0]
    return is_constant(x) and not x.numpy().any()
