"""Whole quotients, remainders and common divisors."""

from collections.abc import Callable

import numpy as np

from graphfix.language import Tensor, integers, loop, op, promote, rule, surely, tensor, where

from ..common.floats import Real, is_finer_scalar, is_half, widened
from .rounding import trunc

_EUCLID_STEPS = 93
"""The 93rd Fibonacci number is beyond int64."""


@rule("aten::floor_divide.default", "aten::floor_divide.Scalar", "aten::floordiv")
def floor_divide(x: Real, other: Real) -> Tensor:
    """The quotient of what the remainder leaves."""

    def quotient(a: Tensor, b: Tensor) -> Tensor:
        if (
            not a.is_floating and surely(b >= 0) and (surely(a >= 0) or _is_of_sizes(a))
        ):  # So a size stays a formula.
            return a // b
        rest = _fmod(a, b)
        whole = op.Div(a - rest, b) - _opposes(rest, b)
        if not a.is_floating:
            return whole
        return where(b == 0, a / b, op.Floor(whole) + (whole - op.Floor(whole) > 0.5))

    return _divided(quotient, x, other)


def truncated_divide(a: Real, b: Real) -> Tensor:
    return _divided(lambda a, b: trunc(op.Div(a, b)), a, b)


@rule("aten::fmod.Tensor", "aten::fmod.Scalar")
def fmod(x: Real, other: Real) -> Tensor:
    """The remainder that has the dividend's sign."""
    return _widely(_fmod, x, other)


@rule("aten::remainder.Tensor", "aten::remainder.Scalar", "aten::remainder.Scalar_Tensor")
def remainder(x: Real, other: Real) -> Tensor:
    """The remainder that has the divisor's sign."""
    return _widely(lambda a, b: a % b, x, other)


@rule("aten::gcd.default")
def gcd(x: Real, other: Real) -> Tensor:
    """Euclid's algorithm, in a Loop that runs until every element is done."""

    def step(_: object, pair: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        a, b = pair
        return where(b == 0, a, b), a % where(b == 0, 1, b)

    def euclid(a: Tensor, b: Tensor) -> Tensor:
        pair = abs(a) + b * 0, abs(b) + a * 0
        return loop(_EUCLID_STEPS, step, pair, until=lambda pair: (pair[1] != 0).sum() == 0)[0]

    return _widely(euclid, x, other)


@rule("aten::lcm.default")
def lcm(x: Real, other: Real) -> Tensor:
    """The product over the greatest common divisor."""
    divisor = widened(gcd(x, other))
    return _widely(lambda a, b: abs(op.Div(a, where(divisor == 0, 1, divisor)) * b), x, other)


def _is_of_sizes(x: Tensor) -> bool:
    """A sum or a difference of sizes, which is far from where a subtraction wraps round."""
    (size,) = integers(x) if x.dtype == np.int64 and not x.ndim else [0]
    return not isinstance(size, int) and all(symbol.natural for symbol in size.symbols())


def _widely(function: Callable[[Tensor, Tensor], Tensor], a: Real, b: Real) -> Tensor:
    a, b = promote(a, b)
    return function(widened(a), widened(b)).to(a.dtype)


def _divided(quotient: Callable[[Tensor, Tensor], Tensor], a: Real, b: Real) -> Tensor:
    if is_half(a) and is_finer_scalar(b, a):
        return quotient(widened(a), tensor(b, np.float32)).to(a.dtype)
    return _widely(quotient, a, b)


def _fmod(a: Tensor, b: Tensor) -> Tensor:
    """onnxruntime's takes integers through float64."""
    return op.Mod(a, b, fmod=1) if a.is_floating else a - op.Div(a, b) * b


def _opposes(rest: Tensor, divisor: Tensor) -> Tensor:
    return (rest != 0) & ((rest < 0) ^ (divisor < 0))
