"""Norms of vectors and matrices."""

import math
from collections.abc import Sequence

import numpy as np

from graphfix.language import Complex, Refusal, Tensor, op, rule, where

from .casts import as_type
from .complex import Value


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
