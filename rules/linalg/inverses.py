"""Inverses, square systems and determinants, all by `lu`."""

from collections.abc import Sequence
from functools import reduce
from operator import eq

import numpy as np

from graphfix.language import Complex, Tensor, check, cond, full, has_control_flow, op, rule, surely, tensor

from ..common.constraints import Positive
from ..elementwise.complex import AnyTensor
from ..elementwise.elementary import angle, sgn
from ..tensors.shapes import volume
from .gauss_jordan import eliminate
from .lu import apply_inverse, factorise
from .stacks import (
    SMALL,
    Matrices,
    Vectors,
    aligned,
    at,
    choose,
    diagonal,
    each,
    identity,
    inward,
    like,
    outward,
    positions,
    real_type,
    repeat,
    spoiled,
    square,
    suits_matmul,
    transposed,
)


@rule("aten::linalg_inv.default", "aten::inverse.default")
def inv(a: Matrices) -> AnyTensor:
    """LU with partial pivoting, and two substitutions. Above 8 rows, Gauss-Jordan where that is as exact.

    Limits: the relative error is about the condition number times the type's epsilon, as in LAPACK. A zero
    pivot gives NaN where PyTorch raises. Fixed sizes up to 8 need no `Loop`.
    """
    return inv_ex(a)[0]


@rule("aten::linalg_inv_ex.default")
def inv_ex(a: Matrices, check_errors: bool = False) -> tuple[AnyTensor, Tensor]:
    """`inv`, and the first zero pivot.

    Limits: as `inv`. The inverse is NaN wherever `info` is not 0.
    """
    a = inward(square(a))
    x, info = _solve(a, identity(a.shape[0], a.shape[0], a), inverts=True)
    return outward(x), info


@rule("aten::linalg_solve.default")
def solve(a: Matrices, b: Vectors, left: bool = True) -> AnyTensor:
    """As `inv`.

    Limits: as `inv`. Where only run-time sizes tell whether `b` is a batch of vectors or of matrices, one
    reading is fixed (vectors, unless `b` has fixed sizes), and the model fails at sizes that mean the other.
    """
    return solve_ex(a, b, left)[0]


@rule("aten::linalg_solve_ex.default")
def solve_ex(
    a: Matrices, b: Vectors, left: bool = True, check_errors: bool = False
) -> tuple[AnyTensor, Tensor]:
    """`solve`, and the first zero pivot.

    Limits: as `solve`. The solution is NaN wherever `info` is not 0.
    """
    a = square(a)
    b, vectors = as_matrices(a, b) if left else (b, False)
    system = aligned(a, b, left)
    x, info = _solve(*(system if left else map(transposed, system)))
    x = outward(x if left else transposed(x))
    return at(x, 0, -1) if vectors else x, info.squeeze(*range(x.ndim - a.ndim))


def as_matrices(a: AnyTensor, b: AnyTensor) -> tuple[AnyTensor, bool]:
    """A right-hand side as matrices, and whether it was vectors. PyTorch tells that by the sizes."""
    vectors = b.ndim == 1
    if b.ndim == a.ndim - 1 > 1:
        fits = reduce(Tensor.__and__, (tensor(p == q) for p, q in zip(a.shape, b.shape, strict=False)))
        differs = any(surely(p != q) for p, q in zip(a.shape, b.shape, strict=False))
        shared = surely(b.shape[-2] == a.shape[-2]) and not surely(b.shape[-2] == a.shape[-3])
        vectors = not differs and not shared
        if not differs:
            reading = "a batch of vectors" if vectors else "matrices"
            check(fits if vectors else ~fits, f"the sizes must make the right-hand side {reading}")
    return each(b, lambda half: half.unsqueeze(-1)) if vectors else b, vectors


@rule("aten::linalg_tensorinv.default")
def tensorinv(x: AnyTensor, ind: Positive = 2) -> AnyTensor:
    """`inv`, with the first axes as the rows."""
    head, tail = x.shape[:ind], x.shape[ind:]
    inverse = inv(each(x, lambda half: half.reshape(volume(head), volume(tail))))
    return each(inverse, lambda half: half.reshape(*tail, *head))


@rule("aten::linalg_tensorsolve.default")
def tensorsolve(a: AnyTensor, other: AnyTensor, dims: Sequence[int] | None = None) -> AnyTensor:
    """`solve`, with the first axes as the rows."""
    moved = list(map(a.axis, dims or ()))
    a = each(a, lambda half: half.permute(*(axis for axis in range(half.ndim) if axis not in moved), *moved))
    tail = a.shape[other.ndim :]
    n = volume(tail)
    x = solve(each(a, lambda half: half.reshape(n, n)), each(other, lambda half: half.reshape(n)))
    return each(x, lambda half: half.reshape(*tail))


@rule("aten::linalg_det.default", "aten::det.default", "Det")
def det(a: Matrices) -> AnyTensor:
    """The product of the pivots."""
    return _product(_signed_pivots(a))


@rule("aten::linalg_slogdet.default", "aten::slogdet.default")
def slogdet(a: Matrices) -> tuple[AnyTensor, Tensor]:
    """The product of the pivots' signs, and the sum of their logarithms."""
    pivots = _signed_pivots(a)
    return _product(sgn(pivots)), op.Log(abs(pivots)).sum(0)


@rule("aten::logdet.default")
def logdet(a: Matrices) -> AnyTensor:
    """From `slogdet`, so that it is finite where the determinant overflows."""
    sign, logarithm = slogdet(a)
    return Complex(logarithm, angle(sign)) if isinstance(sign, Complex) else spoiled(logarithm, sign < 0)


def _solve(a: AnyTensor, b: AnyTensor, *, inverts: bool = False) -> tuple[AnyTensor, Tensor]:
    def by_lu() -> tuple[AnyTensor, Tensor]:
        factors = factorise(a)
        return spoiled(apply_inverse(factors.packed, factors.order, b), factors.info > 0), factors.info

    if not has_control_flow() or surely(a.shape[0] <= SMALL):
        return by_lu()
    # LU factorises a matrix that the batch shares only once.
    pays = reduce(Tensor.__and__, map(tensor, map(eq, a.shape[2:], b.shape[2:])), suits_matmul(a))
    given = None if inverts else outward(b)
    x, is_right = cond(pays, lambda: eliminate(outward(a), given), lambda: (outward(b), tensor(False)))
    return cond(is_right, lambda: (inward(x), full(a.shape[2:], 0, np.int32)), by_lu)


def _signed_pivots(a: AnyTensor) -> AnyTensor:
    """The diagonal of U, negated wherever rows were swapped."""
    packed, pivots, _ = factorise(inward(square(a)))
    return choose(pivots == positions(pivots), diagonal(packed), -diagonal(packed))


def _product(v: AnyTensor) -> AnyTensor:
    return repeat(v.shape[0], lambda k, p: p * at(v, k), like(full(v.shape[1:], 1, real_type(v)), v))
