"""Running sums, products and extremes."""

import math
from collections.abc import Callable

import numpy as np

from graphfix.language import Complex, Tensor, check, linear, maximum, minimum, op, rule, tensor, where

from ..common.dtypes import float_limits
from ..common.floats import widened
from ..common.positions import coordinate
from ..elementwise.casts import as_type
from ..elementwise.complex import AnyTensor
from ..elementwise.logarithms import logaddexp
from .prefixes import Items, running, scan


@rule("CumSum")
def standard_cumsum(x: AnyTensor, axis: int, *, exclusive: bool = False, reverse: bool = False) -> AnyTensor:
    """One scan."""
    if isinstance(x, Complex):
        return x.map(lambda half: op.CumSum(half, np.int64(axis), exclusive=exclusive, reverse=reverse))
    return _standard(lambda y, axis: running(Tensor.__add__, y, 0, axis), 0, x, axis, exclusive, reverse)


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

    def compare(stepped: Items, jumped: Items) -> None:
        _check_products(Complex(*stepped), Complex(*jumped))

    return Complex(*scan(multiply, (x.real, x.imag), [1, 0], x.axis(dim), compare))


@rule("aten::cummax.default")
def cummax(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """A scan for the values, and one for the last place that set them."""
    return _with_places(running_max(x, dim), x, dim)


@rule("aten::cummin.default")
def cummin(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """A scan for the values, and one for the last place that set them."""
    return _with_places(running_min(x, dim), x, dim)


@rule("aten::logcumsumexp.default", "aten::_logcumsumexp.default")
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    """A scan by `logaddexp`."""
    return running(logaddexp, x, -np.inf, dim) if x.ndim else x


def running_max(x: Tensor, dim: int) -> Tensor:
    least = -np.inf if x.is_floating else np.iinfo(widened(x).dtype).min
    return running(maximum, x, least, dim) if x.ndim else x


def running_min(x: Tensor, dim: int) -> Tensor:
    if not x.is_floating:  # The greatest integer overflows in a runtime whose Pad goes through floats.
        return (-1 - running_max(-1 - widened(x), dim)).to(x.dtype)
    return running(minimum, x, np.inf, dim) if x.ndim else x


def accumulated(x: AnyTensor, dtype: int | None) -> AnyTensor:
    """In the type that a sum or product is asked for. By default, integers are taken as int64."""
    is_integer = isinstance(x, Tensor) and not x.is_floating
    return x.to(np.int64) if dtype is None and is_integer else as_type(x, dtype)


@linear("x")
def _cumsum(x: Tensor, axis: int) -> Tensor:
    return op.CumSum(widened(x), x.axis(axis)).to(x.dtype) if x.ndim else x


def _products(x: Tensor, axis: int) -> Tensor:
    compare = (lambda stepped, jumped: _check_products(*stepped, *jumped)) if x.is_floating else None
    return scan(lambda a, b: (a[0] * b[0],), (x,), [1], x.axis(axis), compare)[0]


def _check_products(stepped: AnyTensor, jumped: AnyTensor) -> None:
    """A scan multiplies stretches from the middle too. Where one left the type's range, the two differ."""
    gap, size = abs(jumped - stepped), abs(stepped)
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


def _with_places(extremes: Tensor, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    if not x.ndim:
        return x, tensor(0)
    wide = widened(x)
    sets = (wide == widened(extremes)) | op.IsNaN(wide) if x.is_floating else wide == widened(extremes)
    return extremes, running(maximum, where(sets, coordinate(wide, dim), 0), 0, dim)
