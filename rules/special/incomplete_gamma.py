"""The regularised incomplete gamma functions.

The usual series and continued fraction take about √a steps. A quadrature takes the same few for any a.
"""

import math

import numpy as np
from numpy.polynomial.legendre import leggauss

from graphfix.language import Dim, Tensor, loop, minimum, op, rule, tensor, where, widest_float

from ..common.floats import exp_less_one, floating, log_one_plus
from .gamma import STIRLING_FROM, positive_lgamma, stirling_rest
from .series import rounding

_SERIES_UP_TO = 2


@rule("aten::igamma.default", "aten::special_gammainc.default")
@floating
def igamma(a: Tensor, other: Tensor) -> Tensor:
    """A power series up to `other` = 2, and beyond it Gauss's quadrature of the smaller tail.

    Limits: it computes in float64 if the target does, with a relative error of about 500 epsilons, or 5 √a if
    that is more.
    """
    tail, upper = _tail(a, other)
    return where(upper, 1 - tail, tail)


@rule("aten::igammac.default", "aten::special_gammaincc.default")
@floating
def igammac(a: Tensor, other: Tensor) -> Tensor:
    """The complement of `igamma`, by the same method.

    Limits: as for `igamma`, but up to `other` = 2 the error is about 1e-15 however small the result.
    """
    tail, upper = _tail(a, other)
    return where(upper, tail, 1 - tail)


def _tail(a: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The share of the density on one side of x, and whether that is the upper side."""
    depth = -math.log(rounding(x))
    dtype = np.promote_types(x.dtype, widest_float())
    a, x = a.to(dtype), x.to(dtype)
    upper = ((x > a) & ((x > _SERIES_UP_TO) | (a == 0))) | (x == np.inf)
    ratio = where(x > _SERIES_UP_TO, _quadrature(a, x, upper, depth), _series(a, x, depth))
    empty = (a == 0) | (x == 0) | (a == np.inf) | (x == np.inf)
    undefined = (a < 0) | (x < 0) | ((a == 0) & ~(x > 0)) | ((a == np.inf) & (x == np.inf))
    return where(undefined, np.nan, where(empty, 0, ratio * op.Exp(_log_density(a, x)))), upper


def _log_density(a: Tensor, x: Tensor) -> Tensor:
    """log(x ** a · exp(-x) / Γ(a)). For a large a, the parts that would cancel are taken out first."""
    excess = (x - a) / a
    growth = where(excess < -0.5, op.Log(x / a), log_one_plus(excess))
    large = a * (growth - excess) + op.Log(a / (2 * math.pi)) / 2 - stirling_rest(a)
    return where(a < STIRLING_FROM, a * op.Log(x) - x - positive_lgamma(a), large)


def _series(a: Tensor, x: Tensor, depth: float) -> Tensor:
    """The sum of x ** k / (a (a + 1) ... (a + k))."""
    count = next(k for k in range(4, 99) if math.lgamma(k + 1) - k * math.log(_SERIES_UP_TO) > depth)
    total = x / (a + count)
    for k in reversed(range(1, count)):
        total = (1 + total) * x / (a + k)
    return (1 + total) / a


def _quadrature(a: Tensor, x: Tensor, upper: Tensor, depth: float) -> Tensor:
    """The integral of exp(au - x expm1(u)) from 0 to either side, until it has fallen to exp(-depth)."""
    width = minimum(depth / abs(a - x), op.Sqrt(2 * depth / x) + where(upper, 0, depth / x))
    span = where(upper, width, -width)
    nodes, weights = leggauss(math.ceil(1.25 * depth))

    def add(index: Dim, total: Tensor) -> Tensor:
        u = span * tensor((nodes + 1) / 2, x.dtype)[index]
        return total + op.Exp((a - x) * u - x * (exp_less_one(u) - u)) * tensor(weights / 2, x.dtype)[index]

    return loop(len(nodes), add, span * 0) * width
