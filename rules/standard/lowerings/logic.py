"""Comparisons, the operators of bool, and Where."""

from contextlib import suppress

import numpy as np

from graphfix.language import (
    Refusal,
    Tensor,
    arange,
    cat,
    check,
    is_constant,
    lowering,
    maximum,
    minimum,
    op,
    surely,
    tensor,
    where,
)

from ...common.dtypes import onnx_type
from ...common.floats import widened
from ...tensors.shapes import volume


@lowering("Less")
def less_by_greater(a: Tensor, b: Tensor) -> Tensor:
    """Greater, turned round."""
    return b > a


@lowering("Greater")
def greater_by_less(a: Tensor, b: Tensor) -> Tensor:
    """Less, turned round."""
    return b < a


@lowering("LessOrEqual", cost=1)
def at_most_by_at_least(a: Tensor, b: Tensor) -> Tensor:
    """GreaterOrEqual, turned round."""
    return b >= a


@lowering("GreaterOrEqual", cost=1)
def at_least_by_at_most(a: Tensor, b: Tensor) -> Tensor:
    """LessOrEqual, turned round."""
    return b <= a


@lowering("Less", cost=3)
def less_by_at_most(a: Tensor, b: Tensor) -> Tensor:
    """At most the other, and not the reverse."""
    return (a <= b) & ~(b <= a) if a.is_floating else ~(b <= a)


@lowering("Less", cost=4)
def less_by_min(a: Tensor, b: Tensor) -> Tensor:
    """It is the Min of both, and the other is not."""
    return (minimum(a, b) == a) & (minimum(a, b) != b) & (b == b) if a.is_floating else minimum(a, b) != b


@lowering("Equal")
def equal_by_order(a: Tensor, b: Tensor) -> Tensor | None:
    """Each is at most the other."""
    if a.dtype == object:
        return None
    return ~(a ^ b) if a.dtype == bool else (a <= b) & (b <= a)


@lowering("IsNaN")
def is_nan_by_equal(x: Tensor) -> Tensor:
    """It differs from itself."""
    return widened(x) != widened(x)


@lowering("IsNaN", cost=3)
def is_nan_by_order(x: Tensor) -> Tensor:
    """Neither above 0 nor below 1."""
    return ~((widened(x) > 0) | (widened(x) < 1))


@lowering("Not")
def not_by_xor(x: Tensor) -> Tensor:
    """Xor with true."""
    return x ^ True


@lowering("Not", cost=3)
def not_by_arithmetic(x: Tensor) -> Tensor:
    """1 - x."""
    return (1 - x.to(np.float32)).to(bool)


@lowering("And", cost=3)
def and_by_arithmetic(a: Tensor, b: Tensor) -> Tensor:
    """Their product."""
    return (a.to(np.float32) * b.to(np.float32)).to(bool)


@lowering("Or", cost=3)
def or_by_arithmetic(a: Tensor, b: Tensor) -> Tensor:
    """Their sum."""
    return (a.to(np.float32) + b.to(np.float32)).to(bool)


@lowering("Xor", cost=3)
def xor_by_arithmetic(a: Tensor, b: Tensor) -> Tensor:
    """Their difference."""
    return (a.to(np.float32) - b.to(np.float32)).to(bool)


@lowering("And", cost=3)
def and_by_or(a: Tensor, b: Tensor) -> Tensor:
    """By De Morgan's law."""
    return ~(~a | ~b)


@lowering("Or", cost=3)
def or_by_and(a: Tensor, b: Tensor) -> Tensor:
    """By De Morgan's law."""
    return ~(~a & ~b)


@lowering("Xor", cost=3)
def xor_by_and(a: Tensor, b: Tensor) -> Tensor:
    """Either, and not both."""
    return (a | b) & ~(a & b)


@lowering("Cast", cost=3)
def cast_by_choosing(x: Tensor, *, to: int, saturate: bool = True, round_mode: str = "up") -> Tensor | None:
    """From bool a Where, and to bool a comparison."""
    if (dtype := onnx_type(to)) == x.dtype:
        return x
    if object in (dtype, x.dtype) or bool not in (dtype, x.dtype):
        return None
    return x != 0 if dtype.kind == "b" else where(x, tensor(1, dtype), tensor(0, dtype))


@lowering("Where", cost=3)
def where_by_products(condition: Tensor, a: Tensor, b: Tensor) -> Tensor | None:
    """Of integers or finite constants, the sum of each times 1 or 0."""
    if a.dtype == object or (a.is_floating and not (_is_plain(a) and _is_plain(b))):
        return None
    taken = condition.to(widened(a).dtype)
    return (widened(a) * taken + widened(b) * (1 - taken)).to(a.dtype)


@lowering("Where", cost=5)
def where_by_gather(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """A Gather from the elements of both."""
    first, second = (arange(volume(x.shape)).reshape(*x.shape) for x in (a, b))
    second = second + volume(a.shape)
    return cat([a.reshape(-1), b.reshape(-1)]).take(second + (first - second) * condition, 0)


@lowering("Where", cost=8)
def where_by_powers(condition: Tensor, a: Tensor, b: Tensor) -> Tensor | None:
    """Of floats, the product of each to the power of 1 or 0. Even NaN to the power of 0 is 1."""
    if not a.is_floating:
        return None
    taken = condition.to(widened(a).dtype)
    return (widened(a) ** taken * widened(b) ** (1 - taken)).to(a.dtype)


@lowering("Where", cost=10)
def where_by_bounds(condition: Tensor, a: Tensor, b: Tensor) -> Tensor | None:
    """Of floats, the sum of each held within infinity or 0. The side that is not taken must not be NaN."""
    if not a.is_floating or any(surely(op.IsNaN(side)) for side in (a, b) if is_constant(side)):
        return None
    x, y, taken = widened(a), widened(b), condition.to(widened(a).dtype)
    check(~((op.IsNaN(x) & ~condition) | (op.IsNaN(y) & condition)), "the side not taken must not be NaN")
    bound = taken / (1 - taken)
    return (minimum(maximum(x, -bound), bound) + minimum(maximum(y, -1 / bound), 1 / bound)).to(a.dtype)


def _is_plain(x: Tensor) -> bool:
    """Whether it is a constant that a product with 0 clears, and that a sum with 0 keeps."""
    with suppress(Refusal):
        array = x.numpy().astype(np.float64)
        return bool(np.isfinite(array).all() and not np.signbit(array[array == 0]).any())
    return False
