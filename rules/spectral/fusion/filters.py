"""A spectrum that is only multiplied by a filter on its way from one transform to the next.

Nothing else sees it, so it may stay in whatever layout and order the first transform leaves it in.
"""

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from graphfix.language import (
    Complex,
    Readers,
    Tensor,
    edge_of,
    is_same,
    reconsidering,
    sizes,
    stack,
    step_of,
    surely,
    tensor,
)

from ...common.terms import number
from ...tensors.shapes import volume, with_rank
from ..dft import Bins, Layout, Points, Signal, Spec, Transform, head_radix, is_dense, stage_order
from .moves import data_readers, factor_in

Gain: TypeAlias = Callable[[], Tensor] | None
"""What a half of the spectrum is multiplied by. None is zero."""
Form: TypeAlias = tuple[Gain, Gain]
"""A tensor as the real half times one gain, plus the imaginary half times the other."""

_ARITHMETIC = "Add", "Div", "Gather", "Mul", "Neg", "Sub"
_MAX_DEPTH = 8


def upstream(x: Tensor, depth: int = 0) -> Iterator[Tensor]:
    """The results of transforms from which `x` comes by arithmetic."""
    if reconsidering(x):
        yield x
    elif depth < _MAX_DEPTH and (step := step_of(x)).operator in _ARITHMETIC:
        for operand in step.operands:
            yield from upstream(operand, depth + 1)


