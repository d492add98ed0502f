"""The error function, the normal distribution, and their inverses."""

import math

import numpy as np

from graphfix.language import Tensor, minimum, op, rule, where

from ..common.floats import floating, log_one_plus, reflected, unit_sign
from .series import Floats, interpolated, power_series

_MIDDLE = 4
"""The argument of `erfcx` that is mapped to the middle of the unit interval."""
_TAIL = 6
"""The depth, -log(1 - erf²), at which the inverse changes its series."""
_ROOT_HALF = math.sqrt(0.5)


@rule("aten::erf.default", "aten::special_erf.default")
@floating
def erf(x: Tensor) -> Tensor:
    """Erf, or in float64 Taylor's series near 0 and `erfc` beyond."""
    if x.dtype == np.float32:
        return op.Erf(x)
    near = power_series(-x * x, lambda k: 2 / math.sqrt(math.pi) / math.factorial(k) / (2 * k + 1), 1)
    return where(abs(x) < 1, abs(x) * near, 1 - _upper_tail(abs(x))) * unit_sign(x)


@rule("aten::erfc.default", "aten::special_erfc.default")
@floating
def erfc(x: Tensor) -> Tensor:
    """`erfcx` times exp(-x**2), reflected below 0.

    Limits: the error is within 10 roundings.
    """
    return reflected(_upper_tail(abs(x)), x < 0, 2)


@rule("aten::special_erfcx.default")
@floating
def erfcx(x: Tensor) -> Tensor:
    """One Chebyshev series for all positive arguments, reflected below 0.

    Limits: the error is within 10 roundings.
    """
    return where(x < 0, 2 * _exp_of_square(abs(x), 1) - _scaled_tail(abs(x)), _scaled_tail(abs(x)))


@rule("aten::special_ndtr.default")
@floating
def ndtr(x: Tensor) -> Tensor:
    """Half of `erfc`, which keeps the small results that PyTorch's 1 + erf rounds away.

    Limits: the error is within 10 roundings.
    """
    return reflected(_normal_tail(abs(x)), x > 0, 1)


@rule("aten::special_log_ndtr.default")
@floating
def log_ndtr(x: Tensor) -> Tensor:
    """The logarithm of `erfcx` below 0, and `log1p` of the tail above.

    Limits: the error is within 10 roundings.
    """
    left = op.Log(_scaled_tail(abs(x) * _ROOT_HALF) / 2) - x * (x / 2)
    return where(x < 0, left, log_one_plus(-_normal_tail(abs(x))))


@rule("aten::erfinv.default", "aten::special_erfinv.default")
@floating
def erfinv(x: Tensor) -> Tensor:
    """Two Chebyshev series in log(1 - x**2).

    Limits: the error is within 10 roundings.
    """
    return x * _stretch((1 - x) * (1 + x), float(np.finfo(x.dtype).epsneg))


@rule("aten::special_ndtri.default")
@floating
def ndtri(p: Tensor) -> Tensor:
    """`erfinv` of 2p - 1, without rounding a small p away.

    Limits: the error is within 10 roundings.
    """
    return (2 * p - 1) * math.sqrt(2) * _stretch(4 * p * (1 - p), float(np.finfo(p.dtype).smallest_subnormal))


def _upper_tail(x: Tensor) -> Tensor:
    return _scaled_tail(x) * _exp_of_square(x, -1)


def _normal_tail(x: Tensor) -> Tensor:
    return _scaled_tail(x * _ROOT_HALF) / 2 * _exp_of_square(x, -0.5)


def _scaled_tail(x: Tensor) -> Tensor:
    return interpolated(_flattened_erfcx, _MIDDLE / (x + _MIDDLE), 0, 1) / (x + 0.5)


def _exp_of_square(x: Tensor, factor: float) -> Tensor:
    """exp(factor · x²). Exp would magnify the square's rounding, so an exact part is split off."""
    x = minimum(x, 40)
    head = op.Floor(x * 64) / 64
    return op.Exp(head * head * factor) * op.Exp((x - head) * (x + head) * factor)


def _stretch(gap: Tensor, least: float) -> Tensor:
    """erfinv(x) / x, from the gap 1 - x², which is 0 or at least `least`."""
    depth = -op.Log(gap)
    tail = interpolated(_tail_stretch, 1 / op.Sqrt(depth), (-math.log(least)) ** -0.5, _TAIL**-0.5)
    return where(depth < _TAIL, interpolated(_central_stretch, depth, 0, _TAIL), tail * op.Sqrt(depth))


# The definitions from which the series are computed.

_erf = np.vectorize(math.erf)


def _erfcx(x: Floats) -> Floats:
    """By Laplace's continued fraction, where that converges quickly."""
    fraction, near = x, np.minimum(x, 1.5)
    for k in range(200, 0, -1):
        fraction = x + k / 2 / fraction
    return np.where(
        x < 1.5, np.vectorize(math.erfc)(near) * np.exp(near**2), 1 / math.sqrt(math.pi) / fraction
    )


def _flattened_erfcx(share: Floats) -> Floats:
    x = _MIDDLE * (1 - share) / share
    return _erfcx(x) * (x + 0.5)


def _central_stretch(depth: Floats) -> Floats:
    """By a fixed point, which is near since the depth is within 30% of the inverse's square."""
    z = np.sqrt(depth)
    for _ in range(30):
        near = -np.log1p(-(_erf(np.minimum(z, 1)) ** 2))
        z = z * np.sqrt(depth / np.where(z < 1, near, z * z - np.log(_erfcx(z) * (1 + _erf(z)))))
    stretch: Floats = z / np.sqrt(-np.expm1(-depth))
    return stretch


def _tail_stretch(inverse_root: Floats) -> Floats:
    return _central_stretch(inverse_root**-2) * inverse_root
