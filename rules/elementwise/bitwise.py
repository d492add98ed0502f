"""Operators on the bits of integers, and the standard ones out of arithmetic for opsets that lack them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Literal

import numpy as np

from graphfix.language import Refusal, Tensor, check, op, promote, rule, surely

from ..common.floats import Real, widened
from .bits import common_bytes, floor_divided, power_of_two, upper_bits

_MOST_RUNS = 4
"""A mask with more runs of ones than this is cheaper by table."""


@rule("aten::bitwise_and.Tensor", "aten::bitwise_and.Scalar", "aten::bitwise_and.Scalar_Tensor")
@rule("aten::__and__.Tensor", "aten::__and__.Scalar", "aten::__iand__.Tensor", "aten::__iand__.Scalar")
def bitwise_and(x: Real, other: Real) -> Tensor:
    """And, or BitwiseAnd."""
    a, b = _integers(x, other)
    return a & b if a.dtype == bool else op.BitwiseAnd(a, b)


@rule("aten::bitwise_or.Tensor", "aten::bitwise_or.Scalar", "aten::bitwise_or.Scalar_Tensor")
@rule("aten::__or__.Tensor", "aten::__or__.Scalar", "aten::__ior__.Tensor", "aten::__ior__.Scalar")
def bitwise_or(x: Real, other: Real) -> Tensor:
    """Or, or BitwiseOr."""
    a, b = _integers(x, other)
    return a | b if a.dtype == bool else op.BitwiseOr(a, b)


@rule("aten::bitwise_xor.Tensor", "aten::bitwise_xor.Scalar", "aten::bitwise_xor.Scalar_Tensor")
@rule("aten::__xor__.Tensor", "aten::__xor__.Scalar", "aten::__ixor__.Tensor", "aten::__ixor__.Scalar")
def bitwise_xor(x: Real, other: Real) -> Tensor:
    """Xor, or BitwiseXor."""
    a, b = _integers(x, other)
    return a ^ b if a.dtype == bool else op.BitwiseXor(a, b)


@rule("aten::bitwise_not.default")
def bitwise_not(x: Tensor) -> Tensor:
    """Not, or BitwiseNot."""
    return ~x if x.dtype == bool else op.BitwiseNot(x)


@rule(
    "aten::bitwise_left_shift.Tensor",
    "aten::bitwise_left_shift.Tensor_Scalar",
    "aten::bitwise_left_shift.Scalar_Tensor",
)
@rule("aten::__lshift__.Tensor", "aten::__lshift__.Scalar")
@rule("aten::__ilshift__.Tensor", "aten::__ilshift__.Scalar")
def left_shift(x: Real, other: Real) -> Tensor:
    """A product with a power of two, which wraps round."""
    x, count = _integers(x, other)
    wide = widened(x)
    return (wide * power_of_two(_places(count), wide)).to(x.dtype)


@rule(
    "aten::bitwise_right_shift.Tensor",
    "aten::bitwise_right_shift.Tensor_Scalar",
    "aten::bitwise_right_shift.Scalar_Tensor",
)
@rule("aten::__rshift__.Tensor", "aten::__rshift__.Scalar")
@rule("aten::__irshift__.Tensor", "aten::__irshift__.Scalar")
def right_shift(x: Real, other: Real) -> Tensor:
    """A division by a power of two, rounded down."""
    x, count = _integers(x, other)
    wide, places = widened(x), _places(count)
    is_all = (places == 8 * wide.dtype.itemsize).to(places.dtype)  # That power would be 0.
    quotient = floor_divided(wide, power_of_two(places - is_all, wide))
    return (quotient * (1 - is_all).to(wide.dtype) if wide.dtype.kind == "u" else quotient).to(x.dtype)


@rule("BitShift")
def standard_shift(x: Tensor, count: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    """A product with a power of two, or a division."""
    return left_shift(x, count) if direction == "LEFT" else right_shift(x, count)


@rule("BitwiseAnd")
def standard_and(a: Tensor, b: Tensor) -> Tensor:
    """Shifts for a constant mask, and else a table of pairs of bytes."""
    return _from_common_bits(a, b, lambda a, b, both: both)


@rule("BitwiseOr")
def standard_or(a: Tensor, b: Tensor) -> Tensor:
    """One operand, plus the bits that only the other has."""
    return _from_common_bits(a, b, lambda a, b, both: a + (b - both))


@rule("BitwiseXor")
def standard_xor(a: Tensor, b: Tensor) -> Tensor:
    """The sum of the bits that only one operand has."""
    return _from_common_bits(a, b, lambda a, b, both: (a - both) + (b - both))


@rule("BitwiseNot")
def standard_not(x: Tensor) -> Tensor:
    """-1 - x, in two's complement."""
    return (-1 - widened(*_integers(x))).to(x.dtype)


def _integers(*operands: Real) -> list[Tensor]:
    promoted = promote(*operands)
    check(promoted[0].dtype.kind in "biu", f"it takes integers or bool, not {promoted[0].dtype}")
    return promoted


def _places(count: Tensor) -> Tensor:
    """A count that is negative or too large shifts every bit out."""
    bits, count = 8 * count.dtype.itemsize, widened(count)
    count = count.to(np.int64) if count.dtype.kind == "u" else count
    return (count - bits) * ((count > -1) & (count < bits)).to(count.dtype) + bits


def _from_common_bits(a: Tensor, b: Tensor, combine: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Tensor:
    a, b = _integers(a, b)
    x, y = widened(a), widened(b)
    return combine(x, y, _common_bits(x, y, a.dtype.itemsize)).to(a.dtype)


def _common_bits(a: Tensor, b: Tensor, length: int) -> Tensor:
    """a & b, of which the lowest `length` bytes matter."""
    for x, mask in (a, b), (b, a):
        if surely(mask < 0) and surely(mask >= 0):  # It is empty, and so is the result.
            return x * mask
        if surely(mask < 0):
            return x - _common_bits(x, -1 - mask, length)
        if surely(mask >= 0) and (largest := _largest(mask)) is not None:
            length = min(length, (largest.bit_length() + 7) // 8 or 1)
            edges = [n for n in range(65) if (largest ^ largest << 1) >> n & 1]
            if not mask.ndim and 0 < len(edges) <= 2 * _MOST_RUNS:
                runs = [_run(x, *run) for run in zip(edges[::2], edges[1::2], strict=True)]
                return sum(runs[1:], runs[0])
    return common_bytes(a, b, length)


def _largest(mask: Tensor) -> int | None:
    """None for a size, of which only the sign is known."""
    with suppress(Refusal):
        return int(mask.numpy().max(initial=0))
    return None


def _run(x: Tensor, start: int, stop: int) -> Tensor:
    """With the bits outside this range cleared."""
    upper = upper_bits(x, start)
    return upper - upper_bits(x, stop) if stop < 8 * x.dtype.itemsize else upper
