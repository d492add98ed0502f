"""How far a result is from its reference, and which elements the reference itself leaves open."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..errors import GraphFixError
from ..graph.data import Array

Key = TypeVar("Key")

_TOLERANCES = {"float16": 2e-2, "bfloat16": 1e-1, "float32": 1e-3, "float64": 1e-6}
_TOLERANCES |= {"complex64": 1e-3, "complex128": 1e-6}
_SENTINEL = 1e8
"""A magnitude beyond this, such as a mask's -1e9, does not set the scale for smaller ones."""
_LEEWAY = 4
"""An element may be off by so many times what the reference's own runs are."""
_VAGUE = 0.05
"""An element that may be off by this share of the scale is as good as not compared."""
_ULPS = (2, 8, 32)
"""The noise of the first pairs of trials. Later ones have the last."""
_PATIENCE, _MAX_TRIALS = 8, 40
_MOST_OPEN = 0.75
"""If more of an output is open, too little is left to compare."""


def tolerance_of(*dtypes: object) -> float:
    """The default: that of the coarsest float type among these, NumPy's or PyTorch's, or else of float32."""
    names = (str(dtype).removeprefix("torch.") for dtype in dtypes)
    return max((_TOLERANCES[name] for name in names if name in _TOLERANCES), default=_TOLERANCES["float32"])


