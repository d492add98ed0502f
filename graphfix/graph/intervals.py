"""Interval arithmetic, by which the bounds on the inputs' axes flow into the sizes that follow from them."""

import math
from collections.abc import Sequence
from typing import TypeAlias

Interval: TypeAlias = tuple[float, float]
"""The least and the greatest value, each an integer or an infinity."""

EVERYTHING: Interval = -math.inf, math.inf
HUGE = 2**62
"""A bound from here on says nothing of an int64."""

_SINGLE_PRECISION = 2**-22


def widened(low: float, high: float) -> Interval:
    """Without huge numbers, which would grow with each product."""
    return -math.inf if low <= -HUGE else min(low, HUGE), math.inf if high >= HUGE else max(high, -HUGE)


def product(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return widened(min(corners), max(corners))


def of_function(function: object, operands: Sequence[Interval]) -> Interval:
    """Bounds on a symbol that this function derives from such operands."""
    lows, highs = zip(*operands, strict=True)
    match function:
        case "min":
            return min(lows), min(highs)
        case "max":
            return max(lows), max(highs)
        case "where" | "deep choice":
            return min(lows[1:]), max(highs[1:])
        case "or":
            return min(lows), max(highs)
        case "broadcast":  # It equals each operand that is not 1.
            equal = [x for x in operands if x[0] > 1] or [(min(lows), max(highs))]
            return equal[0][0], min(high for _, high in equal)
        case "slice":
            return 0, highs[0]
        case "//" if lows[1] >= 0:  # A division by 0 has failed.
            divisors = max(lows[1], 1), max(highs[1], 1)
            return min(_floor(lows[0], d) for d in divisors), max(_floor(highs[0], d) for d in divisors)
        case "//" | "Div":
            magnitude = max(abs(lows[0]), abs(highs[0]))
            return -magnitude, magnitude
        case ("scale", float(factor)) if factor > 0:  # A runtime may round the product.
            low, high = max(lows[0], 0) * factor, highs[0] * factor
            return _floor(low * (1 - _SINGLE_PRECISION), 1), _floor(high * (1 + _SINGLE_PRECISION), 1)
    return EVERYTHING


def _floor(a: float, b: float) -> float:
    return a if math.isinf(a) else int(a // b)
