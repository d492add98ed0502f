"""The largest and the least element, and where they are."""

from collections.abc import Callable

import numpy as np

from graphfix.language import Tensor, op, rule, where

from ..common.floats import widened
from .reductions import check_not_empty


@rule("aten::max.default", "aten::max.dim")
def max_(x: Tensor, dim: int | None = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """One ReduceMax, and one ArgMax.

    Limits: a NaN is left to the runtime, unlike in `amax` and `argmax`.
    """
    return _value(Tensor.amax, x, dim, keepdim), _place(op.ArgMax, x, dim, keepdim)


@rule("aten::min.default", "aten::min.dim")
def min_(x: Tensor, dim: int | None = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """One ReduceMin, and one ArgMin.

    Limits: a NaN is left to the runtime, unlike in `amin` and `argmin`.
    """
    return _value(Tensor.amin, x, dim, keepdim), _place(op.ArgMin, x, dim, keepdim)


@rule("aten::argmax.default")
def argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """An ArgMax, or the place of the first NaN."""
    return _unless_nan(_place(op.ArgMax, x, dim, keepdim), x, dim, keepdim)


@rule("aten::argmin.default")
def argmin(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """An ArgMin, or the place of the first NaN."""
    return _unless_nan(_place(op.ArgMin, x, dim, keepdim), x, dim, keepdim)


def _value(reduce: Callable[..., Tensor], x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    axes = [] if dim is None else [dim]
    check_not_empty(x, axes)
    return reduce(_comparable(x), *axes, keepdim=keepdim).to(x.dtype) if x.ndim else x


def _place(find: Callable[..., Tensor], x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    if dim is not None and x.ndim:
        return find(_comparable(x), axis=x.axis(dim), keepdims=int(keepdim))
    return find(_comparable(x).reshape(-1), axis=0, keepdims=0).unsqueeze(*range(x.ndim * keepdim))


def _unless_nan(place: Tensor, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    if not x.is_floating or not x.ndim:
        return place
    nans = op.IsNaN(x).to(np.float32)
    has_nan = nans.amax(*[] if dim is None else [dim], keepdim=keepdim) > 0
    return where(has_nan, _place(op.ArgMax, nans, dim, keepdim), place)


def _comparable(x: Tensor) -> Tensor:
    return x if x.is_floating else widened(x)
