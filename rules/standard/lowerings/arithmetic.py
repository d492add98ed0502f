"""The arithmetic operators by one another."""

from contextlib import suppress
from functools import reduce

import numpy as np

from graphfix.language import (
    Refusal,
    Tensor,
    check,
    greatest,
    lowering,
    maximum,
    minimum,
    op,
    stack,
    surely,
    where,
)

from ...common.dtypes import float_limits
from ...common.floats import clip, is_finite, widened

_QUOTIENT_BITS = 32
_ESTIMATE_BITS = 19
"""How many bits of a quotient a division in float32 surely finds."""


@lowering("Add")
def add_by_sub(a: Tensor, b: Tensor) -> Tensor:
    """a - (-b)."""
    return a - _negated(b)


@lowering("Add")
def add_by_sum(a: Tensor, b: Tensor) -> Tensor | None:
    """Of floats, a Sum."""
    return op.Sum(a, b) if a.is_floating else None


@lowering("Add", cost=6)
def add_by_reducing(a: Tensor, b: Tensor) -> Tensor | None:
    """Of floats, the ReduceSum of both, stacked."""
    return stack(_alike(a, b)).sum(0) if a.is_floating else None


@lowering("Sub")
def sub_by_add(a: Tensor, b: Tensor) -> Tensor:
    """a + (-b)."""
    return a + _negated(b)


@lowering("Neg")
def neg_by_mul(x: Tensor) -> Tensor:
    """x * -1."""
    return x * -1


@lowering("Neg")
def neg_by_sub(x: Tensor) -> Tensor:
    """0 - x."""
    return (-0.0 if x.is_floating else 0) - x


@lowering("Mul", cost=3)
def mul_by_div(a: Tensor, b: Tensor) -> Tensor | None:
    """By a float constant, a division by its reciprocal."""
    for x, factor in (a, b), (b, a):
        if _has_plain_reciprocal(factor):
            return x / (1 / factor)
    return None


@lowering("Mul", cost=6)
def mul_by_matmul(a: Tensor, b: Tensor) -> Tensor:
    """A MatMul of 1-by-1 matrices."""
    return (widened(a)[..., None, None] @ widened(b)[..., None, None]).squeeze(-2, -1).to(a.dtype)


@lowering("Div")
def div_by_reciprocal(a: Tensor, b: Tensor) -> Tensor | None:
    """Of floats, a product with the reciprocal. A divisor whose reciprocal would overflow is scaled up."""
    if not b.is_floating:
        return None
    if _has_plain_reciprocal(b):
        return a * op.Reciprocal(b)
    x, y = widened(a), widened(b)
    limits = float_limits(y.dtype)
    scale = (abs(y) < float(limits.tiny)).to(y.dtype) * (2 / float(limits.eps) - 1) + 1
    return (x * op.Reciprocal(y * scale) * scale).to(a.dtype)


@lowering("Div", cost=4)
def div_by_estimates(a: Tensor, b: Tensor) -> Tensor | None:
    """Of integers, exactly: each round takes off a quotient from float32 that cannot be too large."""
    if a.is_floating or a.dtype == np.uint64:
        return None
    dtype = np.int64 if a.dtype == np.uint32 else widened(a).dtype
    rest, divisor = a.to(dtype), b.to(dtype)
    check(divisor != 0, "an integer must not be divided by 0")
    share, parts = (1 - 2.0**-21) / divisor.to(np.float32), []
    most = greatest(a) if dtype == np.int64 and not a.ndim and surely(a >= 0) else None
    for _ in range(0, most.bit_length() if most else 8 * a.dtype.itemsize, _ESTIMATE_BITS):
        parts.append((rest.to(np.float32) * share).to(dtype))
        rest = rest - parts[-1] * divisor
    # The difference is right even for the least integer, whose magnitude wraps round.
    last = (abs(rest) - abs(divisor) > -1).to(dtype) * (1 - 2 * ((rest < 0) ^ (divisor < 0)).to(dtype))
    return sum(parts, last).to(a.dtype)


@lowering("Reciprocal")
def reciprocal_by_pow(x: Tensor) -> Tensor:
    """x ** -1."""
    return x**-1


@lowering("Mod")
def mod_by_div(a: Tensor, b: Tensor, *, fmod: bool = False) -> Tensor | None:
    """Of integers, what Div leaves."""
    if a.is_floating:
        return None
    x, y = widened(a), widened(b)
    rest = x - op.Div(x, y) * y
    if fmod or a.dtype.kind == "u" or (not x.ndim and surely(x >= 0) and surely(y > 0)):
        return rest.to(a.dtype)
    is_opposed = rest < 0 if surely(y > 0) else (rest != 0) & ((rest < 0) ^ (y < 0))
    return (rest + y * is_opposed).to(a.dtype)


@lowering("Mod", cost=4)
def mod_by_long_division(a: Tensor, b: Tensor, *, fmod: bool = False) -> Tensor | None:
    """Of floats, exactly: by long division in binary. The quotient must be below 2**32."""
    if not a.is_floating or not fmod:
        return None
    x, size = widened(a), abs(widened(b))
    rest = abs(x)
    if _is_power_of_two(size):
        rest = rest - op.Floor(rest / size) * size
    else:
        is_defined = is_finite(x) & (size > 0)
        check(~is_defined | (rest * 2.0**-_QUOTIENT_BITS < size), "the quotient must be below 2**32")
        for bit in reversed(range(_QUOTIENT_BITS)):
            rest = where(rest < size * 2.0**bit, rest, rest - size * 2.0**bit)
        rest = where(is_defined, rest, np.nan)
    return (rest * op.Sign(x)).to(a.dtype)


