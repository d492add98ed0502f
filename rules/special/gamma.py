"""The logarithm of the gamma function, its derivatives, and Hurwitz's zeta function."""

import math
from decimal import Context, Decimal, localcontext

import numpy as np

from graphfix.language import Tensor, arange, check, minimum, op, rule, stack, surely, where

from ..common.constraints import Natural, Positive
from ..common.floats import floating
from .series import Floats, bernoulli, interpolated, power_series

STIRLING_FROM = 8
"""From here on, the asymptotic series reach float64's rounding before they diverge."""


@rule("aten::lgamma.default", "aten::special_gammaln.default")
@floating
def lgamma(x: Tensor) -> Tensor:
    """A Chebyshev series with the zeros at 1 and 2 factored out, Stirling's beyond 8, and the reflection.

    Limits: the error is within 10 roundings; for a negative x, of the largest term of the reflection.
    """
    size = abs(x)
    reflected = -op.Log(abs(op.Sin(_phase(x))) / math.pi) - op.Log(size) - positive_lgamma(size)
    unbounded = (x == np.inf) | ((x < 0) & (x == op.Floor(x)))
    return where(unbounded, np.inf, where(x < 0, reflected, positive_lgamma(size)))


@rule("aten::mvlgamma.default", "aten::special_multigammaln.default")
@floating
def mvlgamma(x: Tensor, p: Positive) -> Tensor:
    """The sum of `lgamma` at p arguments, half a unit apart."""
    terms = lgamma(x.unsqueeze(0) - (arange(p).to(x.dtype) / 2).reshape(p, *[1] * x.ndim))
    return terms.sum(0) + p * (p - 1) / 4 * math.log(math.pi)


@rule("aten::digamma.default", "aten::special_digamma.default", "aten::special_psi.default")
@floating
def digamma(x: Tensor) -> Tensor:
    """The recurrence up to where the asymptotic series holds, and the reflection.

    Limits: the error is within 10 roundings of the result, or near its zeros of 1 + log(1 + |x|).
    """
    start, steps = where(x < 0, 1 - x, x), _steps(x)
    far = start + steps
    series = power_series(1 / (far * far), lambda k: k and float(bernoulli(2 * k)) / (2 * k), steps**-2)
    result = op.Log(far) - 0.5 / far - series
    for k in reversed(range(steps)):
        result -= 1 / (start + k if k else start)
    pole = where(_phase(x) == 0, np.nan, math.pi * op.Cos(_phase(x)) / op.Sin(_phase(x)))
    return where(x < 0, result - pole, result)


@rule("aten::polygamma.default", "aten::special_polygamma.default")
@floating
def polygamma(n: Natural, self: Tensor) -> Tensor:
    """`digamma`, or n! times `zeta`.

    Limits: n is at most 34, or 170 in float64. A negative whole number gives an infinity for n = 1 too, where
    PyTorch gives a large number.
    """
    fits = math.lgamma(n + 1) <= math.log(np.finfo(self.dtype).max)
    check(fits, f"`n` is {n}, but must have a factorial that fits in {self.dtype}")
    return zeta(n + 1, self) * float((-1) ** (n + 1) * math.factorial(n)) if n else digamma(self)


@rule("aten::special_zeta.default", "aten::special_zeta.other_scalar", "aten::special_zeta.self_scalar")
@floating
def zeta(s: Tensor, other: Tensor) -> Tensor:
    """The Euler-Maclaurin formula. The terms below 0 are the difference of two more such sums.

    Limits: the error is about 5 + s roundings, of the largest term where their signs differ.
    """
    q = other  # The letters are those of Hurwitz's ζ(s, q).
    if surely(q > 0):
        result = _hurwitz(s, q)
    else:
        part = q - op.Floor(q)
        starts = stack([where(q < 0, part, q), op.Ceil(q) - q, 1 + abs(q)])
        right, left, beyond = _hurwitz(s, starts.unsqueeze(*range(1, 1 + s.ndim - q.ndim)))
        result = where(q < 0, right + (-1) ** s * left - (-1) ** s * beyond, right)
        result = where((q <= 0) & (q == op.Floor(q)), np.inf, result)
    return result if surely(s > 1) else where(s == 1, np.inf, where(s < 1, np.nan, result))


def positive_lgamma(x: Tensor) -> Tensor:
    low = (x < 1).to(x.dtype)  # Γ(x) is Γ(x + 1) / x.
    quotient = interpolated(_lgamma_over_zeros, op.Log(x + low), 0, math.log(STIRLING_FROM))
    near = (x + (low - 1)) * (x + (low - 2)) * quotient - op.Log(minimum(x, 1))
    far = (x - 0.5) * (op.Log(x) - 1) + (math.log(2 * math.pi) - 1) / 2 + stirling_rest(x)
    return where(x < STIRLING_FROM, near, far)


def stirling_rest(x: Tensor) -> Tensor:
    """lgamma(x) - (x - 1/2) log x + x - log(2π) / 2, for a large x."""
    return power_series(1 / (x * x), _stirling_coefficient, STIRLING_FROM**-2) / x


def _stirling_coefficient(k: int) -> float:
    return float(bernoulli(2 * k + 2)) / ((2 * k + 1) * (2 * k + 2))


def _phase(x: Tensor) -> Tensor:
    """π times the distance from the nearest whole number, which is exact where πx is not."""
    return (x - op.Round(x)) * math.pi


def _steps(x: Tensor) -> int:
    """How many terms come before an asymptotic series."""
    return 4 if x.dtype == np.float32 else 9


def _hurwitz(s: Tensor, q: Tensor) -> Tensor:
    """For a positive q."""
    s, steps = minimum(s, float(np.finfo(s.dtype).max)), _steps(q)
    far = q + steps
    integral = far ** (1 - s)
    term = integral / far
    result = integral / (s - 1) + term / 2
    term = term * s / far
    for k in range(2, 2 * steps + 4, 2):
        result += term * float(bernoulli(k) / math.factorial(k))
        term = term * (s + (k - 1)) / far * (s + k) / far
    for k in reversed(range(steps)):
        result += (q + k) ** -s
    return result


def _lgamma_over_zeros(logs: Floats) -> Floats:
    """By the recurrence and Stirling's series, with digits to spare for the cancellation."""

    def shifted(x: Decimal) -> Decimal:
        far = x + 100
        rest = sum(Decimal(_stirling_coefficient(k)) / far ** (2 * k + 1) for k in range(6))
        rising = math.prod((x + k for k in range(1, 100)), start=x)
        return (far - Decimal("0.5")) * far.ln() - far + rest - rising.ln()

    with localcontext(Context(prec=30)):
        origin = shifted(Decimal(1))
        return np.array(
            [float((shifted(x) - origin) / (x - 1) / (x - 2)) for x in map(Decimal, np.exp(logs))]
        )
