"""What a user may say of an input's axes: a size, a range of sizes or nothing, and how that is spelled."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from ..errors import GraphFixError
from .intervals import HUGE
from .sizes import Size, interval

Axis: TypeAlias = int | range | None
InputShapes: TypeAlias = Mapping[str, Sequence[Axis]]
Bounds: TypeAlias = Mapping[int, range]
"""The sizes that some axes of an input may have."""

ANY_SIZE = range(HUGE)

_BOUNDS = re.compile(r"([0-9]{1,18})?\.\.([0-9]{1,18})?")


def parse_shape(text: str) -> list[Axis]:
    """Of a text like `?,3,32..2048,..2048`. Raises `ValueError`."""
    return [_parse_axis(part.strip()) for part in text.split(",")]


def _parse_axis(text: str) -> Axis:
    if text in ("?", "-1"):
        return None
    if text.isdecimal():
        return int(text)
    if not (found := _BOUNDS.fullmatch(text)) or text == "..":
        raise ValueError(f"{text!r} is not a size, a ? or bounds like 32..2048, ..2048 or 32..")
    if not (sizes := range(int(found[1] or 1), int(found[2]) + 1 if found[2] else HUGE)):
        raise ValueError(f"no size lies in {text}; the least comes first, and is 1 if it is left out")
    return sizes


def spelled(axis: Axis) -> str:
    if isinstance(axis, range) and axis != ANY_SIZE:
        return f"{axis.start}..{axis.stop - 1 if axis.stop < HUGE else ''}"
    return "?" if axis is None or isinstance(axis, range) else str(axis)


def allowed(name: str, axis: Axis) -> range:
    """The sizes that the user allows an axis of this input. There are none for what is no size."""
    if isinstance(axis, range):
        if axis.step != 1 or not 0 <= axis.start < min(axis.stop, HUGE):
            raise GraphFixError(
                f"cannot bound an axis of {name!r} by {axis}: it must be range(least, greatest + 1), "
                "with 0 <= least <= greatest and no step"
            )
        return range(axis.start, min(axis.stop, HUGE))
    if axis is None or axis == -1:
        return ANY_SIZE
    if not hasattr(axis, "__index__"):
        raise GraphFixError(
            f"cannot give an axis of {name!r} the size {axis!r:.60}: each axis must be an integer, None "
            "to leave it, or range(least, greatest + 1) to bound it"
        )
    return range(axis, axis + 1) if 0 <= axis < 2**63 else range(0)


def nearest(sizes: range, n: int) -> int:
    return min(max(n, sizes.start), sizes[-1])


def range_of(size: Size) -> range:
    """The values that an axis of this size may have."""
    low, high = interval(size)
    return range(int(max(low, 0)), HUGE if math.isinf(high) else int(high) + 1)


def intersection(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def condition(name: str, sizes: range) -> str:
    """That the axis of this name has one of these sizes, as a Python expression."""
    if sizes.stop >= HUGE:
        return f"{name} >= {sizes.start}"
    return f"{sizes.start} <= {name} <= {sizes[-1]}" if sizes.start else f"{name} <= {sizes[-1]}"
