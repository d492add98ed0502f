"""A mask as the conditions that it is made of, so that its square need not be built."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from graphfix.language import Dim, Size, Tensor, arange, integers, op, sizes, step_of, surely, tensor, where

from ..common.dtypes import float_limits
from ..common.terms import choice_of_numbers, number
from .ramps import Ramp, contents, truth_in, truth_of

_MAX_CONDITIONS = 16
_ELEMENTWISE = {"And", "Or", "Not", "Where", "Cast", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}


class Band(NamedTuple):
    """Query i sees key j if `sign * (i - j) + offset >= 0`. So the sign of a causal mask is 1."""

    sign: int
    offset: Dim
    source: Tensor
    """Only its sizes are of use."""

    def plainly(self) -> Tensor:
        queries, keys = map(arange, shape_of(self.source)[-2:])
        edge = (queries + self.sign * self.offset if not surely(self.offset == 0) else queries)[:, None]
        return keys <= edge if self.sign > 0 else keys >= edge

    def between(self, queries: Tensor, keys: Tensor) -> Tensor:
        """It compares unlike `plainly`, so that it is not merged with a square that is meant to go."""
        edge = (queries + self.sign * (self.offset + 1))[:, None]
        return keys < edge if self.sign > 0 else keys > edge


@dataclass
class Mask:
    """A key is seen where all the bands and conditions hold. Elsewhere `fill` is added to its score."""

    fill: float = -math.inf
    bands: list[Band] = field(default_factory=list)
    conditions: list[Tensor] = field(default_factory=list)
    is_trimmed: bool = False
    """Whether something was left out that only made the mask larger."""

    @classmethod
    def of(cls, x: Tensor, scores: Sequence[Size]) -> Self | None:
        """From bools, or from a bias that is 0 or hides. It broadcasts with these sizes as `x` does."""
        mask = cls()
        if x.dtype == bool:
            mask._add(x, scores)
            return mask
        x = mask._unexpanded(x, scores)
        if (array := contents(x)) is not None:
            seen, mask.fill = array == 0, float(array.min()) or -math.inf
            is_plain = (seen | (array == array.min())).all() and mask._add_ramp(truth_in(seen), x, scores)
            return mask if is_plain and _hides(mask.fill, x) else None
        match step_of(x):
            case "Cast", [wide], _, _ if wide.dtype == np.float32 and x.dtype == np.float16:
                if (sides := choice_of_numbers(wide)) is not None:
                    return cls.of(where(step_of(wide).operands[0], *(y.to(x.dtype) for y in sides)), scores)
            case "Where", [test, a, b], _, _ if max(a.ndim, b.ndim) <= test.ndim:
                for is_negated, zero, fill in (False, a, b), (True, b, a):
                    if number(zero) == 0 and _hides(low := number(fill) or 0, x):
                        mask.fill = low
                        mask._add(_negated(test) if is_negated else test, scores)
                        return mask
            case "Trilu", [full, *_], _, _ if _hides(low := _filling(full), x):
                hidden, mask.fill = truth_of(x), low
                return mask if hidden and mask._add_ramp(hidden.negated(), x, scores) else None
        return None

    @property
    def causal(self) -> Band | None:
        return next((band for band in self.bands if band.sign > 0), None)

    @property
    def is_never_blind(self) -> bool:
        """Whether each query sees a key, if there is any: the first, or the one at its own place."""
        if self.conditions or not all(band.sign < 0 or surely(band.offset >= 0) for band in self.bands):
            return False
        is_square = all(sizes(band.source)[-2] == sizes(band.source)[-1] for band in self.bands)
        on_diagonal = is_square and all(surely(band.offset >= 0) for band in self.bands)
        return on_diagonal or all(band.sign > 0 for band in self.bands)

    def whole(self, anew: bool = False) -> Tensor | None:
        """Where keys are seen, or None for everywhere. Built `anew`, it shares no square with the model."""
        bands = [
            x.between(*map(arange, shape_of(x.source)[-2:])) if anew else x.plainly() for x in self.bands
        ]
        return reduce(operator.and_, parts) if (parts := bands + self.conditions) else None

    def window(self, start: Dim, queries: Dim, keys: Dim) -> Tensor | None:
        """`whole`, for so many queries from the start and so many keys from the first."""
        bands = [band.between(arange(queries) + start, arange(keys)) for band in self.bands]
        parts = bands + [window(x, start, queries, keys) for x in self.conditions]
        return reduce(operator.and_, parts) if parts else None

    def blind(self) -> Tensor | None:
        """Which queries see no key, if that takes less than the square. The axis of keys is kept."""
        if not self.conditions or any(x.ndim > 1 and sizes(x)[-2] != 1 for x in self.conditions):
            return None
        row = reduce(operator.and_, self.conditions)
        if not row.ndim or (self.bands and (self.causal is None or len(self.bands) > 1)):
            return None
        if (band := self.causal) is None:
            return row.to(np.float32).sum(-1, keepdim=True) < 1
        queries, keys = map(arange, shape_of(band.source)[-2:])
        first = where(row, keys.to(np.float32), np.inf).amin(-1, keepdim=True)
        return (queries + band.offset).to(np.float32)[:, None] < first

    def _add(self, x: Tensor, scores: Sequence[Size]) -> None:
        pending, count = [x], 0
        while pending:
            x, count = self._unexpanded(pending.pop(), scores), count + 1
            kind, operands, *_ = step_of(x)
            if kind == "And" and count < _MAX_CONDITIONS:
                pending += operands[::-1]
            elif not self._add_ramp(truth_of(x), x, scores):
                self.conditions.append(x)

    def _add_ramp(self, ramp: Ramp | None, x: Tensor, scores: Sequence[Size]) -> bool:
        if ramp is not None and ramp.is_natural and _fits(sizes(x), scores):
            self.is_trimmed = True
        elif ramp is not None and ramp.steps[-2:] in ((1, -1), (-1, 1)) and not any(ramp.steps[:-2]):
            if not _fits([*sizes(x)[:-2], 1, 1], scores):
                return False
            self.bands.append(Band(ramp.steps[-2], ramp.first, x))
        else:
            return False
        return True

    def _unexpanded(self, x: Tensor, scores: Sequence[Size]) -> Tensor:
        """Without what adding it to the scores would do anyway."""
        kind, operands, *_ = step_of(x)
        if kind == "Reshape" and sizes(operands[0])[:-1] == sizes(x)[:-1] and operands[0].ndim == x.ndim:
            kind, operands, *_ = step_of(x := operands[0])  # It only states the number of keys.
        if kind != "Expand" or not _fits(integers(operands[1]), scores, sizes(operands[0])):
            return x
        self.is_trimmed = True
        return operands[0]


def shape_of(mask: Tensor) -> list[Dim]:
    """With each size read off a part that has it, so that measuring a mask is no reason to build it."""
    return [_length(mask, axis, _MAX_CONDITIONS) for axis in range(-mask.ndim, 0)]


def _length(x: Tensor, axis: int, depth: int) -> Dim:
    if isinstance(size := sizes(x)[axis], int):
        return size
    kind, operands, *_ = step_of(x)
    for part in operands if depth and kind in _ELEMENTWISE else ():
        if sizes(part)[axis:][:1] == [size] and part.ndim >= -axis:
            return _length(part, axis, depth - 1)
    return op.Shape(x)[x.axis(axis)]


def window(x: Tensor, start: Dim, queries: Dim, keys: Dim) -> Tensor:
    """That part of a mask or a bias. It is given these very sizes, so that it need not be expanded."""
    for axis, first, length in [(-1, 0, keys), (-2, start, queries)][: x.ndim]:
        if sizes(x)[axis] != 1:
            part = x.narrow(axis, first, length)
            x = part.reshape(*part.shape[:axis], length, *part.shape[axis:][1:])
    return x


def as_bias(visible: Tensor, like: Tensor, fill: float = -math.inf) -> Tensor:
    """What to add to the scores, to hide the other keys."""
    return where(visible, tensor(0, like.dtype), fill)


def _fits(shape: Sequence[Size], scores: Sequence[Size], own: Sequence[Size] = ()) -> bool:
    """Whether broadcasting with this shape surely changes nothing."""
    rows = zip(shape[::-1], scores[::-1], [*own[::-1], *[1] * len(shape)], strict=False)
    return len(shape) <= len(scores) and all(size in (1, *others) for size, *others in rows)


def _hides(fill: float, like: Tensor) -> bool:
    """Whether it is so low that no score makes up for it."""
    return fill <= float(float_limits(like.dtype).min) / 2


def _negated(x: Tensor) -> Tensor:
    kind, operands, *_ = step_of(x)
    return operands[0] if kind == "Not" else ~x


def _filling(x: Tensor) -> float:
    """The number that it has throughout, or else 0."""
    kind, operands, *_ = step_of(x)
    return (number(operands[0]) or 0) if kind == "Expand" else 0
