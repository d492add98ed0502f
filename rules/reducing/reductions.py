"""Sums, products, extremes and variances over some axes."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphfix.language import (
    Complex,
    Dim,
    Size,
    Tensor,
    check,
    linear,
    maximum,
    op,
    promote,
    rule,
    sizes,
    surely,
    tensor,
    where,
)

from ..common.floats import Real, is_finite, widened
from ..elementwise.casts import as_type
from ..elementwise.complex import AnyTensor
from ..elementwise.relations import is_nonzero
from ..order.scans import accumulated, cumprod
from ..tensors.indexing import diagonal, select
from ..tensors.shapes import flatten, unsqueeze, volume

_Axes: TypeAlias = Sequence[int] | None
"""No axes means all."""


@rule("aten::sum.default", "aten::sum.dim_IntList")
def sum_(x: AnyTensor, dim: _Axes = None, keepdim: bool = False, dtype: int | None = None) -> AnyTensor:
    """One ReduceSum, or the last of the running sums of wide integers."""
    is_narrow = isinstance(x, Tensor) and x.dtype.itemsize < 4 and dtype is None
    total: AnyTensor = _reduced(Tensor.sum if is_narrow else exact_sum, accumulated(x, dtype), dim, keepdim)
    return total


@rule("aten::mean.default", "aten::mean.dim")
def mean(x: AnyTensor, dim: _Axes = None, keepdim: bool = False, dtype: int | None = None) -> AnyTensor:
    """One ReduceMean. Of a complex value, or where a selection may be empty, the sum over the count."""
    x = as_type(x, dtype)
    is_plain = isinstance(x, Tensor) and all(
        _is_settled(sizes(x)[x.axis(axis)]) for axis in (dim if dim and x.ndim else range(x.ndim))
    )
    average: AnyTensor = _reduced(Tensor.mean if is_plain else _mean_or_nan, x, dim, keepdim)
    return average


@rule("aten::logsumexp.default", "aten::special_logsumexp.default")
def logsumexp(x: Tensor, dim: _Axes, keepdim: bool = False) -> Tensor:
    """The powers are taken relative to the largest, if that is finite."""

    def method(y: Tensor, *axes: int, keepdim: bool) -> Tensor:
        largest = y.amax(*axes, keepdim=True)
        shift = where(is_finite(largest), largest, 0)
        total = op.Log(op.Exp(y - shift).sum(*axes, keepdim=True)) + shift
        return total if keepdim else total.squeeze(*axes or range(y.ndim))

    result: Tensor = _reduced(method, *promote(x, floating=True), dim, keepdim)
    return result


@rule("aten::nansum.default")
def nansum(x: Tensor, dim: _Axes = None, keepdim: bool = False, dtype: int | None = None) -> AnyTensor:
    """The sum with 0 for NaN."""
    return sum_(where(op.IsNaN(x), 0, x) if x.is_floating else x, dim, keepdim, dtype)


@rule("aten::nanmean.default")
def nanmean(x: Tensor, dim: _Axes = None, keepdim: bool = False, dtype: int | None = None) -> AnyTensor:
    """`nansum` over the count of the numbers."""
    average = nansum(widened(x), dim, keepdim, dtype) / count_nonzero(~op.IsNaN(x), dim, keepdim)
    return average.to(x.dtype) if dtype is None else average


@rule("aten::count_nonzero.default", "aten::count_nonzero.dim_IntList")
def count_nonzero(x: AnyTensor, dim: _Axes = None, keepdim: bool = False) -> Tensor:
    """The sum of a mask."""
    count: Tensor = _reduced(Tensor.sum, is_nonzero(x).to(np.int64), dim, keepdim)
    return count


@rule("aten::sum_to_size.default")
@linear("x")
def sum_to_size(x: Tensor, size: Sequence[Dim]) -> Tensor:
    """The sum over the leading axes, and over those that are to have length 1.

    Limits: PyTorch turns narrow integers and bool into int64 only if the shape changes. Where that depends on
    a dynamic size, the model has one type for all sizes.
    """
    lead = x.ndim - len(size)
    check(lead >= 0, "`size` must not have more axes than the tensor")
    ones = [axis for axis, n in enumerate(size, lead) if surely(n == 1)]
    y = x if x.is_floating else x.to(np.int64)
    if axes := [*range(lead), *ones]:
        y = _reduced(exact_sum, y, axes, True).squeeze(*range(lead))
    for axis, n in enumerate(size):
        check(tensor(n == 1) | (n == y.shape[axis]), "each size to sum to must be 1 or that of the tensor")
        if isinstance(n, Tensor) and not surely(n == y.shape[axis]):  # Only the run tells whether n is 1.
            y = exact_sum(y.unflatten(axis, y.shape[axis] // maximum(n, 1), n), axis)
    return y if axes or x.is_floating else y.to(x.dtype)


@rule("aten::trace.default")
def trace(x: AnyTensor) -> AnyTensor:
    """The sum of the diagonal."""
    return sum_(diagonal(x))


@rule("aten::prod.default", "aten::prod.dim_int")
def prod(x: AnyTensor, dim: int | None = None, keepdim: bool = False, dtype: int | None = None) -> AnyTensor:
    """One ReduceProd, or the last of the running products."""
    x = accumulated(x, dtype)
    rows = x if dim is not None and x.ndim else flatten(x)
    axis = rows.axis(dim or 0)
    if isinstance(rows, Tensor):
        result: AnyTensor = product(rows, axis)
    else:
        after_one = Complex(rows.real.pad(axis, 1, 0, 1), rows.imag.pad(axis, 1, 0))
        result = select(cumprod(after_one, axis), axis, -1)
    return unsqueeze(result, axis) if keepdim and x.ndim else result


@rule("aten::amax.default")
def amax(x: Tensor, dim: _Axes = None, keepdim: bool = False) -> Tensor:
    """One ReduceMax, and NaN where there is any."""
    check_not_empty(x, dim)
    return extreme(Tensor.amax, x, *dim or (), keepdim=keepdim)


@rule("aten::amin.default")
def amin(x: Tensor, dim: _Axes = None, keepdim: bool = False) -> Tensor:
    """One ReduceMin, and NaN where there is any."""
    check_not_empty(x, dim)
    return extreme(Tensor.amin, x, *dim or (), keepdim=keepdim)


@rule("aten::aminmax.default", "aten::_aminmax.default", "aten::_aminmax.dim")
def aminmax(x: Tensor, dim: _Axes = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """`amin` and `amax`."""
    return amin(x, dim, keepdim), amax(x, dim, keepdim)


@rule("aten::var_mean.correction")
def var_mean(
    x: AnyTensor, dim: _Axes = None, correction: Real = 1, keepdim: bool = False
) -> tuple[Tensor, AnyTensor]:
    """`var`, and the mean.

    Limits: it fails if a mean is infinite, where PyTorch's is that or NaN by the order of the elements.
    """
    return var(x, dim, correction, keepdim), _running_mean(x, dim, keepdim)


@rule("aten::var_mean.default", "aten::var_mean.dim")
def var_mean_by_flag(
    x: AnyTensor, dim: _Axes = None, unbiased: Tensor | bool = True, keepdim: bool = False
) -> tuple[Tensor, AnyTensor]:
    """`var_mean` with a correction of 1 or 0."""
    return var_mean(x, dim, unbiased, keepdim)


@rule("aten::std_mean.correction")
def std_mean(
    x: AnyTensor, dim: _Axes = None, correction: Real = 1, keepdim: bool = False
) -> tuple[Tensor, AnyTensor]:
    """`std`, and the mean.

    Limits: as `var_mean`.
    """
    return std(x, dim, correction, keepdim), _running_mean(x, dim, keepdim)


@rule("aten::std_mean.default", "aten::std_mean.dim")
def std_mean_by_flag(
    x: AnyTensor, dim: _Axes = None, unbiased: Tensor | bool = True, keepdim: bool = False
) -> tuple[Tensor, AnyTensor]:
    """`std_mean` with a correction of 1 or 0."""
    return std_mean(x, dim, unbiased, keepdim)


@rule("aten::var.correction")
def var(x: AnyTensor, dim: _Axes = None, correction: Real = 1, keepdim: bool = False) -> Tensor:
    """The squared distances from the mean, over the degrees of freedom."""
    wide = widened(x) if isinstance(x, Tensor) else x
    offsets = wide - mean(wide, dim, True)
    squares = offsets * offsets if isinstance(offsets, Tensor) else offsets.real**2 + offsets.imag**2
    freedom = maximum(_count(x, dim) - tensor(correction, squares.dtype), 0)
    variance: Tensor = _reduced(Tensor.sum, squares, dim, keepdim) / freedom
    return variance.to(x.dtype) if isinstance(x, Tensor) else variance


@rule("aten::var.default", "aten::var.dim")
def var_by_flag(
    x: AnyTensor, dim: _Axes = None, unbiased: Tensor | bool = True, keepdim: bool = False
) -> Tensor:
    """`var` with a correction of 1 or 0."""
    return var(x, dim, unbiased, keepdim)


@rule("aten::std.correction")
def std(x: AnyTensor, dim: _Axes = None, correction: Real = 1, keepdim: bool = False) -> Tensor:
    """The root of `var`."""
    if isinstance(x, Complex):
        return op.Sqrt(var(x, dim, correction, keepdim))
    return op.Sqrt(var(widened(x), dim, correction, keepdim)).to(x.dtype)


@rule("aten::std.default", "aten::std.dim")
def std_by_flag(
    x: AnyTensor, dim: _Axes = None, unbiased: Tensor | bool = True, keepdim: bool = False
) -> Tensor:
    """`std` with a correction of 1 or 0."""
    return std(x, dim, unbiased, keepdim)


def check_not_empty(x: AnyTensor, dim: _Axes) -> None:
    check(_count(x, dim) > 0, "a maximum or minimum needs at least one element")


def exact_sum(x: Tensor, *axes: int, keepdim: bool = False) -> Tensor:
    """`Tensor.sum`. onnxruntime's ReduceSum rounds integers to float64."""
    if x.is_floating:
        return x.sum(*axes, keepdim=keepdim)
    axes = tuple(map(x.axis, axes or range(x.ndim)))
    total = widened(x)
    for axis in axes:
        total = op.CumSum(total.pad(axis, 1, 0), axis).take(tensor([x.shape[axis]]), axis)
    return (total if keepdim else total.squeeze(*axes)).to(np.int64 if x.dtype == bool else x.dtype)


