"""Norms of vectors and matrices."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Literal, TypeAlias

import numpy as np

from graphfix.language import Complex, Tensor, check, maximum, op, promote, rule, where

from ..common.constraints import min_rank
from ..elementwise.casts import as_type
from ..elementwise.complex import AnyTensor, ieee_float
from ..linalg.inverses import inv
from ..linalg.spectra import svdvals
from ..tensors.layout import movedim

_Name: TypeAlias = Literal["fro", "nuc"]
_Matrices: TypeAlias = Annotated[AnyTensor, min_rank(2), ieee_float]
_MATRIX_ORDERS = (1, 2, math.inf)


@rule("aten::linalg_vector_norm.default")
def vector_norm(
    x: AnyTensor,
    ord_: float = 2,
    dim: Sequence[int] | None = None,
    keepdim: bool = False,
    dtype: int | None = None,
) -> Tensor:
    """The root of the sum of the magnitudes' powers, or its limit."""
    x, axes = as_type(x, dtype), dim if dim and x.ndim else ()
    if (
        x.ndim and (x.real_dtype if isinstance(x, Complex) else x.dtype) == np.float16
    ):  # Its squares overflow.
        return vector_norm(x.to(np.float32), ord_, dim, keepdim).to(np.float16)
    if ord_ in (1, 2) and isinstance(x, Tensor) and x.ndim:
        reduce = op.ReduceL1 if ord_ == 1 else op.ReduceL2
        return reduce(x, sorted(map(x.axis, axes)) or None, keepdims=int(keepdim))
    if ord_ == 2 and isinstance(x, Complex):
        return op.Sqrt((x.real * x.real + x.imag * x.imag).sum(*axes, keepdim=keepdim))
    lengths = abs(x)
    if ord_ == 0:
        return (lengths != 0).to(lengths.dtype).sum(*axes, keepdim=keepdim)
    if math.isfinite(ord_):
        return (lengths**ord_).sum(*axes, keepdim=keepdim) ** (1 / ord_)
    total = lengths.sum(*axes, keepdim=keepdim)  # ReduceMax may drop a NaN, and gives −∞ of nothing.
    extreme = (lengths.amax if ord_ > 0 else lengths.amin)(*axes, keepdim=keepdim)
    return where(total > 0, extreme, total)


@rule("aten::norm.Scalar", "aten::norm.ScalarOpt_dim")
@rule("aten::norm.ScalarOpt_dtype", "aten::norm.ScalarOpt_dim_dtype")
def norm(
    x: AnyTensor,
    p: float = 2,
    dim: Sequence[int] | None = None,
    keepdim: bool = False,
    dtype: int | None = None,
) -> Tensor:
    """`linalg_vector_norm`."""
    return vector_norm(x, p, dim, keepdim, dtype)


