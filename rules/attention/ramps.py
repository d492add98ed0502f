"""Tensors that are linear in their own indices, as positions are, and the comparisons of such tensors.

Libraries build a mask from positions by ranges, gathers and sums. This follows them, without computing any.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graphfix.language import Dim, Refusal, Size, Step, Tensor, is_constant, sizes, step_of, surely

from ..common.terms import number

_MAX_STEPS = 400  # A value may be reached along many paths.
_MAX_ELEMENTS = 2**24
_MAX_NUMBER = 2**30  # Sums of such cannot wrap round.


class Ramp(NamedTuple):
    """The element at each index is `first`, plus each axis's step times the index along it."""

    first: Dim
    steps: tuple[int, ...]

    def plus(self, other: "Ramp", factor: int = 1) -> "Ramp":
        steps = (a + factor * b for a, b in zip(self.steps, other.steps, strict=True))
        return Ramp(_sum(self.first, other.first, factor), tuple(steps))

    def negated(self) -> "Ramp":
        """The ramp that is negative exactly where this one is not."""
        return Ramp(-1 - self.first, tuple(-step for step in self.steps))

    @property
    def is_natural(self) -> bool:
        return min(self.steps, default=0) >= 0 and surely(self.first >= 0)


class _Unknown(Refusal):
    def __init__(self) -> None:
        super().__init__("the tensor is no ramp")


def truth_of(x: Tensor) -> Ramp | None:
    """A ramp that is negative exactly where `x` is false or zero."""
    try:
        return _Reader().truth(x)
    except Refusal:
        return None


def truth_in(array: np.ndarray) -> Ramp | None:
    """As `truth_of`, for bools that are all alike, or one triangle in their last two axes."""
    if array.all() or not array.any():
        return Ramp(0 if array.all() else -1, (0,) * array.ndim)
    if array.ndim < 2 or math.prod(array.shape[:-2]) > 1:
        return None
    plane, lead = array.reshape(array.shape[-2:]), (0,) * (array.ndim - 2)
    for sign, lower in (1, plane), (-1, ~plane):
        offset = int(lower[0].sum()) - 1 if lower[0].any() else -int((~lower[:, 0]).sum())
        if np.array_equal(lower, np.tri(*plane.shape, offset, dtype=bool)):
            ramp = Ramp(offset, (*lead, 1, -1))
            return ramp if sign > 0 else ramp.negated()
    return None


def contents(x: Tensor) -> np.ndarray | None:
    """Of a constant that is not too large to look through."""
    count = math.prod(sizes(x))
    return x.numpy() if is_constant(x) and isinstance(count, int) and 0 < count <= _MAX_ELEMENTS else None