@dataclass(frozen=True)
class Trial:
    """One more run of the reference, with other roundings. Two in a row have opposite noise."""

    number: int

    @property
    def seed(self) -> int:
        return 1 + self.number // 2

    def amplitude(self, dtype: object, eps: float) -> float:
        """The relative error to give a value of this type."""
        ulps = _ULPS[min(self.number // 2, len(_ULPS) - 1)]
        return (-1 if self.number % 2 else 1) * min(ulps * eps, max(eps, tolerance_of(dtype) / 10))

    def nudged(self, values: Iterable[Any], wholes: bool = False) -> list[Any]:
        """With other last digits in each array of floats; in whole numbers too, if asked."""
        generator = np.random.default_rng(self.seed)

        def nudge(x: Array) -> Array:
            amplitude = self.amplitude(x.dtype, float(np.finfo(x.dtype).eps))
            moved = x * (1 + amplitude * generator.standard_normal(x.shape))
            return np.where((x == np.trunc(x)) & (not wholes), x, moved).astype(x.dtype)

        return [nudge(x) if isinstance(x, np.ndarray) and x.dtype.kind == "f" else x for x in values]


class Verdict(NamedTuple):
    fault: str | None
    """How the result differs, in the elements that are not open."""
    open: int
    size: int
    excused: float = 0
    """The largest difference over the scale that is beyond the tolerance, but that the trials explain."""

    @property
    def is_mostly_open(self) -> bool:
        return self.open > _MOST_OPEN * self.size


class Tally(dict[str, Verdict]):
    """For each output, its elements in all comparisons together."""

    def add(self, name: str, verdict: Verdict) -> None:
        _, were_open, size, excused = self.get(name, Verdict(None, 0, 0))
        self[name] = Verdict(
            None, were_open + verdict.open, size + verdict.size, max(excused, verdict.excused)
        )

    def open_shares(self, refusal: str) -> Iterator[str]:
        """Raises if too little is left to compare. `refusal` is the message, with a field for the share."""
        for name, total in self.items():
            share = f"{total.open:,} of {total.size:,} elements of the output {name!r}"
            if total.is_mostly_open:
                raise GraphFixError(refusal.format(share))
            if total.open:
                yield share


def has_nan(arrays: Iterable[object]) -> bool:
    return any(isinstance(x, np.ndarray) and x.dtype.kind in "fc" and np.isnan(x).any() for x in arrays)


def gap(actual: Array, expected: Array, tolerance: float) -> str | None:
    """How they differ, if that is by more than the tolerance."""
    return _Comparison(actual, expected, tolerance).verdict().fault


def errors_of(actual: Array, expected: Array) -> Array:
    """Those of each element, over the scale."""
    return np.asarray(_Comparison(actual, expected, 0).errors)


def differ(
    actual: Mapping[Key, Array], expected: Mapping[Key, Array], tolerances: Mapping[Key, float]
) -> bool:
    return any(gap(actual[key], x, tolerances[key]) for key, x in expected.items() if key in actual)


def judge(
    actual: Mapping[Key, Array],
    expected: Mapping[Key, Array],
    tolerances: Mapping[Key, float],
    rerun: Callable[[Trial], Mapping[Key, Array]],
    suspect: bool = False,
) -> dict[Key, Verdict]:
    """An element that differs is excused only if that very element varies as much between the trials.

    Those go on while they explain more. A `suspect` reference gets a pair even if nothing differs.
    """
    outputs = {
        key: _Comparison(actual[key], x, tolerances[key]) for key, x in expected.items() if key in actual
    }
    left, idle = sum(output.left for output in outputs.values()), 0
    for number in count() if left or suspect else ():
        for key, other in rerun(Trial(number)).items():
            if key in outputs:
                outputs[key].admit(other)
        before, left = left, sum(output.left for output in outputs.values())
        idle = 0 if left < before or number < 2 * len(_ULPS) - 2 else idle + 1
        if (not left and number % 2) or idle == _PATIENCE or number == _MAX_TRIALS:
            break
    return {key: output.verdict() for key, output in outputs.items()}


class _Comparison:
    """Of one output. Where its shapes differ, their lengths are compared as elements are."""

    def __init__(self, actual: Array, expected: Array, tolerance: float) -> None:
        self.actual, self.expected, self.tolerance = actual, expected, tolerance
        self.fits, self.is_exact = actual.shape == expected.shape, expected.dtype.kind in "biuOSU"
        self.scale = _scale(expected) if self.fits and not self.is_exact else np.ones(())
        self.errors = self._distance(actual)
        self.spread = np.zeros(())
        self.wrong = self.errors > (tolerance if self.fits and not self.is_exact else 0)

    @property
    def left(self) -> int:
        return int(self.wrong.sum())

    def admit(self, other: Array) -> None:
        """Another result that the reference may give."""
        if other.shape == self.expected.shape if self.fits else other.ndim == self.expected.ndim:
            self.spread = np.maximum(self.spread, self._distance(other))
            self.wrong = self.wrong & (self.errors > _LEEWAY * self.spread)

    def verdict(self) -> Verdict:
        size = self.expected.size
        if not self.fits:
            shapes = f"has the shape {list(self.actual.shape)} in place of {list(self.expected.shape)}"
            return Verdict(shapes if self.left else None, max(size, 1), max(size, 1))
        vague = _LEEWAY * self.spread > max(_VAGUE, self.tolerance)
        fault = f"differs{self._extent()} in {self.left:,} of {size:,} elements" if self.left else None
        is_excused = (self.errors > self.tolerance) & ~vague & ~self.wrong
        excused = np.where(is_excused, self.errors, 0).max(initial=0)
        return Verdict(fault, int(vague.sum()) if size else 0, size, float(excused))

    def _distance(self, x: Array) -> Any:
        """From the expected, over its scale. Infinite if only one side is finite."""
        if not self.fits:
            same_rank = x.ndim == self.expected.ndim
            return np.abs(np.subtract(x.shape, self.expected.shape)) if same_rank else np.full((), np.inf)
        if self.is_exact:
            return np.asarray(x != self.expected, np.float64)
        a, b = x.astype(np.float64), self.expected.astype(np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            same = (a == b) | (np.isnan(a) & np.isnan(b))
            return np.nan_to_num(np.where(same, 0, np.abs(a - b) / self.scale), nan=np.inf, posinf=np.inf)

    def _extent(self) -> str:
        if self.expected.dtype.kind in "OSU":
            return ""
        if not np.isfinite(error := self.errors[self.wrong].max()):
            return " in NaN or infinity,"
        a, b = (x[self.wrong].astype(np.float64) for x in (self.actual, self.expected))
        share = "" if self.is_exact else f" which is {error:.2g} of its scale,"
        return f" by up to {np.abs(a - b).max():.3g},{share}"


def _scale(expected: Array) -> Any:
    magnitudes = np.asarray(np.nan_to_num(np.abs(expected.astype(np.float64)), nan=0, posinf=0))
    scale = float(magnitudes[magnitudes < _SENTINEL].max(initial=0) or magnitudes.max(initial=0)) or 1
    if np.unique(magnitudes[magnitudes >= _SENTINEL]).size > 2:  # Then they are ordinary results.
        scale = float(magnitudes.max())
    return np.maximum(magnitudes, scale)
