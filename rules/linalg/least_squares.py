"""Pseudo-inverses, ranks and least squares, all by the singular values."""

from typing import Literal

import numpy as np

from graphfix.language import (
    Tensor,
    Unread,
    check,
    cond,
    full,
    has_control_flow,
    maximum,
    op,
    rule,
    surely,
    tensor,
    where,
)

from ..elementwise.complex import AnyTensor
from ..tensors.layout import adjoint
from .inverses import as_matrices
from .products import matmul
from .spectra import hermitian, svd, svdvals
from .stacks import Matrices, Vectors, at, energy, limits


@rule("aten::linalg_pinv.atol_rtol_float", "aten::linalg_pinv.atol_rtol_tensor")
def pinv(
    a: Matrices, atol: Tensor | None = None, rtol: Tensor | None = None, hermitian_: bool = False
) -> AnyTensor:
    """`linalg_svd`, with the singular values above the tolerance inverted.

    Limits: as `linalg_svd`. A singular value within rounding of the tolerance may fall on its other side.
    """
    u, values, vh = svd(hermitian(a) if hermitian_ else a, full_matrices=False)
    inverse: AnyTensor = matmul(_divided(vh, values, _kept(values, a, atol, rtol)), adjoint(u))
    return inverse


@rule("aten::pinverse.default", "aten::linalg_pinv.default", "aten::linalg_pinv.rcond_tensor")
def pinverse(a: Matrices, rcond: Tensor, hermitian_: bool = False) -> AnyTensor:
    """`linalg_svd`, with the singular values above `rcond` times the largest inverted.

    Limits: as `linalg_pinv`.
    """
    return pinv(a, None, rcond, hermitian_)


@rule("aten::linalg_matrix_rank.atol_rtol_float", "aten::linalg_matrix_rank.atol_rtol_tensor")
def matrix_rank(
    a: Matrices, atol: Tensor | None = None, rtol: Tensor | None = None, hermitian_: bool = False
) -> Tensor:
    """The count of the singular values above the tolerance.

    Limits: as `linalg_pinv`.
    """
    values = svdvals(hermitian(a) if hermitian_ else a)
    check(~op.IsNaN(values), "a matrix must be finite to have a rank")
    return _kept(values, a, atol, rtol).sum(-1)


@rule("aten::linalg_matrix_rank.default", "aten::linalg_matrix_rank.tol_tensor")
def absolute_rank(a: Matrices, tol: Tensor, hermitian_: bool = False) -> Tensor:
    """The count of the singular values above `tol`.

    Limits: as `linalg_pinv`.
    """
    return matrix_rank(a, tol, tensor(0.0), hermitian_)


@rule("aten::linalg_lstsq.default")
def lstsq(
    a: Matrices,
    b: Vectors,
    rcond: float | None = None,
    driver: Literal["gels", "gelsy", "gelsd", "gelss"] = "gelsy",
    *,
    unread: Unread = (),
) -> tuple[AnyTensor, Tensor, Tensor, Tensor]:
    """The shortest solution, by `linalg_svd` for every driver.

    Limits: as `linalg_pinv` and `linalg_solve`. The rank comes from the singular values, which "gelsy" only
    estimates. The default driver is the CPU's.
    """
    (m, n), (b, vectors) = a.shape[-2:], as_matrices(a, b)
    u, values, vh = svd(a, full_matrices=False)
    rtol = None if rcond is None else tensor(limits(a).eps / 2 if rcond < 0 else rcond, values.dtype)
    kept = tensor(True) if driver == "gels" else _kept(values, a, None, rtol)
    x = matmul(_divided(vh, values, kept), matmul(adjoint(u), b))
    nothing = full([0], 0, values.dtype)
    has_residuals = driver != "gelsy" and 1 not in unread and not surely(m <= n)
    return (
        at(x, 0, -1) if vectors else x,
        _residuals(matmul(a, x) - b, tensor(m > n) & ((~kept).sum() == 0)) if has_residuals else nothing,
        nothing.to(np.int64) if driver == "gels" else kept.sum(-1),
        values if driver in ("gelsd", "gelss") else nothing,
    )


def _residuals(errors: AnyTensor, are_given: Tensor) -> Tensor:
    """Unless they are given, PyTorch has an empty vector in their place, even for a batch."""
    sums = energy(errors).sum(-2)
    if sums.ndim == 1:
        return sums[: where(are_given, sums.shape[0], 0)]
    if has_control_flow():
        return cond(are_given, lambda: sums, lambda: full([0], 0, sums.dtype))
    check(are_given, "without an If, a batch has residuals only if its matrices are tall and of full rank")
    return sums


def _kept(values: Tensor, a: AnyTensor, atol: Tensor | None, rtol: Tensor | None) -> Tensor:
    """Which singular values count. By default `rtol` is rounding's, unless `atol` is positive."""
    atol = tensor(0 if atol is None else atol, values.dtype)
    rounding = tensor(maximum(*a.shape[-2:]), values.dtype) * float(limits(a).eps)
    rtol = where(atol > 0, 0, rounding) if rtol is None else rtol.to(values.dtype)
    return values > maximum(rtol[..., None] * values[..., :1], atol[..., None])


def _divided(vh: AnyTensor, values: Tensor, kept: Tensor) -> AnyTensor:
    """V, with each column over its singular value, or cleared."""
    return adjoint(vh) / where(kept, values, np.inf)[..., None, :]
