"""The reductions by one another, and by elementwise operators."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphfix.language import Tensor, cat, full, lowering, maximum, minimum, op, surely, tensor, where

from ...common.floats import is_finite, widened
from ...common.positions import coordinate
from ...order.prefixes import running
from ...order.segments import Reduction, unit
from ...tensors.shapes import volume

_Over: TypeAlias = Callable[[Tensor, list[int]], Tensor | None]
"""A reduction over these axes, which stay with a length of 1."""


def _reduction(name: str, cost: int = 2) -> Callable[[_Over], Callable[..., Tensor | None]]:
    def decorate(over: _Over) -> Callable[..., Tensor | None]:
        def reduce(
            x: Tensor, axes: Sequence[int] = (), *, keepdims: bool = True, noop_with_empty_axes: bool = False
        ) -> Tensor | None:
            places = sorted({*map(x.axis, axes or range(x.ndim))})
            if not places or (noop_with_empty_axes and not axes):
                x, places, keepdims = x[None], [0], False
            if (y := over(widened(x), places)) is None:
                return None
            may_be_empty = not surely(volume([x.shape[axis] for axis in places]) > 0)
            if (
                name in ("ReduceMax", "ReduceMin")
                and may_be_empty
                and y.dtype.kind == "i"
                and y.dtype != x.dtype
            ):
                least, most = (0, 1) if x.dtype == bool else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
                y = minimum(maximum(y, least), most)  # The extreme of nothing is the narrow type's own.
            return (y if keepdims else y.squeeze(*places)).to(x.dtype)

        for attribute in ("__module__", "__name__", "__doc__"):
            setattr(reduce, attribute, getattr(over, attribute))
        return lowering(name, cost=cost)(reduce)

    return decorate


@_reduction("ReduceMean")
def mean_by_pool(x: Tensor, axes: list[int]) -> Tensor | None:
    """Over an image, a GlobalAveragePool."""
    return op.GlobalAveragePool(x) if x.is_floating and axes == [*range(2, x.ndim)] else None


@_reduction("ReduceMean")
def mean_by_sum(x: Tensor, axes: list[int]) -> Tensor:
    """The sum over the count."""
    return op.Div(x.sum(*axes, keepdim=True), tensor(volume([x.shape[axis] for axis in axes]), x.dtype))


@_reduction("ReduceSum")
def sum_by_mean(x: Tensor, axes: list[int]) -> Tensor | None:
    """Of floats, the mean times the count."""
    count = volume([x.shape[axis] for axis in axes])
    return x.mean(*axes, keepdim=True) * count if x.is_floating and surely(count > 0) else None


@_reduction("ReduceSum", cost=3)
def sum_by_matmul(x: Tensor, axes: list[int]) -> Tensor:
    """A MatMul with ones."""
    return _in_rows(lambda rows: rows @ full([rows.shape[1], 1], 1, x.dtype), x, axes)


@_reduction("ReduceMax")
def max_by_min(x: Tensor, axes: list[int]) -> Tensor:
    """The minimum, in the reverse order."""
    return reversed_order(reversed_order(x).amin(*axes, keepdim=True))


@_reduction("ReduceMin")
def min_by_max(x: Tensor, axes: list[int]) -> Tensor:
    """The maximum, in the reverse order."""
    return reversed_order(reversed_order(x).amax(*axes, keepdim=True))


@_reduction("ReduceMax", cost=4)
def max_by_index(x: Tensor, axes: list[int]) -> Tensor:
    """The element at the ArgMax."""

    def greatest(rows: Tensor) -> Tensor:
        rows = _filled(rows, "max")
        return op.GatherElements(rows, op.ArgMax(rows, axis=1), axis=1)

    return _in_rows(greatest, x, axes)


def _by_pairs(
    name: str, reduction: Reduction, pair: Callable[[Tensor, Tensor], Tensor]
) -> Callable[..., Any]:
    @_reduction(name, cost=6)
    def by_pairs(x: Tensor, axes: list[int]) -> Tensor:
        """One half is combined with the other until one element is left. For a run-time length, a scan."""

        def combined(rows: Tensor) -> Tensor:
            rows = _filled(rows, reduction)
            if not isinstance(length := rows.shape[1], int):
                return running(pair, rows, unit(reduction, rows.dtype).numpy().item(), 1)[:, -1:]
            while length > 1:
                half, is_odd = divmod(length, 2)
                pairs = pair(rows[:, :half], rows[:, half : 2 * half])
                rows, length = cat([pairs, rows[:, -1:]], 1) if is_odd else pairs, half + is_odd
            return rows

        return _in_rows(combined, x, axes)

    return by_pairs


sum_by_pairs = _by_pairs("ReduceSum", "add", Tensor.__add__)
product_by_pairs = _by_pairs("ReduceProd", "mul", Tensor.__mul__)
max_by_pairs = _by_pairs("ReduceMax", "max", maximum)
min_by_pairs = _by_pairs("ReduceMin", "min", minimum)


@_reduction("ReduceLogSumExp")
def log_sum_exp(x: Tensor, axes: list[int]) -> Tensor | None:
    """Of floats, with the maximum taken out so that no power overflows."""
    if not x.is_floating:
        return None
    top = x.amax(*axes, keepdim=True)
    top = where(is_finite(top), top, 0)
    return op.Log(op.Exp(x - top).sum(*axes, keepdim=True)) + top


def _by_opposite(name: str, opposite: str) -> Callable[..., Tensor]:
    @lowering(name)
    def by_opposite(x: Tensor, **attributes: Any) -> Tensor:
        """The other one, in the reverse order."""
        index: Tensor = getattr(op, opposite)(reversed_order(widened(x)), **attributes)
        return index

    return by_opposite


arg_max_by_min, arg_min_by_max = _by_opposite("ArgMax", "ArgMin"), _by_opposite("ArgMin", "ArgMax")


@lowering("ArgMax", cost=4)
def arg_max_by_comparing(
    x: Tensor, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False
) -> Tensor:
    """The first or the last position that is not below the maximum."""
    wide, length = widened(x), x.shape[x.axis(axis)]
    is_top, places = ~(wide < wide.amax(axis, keepdim=True)), coordinate(x, axis)
    if select_last_index:
        return (places * is_top).amax(axis, keepdim=keepdims)
    return length - ((length - places) * is_top).amax(axis, keepdim=keepdims)


def reversed_order(x: Tensor) -> Tensor:
    """In the opposite order. For integers that is the complement, as the least has no negative."""
    if x.is_floating:
        return -x
    return tensor(np.array(np.iinfo(x.dtype).max if x.dtype.kind == "u" else -1, x.dtype)) - x


def _in_rows(reduce: Callable[[Tensor], Tensor], x: Tensor, axes: list[int]) -> Tensor:
    """By a function that makes one element of each row of a matrix."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    rows = x.permute(*kept, *axes).reshape(
        *(volume([x.shape[axis] for axis in part]) for part in (kept, axes))
    )
    return reduce(rows).reshape(*(1 if axis in axes else size for axis, size in enumerate(x.shape)))


def _filled(rows: Tensor, reduction: Reduction) -> Tensor:
    """Rows that may be empty get an element that changes nothing."""
    return rows if surely(rows.shape[1] > 0) else op.Pad(rows, [0, 0, 0, 1], unit(reduction, rows.dtype))
