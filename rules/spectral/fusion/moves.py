"""The standard nodes around a transform, each described by what it does to the positions along its axes."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from graphfix.language import (
    Dim,
    Offer,
    Readers,
    Refusal,
    Size,
    Step,
    Tensor,
    arange,
    cat,
    edge_of,
    greatest,
    held,
    integers,
    is_constant,
    is_same,
    op,
    sizes,
    step_of,
    tensor,
)

from ...common.terms import number

END = 2**31 - 1
"""A slice that stops here or later is one to the end. Exporters write that in 32 bits or in 64."""
_LARGEST_FACTOR = 2.0**40
"""Within this and its reciprocal, a scaled matrix neither overflows nor loses digits."""
_ELEMENTWISE = [
    *("Add", "Sub", "Mul", "Div", "Neg", "Pow", "Sqrt", "Cast"),
    *("Abs", "Sign", "Min", "Max", "Clip", "Relu", "Shrink"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or", "Not", "Where"),
]


@dataclass(frozen=True)
class Selection:
    """Some positions along an axis. Two with the same key pick the same."""

    key: Hashable
    on: Callable[[Tensor, int], Tensor] = field(compare=False)
    """Picks them from a tensor, along an axis. From `arange`, that gives the positions themselves."""
    most: int | None = field(default=None, compare=False)
    """A bound on their number. Only the choice of a method rests on it."""
    span: tuple[Size, Size] | None = field(default=None, compare=False)
    """The start and the stop, if they are a slice with a step of 1."""
    inverse: "Selection | None" = field(default=None, compare=False)


Chain: TypeAlias = tuple[Selection, ...]
"""Selections, each from the result of the one before."""


def positions(chain: Chain, count: Dim) -> Tensor:
    return reduce(lambda places, selection: selection.on(places, 0), chain, arange(count))


def bound(chain: Chain) -> int | None:
    """On the number of its positions. Only a slice or a permutation keeps within the bound before it."""
    most = None
    for selection in chain:
        earlier = most if selection.span or selection.inverse else None
        most = min((n for n in (earlier, selection.most) if n is not None), default=None)
    return most


@dataclass(frozen=True)
class Move:
    """A node that can be applied to fewer positions along some axes."""

    operator: str
    operands: Sequence[Tensor]
    axes: Sequence[dict[int, int]]
    """For each operand, where those of its axes go whose positions the node does not mix."""
    replay: Callable[[Sequence[Tensor], Collection[int]], Tensor]
    """The node on other operands. The selections on the given axes have been made already."""
    selections: dict[int, Selection] = field(default_factory=dict)
    """By the axes of its only operand."""
    is_layout: bool = True
    """It only copies elements."""
    factor: float | None = None
    """If it multiplies its only operand by a positive constant."""


def move_of(x: Tensor) -> Move | None:
    with suppress(Refusal):  # A rank or an argument may not be known.
        if describe := _MOVES.get((step := step_of(x)).operator):
            return describe(step, x)
    return None


def factor_in(x: Tensor) -> float | None:
    """The number in a constant that may go into a matrix. A negative one would change the signs of zeros."""
    factor = number(x)
    return factor if factor is not None and 1 / _LARGEST_FACTOR < factor < _LARGEST_FACTOR else None


def sliced(x: Tensor, axis: int) -> tuple[Tensor, Selection] | None:
    """What `x` is a slice of, if it is one along just this axis, with a step of 1."""
    move = move_of(x)
    if move and move.selections.keys() == {axis} and move.selections[axis].span:
        return move.operands[0], move.selections[axis]
    return None


def length(x: Tensor, axis: int) -> Dim:
    """`x.shape[axis]`, where possible without reading `x`, so that it need not be computed."""
    size, step, move = sizes(x)[axis], step_of(x), move_of(x)
    if (known := held(size)) is not None:
        return known
    if step.operator == "Concat" and x.axis(step.attributes["axis"]) == axis:
        return sum(length(piece, axis) for piece in step.operands)
    for operand, axes in zip(move.operands, move.axes, strict=True) if move else ():
        for source in (source for source, target in axes.items() if target == axis):
            whole = length(operand, source)
            return (
                positions((move.selections[source],), whole).shape[0]
                if move and source in move.selections
                else whole
            )
    if step and step.operator == "Expand" and all(n == 1 for y in step.operands[:-1] for n in sizes(y)):
        return step.operands[-1][axis - x.ndim]
    if step.operator in ("Pad", "ScatterND") and sizes(step.operands[0])[axis] == size:
        return length(step.operands[0], axis)
    return op.Shape(x).take(axis, 0)


def data_readers(x: Tensor, readers: Readers) -> list[Tensor | None]:
    """Those that need more than its sizes."""

    def needs_data(reader: Tensor | None) -> bool:
        if reader is None or is_shape(reader):
            return reader is None
        move = move_of(reader)
        return not (move and move.selections) or bool(data_readers(reader, readers))

    return list(filter(needs_data, readers(x)))


def is_shape(x: Tensor | None) -> bool:
    """Whether it needs no more than its operand's sizes."""
    return x is not None and (is_constant(x) or step_of(x).operator == "Shape")