class Filter:
    """The halves of a signal as forms in those of `spectrum`, which has them along the axis `halves`."""

    def __init__(self, signal: Sequence[Tensor], spectrum: Tensor, halves: int) -> None:
        """The signal is its two halves, or one tensor that is packed as the spectrum is."""
        self.spectrum, self.halves, self.signal = spectrum, halves, signal
        self.between: dict[Hashable, Tensor] = {}
        self.shape = [size for axis, size in enumerate(sizes(spectrum)) if axis != halves]
        if len(signal) == 1:
            gain = self._gain(signal[0], 0)
            self.forms: list[Form | None] = [gain and (gain, None), gain and (None, gain)]
        else:
            self.forms = [self._form(half, 0) for half in signal]

    def is_alone(self, readers: Readers) -> bool:
        """Whether it is a filter, and all that reads the spectrum."""

        def has_no_other_reader(x: Tensor) -> bool:
            others = [y for y in data_readers(x, readers) if y is None or edge_of(y) not in self.between]
            return len(others) <= any(is_same(x, half) for half in self.signal)

        return None not in self.forms and all(map(has_no_other_reader, self.between.values()))

    def between_transforms(self, x: Signal, first: Transform, second: Transform) -> Signal:
        """`second` of the filtered result of `first`."""
        (axis, n), *others = first.lengths.items()
        if others or [*second.lengths] != [axis]:
            return self._then(second, Complex.of(first.of(x)), lambda gain: gain)
        result = Layout.REAL if second.is_real else Layout.BEFORE
        inverse = Spec(Layout.AFTER, result, second.sign, second.scaling, self.spectrum.dtype, second.is_real)
        # Each stage needs many columns, so a last axis goes to the front, once for both transforms.
        place = 0 if surely(volume(x.shape[axis + 1 :]) == 1) and not surely(is_dense(inverse, n)) else axis
        first, second = (transform.moved(axis, place) for transform in (first, second))
        head, given = None, first.points[place].most if first.points else x.shape[axis]
        if second.is_real and isinstance(n, int) and isinstance(given, int):
            head = head_radix(n, min(given / n, 1))
        are_alike = first.one_sided == second.one_sided and surely(n == second.lengths[place])
        order = stage_order(replace(inverse, head=head), n) if are_alike else None
        if order is not None:
            first = replace(first, bins={place: Bins(order, is_stage_order=True)}, head=head)
            second = replace(second, points={place: Points((), n, is_stage_order=True)}, head=head)

        def arranged(gain: Tensor) -> Tensor:
            gain = gain.moveaxis(axis, place)
            if order is None or sizes(gain)[place] == 1:
                return gain
            if not isinstance(sizes(gain)[place], int):  # It may be 1 at run time.
                gain = gain.expand(first.outputs(place), *[1] * (gain.ndim - 1 - place))
            return gain.take(order, place)

        spectrum = first.of(_moved(x, axis, place), Layout.BEFORE if order is None else Layout.AFTER)
        return _moved(self._then(second, Complex.of(spectrum), arranged), place, axis)

    def _then(self, second: Transform, z: Complex, arranged: Callable[[Tensor], Tensor]) -> Signal:
        """The filter acts on both halves at once: each times its own gain, plus the other times its."""
        axis = z.packed_axis or 0
        packed, (real, imag) = z.packed(axis), (form for form in self.forms if form)

        def paired(*gains: Gain) -> Tensor:
            a, b = (
                arranged(with_rank(gain() if gain else tensor(0, packed.dtype), z.ndim)) for gain in gains
            )
            return (
                a.unsqueeze(axis) if is_same(a, b) else stack([a.expand(*b.shape), b.expand(*a.shape)], axis)
            )

        direct = paired(real[0], imag[1])
        if real[1] or imag[0]:
            packed = packed * direct + packed.take(tensor([1, 0]), axis) * paired(real[1], imag[0])
        elif factor := factor_in(direct):
            second = replace(second, factor=second.factor * factor)
        else:
            packed = packed * direct
        return second.of(Complex.from_packed(packed, axis))

    def _gain(self, x: Tensor, depth: int) -> Gain:
        """If `x` is the packed spectrum times what is the same for both halves."""
        gain: Gain = None
        if is_same(x, self.spectrum):
            gain = lambda: tensor(1, x.dtype)  # noqa: E731
        elif depth < _MAX_DEPTH and sizes(x) == sizes(self.spectrum):
            for source, factor, apply in _products(x):
                is_even = ([1] * x.ndim + sizes(factor))[self.halves - x.ndim] == 1
                if is_even and (inner := self._gain(source, depth + 1)):
                    gain = lambda: apply(inner(), with_rank(factor, x.ndim).squeeze(self.halves))  # noqa: B023, E731
                    break
        if gain:
            self.between[edge_of(x)] = x
        return gain

    def _form(self, x: Tensor, depth: int) -> Form | None:
        form = self._described(x, depth + 1) if depth < _MAX_DEPTH and sizes(x) == self.shape else None
        if form:
            self.between[edge_of(x)] = x
        return form

    def _described(self, x: Tensor, depth: int) -> Form | None:
        match step_of(x):
            case ("Gather", [packed, index], attributes, _) if not index.ndim and number(index) in (0, 1):
                is_half = packed.axis(attributes.get("axis", 0)) == self.halves
                if is_half and (gain := self._gain(packed, depth)):
                    return (None, gain) if number(index) else (gain, None)
            case ("Neg", [operand], _, _) if form := self._form(operand, depth):
                return _negated(form[0]), _negated(form[1])
            case (("Add" | "Sub") as name, operands, _, _):
                a, b = (self._form(operand, depth) for operand in operands)
                if a and b:
                    real, imag = b if name == "Add" else map(_negated, b)
                    return _sum(a[0], real), _sum(a[1], imag)
        for source, factor, apply in _products(x):
            if form := self._form(source, depth):
                if apply is operator.mul and number(factor) == 0:
                    return None, None
                return _scaled(form[0], apply, factor), _scaled(form[1], apply, factor)
        return None


def _products(x: Tensor) -> list[tuple[Tensor, Tensor, Callable[[Tensor, Tensor], Tensor]]]:
    """The ways to read `x` as one tensor times or over another."""
    match step_of(x):
        case ("Mul", [a, b], _, _):
            return [(a, b, operator.mul), (b, a, operator.mul)]
        case ("Div", [a, b], _, _):
            return [(a, b, operator.truediv)]
    return []


def _scaled(gain: Gain, apply: Callable[[Tensor, Tensor], Tensor], factor: Tensor) -> Gain:
    def scaled(own: Tensor) -> Tensor:
        return factor if apply is operator.mul and not own.ndim and number(own) == 1 else apply(own, factor)

    return gain and (lambda: scaled(gain()))


def _negated(gain: Gain) -> Gain:
    return gain and (lambda: -gain())


def _sum(a: Gain, b: Gain) -> Gain:
    return (lambda: a() + b()) if a and b else a or b


def _moved(x: Signal, source: int, target: int) -> Signal:
    if source == target:
        return x
    if isinstance(x, Tensor):
        return x.moveaxis(source, target)
    return Complex.from_packed(x.packed(0).moveaxis(source + 1, target + 1), 0)
