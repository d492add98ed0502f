"""Running sums, products and extremes."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from graphfix.language import (
    Complex,
    Dim,
    Tensor,
    cat,
    check,
    linear,
    loop,
    maximum,
    minimum,
    op,
    rule,
    surely,
    where,
)

from ..common.dtypes import float_limits
from ..common.floats import widened
from ..common.positions import coordinate
from ..elementwise.casts import as_type
from ..elementwise.complex import AnyTensor
from ..elementwise.logarithms import logaddexp
from ..tensors.indexing import slice_

Items: TypeAlias = tuple[Tensor, ...]


def scan(combine: Callable[[Items, Items], Items], items: Items, axis: int) -> Items:
    """Each element combined with all before it, in log2(length) passes that double their reach.

    `combine(earlier, later)` must be associative. An element is spread over the tensors in `items`.
    """
    length = items[0].shape[axis]

    def step(_: Dim, state: tuple[Dim, Items]) -> tuple[Dim, Items]:
        reach, old = state
        earlier, later = (tuple(x.narrow(axis, start, length - reach) for x in old) for start in (0, reach))
        pairs = zip(old, combine(earlier, later), strict=True)
        return 2 * reach, tuple(cat([x.narrow(axis, 0, reach), y], axis).reshape(*x.shape) for x, y in pairs)

    start: tuple[Dim, Items] = 1, items
    return loop(63, step, start, until=lambda state: state[0] >= length, unroll=63)[1]


def running(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, axis: int) -> Tensor:
    """`scan` of one tensor."""
    return scan(lambda a, b: (combine(*a, *b),), (widened(x),), x.axis(axis))[0].to(x.dtype)


@rule("CumSum")
def standard_cumsum(x: AnyTensor, axis: int, *, exclusive: bool = False, reverse: bool = False) -> AnyTensor:
    """One scan."""
    if isinstance(x, Complex):
        return x.map(lambda half: op.CumSum(half, np.int64(axis), exclusive=exclusive, reverse=reverse))
    return _standard(partial(running, Tensor.__add__), 0, x, axis, exclusive, reverse)


@rule("CumProd")
def standard_cumprod(x: Tensor, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """One scan."""
    return _standard(_products, 1, x, axis, exclusive, reverse)


@rule("aten::cumsum.default")
def cumsum(x: AnyTensor, dim: int, dtype: int | None = None) -> AnyTensor:
    """One CumSum."""
    totals: AnyTensor = _cumsum(accumulated(x, dtype), dim)
    return totals


@rule("aten::cumprod.default")
def cumprod(x: AnyTensor, dim: int, dtype: int | None = None) -> AnyTensor:
    """One CumProd, or a scan.

    Limits: below opset 26, the model fails if the product of a stretch of floats overflows or vanishes where
    those from the start do not.
    """
    x = accumulated(x, dtype)
    if not x.ndim:
        return x
    if isinstance(x, Tensor):
        return op.CumProd(widened(x), x.axis(dim)).to(x.dtype)

    def multiply(a: Items, b: Items) -> Items:
        product = Complex(*a) * Complex(*b)
        return product.real, product.imag

    products = Complex(*scan(multiply, (x.real, x.imag), x.axis(dim)))
    _check_products(products, x, dim)
    return products


@rule("aten::cummax.default")
def cummax(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """A scan for the values, and one for the last place that set them."""
    return _running_extreme(maximum, x, dim)


@rule("aten::cummin.default")
def cummin(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """A scan for the values, and one for the last place that set them."""
    return _running_extreme(minimum, x, dim)


@rule("aten::logcumsumexp.default", "aten::_logcumsumexp.default")
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    """A scan by `logaddexp`."""
    return running(logaddexp, x, dim) if x.ndim else x


def accumulated(x: AnyTensor, dtype: int | None) -> AnyTensor:
    """In the type that a sum or product is asked for. By default, integers are taken as int64."""
    is_integer = isinstance(x, Tensor) and not x.is_floating
    return x.to(np.int64) if dtype is None and is_integer else as_type(x, dtype)


@linear("x")
def _cumsum(x: Tensor, axis: int) -> Tensor:
    return op.CumSum(widened(x), x.axis(axis)).to(x.dtype) if x.ndim else x


def _products(x: Tensor, axis: int) -> Tensor:
    products = running(Tensor.__mul__, x, axis)
    if x.is_floating:
        _check_products(products, x, axis)
    return products


def _check_products(products: AnyTensor, x: AnyTensor, axis: int) -> None:
    """A scan multiplies stretches from the middle too. Where one left the type's range, the products jump."""
    if surely(x.shape[axis] < 3):
        return
    stepped = slice_(products, axis, None, -1, 1) * slice_(x, axis, 1, None, 1)
    gap, size = abs(slice_(products, axis, 1, None, 1) - stepped), abs(stepped)
    least = math.sqrt(float_limits(size.dtype).tiny)
    close = gap < maximum(size, least) / 64
    check(close | ~(size < np.inf), "the product of every stretch along the axis must fit the type")


def _standard(
    accumulate: Callable[[Tensor, int], Tensor],
    unit: int,
    x: Tensor,
    axis: int,
    exclusive: bool,
    reverse: bool,
) -> Tensor:
    y = widened(x.flip(axis) if reverse else x)
    y = accumulate(y.pad(axis, 1, 0, unit).narrow(axis, 0, x.shape[axis]) if exclusive else y, axis)
    return (y.flip(axis) if reverse else y).to(x.dtype)


def _running_extreme(
    choose: Callable[[Tensor, Tensor], Tensor], x: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    wide = widened(x if x.ndim else x[None])
    values = running(choose, wide, dim)
    sets = (wide == values) | (wide != wide) if x.is_floating else wide == values
    indices = running(maximum, where(sets, coordinate(wide, dim), 0), dim)
    return values.to(x.dtype).reshape(*x.shape), indices.reshape(*x.shape)
