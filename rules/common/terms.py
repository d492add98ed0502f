"""Reading constant factors and terms out of the graph."""

import math

from graphfix.language import Tensor, is_alone, is_constant, sizes, step_of

_MAX_FACTORS = 4


def number(x: Tensor) -> float | None:
    """The value of a constant with one element."""
    is_lone = is_constant(x) and all(size == 1 for size in sizes(x)) and x.dtype != object
    return float(x.numpy().item()) if is_lone else None


def choice_of_numbers(x: Tensor) -> list[Tensor] | None:
    """The two sides of the Where that computes `x`, if each is one number."""
    kind, operands, *_ = step_of(x)
    return operands[1:] if kind == "Where" and None not in map(number, operands[1:]) else None


def unscaled(x: Tensor) -> tuple[Tensor, float]:
    """`x` as a tensor times a positive number, as far as nothing else reads the products."""
    total = 1.0
    for _ in range(_MAX_FACTORS):
        if (split := _factor(x)) is None or not is_alone(x):
            break
        x, total = split[0], total * split[1]
    return x, total


def _factor(x: Tensor) -> tuple[Tensor, float] | None:
    operator, operands, *_ = step_of(x)
    for a, b in {"Mul": [operands, operands[::-1]], "Div": [operands]}.get(operator, []):
        if (k := number(b)) is not None and 0 < k < math.inf and b.ndim <= a.ndim:
            return a, k if operator == "Mul" else 1 / k
    return None
