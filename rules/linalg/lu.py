"""Gaussian elimination with LAPACK's row pivots, and the operators that show its factors."""

from typing import NamedTuple

import numpy as np

from graphfix.language import Dim, Refusal, Tensor, check, full, minimum, op, rule, where

from ..common.checks import check_indices
from ..elementwise.complex import AnyTensor
from .stacks import (
    Matrices,
    Pivots,
    adjoint,
    aligned,
    at,
    choose,
    column,
    diagonal,
    each,
    first_failure,
    identity,
    inward,
    leading,
    like,
    nonzero,
    outward,
    positions,
    real_type,
    reordered,
    repeat,
    size,
    spoiled,
    square,
    upper,
)
from .triangular import substitute


class Factors(NamedTuple):
    packed: AnyTensor
    """U, and below the diagonal L without its ones."""
    pivots: Tensor
    """The row that each step swapped with its own."""
    order: Tensor
    """The rows of the matrix, in the order in which they equal L U."""

    @property
    def info(self) -> Tensor:
        return first_failure(size(diagonal(self.packed)) == 0)


def factorise(a: AnyTensor) -> Factors:
    """Of a stack. A step swaps up the largest element of a column, and clears what is below it."""
    (m, n), places = a.shape[:2], positions(a).squeeze(1)
    rows, columns = places.expand(m, *a.shape[2:]), positions(a, 1).squeeze(0)

    def step(k: Dim, state: Factors) -> Factors:
        a, pivots, order = state
        pivot = op.ArgMax(where(places < k, -1, size(at(a, k, 1))), axis=0, keepdims=0)
        swap = swapping(places, k, pivot)
        a = reordered(a, swap)
        factors = choose(places > k, at(a, k, 1) / nonzero(at(at(a, k, 1), k)), 0)
        a = a - column(factors) * choose(columns > k, at(a, k), 0)
        return Factors(a, where(places == k, pivot, pivots), reordered(order, swap))

    a, pivots, order = repeat(minimum(m - 1, n), step, Factors(a, rows, rows))
    # The steps left each column of L times its pivot, which spared them a pass over the matrix.
    heads = each(diagonal(a), lambda half: half.pad(0, 0, n - minimum(m, n)))
    packed = choose(positions(a) > positions(a, 1), a / nonzero(heads), a)
    return Factors(packed, leading(pivots, minimum(m, n)), order)


def swapping(places: Tensor, a: Dim, b: Tensor) -> Tensor:
    """The order in which two places are swapped."""
    return where(places == a, b, where(places == b, a, places))


def apply_inverse(packed: AnyTensor, order: Tensor, b: AnyTensor) -> AnyTensor:
    """The x of a x = b, from the factors of `a`."""
    return substitute(packed, substitute(packed, reordered(b, order), lower=True, unit=True), lower=False)


@rule("aten::linalg_lu_factor_ex.default")
def lu_factor_ex(
    a: Matrices, pivot: bool = True, check_errors: bool = False
) -> tuple[AnyTensor, AnyTensor, AnyTensor]:
    """Gaussian elimination with partial pivoting."""
    factors = _pivoted(a, pivot)
    packed = spoiled(factors.packed, factors.info > 0) if check_errors else factors.packed
    return outward(packed), outward((factors.pivots + 1).to(np.int32), 1), factors.info


@rule("aten::linalg_lu_factor.default")
def lu_factor(a: Matrices, pivot: bool = True) -> tuple[AnyTensor, AnyTensor]:
    """Gaussian elimination with partial pivoting.

    Limits: a zero pivot gives NaN where PyTorch raises.
    """
    return lu_factor_ex(a, pivot, check_errors=True)[:2]


@rule("aten::_lu_with_info.default")
def lu_with_info(
    a: Matrices, pivot: bool = True, check_errors: bool = True
) -> tuple[AnyTensor, AnyTensor, AnyTensor]:
    """`linalg_lu_factor_ex`. Like PyTorch's, it ignores `check_errors`."""
    return lu_factor_ex(a, pivot)


@rule("aten::linalg_lu.default")
def lu(a: Matrices, pivot: bool = True) -> tuple[AnyTensor, AnyTensor, AnyTensor]:
    """Gaussian elimination with partial pivoting."""
    packed, _, order = _pivoted(a, pivot)
    return _permutation(order, packed), *_triangles(packed)


@rule("aten::lu_unpack.default")
def lu_unpack(
    packed: Matrices, lu_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[AnyTensor, AnyTensor, AnyTensor]:
    """The two triangles, and the row swaps as a matrix."""
    packed = inward(packed)
    nothing = like(full([0], 0, real_type(packed)), packed)
    permutation = _permutation(_order(lu_pivots, packed), packed) if unpack_pivots else nothing
    return permutation, *(_triangles(packed) if unpack_data else (nothing, nothing))


@rule("aten::linalg_lu_solve.default")
def lu_solve(
    packed: Matrices, pivots: Pivots, b: Matrices, left: bool = True, adjoint_: bool = False
) -> AnyTensor:
    """The row swaps and two substitutions."""
    packed, b = aligned(square(packed), b, left)
    order = _order(pivots, packed)
    b = b if left else adjoint(b)
    if left != adjoint_:
        x = apply_inverse(packed, order, b)
    else:
        x = substitute(adjoint(packed), substitute(adjoint(packed), b, lower=True), lower=False, unit=True)
        x = reordered(x, op.ScatterElements(order, order, positions(order).expand(*order.shape), axis=0))
    return outward(x if left else adjoint(x))


@rule("aten::lu_solve.default")
def old_lu_solve(b: Matrices, lu_data: Matrices, lu_pivots: Pivots) -> AnyTensor:
    """The row swaps and two substitutions."""
    return lu_solve(lu_data, lu_pivots, b)


def _pivoted(a: AnyTensor, pivot: bool) -> Factors:
    if not pivot:
        raise Refusal("LU without pivoting is not covered, and PyTorch has it only on CUDA")
    return factorise(inward(a))


def _order(pivots: Tensor, packed: AnyTensor) -> Tensor:
    """What PyTorch's pivots, which count from 1, do to the rows."""
    swaps = inward(pivots.unsqueeze(*range(packed.ndim - 1 - pivots.ndim)), 1).to(np.int64) - 1
    check(swaps.shape[0] == minimum(*packed.shape[:2]), "there must be a pivot for each step")
    check_indices(swaps, packed.shape[0], "pivot")
    places = positions(packed).squeeze(1)
    return repeat(
        swaps.shape[0],
        lambda k, order: reordered(order, swapping(places, k, swaps[k])),
        places.expand(packed.shape[0], *packed.shape[2:]),
    )


def _permutation(order: Tensor, packed: AnyTensor) -> AnyTensor:
    return outward(like((positions(packed) == order).to(real_type(packed)), packed))


def _triangles(packed: AnyTensor) -> tuple[AnyTensor, AnyTensor]:
    m, n = packed.shape[:2]
    tall, wide = leading(packed, minimum(m, n), 1), leading(packed, minimum(m, n))
    lower = choose(positions(tall) > positions(tall, 1), tall, identity(m, minimum(m, n), packed))
    return outward(lower), outward(upper(wide))