def shape_offers(replaced: Iterable[Tensor], readers: Readers) -> Iterator[Offer]:
    """For each Shape of these tensors or of their slices, which would else have them computed after all."""

    def shape(x: Tensor, start: int = 0, end: int | None = None) -> Tensor:
        return tensor([length(x, axis) for axis in range(x.ndim)[start:end]], np.int64)

    pending, seen = list(replaced), set[Hashable]()
    while pending:
        x = pending.pop()
        for reader in () if edge_of(x) in seen else readers(x):
            if reader is not None and (step := step_of(reader)).operator == "Shape":
                yield reader, partial(shape, x, **step.attributes)
            elif reader is not None and (move := move_of(reader)) and move.selections:
                pending.append(reader)
        seen.add(edge_of(x))


def _selecting(operator: str, x: Tensor, selections: dict[int, Selection]) -> Move:
    def replay(operands: Sequence[Tensor], made: Collection[int]) -> Tensor:
        left = ((axis, selection) for axis, selection in selections.items() if axis not in made)
        return reduce(lambda y, pair: pair[1].on(y, pair[0]), left, operands[0])

    return Move(operator, [x], [{axis: axis for axis in range(x.ndim)}], replay, selections)


def _slice(step: Step, result: Tensor) -> Move | None:
    x, starts, ends, *rest = step.operands
    axes = rest[0].numpy().tolist() if rest else range(len(integers(starts)))
    strides = rest[1].numpy().tolist() if rest[1:] else [1] * len(axes)
    if len({len(integers(starts)), len(integers(ends)), len(axes), len(strides)}) > 1:
        return None
    selections = {}
    for index, (axis, stride) in enumerate(zip(map(x.axis, axes), strides, strict=True)):
        start, stop = integers(starts)[index], integers(ends)[index]
        is_open = isinstance(stop, int) and stop >= END
        width = -start if is_open else stop - start
        stop = END if is_open or stop == sizes(x)[axis] else stop
        most = width if isinstance(width, int) else greatest(ends[index] - starts[index])
        most = most if stride > 0 and most is not None and 0 < most < END // 2 else None
        most = size if isinstance(size := sizes(result)[axis], int) else most
        if (start, stop, stride) != (0, END, 1):
            pick = partial(_cut, starts, ends, index, stride)
            selections[axis] = Selection(
                (start, stop, stride), pick, most, (start, stop) if stride == 1 else None
            )
    return _selecting("Slice", x, selections)


def _cut(starts: Tensor, ends: Tensor, index: int, stride: int, x: Tensor, axis: int) -> Tensor:
    start, end = (bounds[index : index + 1].to(np.int64) for bounds in (starts, ends))
    return op.Slice(x, start, end, [axis], [stride])


def _split(step: Step, result: Tensor) -> Move | None:
    x, *given = step.operands
    axis = x.axis(step.attributes["axis"])
    counts = integers(given[0]) if given else [sizes(result)[axis]] * (step.output + 1)
    start, stop = sum(counts[: step.output]), sum(counts[: step.output + 1])
    is_regular = given or stop // (step.output + 1) * step.attributes.get("num_outputs", 0) == sizes(x)[axis]
    if not (isinstance(start, int) and isinstance(stop, int) and is_regular):
        return None
    return _selecting("Split", x, {axis: span_of(start, stop)})


def span_of(start: int, stop: int) -> Selection:
    return Selection(
        (start, stop, 1), lambda y, a: y.narrow(a, start, stop - start), stop - start, (start, stop)
    )


def _gather(step: Step, result: Tensor) -> Move | None:
    (x, indices), axis = step.operands, step.operands[0].axis(step.attributes.get("axis", 0))
    count = sizes(indices)[0] if indices.ndim else 1
    if indices.ndim > 1 or not isinstance(count, int):
        return None
    key = tuple(integers(indices)) if count == 1 else edge_of(indices)
    pick = Selection(key, lambda y, a: y.take(indices.reshape(-1), a), count)
    if indices.ndim:
        return _selecting("Gather", x, {axis: pick})

    def replay(operands: Sequence[Tensor], made: Collection[int]) -> Tensor:
        return operands[0].squeeze(axis) if axis in made else operands[0].take(indices, axis)

    axes = {a: a - (a > axis) for a in range(x.ndim) if a != axis}
    return Move("Gather", [x], [axes], replay, {axis: pick})


