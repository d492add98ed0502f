"""Differences, gradients and integrals of sampled functions."""

from collections.abc import Sequence

import numpy as np

from graphfix.language import Refusal, Tensor, cat, check, full, linear, op, rule

from ..common.floats import widened
from ..common.positions import along
from ..tensors.indexing import slice_
from ..tensors.shapes import with_rank


@rule("aten::diff")
@linear("x", "prepend", "append")
def diff(
    x: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Each element less the one before it, n times over."""
    x = cat([part for part in (prepend, x, append) if part is not None], dim) if n else x
    for _ in range(n):
        before, after = _neighbours(x, dim)
        x = after ^ before if x.dtype == bool else (widened(after) - widened(before)).to(x.dtype)
    return x


@rule("aten::trapezoid", "aten::trapz")
@linear("y")
def trapezoid(y: Tensor, spacing: Tensor | int | float = 1, dim: int = -1) -> Tensor:
    """The sum of the trapezoids' areas."""
    return _areas(y, spacing, dim).sum(y.axis(dim) - y.ndim)


@rule("aten::cumulative_trapezoid")
@linear("y")
def cumulative_trapezoid(y: Tensor, spacing: Tensor | int | float = 1, dim: int = -1) -> Tensor:
    """The running sum of the trapezoids' areas."""
    areas = _areas(y, spacing, dim)
    return op.CumSum(widened(areas), y.axis(dim) - y.ndim).to(areas.dtype)


@rule("aten::gradient")
@linear("x")
def gradient(x: Tensor, spacing: Sequence[Tensor] | None, *options: Sequence[int] | None) -> list[Tensor]:
    """Central differences inside, and one-sided ones of the first or second order at the ends."""
    *given, order = options
    if not given:  # One overload has no spacing, and the axes in its place.
        spacing, given = None, [list(map(int, spacing or []))]
    axes = given[0] or range(x.ndim)
    steps: list[Tensor | int] = [*spacing] if spacing else [1]
    if order not in ([1], [2]) or len(steps) not in (1, len(axes)):
        raise Refusal("`edge_order` must be 1 or 2, and `spacing` one number or one item for each axis")
    x = x if x.is_floating else x.to(np.int64)
    pairs = zip(axes, steps * (len(axes) // len(steps)), strict=True)
    return [_derivative(x, axis, step, order == [2]) for axis, step in pairs]


def _neighbours(x: Tensor, dim: int, distance: int = 1) -> tuple[Tensor, Tensor]:
    return slice_(x, dim, None, -distance, 1), slice_(x, dim, distance, None, 1)


def _areas(y: Tensor, spacing: Tensor | float, dim: int) -> Tensor:
    """`spacing` is the distance between the samples, or their places."""
    if isinstance(spacing, Tensor) and spacing.ndim:
        places = along(spacing, y, dim) if spacing.ndim == 1 else spacing
        if spacing.ndim == 1:
            check(spacing.shape[0] == y.shape[dim], "each sample must have one place")
        spacing = diff(with_rank(places, y.ndim), 1, y.axis(dim))
    left, right = _neighbours(y, dim)
    left = left if y.is_floating else left.to(np.int64)
    return (left + right) * spacing / 2


def _derivative(x: Tensor, dim: int, spacing: Tensor | int, second_order: bool) -> Tensor:
    check(x.shape[dim] > 1 + second_order, "a gradient needs more samples than `edge_order`")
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
