"""Bessel functions of orders 0 and 1, and Airy's function.

Near 0 they are power series. Far from it they are an exponential or a wave, times a smooth envelope.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from graphfix.language import Tensor, op, rule, where

from ..common.floats import floating, times_exp, unit_sign
from ..elementwise.logarithms import xlogy
from .series import Floats, interpolated, power_series, rounding

_DECAY_FROM, _WAVE_FROM, _AIRY_FROM = 1.5, 3, 2
"""Beyond these, the power series would cancel."""


def _orders(
    function: Callable[[Tensor, int], Tensor], *names: str
) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    """The rules for the orders 0 and 1. Each name has a place for the order."""

    def of_order(order: int) -> Callable[..., Tensor]:
        def bessel(x: Tensor) -> Tensor:
            return function(x, order)

        bessel.__doc__ = function.__doc__
        return rule(*(f"aten::{name.format(order)}.default" for name in names))(floating(bessel))

    return of_order(0), of_order(1)


def _i(x: Tensor, order: int) -> Tensor:
    """The power series, and far from 0 the asymptotic one.

    Limits: the error is within 10 roundings.
    """
    near, far, is_near = _growth(abs(x), order)
    return _with_parity(where(is_near, near, times_exp(far, abs(x))), x, order)


def _scaled_i(x: Tensor, order: int) -> Tensor:
    """The power series, and far from 0 the asymptotic one.

    Limits: the error is within 10 roundings.
    """
    near, far, is_near = _growth(abs(x), order)
    return _with_parity(where(is_near, near * op.Exp(-abs(x)), far), x, order)


def _k(x: Tensor, order: int) -> Tensor:
    """The power series, and far from 0 a Chebyshev series of the envelope.

    Limits: the error is within 20 roundings.
    """
    near, far = _decay(x, order)
    return where(x < _DECAY_FROM, near, far * op.Exp(-x))


def _scaled_k(x: Tensor, order: int) -> Tensor:
    """The power series, and far from 0 a Chebyshev series of the envelope.

    Limits: the error is within 20 roundings.
    """
    near, far = _decay(x, order)
    return where(x < _DECAY_FROM, near * op.Exp(x), far)


def _j(x: Tensor, order: int) -> Tensor:
    """The power series, and far from 0 a wave with Chebyshev series for its envelope.

    Limits: the error is within 20 roundings of the result, or near its zeros of the wave's height.
    """
    size = abs(x)
    far = _wave(size, order, _WAVE_FROM)[order] * op.Sqrt(2 / math.pi / size)
    return _with_parity(where(size < _WAVE_FROM, _ascending(size, order, -1, _WAVE_FROM), far), x, order)


def _y(x: Tensor, order: int) -> Tensor:
    """The power series, and far from 0 a wave with Chebyshev series for its envelope.

    Limits: the error is within 20 roundings of the result, or near its zeros of the wave's height.
    """
    near = _logarithmic(x, order, -1, _WAVE_FROM)
    cosine, sine = _wave(x, order, _WAVE_FROM)
    far = (-cosine if order else sine) * op.Sqrt(2 / math.pi / x)
    return where(x < _WAVE_FROM, (near - 1 / abs(x) if order else near) * (2 / math.pi), far)


i0, i1 = _orders(_i, "special_i{}", "special_modified_bessel_i{}")
rule("aten::i0.default")(i0)  # Only this order has a name outside `torch.special`.
i0e, i1e = _orders(_scaled_i, "special_i{}e")
k0, k1 = _orders(_k, "special_modified_bessel_k{}")
k0e, k1e = _orders(_scaled_k, "special_scaled_modified_bessel_k{}")
j0, j1 = _orders(_j, "special_bessel_j{}")
y0, y1 = _orders(_y, "special_bessel_y{}")


@rule("aten::special_spherical_bessel_j0.default")
@floating
def spherical_j0(x: Tensor) -> Tensor:
    """sin(x) / x, and its limits."""
    return where(x == 0, 1, where(abs(x) == np.inf, 0, op.Sin(x) / x))


@rule("aten::special_airy_ai.default")
@floating
def airy_ai(x: Tensor) -> Tensor:
    """Two power series, and far from 0 the Bessel functions of order 1/3.

    Limits: the error grows with |x| ** 1.5 roundings, as PyTorch's does, and below 0 is relative to the
    wave's height.
    """

    def series(shift: float) -> Tensor:
        return power_series(
            x * x * x / 9, lambda k: 3**-shift / math.factorial(k) / math.gamma(k + shift), _AIRY_FROM**3 / 9
        )

    root = op.Sqrt(abs(x))
    phase, edge = 2 / 3 * abs(x) * root, 2 / 3 * _AIRY_FROM**1.5
    decay = interpolated(_envelope(1 / 3, 1, "real"), 1 / phase, 0, 1 / edge) * op.Exp(-phase) / 2
    far = where(x > 0, decay, _wave(phase, 1 / 3, edge)[0]) / op.Sqrt(math.pi * root)
    return where(abs(x) < _AIRY_FROM, series(2 / 3) - x * series(4 / 3), where(x == np.inf, np.nan, far))


def _with_parity(value: Tensor, x: Tensor, order: int) -> Tensor:
    return value * unit_sign(x) if order else value


def _ascending(
    x: Tensor, order: int, sign: int, reach: float, weight: Callable[[int], float] = lambda k: 1
) -> Tensor:
    """The power series of I (sign 1) or J (sign -1), in a variable that keeps its coefficients in range."""

    def coefficient(k: int) -> float:
        return weight(k) * (sign * reach**2 / 4) ** k / math.factorial(k) / math.factorial(k + order)

    series = power_series(x * x / reach**2, coefficient, 1)
    return series * x / 2 if order else series


def _logarithmic(x: Tensor, order: int, sign: int, reach: float) -> Tensor:
    """The part that the power series of K (sign 1) and Y (sign -1) share."""

    def weight(k: int) -> float:
        harmonic = sum(1 / n for count in (k, k + order) for n in range(1, count + 1)) / 2
        return harmonic - np.euler_gamma + math.log(2)

    return xlogy(_ascending(x, order, sign, reach), x) - _ascending(x, order, sign, reach, weight)


def _growth(x: Tensor, order: int) -> tuple[Tensor, Tensor, Tensor]:
    """I for a small x, I / exp(x) for a large one, and whether it is small."""
    edge = math.ceil(-math.log(rounding(x)) / 2)  # The least term of the asymptotic series is exp(-2x).

    def coefficient(k: int) -> float:
        return math.prod(((2 * n - 1) ** 2 - 4 * order**2) / (8 * n) for n in range(1, k + 1))

    far = power_series(1 / x, coefficient, 1 / edge) / math.sqrt(2 * math.pi) / op.Sqrt(x)
    return _ascending(x, order, 1, edge), far, x < edge


def _decay(x: Tensor, order: int) -> tuple[Tensor, Tensor]:
    """K for a small x, and K · exp(x) for a large one."""
    near = _logarithmic(x, order, 1, _DECAY_FROM)
    far = interpolated(_envelope(order, 1, "real"), 1 / x, 0, 1 / _DECAY_FROM) * op.Sqrt(math.pi / 2 / x)
    return near + 1 / abs(x) if order else -near, far


def _wave(x: Tensor, order: float, edge: float) -> tuple[Tensor, Tensor]:
    """The halves of exp(i(x - π/4)) times the envelope. That has the shift, which would round a large x."""
    p, q = (interpolated(_envelope(order, 1j, half), 1 / x, 0, 1 / edge) for half in ("real", "imag"))
    cosine, sine = op.Cos(x), op.Sin(x)
    return p * cosine - q * sine, p * sine + q * cosine


@cache
def _envelope(order: float, direction: complex, half: str) -> Callable[[Floats], Floats]:
    """Hankel's integral for K(z) √(2z/π) exp(z), at 1/z = direction · r and turned by -π/4 if that is i."""

    def integral(r: Floats) -> Floats:
        t = np.exp(np.arange(-640, 40) / 8)  # The trapezoid rule in log t converges exponentially.
        weights = np.exp(-t) * t ** (order + 0.5)
        values: NDArray[np.complex128] = (1 + direction * r[:, None] * t / 2) ** (order - 0.5) * weights
        result: Floats = getattr(values.sum(1) / weights.sum() / np.sqrt(direction), half)
        return result

    return integral
