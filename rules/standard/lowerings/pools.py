"""Pools in the forms that every device has: two axes, no padding and no `ceil_mode`."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from graphfix.language import Tensor, arange, check, lowering, maximum, op, surely, where

from ...common.dtypes import working_type
from ...common.positions import along
from ...tensors.shapes import volume
from ..pools import check_undisputed
from ..windows import Geometry, Images, Sliding, padded

_MAX_SLICES = 32


def _in_two_dimensions(name: str) -> Callable[..., Tensor | None]:
    @lowering(name, cost=1)
    def in_two_dimensions(
        x: Images,
        *,
        count_include_pad: int | None = None,
        p: int | None = None,
        storage_order: int = 0,
        **attributes: Any,
    ) -> Tensor | None:
        """1-D and 3-D by 2-D: over the last two axes, and then over each one before."""
        if x.ndim == 4:
            return None
        geometry, last = Geometry(**attributes), x.ndim - 3
        own = {"AveragePool": {"count_include_pad": count_include_pad}, "LpPool": {"p": p}}.get(name, {})

        geometry.check(x)

        def pool(y: Tensor, *indices: int | None) -> Tensor:
            result: Tensor = getattr(op, name)(y, **geometry.along(*indices), **own)
            return result

        if x.ndim == 3:
            return pool(x.unsqueeze(2), None, 0).squeeze(2)
        x = pool(x.flatten(1, -3), last - 1, last).unflatten(1, *x.shape[1:-2])
        for axis in range(2, x.ndim - 2):
            head, tail = x.shape[:axis], x.shape[axis + 1 :]
            y = pool(x.reshape(head[0], volume(head[1:]), x.shape[axis], volume(tail)), axis - 2, None)
            x = y.reshape(*head, y.shape[2], *tail)
        return x

    return in_two_dimensions


average_pool_2d, max_pool_2d, lp_pool_2d = map(_in_two_dimensions, ("AveragePool", "MaxPool", "LpPool"))


@lowering("AveragePool", cost=1)
def average_of_padded(x: Images, *, count_include_pad: bool = False, **attributes: Any) -> Tensor | None:
    """A Pad, a plain pool, and a factor for the windows that reach beyond the input."""
    geometry = Geometry(**attributes)
    check_undisputed(geometry, count_include_pad)
    if _is_plain(geometry):
        return None
    axes = geometry.axes(x)
    y = _trimmed(op.AveragePool(_extended(x, geometry, 0), **_plain(geometry)), geometry, axes)
    return _rescaled(y, axes, count_include_pad, is_mean=True)


@lowering("MaxPool", cost=1)
def maximum_of_padded(x: Images, *, storage_order: int = 0, **attributes: Any) -> Tensor | None:
    """A Pad with the least value, and a plain pool."""
    if _is_plain(geometry := Geometry(**attributes)):
        return None
    return _trimmed(
        op.MaxPool(_extended(x, geometry, _least(x)), **_plain(geometry)), geometry, geometry.axes(x)
    )


@lowering("AveragePool", cost=3)
def average_of_slices(x: Images, *, count_include_pad: bool = False, **attributes: Any) -> Tensor | None:
    """Along each axis, the sum of a strided Slice for each tap."""
    geometry = Geometry(**attributes)
    check_undisputed(geometry, count_include_pad)
    y = _by_slices(Tensor.__add__, x.to(working_type(x.dtype)), geometry, 0)
    return None if y is None else _rescaled(y, geometry.axes(x), count_include_pad, is_mean=False).to(x.dtype)


@lowering("MaxPool", cost=3)
def maximum_of_slices(x: Images, *, storage_order: int = 0, **attributes: Any) -> Tensor | None:
    """Along each axis, the maximum of a strided Slice for each tap."""
    return _by_slices(maximum, x, Geometry(**attributes), _least(x))


@lowering("MaxPool", cost=6)
def maximum_with_indices(x: Images, *, storage_order: int = 0, **attributes: Any) -> tuple[Tensor, Tensor]:
    """Tap after tap, the greater element and its position. The first of equal ones wins."""
    geometry, spatial = Geometry(**attributes), range(2, x.ndim)
    order = [0, 1, *(spatial[::-1] if storage_order else spatial)]
    positions = arange(volume(x.shape)).reshape(*(x.shape[axis] for axis in order)).permute(*order)
    best = _extended(x.to(working_type(x.dtype)), geometry, -np.inf)
    places, axes = _extended(positions, geometry, -1), geometry.axes(x)
    for sliding in reversed(axes):
        (best, places), *others = zip(sliding.slices(best), sliding.slices(places), strict=True)
        for values, origins in others:
            wins = (values > best) | (places < 0)
            best, places = where(wins, values, best), where(wins, origins, places)
    return _trimmed(best, geometry, axes).to(x.dtype), _trimmed(places, geometry, axes)


@lowering("GlobalAveragePool")
def global_average(x: Images) -> Tensor:
    """A ReduceMean."""
    return x.mean(*range(2, x.ndim), keepdim=True)


@lowering("GlobalMaxPool")
def global_maximum(x: Images) -> Tensor:
    """A ReduceMax."""
    return x.amax(*range(2, x.ndim), keepdim=True)


@lowering("GlobalLpPool")
def global_norm(x: Images, *, p: int = 2) -> Tensor:
    """The root of a ReduceSum."""
    check(p > 0, "`p` must be positive")
    wide = abs(x.to(working_type(x.dtype)))
    return ((wide**p).sum(*range(2, x.ndim), keepdim=True) ** (1 / p)).to(x.dtype)


def _is_plain(geometry: Geometry) -> bool:
    return not (any(geometry.pads) or geometry.ceil_mode or geometry.auto_pad != "NOTSET")


def _plain(geometry: Geometry) -> dict[str, Any]:
    dilations = geometry.dilations if any(n > 1 for n in geometry.dilations) else None
    return {
        "kernel_shape": geometry.kernel_shape,
        "strides": geometry.strides or None,
        "dilations": dilations,
    }


def _least(x: Tensor) -> float:
    return -np.inf if x.is_floating else int(np.iinfo(x.dtype).min)


def _extended(x: Tensor, geometry: Geometry, value: float) -> Tensor:
    """Padded so that every window fits. For a run-time length, that may leave room for one too many."""

    def enough(sliding: Sliding) -> Sliding:
        needed = (sliding.windows - 1) * sliding.stride + sliding.span - sliding.length - sliding.before
        if isinstance(needed, int):
            return sliding._replace(after=max(needed, 0))
        if geometry.ceil_mode and not geometry.auto_pad.startswith("SAME"):
            return sliding._replace(after=sliding.after + sliding.stride - 1)
        fits = sliding.length + sliding.before + sliding.after >= sliding.span
        check(fits, "the kernel must not be larger than the padded input")
        return sliding

    return padded(x, list(map(enough, geometry.axes(x))), value)


def _trimmed(y: Tensor, geometry: Geometry, axes: Sequence[Sliding]) -> Tensor:
    for sliding in axes if geometry.ceil_mode else ():
        y = y.narrow(sliding.axis, 0, sliding.windows)
    return y


def _by_slices(
    combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, geometry: Geometry, idle: float
) -> Tensor | None:
    if max(geometry.kernel_shape) > _MAX_SLICES:
        return None
    y, axes = _extended(x, geometry, idle), geometry.axes(x)
    for sliding in axes:
        y = reduce(combine, sliding.slices(y))
    return _trimmed(y, geometry, axes)


def _rescaled(y: Tensor, axes: Sequence[Sliding], count_include_pad: bool, is_mean: bool) -> Tensor:
    """The means over what counts, from the sums or the means over whole windows."""
    factors: list[Tensor | float] = []
    for sliding in axes:
        whole, end = sliding.size if is_mean else 1, (sliding.windows - 1) * sliding.stride + sliding.span
        room = sliding.before + sliding.length + (sliding.after if count_include_pad else 0)
        if (count_include_pad or surely(sliding.before == 0)) and surely(end <= room):
            factors.append(whole / sliding.size)
        else:
            factors.append(along(whole / sliding.divisors(count_include_pad).to(y.dtype), y, sliding.axis))
    factor = reduce(lambda a, b: a * b, factors)
    return y if isinstance(factor, float) and factor == 1 else y * factor
