"""Combining each element with all before it, for any associative function."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate
from typing import TypeAlias

from graphfix.language import Dim, Tensor, arange, cat, full, maximum, surely

from ..common.floats import widened
from ..common.steps import for_each_bit
from ..tensors.shapes import volume

Items: TypeAlias = tuple[Tensor, ...]
"""An element is spread over these tensors."""
Combine: TypeAlias = Callable[[Items, Items], Items]
"""Of an earlier element and a later one."""

_BLOCK = 16
_FEW = 2**12
"""Up to this many numbers, fewer nodes count for more than fewer passes."""


def scan(
    combine: Combine,
    items: Items,
    unit: Sequence[float],
    axis: int,
    compare: Callable[[Items, Items], None] | None = None,
) -> Items:
    """The totals of short blocks are combined first, and then each block is run through in order.

    `unit` is the element that changes nothing. `compare` gets the result at each block's end twice, as
    reached in order and from the totals.
    """
    length = items[0].shape[axis]
    if surely(length < 2):
        return items
    if isinstance(length, int) and length <= _BLOCK:
        return _interleave(list(accumulate(_deal(items, axis, 1, length), combine)), axis, length)
    size = _BLOCK if surely(length >= _BLOCK) else _BLOCK // 2  # A short axis is padded to a whole block.
    size = 1 if all(surely(volume(x.shape) <= _FEW) for x in items) else size
    count = length if size == 1 else maximum(length - 1, 0) // size + 1
    padded = tuple(x.pad(axis, 0, count * size - length, y) for x, y in zip(items, unit, strict=True))
    parts = _deal(padded, axis, count, size)
    before, after = _carries(combine, reduce(combine, parts), unit, axis)
    _, *results = accumulate(parts, combine, initial=before)
    if compare:
        compare(results[-1], after)
    return tuple(y.reshape(*x.shape) for x, y in zip(items, _interleave(results, axis, length), strict=True))


def running(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, unit: float, axis: int) -> Tensor:
    """`scan` of one tensor."""
    return scan(lambda a, b: (combine(*a, *b),), (widened(x),), [unit], x.axis(axis))[0].to(x.dtype)


def _deal(items: Items, axis: int, count: Dim, size: int) -> list[Items]:
    """The first element of every block, the second, and so on."""

    def deal(x: Tensor) -> Sequence[Tensor]:
        if axis < x.ndim - 1:
            return [x.take(arange(count) * size + place, axis) for place in range(size)]
        # There a Gather would copy single elements.
        return list(x.reshape(-1, size).transpose(0, 1).reshape(size, *x.shape[:-1], count))

    return [items] if size == 1 else list(zip(*map(deal, items), strict=True))


def _interleave(parts: Sequence[Items], axis: int, length: Dim) -> Items:
    """The inverse of `_deal`, cut to this length."""

    def interleave(*parts: Tensor) -> Tensor:
        size, (*outer, count) = len(parts), parts[0].shape[: axis + 1]
        if axis == parts[0].ndim - 1:
            joined = cat(parts).reshape(size, -1).transpose(0, 1)
            return joined.reshape(*outer, count * size).narrow(axis, 0, length)
        if surely(count == 1) and surely(length == size):
            return cat(parts, axis)
        blocks = arange(length) // size
        places = (arange(length) - blocks * size) * count + blocks
        return cat(parts, axis).take(places, axis)

    return parts[0] if len(parts) == 1 else tuple(map(interleave, *parts))


def _carries(combine: Combine, totals: Items, unit: Sequence[float], axis: int) -> tuple[Items, Items]:
    """The result before each block, and at its end."""
    count = totals[0].shape[axis]
    if isinstance(count, int) and count <= _BLOCK:
        ends = list(accumulate(_deal(totals, axis, 1, count), combine))
        start = tuple(full(x.shape, y, x.dtype) for x, y in zip(ends[0], unit, strict=True))
        return _interleave([start, *ends[:-1]], axis, count), _interleave(ends, axis, count)
    place = 0 if axis == totals[0].ndim - 1 else axis

    def double(state: tuple[Tensor, Items]) -> tuple[Tensor, Items]:
        """Each element is joined with the one before all that it covers, which in the end is the unit."""
        before, old = state
        return before.take(before, 0), combine(tuple(x.take(before, place) for x in old), old)

    padded = tuple(x.moveaxis(axis, place).pad(place, 1, 0, y) for x, y in zip(totals, unit, strict=True))
    _, results = for_each_bit(count - 1, double, (maximum(arange(count + 1) - 1, 0), padded), "the axis")
    before, after = (tuple(x.narrow(place, i, count).moveaxis(place, axis) for x in results) for i in (0, 1))
    return before, after