@rule("aten::frobenius_norm.dim")
def frobenius_norm(x: AnyTensor, dim: Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    """The vector norm of order 2."""
    return vector_norm(x, 2, dim, keepdim)


@rule("aten::linalg_norm.default")
def linalg_norm(
    x: AnyTensor,
    ord_: float | None = None,
    dim: Sequence[int] | None = None,
    keepdim: bool = False,
    dtype: int | None = None,
) -> Tensor:
    """A vector norm over one axis, or a matrix norm over two."""
    if ord_ is not None and (len(dim) if dim else x.ndim) == 2:
        return matrix_norm(x, ord_, dim or (0, 1), keepdim, dtype)
    return vector_norm(x, 2 if ord_ is None else ord_, dim, keepdim, dtype)


@rule("aten::linalg_norm.ord_str")
def named_norm(
    x: AnyTensor,
    ord_: _Name,
    dim: Sequence[int] | None = None,
    keepdim: bool = False,
    dtype: int | None = None,
) -> Tensor:
    """The matrix norm of this name."""
    return named_matrix_norm(x, ord_, dim or range(x.ndim), keepdim, dtype)


@rule("aten::linalg_matrix_norm.default")
def matrix_norm(
    x: AnyTensor, ord_: float, dim: Sequence[int] = (-2, -1), keepdim: bool = False, dtype: int | None = None
) -> Tensor:
    """The extreme of the singular values, or of the sums of the rows or columns.

    Limits: the orders 2 and −2 are as `linalg_svd`.
    """
    check(abs(ord_) in _MATRIX_ORDERS, "`ord` must be 1, 2 or inf, or minus that for a matrix")
    axes = _matrix_axes(x, dim)
    x = movedim(as_type(x, dtype), axes, [-2, -1])
    values = _singular_values(x) if abs(ord_) == 2 else abs(x).sum(-2 if abs(ord_) == 1 else -1)
    result = vector_norm(values, math.copysign(math.inf, ord_), [-1])
    return result.unsqueeze(*axes) if keepdim else result


@rule("aten::linalg_matrix_norm.str_ord")
def named_matrix_norm(
    x: AnyTensor,
    ord_: _Name = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    dtype: int | None = None,
) -> Tensor:
    """`frobenius_norm` or `nuclear_norm`.

    Limits: the order "nuc" is as `linalg_svd`.
    """
    function = frobenius_norm if ord_ == "fro" else nuclear_norm
    return function(as_type(x, dtype), _matrix_axes(x, dim), keepdim)


@rule("aten::nuclear_norm.default", "aten::nuclear_norm.dim")
def nuclear_norm(x: AnyTensor, dim: Sequence[int] = (0, 1), keepdim: bool = False) -> Tensor:
    """The sum of the singular values."""
    axes = _matrix_axes(x, dim)
    result = _singular_values(movedim(x, axes, [-2, -1])).sum(-1)
    return result.unsqueeze(*axes) if keepdim else result


@rule("aten::linalg_cond.default")
def condition_number(a: _Matrices, p: float = 2) -> Tensor:
    """The ratio of the extreme singular values, or the norm times that of the inverse."""
    check(abs(p) in _MATRIX_ORDERS, "`p` must be 1, 2 or inf, or minus that")
    if abs(p) != 2:
        return _condition(a, lambda x: matrix_norm(x, p))
    return _unless_empty(a, matrix_norm(a, p) / matrix_norm(a, -p))


@rule("aten::linalg_cond.p_str")
def named_condition_number(a: _Matrices, p: _Name) -> Tensor:
    """The norm of this name times that of the inverse."""
    return _condition(a, lambda x: named_matrix_norm(x, p))


@rule("aten::dist.default")
def dist(x: AnyTensor, other: AnyTensor, p: float = 2) -> Tensor:
    """The vector norm of the difference."""
    return vector_norm(x - other, p)


@rule("aten::cosine_similarity.default")
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The dot product of the vectors, each over its length or at least `eps`."""
    x1, x2 = promote(x1, x2, floating=True)
    broadcast = x1.expand(*x2.shape), x2.expand(*x1.shape)
    a, b = (x / maximum(vector_norm(x, 2, [dim], True), eps) for x in broadcast)
    return (a * b).sum(dim) if a.ndim else a * b


@rule("aten::renorm.default")
def renorm(x: AnyTensor, p: float, dim: int, maxnorm: float) -> AnyTensor:
    """Each slice whose norm is over `maxnorm`, scaled down to it."""
    norms = vector_norm(x, p, [axis for axis in range(x.ndim) if axis != x.axis(dim)], keepdim=True)
    return x * where(norms > maxnorm, maxnorm / (norms + 1e-7), 1)


def _matrix_axes(x: AnyTensor, dim: Sequence[int]) -> list[int]:
    axes = list(map(x.axis, dim))
    check(len(axes) == len(set(axes)) == 2, "`dim` must be two different axes")
    return axes


def _singular_values(x: AnyTensor) -> Tensor:
    ieee_float(x, "x")
    return svdvals(x)


def _condition(a: AnyTensor, size: Callable[[AnyTensor], Tensor]) -> Tensor:
    """The inverse of a singular matrix is NaN."""
    ratio = size(a) * size(inv(a))
    return _unless_empty(a, where(op.IsNaN(ratio), math.inf, ratio))


def _unless_empty(a: AnyTensor, ratio: Tensor) -> Tensor:
    return where(a.shape[-2] * a.shape[-1] == 0, 0, ratio)
