"""Norms of vectors and matrices."""

import math
from collections.abc import Sequence

import numpy as np

from graphfix.language import Complex, Tensor, op, rule, where

from ..elementwise.casts import as_type
from ..elementwise.complex import AnyTensor
from ..linalg.inverses import inv
from ..linalg.spectra import svdvals
from ..tensors.layout import movedim


@rule("aten::linalg_vector_norm")
def vector_norm(
    x: AnyTensor,
    order: float = 2,
    dim: Sequence[int] | None = None,
    keepdim: bool = False,
    dtype: int | None = None,
) -> Tensor:
    """The root of the sum of the magnitudes' powers, or its limit."""
    x, axes = as_type(x, dtype), dim if dim and x.ndim else ()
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
    total = lengths.sum(*axes, keepdim=keepdim)  # ReduceMax may drop a NaN, and gives −∞ of nothing.
    extreme = (lengths.amax if order > 0 else lengths.amin)(*axes, keepdim=keepdim)
    return where(total > 0, extreme, total)


@rule("aten::norm")
def norm(
    x: AnyTensor,
    order: float = 2,
    dim: Sequence[int] | None = None,
    keepdim: bool | None = None,
    dtype: int | None = None,
) -> Tensor:
    """`linalg_vector_norm`."""
    if keepdim is None and dim:  # The overload without axes has the type in their place.
        dtype, dim = dim[0], None
    return vector_norm(x, order, dim, bool(keepdim), dtype)


@rule("aten::frobenius_norm")
def frobenius_norm(x: AnyTensor, dim: Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    """The vector norm of order 2."""
    return vector_norm(x, 2, dim, keepdim)


@rule("aten::linalg_norm")
def linalg_norm(
    x: AnyTensor,
    order: float | str | None = None,
    dim: Sequence[int] | None = None,
    keepdim: bool = False,
    dtype: int | None = None,
) -> Tensor:
    """A vector norm over one axis, or a matrix norm over two."""
    if order is None or order == "fro":
        return vector_norm(x, 2, dim, keepdim, dtype)
    if isinstance(order, str) or (len(dim) if dim else x.ndim) == 2:
        return matrix_norm(x, order, dim or (0, 1), keepdim, dtype)
    return vector_norm(x, order, dim, keepdim, dtype)


@rule("aten::linalg_matrix_norm")
def matrix_norm(
    x: AnyTensor,
    order: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    dtype: int | None = None,
) -> Tensor:
    """A vector norm of the elements, the singular values, or the sums of the rows or columns.

    Limits: the orders 2, −2 and "nuc" are as `linalg_svd`.
    """
    if order == "fro":
        return vector_norm(x, 2, dim, keepdim, dtype)
    axes = list(map(x.axis, dim))
    x = movedim(as_type(x, dtype), axes, [-2, -1])
    if isinstance(order, str):
        result = svdvals(x).sum(-1)
    else:
        values = svdvals(x) if abs(order) == 2 else abs(x).sum(-2 if abs(order) == 1 else -1)
        result = vector_norm(values, math.copysign(math.inf, order), [-1])
    return result.unsqueeze(*axes) if keepdim else result


@rule("aten::nuclear_norm")
def nuclear_norm(x: AnyTensor, dim: Sequence[int] = (), keepdim: bool | None = None) -> Tensor:
    """The sum of the singular values."""
    if keepdim is None:  # The overload without axes has `keepdim` in their place.
        dim, keepdim = (0, 1), any(dim)
    return matrix_norm(x, "nuc", dim, keepdim)


@rule("aten::linalg_cond")
def condition_number(a: AnyTensor, order: float | str | None = None) -> Tensor:
    """The ratio of the extreme singular values, or the norm times that of the inverse."""
    if order in (None, 2, -2):
        largest, least = matrix_norm(a, 2), matrix_norm(a, -2)
        ratio = least / largest if order == -2 else largest / least
    else:
        ratio = matrix_norm(a, order) * matrix_norm(inv(a), order)
        ratio = where(op.IsNaN(ratio), math.inf, ratio)
    return where(a.shape[-2] * a.shape[-1] == 0, 0, ratio)


@rule("aten::dist")
def dist(a: AnyTensor, b: AnyTensor, order: float = 2) -> Tensor:
    """The vector norm of the difference."""
    return vector_norm(a - b, order)


@rule("aten::renorm")
def renorm(x: AnyTensor, order: float, dim: int, limit: float) -> AnyTensor:
    """Each slice whose norm is over the limit, scaled down to it."""
    norms = vector_norm(x, order, [axis for axis in range(x.ndim) if axis != x.axis(dim)], keepdim=True)
    return x * where(norms > limit, limit / (norms + 1e-7), 1)
