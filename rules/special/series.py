"""Polynomials that equal a function to a type's rounding."""

import itertools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from typing import TypeAlias

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import NDArray

from graphfix.language import Tensor, tensor

from ..common.floats import clip

Floats: TypeAlias = NDArray[np.float64]

_NODES = 96


def rounding(x: Tensor) -> float:
    """The relative size of a term that no longer changes a sum."""
    return float(np.finfo(x.dtype).eps) / 4


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """By Horner's rule. The constant comes first."""
    result = tensor(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


def power_series(x: Tensor, coefficient: Callable[[int], float], reach: float) -> Tensor:
    """The sum of coefficient(k) · x ** k, with the terms that matter while |x| is at most `reach`."""
    count = next(k for k in itertools.count(2) if abs(coefficient(k)) * reach**k < rounding(x))
    return polynomial(x, [coefficient(k) for k in range(count)])


def interpolated(function: Callable[[Floats], Floats], x: Tensor, low: float, high: float) -> Tensor:
    """The Chebyshev series of a function that is smooth and of one magnitude from `low` to `high`.

    `function` is a slow but plain definition in NumPy. Outside the interval, the result is that at its end.
    """
    unit = clip(x * (2 / (high - low)) - (high + low) / (high - low), -1, 1)
    return polynomial(unit, _monomials(function, low, high, rounding(x)))


@cache
def _monomials(
    function: Callable[[Floats], Floats], low: float, high: float, tolerance: float
) -> list[float]:
    odd = 2 * np.arange(_NODES) + 1
    values = function(low + (high - low) * np.cos(odd * np.pi / (4 * _NODES)) ** 2)
    phases = np.arange(_NODES)[:, None] * odd % (4 * _NODES)  # Whole turns would cost digits.
    series = np.cos(phases * np.pi / (2 * _NODES)) @ (values - values.mean()) * (2 / _NODES)
    series[0] = values.mean()
    small = abs(series) < max(tolerance, 2e-16) * abs(series[0])
    count = np.flatnonzero(small[:-1] & small[1:])[0]
    return list(map(float, chebyshev.cheb2poly(series[:count])))


@cache
def bernoulli(n: int) -> Fraction:
    earlier = sum((math.comb(n + 1, k) * bernoulli(k) for k in range(n)), Fraction())
    return -earlier / (n + 1) if n else Fraction(1)