def _concat(step: Step, result: Tensor) -> Move | None:
    axis = result.axis(step.attributes["axis"])
    slices = [found for piece in step.operands if (found := sliced(piece, axis))]
    if len(slices) < len(step.operands) or not all(is_same(x, slices[0][0]) for x, _ in slices):
        others = {a: a for a in range(result.ndim) if a != axis}
        return Move("Concat", step.operands, [others] * len(step.operands), lambda parts, _: cat(parts, axis))
    parts = tuple(part for _, part in slices)
    bounds = [part.most for part in parts if part.most is not None]
    pick = Selection(
        parts,
        lambda y, a: cat([part.on(y, a) for part in parts], a),
        sum(bounds) if len(bounds) == len(parts) else None,
        inverse=_unrolling(parts),
    )
    return _selecting("Concat", slices[0][0], {axis: pick})


def _unrolling(parts: Chain) -> Selection | None:
    """The inverse, if these slices are the two pieces of a roll."""
    match [part.span for part in parts]:
        case [(cut, stop), (0, end)] if stop == END and cut == end:

            def back(y: Tensor, axis: int) -> Tensor:
                moved, count = parts[0].on(y, axis).shape[axis], y.shape[axis]
                pieces = [y.narrow(axis, moved, count - moved), y.narrow(axis, 0, moved)]
                return cat(pieces, axis).reshape(*y.shape)

            return Selection(("back", parts), back)
    return None


def _transpose(step: Step, result: Tensor) -> Move | None:
    order = step.attributes.get("perm", range(result.ndim)[::-1])
    axes = {source: target for target, source in enumerate(order)}
    return Move("Transpose", step.operands, [axes], lambda operands, _: operands[0].permute(*order))


def _squeeze(step: Step, result: Tensor) -> Move | None:
    """Or an Unsqueeze."""
    if len(step.operands) < 2:
        return _reshape(step, result)
    x, is_added = step.operands[0], step.operator == "Unsqueeze"
    longer = result if is_added else x
    ones = list(map(longer.axis, step.operands[1].numpy().reshape(-1).tolist()))
    pairs = list(enumerate(axis for axis in range(longer.ndim) if axis not in ones))
    axes = dict(pairs) if is_added else {long: short for short, long in pairs}
    return Move(
        step.operator, [x], [axes], lambda ys, _: ys[0].unsqueeze(*ones) if is_added else ys[0].squeeze(*ones)
    )


def _reshape(step: Step, result: Tensor) -> Move | None:
    x, old, new = step.operands[0], sizes(step.operands[0]), sizes(result)
    axes: dict[int, int] = {}
    for source, size in enumerate(old):
        for target in range(max(axes.values(), default=-1) + 1, len(new)):
            if new[target] == size and math.prod(new[:target]) == math.prod(old[:source]):
                axes[source] = target
                break
    if (
        len(old) == len(new)
        and sum(a != b for a, b in zip(old, new, strict=True)) <= 1
        and 0 not in old + new
    ):
        axes = {axis: axis for axis in range(len(old))}  # It only states a size anew, as after a Concat.
    fixed = {axis: size for axis, size in enumerate(new) if isinstance(size, int)}
    if len(fixed.keys() | axes.values()) < len(new):
        return None

    def replay(operands: Sequence[Tensor], _: Collection[int]) -> Tensor:
        shape = fixed | {target: operands[0].shape[source] for source, target in axes.items()}
        return operands[0].reshape(*(shape[axis] for axis in range(len(new))))

    return Move("Reshape", [x], [axes], replay)


def _elementwise(step: Step, result: Tensor) -> Move | None:
    shape, axes = sizes(result), []
    for x in step.operands:
        lead = result.ndim - x.ndim
        axes.append({a: a + lead for a, size in enumerate(sizes(x)) if size == shape[a + lead]})
        if any(size not in (1, shape[a + lead]) for a, size in enumerate(sizes(x))):
            return None  # Only the run tells whether it is broadcast.

    def replay(operands: Sequence[Tensor], _: Collection[int]) -> Tensor:
        replayed: Tensor = getattr(op, step.operator)(*operands, **step.attributes)
        return replayed

    def scaled(other: Tensor, operands: Sequence[Tensor], made: Collection[int]) -> Tensor:
        return replay([operands[0], other], made)

    for index in {"Mul": (0, 1), "Div": (0,)}.get(step.operator, ()):
        x, other = step.operands[index], step.operands[1 - index]
        given = factor_in(other) if x.dtype in (np.float32, np.float64) and x.ndim == result.ndim else None
        if given:
            factor = given if step.operator == "Mul" else 1 / given
            return Move(step.operator, [x], [axes[index]], partial(scaled, other), {}, False, factor)
    return Move(step.operator, step.operands, axes, replay, is_layout=False)


_MOVES: dict[str, Callable[[Step, Tensor], Move | None]] = {
    "Concat": _concat,
    "Flatten": _reshape,
    "Gather": _gather,
    "Identity": _reshape,
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Transpose": _transpose,
    "Unsqueeze": _squeeze,
    **dict.fromkeys(_ELEMENTWISE, _elementwise),
}
