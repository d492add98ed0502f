"""Differences, gradients and integrals of sampled functions."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypeAlias, cast

import numpy as np

from graphfix.language import Tensor, cat, check, full, linear, op, rule

from ..common.constraints import Natural, min_rank
from ..common.floats import widened
from ..common.positions import along
from ..tensors.indexing import slice_
from ..tensors.shapes import with_rank
from .reductions import sum_

_Step: TypeAlias = Tensor | int | float
_Places: TypeAlias = Annotated[Tensor, min_rank(1)]


@rule("aten::diff.default")
@linear("x", "prepend", "append")
def diff(
    x: Tensor, n: Natural = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Each element less the one before it, n times over."""
    x = cat([part for part in (prepend, x, append) if part is not None], dim) if n else x
    for _ in range(n):
        before, after = _neighbours(x, dim)
        x = after ^ before if x.dtype == bool else (widened(after) - widened(before)).to(x.dtype)
    return x


@rule("aten::trapezoid.dx", "aten::trapz.dx")
@linear("y")
def trapezoid(y: Tensor, dx: _Step = 1, dim: int = -1) -> Tensor:
    """The sum less half of each end. As in PyTorch, an infinite end gives NaN.

    Limits: integers always give floats. PyTorch keeps their type if the axis is empty.
    """
    ends = slice_(y, dim, None, 1, 1) + slice_(y, dim, -1, None, 1)
    return cast(Tensor, sum_(y, [dim]) - sum_(ends, [dim]) / 2) * dx


@rule("aten::trapezoid.x", "aten::trapz.x")
@linear("y")
def trapezoid_at(y: Tensor, x: _Places, dim: int = -1) -> Tensor:
    """The sum of the trapezoids' areas."""
    return _areas(y, _widths(y, x, dim), dim).sum(y.axis(dim) - y.ndim)


@rule("aten::cumulative_trapezoid.dx")
@linear("y")
def cumulative_trapezoid(y: Tensor, dx: _Step = 1, dim: int = -1) -> Tensor:
    """The running sum of the trapezoids' areas."""
    areas = _areas(y, dx, dim)
    return op.CumSum(widened(areas), y.axis(dim) - y.ndim).to(areas.dtype)


@rule("aten::cumulative_trapezoid.x")
@linear("y")
def cumulative_trapezoid_at(y: Tensor, x: _Places, dim: int = -1) -> Tensor:
    """`cumulative_trapezoid` with the distances between the places."""
    totals: Tensor = cumulative_trapezoid(y, _widths(y, x, dim), dim)
    return totals


@rule("aten::gradient.scalarrayint", "aten::gradient.scalarrayarray")
@rule("aten::gradient.tensorarrayint", "aten::gradient.tensorarray")
@linear("x")
def gradient(
    x: Tensor, spacing: Sequence[_Step], dim: Sequence[int] | None = None, edge_order: Literal[1, 2] = 1
) -> list[Tensor]:
    """Central differences inside, and one-sided ones of the first or second order at the ends."""
    axes = dim or range(x.ndim)
    check(len(spacing) == len(axes), "`spacing` must have one item for each axis")
    x = x if x.is_floating else x.to(np.int64)
    return [_derivative(x, axis, step, edge_order == 2) for axis, step in zip(axes, spacing, strict=True)]


@rule("aten::gradient.array", "aten::gradient.scalarint", "aten::gradient.scalararray")
@linear("x")
def uniform_gradient(
    x: Tensor, spacing: _Step = 1, dim: Sequence[int] | None = None, edge_order: Literal[1, 2] = 1
) -> list[Tensor]:
    """`gradient` with one spacing for all axes."""
    slopes: list[Tensor] = gradient(x, [spacing] * len(dim or range(x.ndim)), dim, edge_order)
    return slopes


def _neighbours(x: Tensor, dim: int, distance: int = 1) -> tuple[Tensor, Tensor]:
    return slice_(x, dim, None, -distance, 1), slice_(x, dim, distance, None, 1)


def _widths(y: Tensor, x: Tensor, dim: int) -> Tensor:
    """The distances between the places of the samples."""
    if x.ndim == 1:
        check(x.shape[0] == y.shape[y.axis(dim)], "`x` must have one place for each sample")
        x = along(x, y, dim)
    widths: Tensor = diff(with_rank(x, y.ndim), 1, y.axis(dim))
    return widths


def _areas(y: Tensor, widths: _Step, dim: int) -> Tensor:
    left, right = _neighbours(y, dim)
    left = left.to(np.int64) if y.dtype == bool else left
    return (left + right) * widths / 2


def _derivative(x: Tensor, dim: int, spacing: _Step, second_order: bool) -> Tensor:
    """`spacing` is the distance between the samples, or their places."""
    check(x.shape[x.axis(dim)] > 1 + second_order, "a gradient needs more samples than `edge_order`")
    if isinstance(spacing, Tensor) and spacing.ndim:
        check(spacing.shape[0] == x.shape[dim], "each sample must have one place")
        steps = diff(with_rank(along(spacing, x, dim), x.ndim), 1, dim)
        slopes = diff(x, 1, dim) / steps
        (behind, ahead), (left, right) = _neighbours(slopes, dim), _neighbours(steps, dim)
        inside = (behind * right + ahead * left) / (left + right)
    else:
        steps = with_rank(full([2], 1), x.ndim).moveaxis(-1, dim)
        before, after = _neighbours(x, dim, 2)
        slopes, inside = diff(x, 1, dim) / spacing, (after - before) / 2 / spacing

    def at_end(outer: int, inner: int) -> Tensor:
        slope: Tensor = slopes.narrow(dim, outer, 1)
        step: Tensor = steps.narrow(dim, outer, 1)
        if not second_order:
            return slope
        bend: Tensor = (slope - slopes.narrow(dim, inner, 1)) / (step + steps.narrow(dim, inner, 1))
        return slope + bend * step

    return cat([at_end(0, 1), inside, at_end(-1, -2)], dim).reshape(*x.shape)