def product(x: Tensor, axis: int) -> Tensor:
    """Over one axis. onnxruntime's ReduceProd rounds integers to float64."""
    wide = widened(x)
    if x.is_floating:
        return op.ReduceProd(wide, [axis], keepdims=0).to(x.dtype)
    last: Tensor = select(op.CumProd(wide.pad(axis, 1, 0, 1), axis), axis, -1)
    return last.to(x.dtype)


def extreme(method: Callable[..., Tensor], x: Tensor, *axes: int, keepdim: bool = False) -> Tensor:
    """`Tensor.amax` or `Tensor.amin` that keeps NaN, which ReduceMax and ReduceMin may drop."""
    result: Tensor = _reduced(method, x, axes, keepdim)
    if not x.is_floating:
        return result
    total = _reduced(Tensor.sum, abs(widened(x)), axes, keepdim)  # It is far quicker than a mask.
    return where(op.IsNaN(total), np.nan, result)


@linear("x")
def _reduced(method: Callable[..., Any], x: Tensor, dim: _Axes, keepdim: bool) -> Tensor:
    """`method(x, *axes, keepdim=keepdim)`, in a type that has the operator and does not overflow early."""
    result: Tensor = method(widened(x), *dim or (), keepdim=keepdim).to(x.dtype) if x.ndim else x
    return result


def _is_settled(size: Size) -> bool:
    """Whether only an empty input can make it 0."""
    return size > 0 if isinstance(size, int) else size.least > 0 or all(s.label for s in size.symbols())


def _mean_or_nan(x: Tensor, *axes: int, keepdim: bool) -> Tensor:
    """ONNX leaves the mean of no elements open."""
    return x.sum(*axes, keepdim=keepdim) / _count(x, axes)


@linear("x")
def _running_mean(x: Tensor, dim: _Axes, keepdim: bool) -> Tensor:
    """PyTorch updates it element by element, so any that follows an infinite one makes it NaN."""
    average: Tensor = _reduced(_mean_or_nan, x, dim, keepdim)
    check(abs(widened(average)) != np.inf, "the mean beside a variance must not be infinite")
    return average


def _count(x: AnyTensor, dim: _Axes) -> Dim:
    return volume([x.shape[x.axis(axis)] for axis in dim] if dim and x.ndim else x.shape)
