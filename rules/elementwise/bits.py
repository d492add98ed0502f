"""Taking integers of 32 or 64 bits apart. Mod takes 30 times as long as BitShift, and Div 3 times."""

from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np

from graphfix.language import Tensor, is_native, op, surely, tensor

from ..common.positions import unraveled


def floor_divided(x: Tensor, divisor: Tensor | int) -> Tensor:
    """By a power of two, even the one that wraps round to the least number."""
    if not x.ndim and surely(divisor > 0):  # It is often a size, whose `//` can be reasoned about.
        return x // divisor
    if x.dtype.kind == "u":
        return op.Div(x, divisor)
    is_negative = (x < 0).to(x.dtype)
    return op.Div(x + is_negative, divisor) - is_negative


def power_of_two(exponent: Tensor, like: Tensor) -> Tensor:
    """It wraps round to 0 at the width of the type. Pow would go through floats."""
    powers = np.array([2**n % 2**64 for n in range(8 * like.dtype.itemsize + 1)], np.uint64)
    return _looked_up(powers.astype(like.dtype), exponent)


def upper_bits(x: Tensor, start: int) -> Tensor:
    """With the bits below this one cleared."""
    if not start:
        return x
    if x.ndim and _can_shift(x):
        return _shifted(_shifted(x, start, "RIGHT"), start, "LEFT").to(x.dtype)
    if 2**start > np.iinfo(x.dtype).max:  # Only the sign bit is left.
        return (x < 0).to(x.dtype) * int(np.iinfo(x.dtype).min)
    return floor_divided(x, 1 << start) * (1 << start)


def common_bytes(a: Tensor, b: Tensor, length: int) -> Tensor:
    """a & b in the lowest so many bytes, by a table of all pairs of bytes."""
    # Each of these holds a pair of bytes, and 256 times the next.
    quotients = _quotients if _can_shift(a) and _can_shift(b) else _divided
    tails = [p * 256 + q for p, q in zip(quotients(a, length), quotients(b, length), strict=True)]
    pairs = [tail - following * 256 for tail, following in pairwise(tails)] + tails[-1:]
    byte = np.arange(256, dtype=np.int32)
    table = (byte[:, None] & byte).ravel()
    *lower, result = (_looked_up(table, places.to(np.int32)).to(a.dtype) for places in pairs[:length])
    for x in reversed(lower):
        result = result * 256 + x
    return result


def _looked_up(table: np.ndarray[Any, Any], places: Tensor) -> Tensor:
    """GatherElements is twice as quick as Gather."""
    if not places.ndim:
        return tensor(table).take(places, 0)
    return unraveled(op.GatherElements(tensor(table), places.reshape(-1)), places.shape)


def _quotients(x: Tensor, count: int) -> list[Tensor]:
    """The low 32 bits of x over 1, 256, 256² and so on, up to this power or until nothing is left."""
    shifts = range(1, min(count + 1, x.dtype.itemsize))
    return [x.to(np.int32), *(_shifted(x, 8 * n, "RIGHT").to(np.int32) for n in shifts)]


def _divided(x: Tensor, count: int) -> list[Tensor]:
    """As `_quotients`, for a target without BitShift."""
    return list(accumulate([256] * count, floor_divided, initial=x))


def _can_shift(x: Tensor) -> bool:
    return is_native(lambda: _shifted(x, 8, "RIGHT"))


def _shifted(x: Tensor, count: int, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    unsigned = f"uint{8 * x.dtype.itemsize}"
    return op.BitShift(x.to(unsigned), tensor(count, unsigned), direction=direction)
