"""Recognising `base[region] = source` in the nodes that it was written as."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from graphfix.language import Dim, Size, Tensor, greatest, sizes, step_of

from .moves import END, Selection, length, same, sliced


@dataclass(frozen=True)
class Assignment:
    base: Tensor
    region: dict[int, Selection]
    source: Tensor | Callable[[], Tensor]
    between: Sequence[Tensor] = ()
    """The tensors on the way from the source to the result."""


def assignment_of(x: Tensor, axes: Collection[int]) -> Assignment | None:
    """If it takes all other axes whole."""
    return _spliced(x, axes)


def run_of(start: Size, offset: Callable[[], Dim], piece: Tensor, axis: int) -> Selection:
    """The positions of a piece that begins at `start`, which `offset` computes."""
    span = start, start + sizes(piece)[axis]
    most = greatest(length(piece, axis))
    return Selection((*span, 1), lambda y, a: y.narrow(a, offset(), length(piece, axis)), most, span)


def _spliced(x: Tensor, axes: Collection[int]) -> Assignment | None:
    """A Concat of the source between the two ends of the base. On several axes, those are nested."""
    joined, step = x, step_of(x)
    if step and step.operator == "Reshape" and step.inputs[0].ndim == x.ndim:
        joined, step = step.inputs[0], step_of(step.inputs[0])
    if step is None or step.operator != "Concat" or (axis := x.axis(step.attributes["axis"])) not in axes:
        return None
    pieces = list(step.inputs)
    head, tail = sliced(pieces[0], axis), sliced(pieces[-1], axis)
    head = head if head and head[1].span and head[1].span[0] == 0 and sizes(head[0]) == sizes(x) else None
    tail = tail if tail and tail[1].span and tail[1].span[1] == END and sizes(tail[0]) == sizes(x) else None
    ends = [end[0] for end in (head, tail) if end]
    if not ends or len(pieces) != len(ends) + 1 or not same(ends[0], ends[-1]):
        return None
    base, source = ends[0], pieces[1 if head else 0]
    inner = _spliced(source, [other for other in axes if other != axis])
    if inner and (view := sliced(inner.base, axis)) and same(view[0], base):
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