class _Reader:
    def __init__(self) -> None:
        self.steps = 0

    def step(self, x: Tensor) -> Step:
        self.steps += 1
        _require(self.steps <= _MAX_STEPS)
        return step_of(x)

    def truth(self, x: Tensor) -> Ramp:
        if (array := contents(x)) is not None:
            return _known(truth_in(array.astype(bool)))
        match step := self.step(x):
            case "Not", [a], _, _:
                return self.truth(a).negated()
            case "Cast", [a], _, _ if bool in (a.dtype, x.dtype):
                return self.truth(a)
            case "GreaterOrEqual" | "Less" | "LessOrEqual" | "Greater" as test, [a, b], _, _:
                a, b = (a, b) if test in ("GreaterOrEqual", "Less") else (b, a)
                gap = self.spread(a, x).plus(self.spread(b, x), -1)
                return gap if test.endswith("Equal") else gap.negated()
            case "Equal", [a, b], _, _ if number(b) == 0:
                return self.spread(a, x, self.truth).negated()
            case "Equal", [a, b], _, _:
                gap = self.spread(a, x).plus(self.spread(b, x), -1)
                _require(not any(gap.steps) and isinstance(gap.first, int))
                return Ramp(-abs(int(gap.first)), gap.steps)
            case "Or", [a, b], _, _:  # Old opsets spell `<=` so.
                return self.either(a, b, x)
            case "Trilu", [a, *k], attributes, _ if self.truth(a).is_natural:
                offset: Dim = _dim(k[0].reshape()) if k else 0
                lead = (0,) * (x.ndim - 2)
                return (
                    Ramp(_sum(0, offset, -1), (*lead, -1, 1))
                    if attributes["upper"]
                    else Ramp(offset, (*lead, 1, -1))
                )
        return self.moved(x, step, self.truth)

    def either(self, strict: Tensor, equal: Tensor, x: Tensor) -> Ramp:
        test, compared, *_ = self.step(equal)
        _require(test == "Equal")
        ramp = self.spread(strict, x, self.truth)
        wider = Ramp(ramp.first + 1, ramp.steps)
        a, b = (self.spread(y, x) for y in compared)
        rests = (wider.plus(a.plus(b, -1), sign) for sign in (1, -1))
        _require(any(not any(rest.steps) and surely(rest.first == 0) for rest in rests))
        return wider

    def values(self, x: Tensor) -> Ramp:
        _require(x.dtype in (np.int64, np.int32))
        if (array := contents(x)) is not None:
            return _ramp_in(array)
        if all(size == 1 for size in sizes(x)):
            return Ramp(_dim(x.reshape()), (0,) * x.ndim)
        match step := self.step(x):
            case "Range", [start, _, stride], _, _ if abs(number(stride) or 0) == 1:
                return Ramp(_dim(start), (int(stride),))
            case "Add" | "Sub" as how, [a, b], _, _:
                return self.spread(a, x).plus(self.spread(b, x), 1 if how == "Add" else -1)
            case "Mul", [a, b], _, _ if 0 in (number(a), number(b)):
                return Ramp(0, (0,) * x.ndim)
            case "Cast", [a], _, _ if a.dtype == bool:
                first, steps = self.truth(a)
                _require(not any(steps) and isinstance(first, int))
                return Ramp(int(first >= 0), steps)
            case "Cast", [a], _, _ if x.dtype == np.int64:
                return self.values(a)
            case "CumSum", [a, _], _, _:
                first, steps = self.values(a)
                _require(not any(steps) and surely(first == 0))
                return Ramp(0, steps)
            case "Concat", [head, rest], attributes, _:
                return self.joined(head, rest, x.axis(attributes["axis"]))
            case "GatherND", [data, places], attributes, _ if not attributes["batch_dims"]:
                return self.gathered(self.values(data), self.coordinates(places), x)
        return self.moved(x, step, self.values)

    def spread(self, x: Tensor, like: Tensor, read: Callable[[Tensor], Ramp] | None = None) -> Ramp:
        """Broadcast to the other's shape. An axis that only may be 1 would then be a ramp only sometimes."""
        first, steps = (read or self.values)(x)
        rows = list(zip(steps[::-1], sizes(x)[::-1], sizes(like)[::-1], strict=False))
        _require(all(not step or own in (1, wanted) for step, own, wanted in rows))
        kept = [0 if own == 1 else step for step, own, _ in rows[::-1]]
        return Ramp(first, (*[0] * (like.ndim - x.ndim), *kept))

    def moved(self, x: Tensor, step: Step, read: Callable[[Tensor], Ramp]) -> Ramp:
        """Through a node that only chooses and arranges elements."""
        match step:
            case "Expand", [a, _], _, _:
                return self.spread(a, x, read)
            case "Unsqueeze" | "Squeeze" | "Reshape", [a, *_], _, _:
                _require(_long(sizes(a)) == _long(sizes(x)))
                first, steps = read(a)
                moving = (step for step, size in zip(steps, sizes(a), strict=True) if size != 1)
                return Ramp(first, tuple(0 if size == 1 else next(moving) for size in sizes(x)))
            case "Slice", [a, starts, _, axes, *strides], _, _ if all(surely(s == 1) for s in strides):
                first, steps = read(a)
                for place, axis in enumerate(axes.numpy().tolist()):
                    _require(surely((start := _dim(starts[place])) >= 0))
                    first = _sum(first, start, steps[a.axis(axis)])
                return Ramp(first, steps)
        raise _Unknown

    def joined(self, head: Tensor, rest: Tensor, axis: int) -> Ramp:
        """One more element in front, as `torch.diff` puts there."""
        _require(sizes(head)[axis] in (1, sizes(rest.narrow(axis, 0, 1))[axis]))
        (first, own), (second, steps) = self.values(head), self.values(rest)
        _require(own[:axis] + own[axis + 1 :] == steps[:axis] + steps[axis + 1 :])
        _require(surely(first + steps[axis] == second))
        return Ramp(first, steps)

    def coordinates(self, places: Tensor) -> list[Ramp]:
        """Those that the last axis lists."""
        if (array := contents(places)) is not None:
            return [_ramp_in(array[..., axis]) for axis in range(array.shape[-1])]
        operator, parts, attributes, _ = self.step(places)
        _require(operator == "Concat" and places.axis(attributes["axis"]) == places.ndim - 1)
        _require(all(sizes(part)[-1] == 1 for part in parts))
        return [Ramp(first, steps[:-1]) for first, steps in map(self.values, parts)]

    def gathered(self, data: Ramp, coordinates: Sequence[Ramp], x: Tensor) -> Ramp:
        _require(len(coordinates) == len(data.steps) and all(place.is_natural for place in coordinates))
        result = Ramp(data.first, (0,) * x.ndim)
        for step, place in zip(data.steps, coordinates, strict=True):
            result = result.plus(place, step)
        return result


def _ramp_in(array: np.ndarray) -> Ramp:
    _require(array.min() > -_MAX_NUMBER and array.max() < _MAX_NUMBER)
    changes = [np.diff(array, axis=axis) for axis in range(array.ndim)]
    steps = [int(change.flat[0]) if change.size else 0 for change in changes]
    _require(all((change == step).all() for change, step in zip(changes, steps, strict=True)))
    return Ramp(int(array.flat[0]), tuple(steps))


def _sum(a: Dim, b: Dim, factor: int) -> Dim:
    return _dim(a + b * factor) if factor else a


def _dim(x: Dim) -> Dim:
    if isinstance(x, Tensor):
        x = int(x) if is_constant(x) else x.to(np.int64)
    _require(isinstance(x, Tensor) or abs(x) < _MAX_NUMBER)
    return x


def _long(shape: Sequence[Size]) -> list[Size]:
    return [size for size in shape if size != 1]


def _known(ramp: Ramp | None) -> Ramp:
    if ramp is None:
        raise _Unknown
    return ramp


def _require(condition: bool) -> None:
    if not condition:
        raise _Unknown
