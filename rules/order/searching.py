"""Looking values up by binary search."""

from collections.abc import Callable
from typing import Annotated, Literal, TypeAlias

import numpy as np

from graphfix.language import (
    Dim,
    Tensor,
    arange,
    cat,
    check,
    full,
    linear,
    maximum,
    op,
    promote,
    rule,
    surely,
    tensor,
)

from ..common.checks import check_broadcasts, check_indices, check_shape
from ..common.constraints import min_rank, rank
from ..common.floats import widened
from ..common.positions import unraveled
from ..common.steps import for_each_bit
from .sorting import in_order

_Operand: TypeAlias = Tensor | bool | int | float
_Search: TypeAlias = tuple[Tensor, Tensor]
"""For each value, the first of the places that are left and their count."""


@rule("aten::searchsorted.Scalar", "aten::searchsorted.Tensor")
def searchsorted(
    sequence: Annotated[Tensor, min_rank(1)],
    self_: _Operand,
    out_int32: bool = False,
    right: bool = False,
    side: Literal["left", "right"] | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """A binary search for all values at once."""
    sequence, x = map(widened, promote(sequence, self_))
    if sequence.ndim > 1:
        check_shape(x.shape[:-1], sequence.shape[:-1], "each row of values must have a sorted row of its own")
    if sorter is not None:
        check_shape(sorter.shape, sequence.shape, "the sorter must have the shape of the sequence")
        check_indices(sorter, sequence.shape[-1])
        sequence = op.GatherElements(sequence, sorter, axis=-1)
    # As negations, these put NaN behind every number.
    places = bisect(sequence, x, lambda a, b: ~(a > b if right or side == "right" else a >= b))
    return places.to(np.int32) if out_int32 else places


@rule("aten::bucketize.Scalar", "aten::bucketize.Tensor")
def bucketize(
    values: _Operand, boundaries: Annotated[Tensor, rank(1)], out_int32: bool = False, right: bool = False
) -> Tensor:
    """`searchsorted` among the boundaries."""
    return searchsorted(boundaries, values, out_int32, right)


@rule("aten::isin.Tensor_Tensor", "aten::isin.Scalar_Tensor")
def isin(
    elements: _Operand, test_elements: _Operand, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    """A binary search among the sorted candidates."""
    x, candidates = map(widened, promote(elements, test_elements))
    if not candidates.ndim:
        found = x == candidates
    else:
        sequence, _ = in_order(candidates.reshape(-1), 0)
        places = bisect(sequence, x, Tensor.__lt__)
        found = (_lengthened(sequence).take(places, 0) == x) & (places < sequence.shape[0])
    return ~found if invert else found


@rule("aten::isin.Tensor_Scalar")
def is_number(
    elements: _Operand, test_element: _Operand, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    """`isin` with one candidate."""
    return isin(elements, test_element, assume_unique, invert)


@rule("aten::repeat_interleave.Tensor")
def repeat_positions(repeats: Annotated[Tensor, rank(1)], output_size: Dim | None = None) -> Tensor:
    """`repeat_interleave` of 0, 1, 2 and so on."""
    positions: Tensor = repeat_interleave(arange(repeats.shape[0]).to(repeats.dtype), repeats)
    return positions


@rule("aten::repeat_interleave.self_Tensor", "aten::repeat_interleave.self_int")
@linear("x")
def repeat_interleave(
    x: Tensor, repeats: Annotated[Tensor, rank(0, 1)], dim: int | None = None, output_size: Dim | None = None
) -> Tensor:
    """An Expand or a Gather for one count, and for a count per element a search among their running sums."""
    x, axis = (x.reshape(-1), 0) if dim is None else (x, x.axis(dim))
    counts = repeats.to(np.int64)
    check(counts >= 0, "no count of repeats may be negative")
    if all(surely(size == 1) for size in counts.shape):
        if sum(not surely(size > 0) for size in x.shape) > 1:  # A Reshape can fail beside several empty axes.
            total = x.shape[axis] * maximum(counts.reshape(), 0)
            return x.take(op.Div(arange(total), maximum(counts.reshape(), 1)), axis)
        copies = x.unsqueeze(axis + 1).expand(counts.reshape(), *[1] * (x.ndim - axis - 1))
        return copies.flatten(axis, axis + 1)
    check_broadcasts(
        counts.shape, [x.shape[axis]], "there must be one count of repeats, or one for each slice"
    )
    ends = op.CumSum(counts.expand(x.shape[axis]), 0)
    total = maximum(cat([tensor([0]), ends])[-1], 0)
    return x.take(searchsorted(ends, arange(total), right=True), axis)


def bisect(sequence: Tensor, x: Tensor, is_before: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """For each element of `x`, how many on the last axis of the sequence are before it. Those come first.

    It probes where PyTorch does, which decides the result if the sequence has NaN.
    """
    length, padded = sequence.shape[-1], _lengthened(sequence)
    values = x.reshape(-1) if sequence.ndim == 1 else x

    def halve(state: _Search) -> _Search:
        start, count = state
        half = op.Div(count, 2)
        probe = op.GatherElements(padded, start + half, axis=-1)
        onward = (is_before(probe, values) & (count > 0)).to(np.int32)
        return start + onward * (half + 1), op.Div(count - onward, 2)

    first = full(values.shape, 0, np.int32), full(values.shape, length, np.int32)
    places = for_each_bit(length, halve, first, "the sorted sequence")[0].to(np.int64)
    return unraveled(places, x.shape) if sequence.ndim == 1 else places


def _lengthened(sequence: Tensor) -> Tensor:
    """With an element to read at the place behind the last."""
    return cat([sequence, full([*sequence.shape[:-1], 1], 0, sequence.dtype)], -1)
