"""Sums and means."""

from collections.abc import Sequence

import numpy as np

from graphfix.language import Refusal, Tensor, cat, linear, op, rule, tensor

from .casts import as_type
from .complex import Value
from .indexing import diagonal, slice_
from .shapes import volume


@rule("aten::sum")
def sum_(
    x: Value, dim: Sequence[int] | None = None, keepdim: bool | None = None, dtype: int | None = None
) -> Value:
    """One ReduceSum."""
    if keepdim is None and dim:  # The overload without axes has the type in their place.
        dtype, dim = dim[0], None
    total: Value = _sum(_summands(x, dtype), dim or (), bool(keepdim))
    return total


@rule("aten::mean")
def mean(
    x: Value, dim: Sequence[int] | None = None, keepdim: bool | None = None, dtype: int | None = None
) -> Value:
    """The sum over the count, which gives NaN for no elements where ReduceMean need not."""
    sizes = [x.shape[x.axis(axis)] for axis in dim] if dim and keepdim is not None else x.shape
    return sum_(x, dim, keepdim, dtype) / volume(sizes)


@rule("aten::cumsum")
def cumsum(x: Value, dim: int, dtype: int | None = None) -> Value:
    """One CumSum."""
    totals: Value = _cumsum(_summands(x, dtype), dim)
    return totals


@rule("aten::diff")
@linear("x", "prepend", "append")
def diff(
    x: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Each element less the one before it, n times over."""
    if n and x.dtype == bool:
        raise Refusal("the difference of bool is not covered; cast it to an integer type")
    x = cat([part for part in (prepend, x, append) if part is not None], dim) if n else x
    for _ in range(n):
        x = slice_(x, dim, 1, None, 1) - slice_(x, dim, None, -1, 1)
    return x


@rule("aten::trace")
def trace(x: Value) -> Value:
    """The sum of the diagonal."""
    return sum_(diagonal(x))


def _summands(x: Value, dtype: int | None) -> Value:
    """In the type that is asked for. By default, integers are summed as int64."""
    return (
        x.to(np.int64) if dtype is None and isinstance(x, Tensor) and not x.is_floating else as_type(x, dtype)
    )


@linear("x")
def _sum(x: Tensor, axes: Sequence[int], keepdim: bool) -> Tensor:
    return x.sum(*axes, keepdim=keepdim) if x.ndim else x


@linear("x")
def _cumsum(x: Tensor, axis: int) -> Tensor:
    return op.CumSum(x, tensor(x.axis(axis))) if x.ndim else x
