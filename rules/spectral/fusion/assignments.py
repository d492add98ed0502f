"""Recognising `base[region] = source` in the nodes that it was written as."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphfix.language import Dim, Size, Tensor, greatest, is_constant, is_same, sizes, step_of

from ...common.terms import number
from .moves import END, Selection, length, move_of, sliced, span_of


@dataclass(frozen=True)
class Assignment:
    base: Tensor
    region: dict[int, Selection]
    source: Tensor
    between: Sequence[Tensor] = ()
    """The tensors on the way from the source to the result."""


def assignment_of(x: Tensor, axes: Collection[int]) -> Assignment | None:
    """If it takes all other axes whole."""
    return _scattered(x, axes) if step_of(x).operator == "ScatterND" else _spliced(x, axes)


def run_of(start: Size, offset: Callable[[], Dim], piece: Tensor, axis: int) -> Selection:
    """The positions of a piece that begins at `start`, which `offset` computes."""
    span = start, start + sizes(piece)[axis]
    most = greatest(length(piece, axis))
    return Selection((*span, 1), lambda y, a: y.narrow(a, offset(), length(piece, axis)), most, span)


def _spliced(x: Tensor, axes: Collection[int]) -> Assignment | None:
    """A Concat of the source between the two ends of the base. On several axes, those are nested."""
    joined, step = x, step_of(x)
    if step.operator == "Reshape" and step.operands[0].ndim == x.ndim:
        joined, step = step.operands[0], step_of(step.operands[0])
    if step.operator != "Concat" or (axis := x.axis(step.attributes["axis"])) not in axes:
        return None
    pieces = list(step.operands)
    head, tail = sliced(pieces[0], axis), sliced(pieces[-1], axis)
    head = head if head and head[1].span and head[1].span[0] == 0 and sizes(head[0]) == sizes(x) else None
    tail = tail if tail and tail[1].span and tail[1].span[1] == END and sizes(tail[0]) == sizes(x) else None
    ends = [end[0] for end in (head, tail) if end]
    if not ends or len(pieces) != len(ends) + 1 or not is_same(ends[0], ends[-1]):
        return None
    base, source = ends[0], pieces[1 if head else 0]
    inner = _spliced(source, [other for other in axes if other != axis])
    if inner and (view := sliced(inner.base, axis)) and is_same(view[0], base):
        start = head[1].span[1] if head and head[1].span else 0
        if view[1].span and view[1].span[0] == start:
            return replace(
                inner,
                base=base,
                region={axis: view[1], **inner.region},
                between=[joined, source, *inner.between],
            )
    offset = (lambda: length(pieces[0], axis)) if head else (lambda: 0)
    return Assignment(
        base, {axis: run_of(sizes(pieces[0])[axis] if head else 0, offset, source, axis)}, source, [joined]
    )


def _scattered(x: Tensor, axes: Collection[int]) -> Assignment | None:
    """A ScatterND whose points are a grid, with a range along each axis, as PyTorch's exporters write it."""
    _, (base, points, source), attributes, _ = step_of(x)
    if attributes.get("reduction", "none") != "none" or sizes(points)[-1] != points.ndim - 1:
        return None
    region: dict[int, Selection] = {}
    for axis in range(points.ndim - 1):
        count = sizes(base)[axis]
        found = _range(points, axis, count)
        if found is None or (found.span != (0, END) and axis not in axes):
            return None
        region |= {} if found.span == (0, END) else {axis: found}
    return Assignment(base, region, source)


def _span(coordinates: NDArray[Any], count: Size) -> Selection | None:
    """If each row counts up from the same start."""
    if not coordinates.size or (start := int(coordinates.flat[0])) < 0:
        return None
    stop = start + coordinates.shape[-1]
    if (coordinates != np.arange(start, stop)).any() or not isinstance(count, int) or stop > count:
        return None
    span = start, END if stop == count else stop
    return replace(span_of(start, stop), key=(*span, 1), span=span)


def _range(points: Tensor, axis: int, count: Size) -> Selection | None:
    """The coordinates are a Range, or a slice of one, that is expanded along the other axes."""
    if is_constant(points):
        return _span(np.moveaxis(points.numpy()[..., axis], axis, -1), count)
    step, rank, wanted = step_of(points), points.ndim - 1, sizes(points)[axis]
    is_joined = step.operator == "Concat" and points.axis(step.attributes["axis"]) == rank
    if rank > 1 and not (is_joined and len(step.operands) == rank):
        return None
    x = step.operands[axis] if rank > 1 else points
    if (step := step_of(x)).operator == "Unsqueeze" and sizes(step.operands[0]) == sizes(points)[:-1]:
        x = step.operands[0]
        x = step.operands[0] if (step := step_of(x)).operator == "Expand" else x
        if [1] * (rank - x.ndim) + sizes(x) != [wanted if a == axis else 1 for a in range(rank)]:
            return None
    elif is_constant(x) and rank > 1:
        return _span(np.moveaxis(x.numpy()[..., 0], axis, -1), count)
    elif rank > 1:
        return None
    while (step := step_of(x)).operator in ("Reshape", "Unsqueeze"):
        x = step.operands[0]
    if is_constant(x):
        return _span(x.numpy().reshape(-1), count)
    move = move_of(x)
    x, found = (move.operands[0], move.selections.get(0)) if move and move.operator == "Slice" else (x, None)
    match step_of(x):
        case ("Range", [start, _, stride], _, _) if sizes(x) == [count]:
            if (number(start), number(stride)) == (0, 1):
                return found or Selection((0, END, 1), lambda y, _: y, span=(0, END))
    return None
