"""Eigenvalues of Hermitian matrices, and singular values."""

from typing import Literal, cast

from graphfix.language import (
    Dim,
    Tensor,
    Unread,
    full,
    maximum,
    minimum,
    op,
    rule,
    surely,
    tensor,
    where,
)

from ..elementwise.complex import AnyTensor, real
from ..tensors import layout
from .jacobi import diagonalise, orthogonalise
from .qr import basis, triangulate
from .stacks import (
    Matrices,
    Same,
    adjoint,
    choose,
    diagonal,
    each,
    inward,
    leading,
    length,
    like,
    outward,
    positions,
    real_type,
    reordered,
    square,
)


@rule("aten::linalg_eigh.default")
def eigh(a: Matrices, uplo: Literal["L", "U", "l", "u"] = "L") -> tuple[AnyTensor, AnyTensor]:
    """Jacobi's rotations.

    Limits: the error is a few epsilons of the largest eigenvalue, times √n. The vectors' signs or phases may
    differ from PyTorch's, as may the basis of a repeated value. An element that is not finite gives NaN.
    Fixed sizes up to 6 need no `Loop`. A target without one gets some 3,000 nodes for any other.
    """
    values, turns = diagonalise(inward(hermitian(a, uplo in "Uu")))
    negated, order = _descending(-values)
    return outward(-negated, 1), outward(adjoint(reordered(turns, order)))


@rule("aten::linalg_eigvalsh.default")
def eigvalsh(a: Matrices, uplo: Literal["L", "U", "l", "u"] = "L") -> AnyTensor:
    """Jacobi's rotations.

    Limits: as `eigh`.
    """
    return eigh(a, uplo)[0]


@rule("aten::linalg_svd.default")
def svd(
    a: Matrices, full_matrices: bool = True, driver: str | None = None, *, unread: Unread = ()
) -> tuple[AnyTensor, Tensor, AnyTensor]:
    """One-sided Jacobi rotations, and a QR that completes the basis whatever the rank.

    Limits: the error is a few epsilons of the largest singular value, times √n. The vectors' signs or phases
    may differ from PyTorch's, as may the basis of a repeated value. An element that is not finite gives NaN.
    No `Loop` if the smaller size is fixed and at most 6. A target without one gets some 4,000 nodes.
    """
    m, n = a.shape[-2:]
    count, a = minimum(m, n), inward(a)
    rows, values, turns = _sorted_rows(a)
    packed, weights = triangulate(adjoint(rows))
    left, right = (side if full_matrices and i not in unread else count for i, side in ((0, m), (2, n)))
    long = basis(packed, weights, maximum(left, right))
    short = adjoint(turns) * where(real(diagonal(packed)) < 0, -1.0, 1.0).to(values.dtype)
    u, v = _either(m < n, short, long, m, left), _either(m < n, long, short, n, right)
    return outward(u), outward(values, 1), outward(adjoint(v))


@rule("aten::svd.default")
def old_svd(
    a: Matrices, some: bool = True, compute_uv: bool = True, *, unread: Unread = ()
) -> tuple[AnyTensor, Tensor, AnyTensor]:
    """`linalg_svd`, with V in place of its adjoint.

    Limits: as `linalg_svd`.
    """
    if not compute_uv:
        u, v = (like(full([*a.shape[:-2], n, n], 0, real_type(a)), a) for n in a.shape[-2:])
        return u, svdvals(a), v
    u, values, vh = svd(a, not some, unread=unread)
    return u, values, layout.adjoint(vh)


@rule("aten::linalg_svdvals.default")
def svdvals(a: Matrices, driver: str | None = None) -> Tensor:
    """One-sided Jacobi rotations.

    Limits: as `linalg_svd`.
    """
    return outward(_sorted_rows(inward(a))[1], 1)


def hermitian(a: Same, upper: bool = False) -> Same:
    """The matrix that one triangle stands for, in PyTorch's layout."""
    a = square(a)
    rows, columns = positions(a, a.ndim - 2), positions(a, a.ndim - 1)
    given = rows < columns if upper else rows > columns
    return cast(Same, choose(given, a, choose(rows == columns, real(a), layout.adjoint(a))))


def _sorted_rows(a: AnyTensor) -> tuple[AnyTensor, Tensor, AnyTensor]:
    """`orthogonalise` of the matrix or, unless it is wide, of its adjoint; the longest row comes first."""
    m, n = a.shape[:2]
    rows, turns = orthogonalise(_either(m < n, a, adjoint(a), minimum(m, n), maximum(m, n)))
    values, order = _descending(length(rows, 1))
    return reordered(rows, order), values, reordered(turns, order)


def _descending(values: Tensor) -> tuple[Tensor, Tensor]:
    if surely(values.shape[0] < 2):  # TopK takes no empty axis.
        return values, full(values.shape, 0)
    ordered, order = op.TopK(values, tensor([values.shape[0]]), axis=0, outputs=2)
    return ordered, order


def _either(is_first: bool | Tensor, a: AnyTensor, b: AnyTensor, rows: Dim, columns: Dim) -> AnyTensor:
    """The corner of one of two stacks, of which the other may be too small."""

    def corner(x: Tensor) -> Tensor:
        x = x[:rows, :columns]
        for axis, size in enumerate((rows, columns)):
            x = leading(x.pad(axis, 0, maximum(size - x.shape[axis], 0)), size, axis)
        return x

    if surely(is_first) or surely(~tensor(is_first)):
        return leading(leading(a if surely(is_first) else b, rows), columns, 1)
    return choose(tensor(is_first), each(a, corner), each(b, corner))
