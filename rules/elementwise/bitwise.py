"""Operators on the bits of integers, and the standard ones out of arithmetic for opsets that lack them."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from graphfix.language import Refusal, Tensor, op, promote, rule, surely, tensor, where

from ..common.floats import Real, widened

_MOST_RUNS = 8
"""A mask with more runs of ones than this is cheaper by table."""


@rule("aten::bitwise_and", "aten::__and__", "aten::__iand__")
def bitwise_and(a: Real, b: Real) -> Tensor:
    """And, or BitwiseAnd."""
    a, b = _integers(a, b)
    return a & b if a.dtype == bool else op.BitwiseAnd(a, b)


@rule("aten::bitwise_or", "aten::__or__", "aten::__ior__")
def bitwise_or(a: Real, b: Real) -> Tensor:
    """Or, or BitwiseOr."""
    a, b = _integers(a, b)
    return a | b if a.dtype == bool else op.BitwiseOr(a, b)


@rule("aten::bitwise_xor", "aten::__xor__", "aten::__ixor__")
def bitwise_xor(a: Real, b: Real) -> Tensor:
    """Xor, or BitwiseXor."""
    a, b = _integers(a, b)
    return a ^ b if a.dtype == bool else op.BitwiseXor(a, b)


@rule("aten::bitwise_not")
def bitwise_not(x: Tensor) -> Tensor:
    """Not, or BitwiseNot."""
    return ~x if x.dtype == bool else op.BitwiseNot(x)


@rule("aten::bitwise_left_shift", "aten::__lshift__", "aten::__ilshift__")
def left_shift(x: Real, count: Real) -> Tensor:
    """A product with a power of two, which wraps round."""
    x, count = _integers(x, count)
    wide = widened(x)
    return (wide * _power_of_two(_places(count), wide)).to(x.dtype)


@rule("aten::bitwise_right_shift", "aten::__rshift__", "aten::__irshift__")
def right_shift(x: Real, count: Real) -> Tensor:
    """A division by a power of two, rounded down."""
    x, count = _integers(x, count)
    wide, places = widened(x), _places(count)
    fits = surely(places < 8 * wide.dtype.itemsize - 1)
    for step in [places] if fits else [places // 2, places - places // 2]:
        wide = wide // _power_of_two(step, wide)
    return wide.to(x.dtype)


@rule("BitShift")
def standard_shift(x: Tensor, count: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    """A product with a power of two, or a division."""
    return left_shift(x, count) if direction == "LEFT" else right_shift(x, count)


@rule("BitwiseAnd")
def standard_and(a: Tensor, b: Tensor) -> Tensor:
    """Remainders for a constant mask, and else a table of pairs of bytes."""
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
    if promoted[0].is_floating:
        raise Refusal(f"it takes integers or bool, not {promoted[0].dtype}")
    return promoted


def _places(count: Tensor) -> Tensor:
    """A count that is negative or too large shifts every bit out."""
    bits, count = 8 * count.dtype.itemsize, count.to(np.int64)
    return where((count < 0) | (count > bits), bits, count)


def _power_of_two(exponent: Tensor, like: Tensor) -> Tensor:
    """By table, since Pow goes through floats."""
    powers = np.array([2**n % 2**64 for n in range(8 * like.dtype.itemsize + 1)], np.uint64)
    return tensor(powers.astype(like.dtype)).take(exponent, 0)


def _from_common_bits(a: Tensor, b: Tensor, combine: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Tensor:
    a, b = _integers(a, b)
    x, y = widened(a), widened(b)
    return combine(x, y, _common_bits(x, y, a.dtype.itemsize)).to(a.dtype)


def _common_bits(a: Tensor, b: Tensor, length: int) -> Tensor:
    """a & b, of which the lowest `length` bytes matter."""
    for x, mask in (a, b), (b, a):
        if surely(mask < 0):
            return x - _common_bits(x, -1 - mask, length)
        if surely(mask >= 0):
            largest = int(mask.numpy().max(initial=0))
            length = min(length, (largest.bit_length() + 7) // 8 or 1)
            edges = [n for n in range(65) if (largest ^ largest << 1) >> n & 1]
            if not mask.ndim and 0 < len(edges) <= 2 * _MOST_RUNS:
                runs = [_bits(x, *run) for run in zip(edges[::2], edges[1::2], strict=True)]
                return sum(runs[1:], runs[0])
    return _by_bytes(a, b, length)


def _bits(x: Tensor, start: int, stop: int) -> Tensor:
    """With the bits outside this range cleared."""

    def below(n: int) -> Tensor:
        if 2**n <= np.iinfo(x.dtype).max:
            return x % (1 << n)
        return x - (x < 0).to(x.dtype) * int(np.iinfo(x.dtype).min)  # At most the sign bit is left to clear.

    return below(stop) - below(start) if start else below(stop)


def _by_bytes(a: Tensor, b: Tensor, length: int) -> Tensor:
    byte = np.arange(256, dtype=np.uint8)
    pair = (a % 256 * 256 + b % 256).to(np.int64)
    lowest = tensor((byte[:, None] & byte).ravel()).take(pair, 0).to(a.dtype)
    return lowest if length == 1 else _by_bytes(a // 256, b // 256, length - 1) * 256 + lowest
