"""Sums, means and norms."""

import math
from collections.abc import Sequence

import numpy as np

from graphfix.language import Complex, Refusal, Tensor, cat, linear, op, rule, tensor, where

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


@rule("aten::linalg_vector_norm", "aten::norm")
def vector_norm(
    x: Value,
    order: float = 2,
    dim: Sequence[int] | None = None,
    keepdim: bool = False,
    dtype: int | None = None,
) -> Tensor:
    """The root of the sum of the magnitudes' powers, or its limit."""
    x, axes = as_type(x, dtype), dim or ()
    if (
        x.ndim and (x.real_dtype if isinstance(x, Complex) else x.dtype) == np.float16
    ):  # Its squares overflow.
        return vector_norm(x.to(np.float32), order, dim, keepdim).to(np.float16)
    if order == 2:
        squares = x.real * x.real + x.imag * x.imag if isinstance(x, Complex) else x * x
        return op.Sqrt(squares.sum(*axes, keepdim=keepdim))
    lengths = abs(x)
    if order == 0:
        return (lengths != 0).to(lengths.dtype).sum(*axes, keepdim=keepdim)
    if math.isfinite(order):
        return (lengths**order).sum(*axes, keepdim=keepdim) ** (1 / order)
    total = lengths.sum(*axes, keepdim=keepdim)  # ReduceMax and ReduceMin may drop a NaN.
    return where(
        op.IsNaN(total), total, (lengths.amax if order > 0 else lengths.amin)(*axes, keepdim=keepdim)
    )


@rule("aten::frobenius_norm")
def frobenius_norm(x: Value, dim: Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    """The vector norm of order 2."""
    return vector_norm(x, 2, dim, keepdim)


@rule("aten::linalg_norm")
def linalg_norm(
    x: Value,
    order: float | str | None = None,
    dim: Sequence[int] | None = None,
    keepdim: bool = False,
    dtype: int | None = None,
) -> Tensor:
    """A vector norm, or the Frobenius norm of matrices."""
    if order is None or order == "fro":
        return vector_norm(x, 2, dim, keepdim, dtype)
    if isinstance(order, str) or (len(dim) if dim else x.ndim) != 1:
        raise Refusal(f"the matrix norm of order {order} is not covered, only the Frobenius norm")
    return vector_norm(x, order, dim, keepdim, dtype)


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