@lowering("Abs")
def abs_by_max(x: Tensor) -> Tensor:
    """The greater of x and -x."""
    return x if x.dtype.kind == "u" else maximum(x, -x)


@lowering("Abs")
def abs_by_relu(x: Tensor) -> Tensor | None:
    """Of floats, the Relu of x plus that of -x."""
    return op.Relu(x) + op.Relu(-x) if x.is_floating else None


@lowering("Abs", cost=3)
def abs_by_sign(x: Tensor) -> Tensor:
    """x times -1 where it is negative."""
    return x * (1 - 2 * (x < 0).to(x.dtype))


@lowering("Sign")
def sign_by_comparing(x: Tensor) -> Tensor:
    """The difference of two comparisons. NaN stays."""
    wide = widened(x)
    sign = (wide > 0).to(wide.dtype) - (wide < 0).to(wide.dtype)
    return (sign + clip(wide, -1, 1) * 0 if x.is_floating else sign).to(x.dtype)


@lowering("Max", cost=3)
def max_by_min(*operands: Tensor) -> Tensor | None:
    """Of floats, the Min of the negated operands."""
    return -reduce(minimum, (-x for x in operands)) if operands[0].is_floating else None


@lowering("Min", cost=3)
def min_by_max(*operands: Tensor) -> Tensor | None:
    """Of floats, the Max of the negated operands."""
    return -reduce(maximum, (-x for x in operands)) if operands[0].is_floating else None


@lowering("Max")
def max_by_clip(*operands: Tensor) -> Tensor | None:
    """With one constant number, a Clip."""
    pair = _with_number(operands)
    return op.Clip(*pair, np.inf if pair[0].is_floating else None) if pair else None


@lowering("Min")
def min_by_clip(*operands: Tensor) -> Tensor | None:
    """With one constant number, a Clip."""
    pair = _with_number(operands)
    return op.Clip(pair[0], -np.inf if pair[0].is_floating else None, pair[1]) if pair else None


@lowering("Max")
def max_by_relu(*operands: Tensor) -> Tensor | None:
    """Of floats and 0, a Relu."""
    pair = _with_number(operands)
    return op.Relu(pair[0]) if pair and pair[0].is_floating and float(pair[1]) == 0 else None


@lowering("Max", cost=4)
def max_by_where(*operands: Tensor) -> Tensor:
    """A Where that takes the greater, or NaN."""
    return reduce(lambda a, b: where((a < b) | op.IsNaN(b) if b.is_floating else a < b, b, a), operands)


@lowering("Min", cost=4)
def min_by_where(*operands: Tensor) -> Tensor:
    """A Where that takes the lesser, or NaN."""
    return reduce(lambda a, b: where((b < a) | op.IsNaN(b) if b.is_floating else b < a, b, a), operands)


@lowering("Mean")
def mean_by_add(*operands: Tensor) -> Tensor:
    """Their sum over their number."""
    return sum(operands[1:], operands[0]) / len(operands)


@lowering("Ceil")
def ceil_by_floor(x: Tensor) -> Tensor:
    """-Floor(-x)."""
    return -op.Floor(-x)


@lowering("Floor")
def floor_by_ceil(x: Tensor) -> Tensor:
    """-Ceil(-x)."""
    return -op.Ceil(-x)


@lowering("Floor", cost=3)
def floor_by_round(x: Tensor) -> Tensor:
    """Round, less 1 where that went up."""
    return op.Round(x) - (op.Round(x) > x).to(x.dtype)


@lowering("Floor", cost=4)
def floor_by_cast(x: Tensor) -> Tensor:
    """A Cast to integers, less 1 where that went up. Floats beyond their range are whole already."""
    wide = widened(x)
    is_small = abs(wide) < 1 / float(float_limits(wide.dtype).eps)
    whole = where(is_small, wide, 0).to(f"int{8 * wide.dtype.itemsize}").to(wide.dtype)
    return where(is_small & (whole != wide), whole - (whole > wide).to(wide.dtype), wide).to(x.dtype)


def _negated(x: Tensor) -> Tensor:
    """Neg takes no unsigned type."""
    return x * np.array(np.iinfo(x.dtype).max, x.dtype) if x.dtype.kind == "u" else -x


def _alike(a: Tensor, b: Tensor) -> list[Tensor]:
    wide = a.expand(*b.shape)
    return [wide, b.expand(*wide.shape)]


def _has_plain_reciprocal(x: Tensor) -> bool:
    """Whether it is a float constant with no element near an end of the type's range."""
    if not x.is_floating:
        return False
    tiny = float(float_limits(x.dtype).tiny)
    with suppress(Refusal):
        size = abs(x.numpy().astype(np.float64))
        return bool(((size >= tiny) & (size <= 1 / tiny)).all())
    return False


def _is_power_of_two(x: Tensor) -> bool:
    """Whether it is a constant 1, 2, 4 or the like, by which a division is exact."""
    with suppress(Refusal):
        fractions, exponents = np.frexp(x.numpy())
        return bool(((fractions == 0.5) & (exponents > 0)).all())
    return False


def _with_number(operands: tuple[Tensor, ...]) -> tuple[Tensor, Tensor] | None:
    """Two operands, of which the second is a constant scalar, and not NaN."""
    for x, number in (operands, operands[::-1]) if len(operands) == 2 else ():
        with suppress(Refusal):
            if not number.ndim and not np.isnan(float(number)):
                return x, number
    return None
