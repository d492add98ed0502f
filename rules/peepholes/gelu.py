"""The formulas of Gelu become that operator."""

import math

import numpy as np
from numpy.polynomial import polynomial
from numpy.typing import NDArray

from graphfix.language import (
    Tensor,
    alone,
    either,
    has_operator,
    is_alone,
    is_native,
    is_same,
    op,
    pattern,
    step_of,
)

from ..common.terms import number

_CURVES = {
    "Erf": ("none", np.array([0, math.sqrt(0.5)])),
    "Tanh": ("tanh", np.array([0, 1, 0, 0.044715]) * math.sqrt(2 / math.pi)),
}
"""For each function, the approximation and the polynomial that it is applied to."""
_MAX_DEPTH = 6


def _half(x: Tensor) -> Tensor:
    return either(x * 0.5, op.Div(x, 2))


def _gelu(x: Tensor, u: Tensor, kind: Tensor, how: Tensor) -> Tensor:
    curve = alone(either(op.Erf(u), op.Tanh(u), operator=kind))
    step = alone(either(curve + 1, op.Sub(1, curve), operator=how))  # TensorFlow has erfc(-x).
    gate = alone(either(_half(step), either(alone(_half(curve)) + 0.5, operator=how)))
    return either(_half(alone(x * step)), alone(_half(x)) * step, x * gate)


@pattern(_gelu)
def gelu_by_formula(x: Tensor, u: Tensor, kind: str, how: str) -> Tensor | None:
    """Half of x times one plus Erf, or Tanh of a cubic, is Gelu if the constants are its own."""
    if not has_operator("Gelu") or x.dtype not in (np.float32, np.float16):
        return None
    approximate, wanted = _CURVES[kind]
    found = _polynomial(u, x, _MAX_DEPTH)
    if found is None or len(found) != len(wanted):
        return None
    # Each coefficient is a product of constants that were rounded to the type.
    if not np.allclose(-found if how == "Sub" else found, wanted, rtol=2 * np.finfo(x.dtype).eps, atol=0):
        return None

    def build() -> Tensor:
        return op.Gelu(x, approximate=approximate)

    return build() if is_native(build) else None


def _polynomial(y: Tensor, x: Tensor, depth: int) -> NDArray[np.floating] | None:
    """The coefficients of `y` in `x`, from the constant up."""
    if is_same(y, x):
        return np.array([0.0, 1.0])
    if (value := number(y)) is not None:
        return np.array([value]) if y.ndim <= x.ndim and math.isfinite(value) else None
    operator, operands, *_ = step_of(y)
    if not depth or operator not in ("Add", "Mul", "Div", "Pow", "Neg") or not is_alone(y):
        return None
    match operator, [_polynomial(operand, x, depth - 1) for operand in operands]:
        case "Neg", [np.ndarray() as a]:
            return -a
        case "Add", [np.ndarray() as a, np.ndarray() as b]:
            return polynomial.polyadd(a, b)
        case "Mul", [np.ndarray() as a, np.ndarray() as b]:
            return polynomial.polymul(a, b)
        case "Div", [np.ndarray() as a, np.ndarray() as b] if len(b) == 1 and b[0]:
            return a / b
        case "Pow", [np.ndarray() as a, np.ndarray() as b] if b.tolist() in ([2], [3]):
            return polynomial.polypow(a, int(b[0]))
    return None
