"""Medians, quantiles and modes: one sort, and a Gather at the wanted rank."""

from collections.abc import Callable
from typing import Annotated, Literal, TypeAlias

import numpy as np

from graphfix.language import Tensor, cat, check, full, maximum, op, rule, tensor, where

from ..common.checks import check_no_nan
from ..common.constraints import PositiveDim, rank
from ..common.floats import widened
from ..common.positions import coordinate
from ..tensors.shapes import with_rank
from .prefixes import running
from .sorting import in_order, topk

_Interpolation: TypeAlias = Literal["linear", "lower", "higher", "midpoint", "nearest"]
_Fractions: TypeAlias = Annotated[Tensor, rank(0, 1)]
_Rank: TypeAlias = Callable[[Tensor], Tensor]
"""From rows that are sorted along the last axis, the place to take in each, with an axis of 1."""


@rule("aten::kthvalue.default")
def kthvalue(x: Tensor, k: PositiveDim, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    """The last of the k smallest."""
    return tuple(_restored(y[..., -1:], x, dim, keepdim) for y in topk(_rows(x, dim), k, largest=False))


@rule("aten::median.default", "aten::median.dim")
def median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> tuple[Tensor, ...]:
    """The lower middle of the sorted values, or the first NaN."""

    def place(rows: Tensor) -> Tensor:
        length, count = rows.shape[-1], _count_numbers(rows)
        return where(count < length, count, maximum(length - 1, 0) // 2)

    return _ranked(place, x, dim, keepdim)


@rule("aten::nanmedian.default", "aten::nanmedian.dim")
def nanmedian(x: Tensor, dim: int | None = None, keepdim: bool = False) -> tuple[Tensor, ...]:
    """The lower middle of the sorted values that are not NaN."""
    return _ranked(lambda rows: op.Div(maximum(_count_numbers(rows) - 1, 0), 2), x, dim, keepdim)


@rule("aten::mode.default")
def mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    """The end of the first longest run among the sorted values.

    Limits: it fails on NaN, for which PyTorch's result is arbitrary.
    """
    check_no_nan(x, "mode")

    def place(rows: Tensor) -> Tensor:
        rows, places = widened(rows), coordinate(rows, -1).to(np.int32)
        before = cat([rows[..., :1], rows[..., :-1]], -1).reshape(*rows.shape)
        starts = running(maximum, where(rows == before, 0, places), 0, -1)
        return op.ArgMax(places - starts, axis=rows.ndim - 1)

    return _ranked(place, x, dim, keepdim)


@rule("aten::quantile.default", "aten::quantile.scalar")
def quantile(
    x: Tensor,
    q: _Fractions,
    dim: int | None = None,
    keepdim: bool = False,
    interpolation: _Interpolation = "linear",
) -> Tensor:
    """Between the two sorted values nearest to each rank, or NaN if there is any."""
    return _quantiles(x, q, dim, keepdim, interpolation, skips_nan=False)


@rule("aten::nanquantile.default", "aten::nanquantile.scalar")
def nanquantile(
    x: Tensor,
    q: _Fractions,
    dim: int | None = None,
    keepdim: bool = False,
    interpolation: _Interpolation = "linear",
) -> Tensor:
    """`quantile` of the values that are not NaN."""
    return _quantiles(x, q, dim, keepdim, interpolation, skips_nan=True)


def _ranked(place_in: _Rank, x: Tensor, dim: int | None, keepdim: bool) -> tuple[Tensor, ...]:
    """The value of that rank along the axis and its index, or without an axis just that among all."""
    values, indices = in_order(_rows(x, dim), -1)
    place = place_in(values)
    if dim is None:  # PyTorch's median of nothing is NaN, cast to the type.
        wraps = x.dtype in (np.int32, np.int64)
        nothing = np.nan if x.is_floating else np.iinfo(x.dtype).min if wraps else 0
        return (cat([values, full([1], nothing, x.dtype)]).take(place[0], 0),)
    return tuple(_restored(op.GatherElements(y, place, axis=-1), x, dim, keepdim) for y in (values, indices))


def _quantiles(x: Tensor, q: Tensor, dim: int | None, keepdim: bool, mode: str, skips_nan: bool) -> Tensor:
    check((q >= 0) & (q <= 1), "each quantile must be from 0 to 1")
    rows, _ = in_order(_rows(x, dim), -1)
    length, count = rows.shape[-1], _count_numbers(rows)
    ranks = with_rank(q, 1).to(x.dtype) * maximum(count - 1, 0)
    ranks = ranks if skips_nan else where(count < length, length - 1, ranks)

    def at(whole: Tensor) -> Tensor:
        return op.GatherElements(rows, whole.to(np.int64), axis=-1)

    if mode in ("linear", "midpoint"):
        below, above = at(op.Floor(ranks)), at(op.Ceil(ranks))
        share, gap = ranks - op.Floor(ranks) if mode == "linear" else tensor(0.5), above - below
        result = where(share < 0.5, below + share * gap, above - (1 - share) * gap)
    else:
        result = at({"lower": op.Floor, "higher": op.Ceil, "nearest": op.Round}[mode](ranks))
    if keepdim and x.ndim:
        result = result.unsqueeze(*(range(x.ndim) if dim is None else [x.axis(dim)]))
    return result.moveaxis(-1, 0) if q.ndim else result.squeeze(-1)


def _rows(x: Tensor, dim: int | None) -> Tensor:
    """With this axis last, or with all as one."""
    return x.moveaxis(dim, -1) if dim is not None and x.ndim else x.reshape(-1)


def _restored(picked: Tensor, x: Tensor, dim: int, keepdim: bool) -> Tensor:
    """One element of each of the `_rows`, in the shape of a reduction of `x`."""
    return picked.moveaxis(-1, dim) if keepdim and x.ndim else picked.squeeze(-1)


def _count_numbers(rows: Tensor) -> Tensor:
    if rows.is_floating:
        return (~op.IsNaN(rows)).sum(-1, keepdim=True)
    return full([*rows.shape[:-1], 1], rows.shape[-1])
