"""Evenly spaced numbers."""

from typing import Any

import numpy as np

from graphfix.language import (
    Refusal,
    Tensor,
    arange,
    check,
    maximum,
    op,
    rule,
    surely,
    tensor,
    where,
    widest_float,
)

from ..common.constraints import NaturalDim
from ..common.dtypes import aten_type
from ..common.floats import Real
from ..elementwise.casts import as_type
from ..elementwise.complex import AnyTensor


@rule("aten::arange.default", "aten::arange.start", "aten::arange.start_step")
def arange_(
    end: Real, start: Real = 0, step: Real = 1, dtype: int | None = None, *, _count: int | None = None
) -> AnyTensor:
    """One Range of integers. Floats are its multiples, since a Range of them adds up rounding errors.

    Limits: for int64, some releases of PyTorch truncate the bounds. At run time, that must not matter.
    """
    wanted = np.dtype(np.float32) if dtype is None else aten_type(dtype)
    is_whole = not any(tensor(x).is_floating for x in (start, end, step))
    first, last, gap = (tensor(x, np.int64 if is_whole else np.float64).reshape() for x in (start, end, step))
    check(not surely(gap == 0), "`step` must not be 0")
    if is_whole:
        return as_type(op.Range(first, last, gap), dtype)
    count = (-op.Floor((first - last) / gap)).to(np.int64)
    if wanted == np.int64:
        a, b, c = (x.to(np.int64) for x in (first, last, gap))
        check(c != 0, "`step` must not round to 0")
        truncated, traced = -((a - b) // c), count if _count is None else _count
        is_settled = (truncated == traced) | (_count is not None and count == traced)
        check(is_settled, "the bounds of an int64 range must be rounded first")
        count = tensor(traced)
    places = arange(count)
    if wanted.kind in "iu":
        return (first.to(np.int64) + gap.to(np.int64) * places).to(wanted)
    return _stepped(first, gap, places, wanted).to(wanted)


@rule("aten::range.default", "aten::range.step")
def range_(start: Real, end: Real, step: Real = 1, dtype: int | None = None) -> AnyTensor:
    """As `arange`, but with the end."""
    check(not surely(step == 0), "`step` must not be 0")
    first, last, gap = (tensor(x, np.float64).reshape() for x in (start, end, step))
    wanted = np.dtype(np.float32) if dtype is None else aten_type(dtype)
    numbers = _stepped(first, gap, arange(((last - first) / gap + 1).to(np.int64)), wanted)
    return numbers.to(np.float32) if dtype is None else as_type(numbers, dtype)


@rule("aten::_dim_arange.default")
def dim_arange(like: AnyTensor, dim: int) -> Tensor:
    """The positions on an axis."""
    return arange(like.shape[like.axis(dim)])


@rule(
    "aten::linspace.default",
    "aten::linspace.Scalar_Tensor",
    "aten::linspace.Tensor_Scalar",
    "aten::linspace.Tensor_Tensor",
)
def linspace(start: Tensor, end: Tensor, steps: NaturalDim, dtype: int | None = None) -> Tensor:
    """Each half is counted from its own end, so that both ends are exact.

    Limits: complex numbers are refused.
    """
    wanted = np.dtype(np.float32) if dtype is None else aten_type(dtype)
    if wanted.kind in "bc":
        raise Refusal(f"it does not make {wanted}")
    working = _working_type(wanted)
    first, last = (x.to(wanted).to(working) for x in (start, end))
    places, gaps = arange(steps).to(working), tensor(steps - 1, working)
    step = (last - first) / maximum(gaps, 1)
    is_early = places < tensor(maximum(steps // 2, 1), working)
    return where(is_early, first + step * places, last - step * (gaps - places)).to(wanted)


def _stepped(first: Tensor, gap: Tensor, places: Tensor, wanted: np.dtype[Any]) -> Tensor:
    first, gap, places = (x.to(_working_type(wanted)) for x in (first, gap, places))
    return first + gap * places


def _working_type(wanted: np.dtype[Any]) -> np.dtype[np.floating]:
    """Only for a narrower float is float64 a luxury."""
    return widest_float() if wanted.kind not in "iu" and wanted.itemsize < 8 else np.dtype(np.float64)
