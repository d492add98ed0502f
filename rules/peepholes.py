"""Patterns that remove work and change no result."""

from typing import Any

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype as dtype_of

from graphfix.language import Tensor, maximum, minimum, op, pattern, surely


@pattern(lambda x, first, second: op.Transpose(op.Transpose(x, perm=first), perm=second))
def merge_transposes(x: Tensor, first: list[int] | None, second: list[int] | None) -> Tensor:
    """Two transposes are one, or none."""
    inner, outer = (order or range(x.ndim)[::-1] for order in (first, second))
    return x.permute(*(inner[axis] for axis in outer))


@pattern(lambda x, order: op.Transpose(x, perm=order))
def drop_idle_transpose(x: Tensor, order: list[int]) -> Tensor | None:
    """A transpose that moves no axis."""
    return x if order == sorted(order) else None


@pattern(lambda x, to: op.Cast(x, to=to))
def drop_idle_cast(x: Tensor, to: int) -> Tensor | None:
    """A cast to the type that the tensor has."""
    return x if dtype_of(to) == x.dtype and "float8" not in x.dtype.name else None  # Those saturate.


@pattern(lambda x, via, to: op.Cast(op.Cast(x, to=via), to=to))
def drop_cast_round_trip(x: Tensor, via: int, to: int) -> Tensor | None:
    """A cast to a type that holds every value, and back."""
    return x if dtype_of(to) == x.dtype and _holds(dtype_of(via), x.dtype) else None


@pattern(
    lambda x, axis, new, joined: op.Concat(
        op.Unsqueeze(op.Gather(x, 0, axis=axis), new),
        op.Unsqueeze(op.Gather(x, 1, axis=axis), new),
        axis=joined,
    )
)
def restack_halves(x: Tensor, axis: int, new: list[int], joined: int) -> Tensor | None:
    """Splitting an axis of 2 and stacking the halves, as models do with complex values, only moves it."""
    whole = surely(x.shape[axis] == 2) and list(map(x.axis, new)) == [x.axis(joined)]
    return x.moveaxis(axis, joined) if whole else None


@pattern(lambda x, new, old: op.Squeeze(op.Unsqueeze(x, new), old))
def drop_idle_axes(x: Tensor, new: list[int], old: list[int]) -> Tensor | None:
    """Axes of 1 that are put in and taken out again."""
    rank = x.ndim + len(new)
    return x if {axis % rank for axis in new} == {axis % rank for axis in old} else None


def _magnitude(a: Tensor, b: Tensor, least: Tensor, most: Tensor) -> Tensor:
    """What `abs` of a complex value emits."""
    scale = minimum(maximum(abs(a) + abs(b), least), most)
    return op.Sqrt((a / scale) * (a / scale) + (b / scale) * (b / scale)) * scale


@pattern(lambda a, b, least, most: _magnitude(a, b, least, most) ** 2)
@pattern(lambda a, b, least, most: _magnitude(a, b, least, most) * _magnitude(a, b, least, most))
def squared_magnitude(a: Tensor, b: Tensor, least: float, most: float) -> Tensor | None:
    """A power spectrum needs neither the root nor the guard against overflow."""
    return a * a + b * b if 0 < least < most < np.inf else None


def _holds(wide: np.dtype[Any], narrow: np.dtype[Any]) -> bool:
    """NumPy calls int64 to float64 safe, but it rounds."""
    native = all(dtype.isbuiltin == 1 and dtype.kind in "biuf" for dtype in (wide, narrow))
    return native and np.can_cast(narrow, wide) and (narrow.kind == "b" or wide.itemsize > narrow.itemsize)
