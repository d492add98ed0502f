"""Tests of single elements, and choices between them."""

import numpy as np

from graphfix.language import Complex, Tensor, op, promote, rule, tensor, where

from ..common.dtypes import float_limits
from ..common.floats import Real, is_finite, widened
from .arithmetic import eq, isnan
from .complex import AnyTensor


@rule("aten::isfinite.default")
def isfinite(x: AnyTensor) -> Tensor:
    """Whether the magnitude of each half is below infinity."""
    return isfinite(x.real) & isfinite(x.imag) if isinstance(x, Complex) else is_finite(_float(x))


@rule("aten::isinf.default", "IsInf")
def isinf(x: AnyTensor, *, detect_negative: bool = True, detect_positive: bool = True) -> Tensor:
    """Whether either half is beyond the largest finite number."""
    if isinstance(x, Complex):
        return isinf(x.real) | isinf(x.imag)
    x = _float(x)
    largest = float(np.finfo(x.dtype).max)
    if detect_negative and detect_positive:
        return abs(x) > largest
    return x < -largest if detect_negative else x > (largest if detect_positive else np.inf)


@rule("aten::isposinf.default")
def isposinf(x: Tensor) -> Tensor:
    """Whether it is above the largest finite number."""
    return isinf(x, detect_negative=False)


@rule("aten::isneginf.default")
def isneginf(x: Tensor) -> Tensor:
    """Whether it is below the least finite number."""
    return isinf(x, detect_positive=False)


@rule("aten::isreal.default")
def isreal(x: AnyTensor) -> Tensor:
    """Whether the imaginary half is 0."""
    return Complex.of(x).imag == 0


@rule("aten::isclose.default")
def isclose(
    x: AnyTensor, other: AnyTensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Equal, or at a finite distance within the tolerance."""
    close = eq(x, other) | (isnan(x) & isnan(other)) if equal_nan else eq(x, other)
    if not rtol and not atol:
        return close
    a, b = (z if isinstance(z, Complex) else promote(z, floating=True)[0] for z in (x, other))
    distance = abs(a - b)
    return close | (is_finite(distance) & (distance <= atol + abs(b * rtol)))


@rule("aten::nan_to_num.default")
def nan_to_num(
    x: AnyTensor, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> AnyTensor:
    """A Where for NaN and for each infinity, on each half."""

    def replace(x: Tensor) -> Tensor:
        largest = float(float_limits(x.dtype).max)
        finite = where(isposinf(x), largest if posinf is None else posinf, x)
        finite = where(isneginf(x), -largest if neginf is None else neginf, finite)
        return where(op.IsNaN(x), nan or 0, finite)

    if isinstance(x, Complex):
        return Complex(replace(x.real), replace(x.imag))
    return replace(x) if x.is_floating else x


@rule("aten::fmax.default")
def fmax(x: Tensor, other: Tensor) -> Tensor:
    """The larger, or the one that is not NaN."""
    a, b = promote(x, other)
    return _choose((widened(a) < widened(b)) | isnan(a), b, a)


@rule("aten::fmin.default")
def fmin(x: Tensor, other: Tensor) -> Tensor:
    """The smaller, or the one that is not NaN."""
    a, b = promote(x, other)
    return _choose((widened(a) > widened(b)) | isnan(a), b, a)


@rule("aten::heaviside.default")
def heaviside(x: Tensor, values: Tensor) -> Tensor:
    """Whether it is positive, and `values` at 0."""
    return _choose(widened(x) == 0, values, (widened(x) > 0).to(x.dtype))


@rule("aten::threshold.default")
def threshold(x: Tensor, threshold: Real, value: Real) -> Tensor:
    """`value` wherever the element is at most the threshold."""
    wide = widened(x)
    return _choose(wide <= tensor(threshold, wide.dtype), tensor(value, x.dtype), x)


def _float(x: Tensor) -> Tensor:
    return widened(x) if x.is_floating else x.to(np.float32)


def _choose(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """onnxruntime has no Where for int16."""
    return where(condition, widened(a), widened(b)).to(b.dtype)
