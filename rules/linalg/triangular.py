"""Triangular systems, and diagonals."""

from graphfix.language import Dim, rule

from ..elementwise.complex import AnyTensor
from ..tensors import indexing
from .stacks import (
    Matrices,
    aligned,
    at,
    choose,
    column,
    diagonal,
    each,
    outward,
    positions,
    repeat,
    square,
    transposed,
)


def substitute(t: AnyTensor, b: AnyTensor, *, lower: bool, unit: bool = False) -> AnyTensor:
    """The x of t x = b, for stacks. It reads only one triangle of `t`, and with `unit` not its diagonal."""
    n, rows, pivots = t.shape[0], positions(b), diagonal(t)

    def step(index: Dim, b: AnyTensor) -> AnyTensor:
        k = index if lower else n - 1 - index
        known = at(b, k) if unit else at(b, k) / at(pivots, k)
        return choose(rows > k if lower else rows < k, b - column(at(t, k, 1)) * known, b)

    b = repeat(n - 1, step, b)
    return b if unit else b / column(pivots)


@rule("aten::linalg_solve_triangular.default")
def solve_triangular(
    a: Matrices, b: Matrices, upper: bool, left: bool = True, unitriangular: bool = False
) -> AnyTensor:
    """Substitution, a column of the triangle at a time."""
    t, b = aligned(square(a), b, left)
    if left:
        return outward(substitute(t, b, lower=not upper, unit=unitriangular))
    return outward(transposed(substitute(transposed(t), transposed(b), lower=upper, unit=unitriangular)))


@rule("aten::triangular_solve.default")
def triangular_solve(
    b: Matrices, a: Matrices, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[AnyTensor, AnyTensor]:
    """Substitution, and the coefficients broadcast to the batch."""
    t, b = aligned(square(a), b)
    x = substitute(transposed(t) if transpose else t, b, lower=upper == transpose, unit=unitriangular)
    return outward(x), each(a, lambda half: half.expand(*x.shape[2:], 1, 1))


@rule("aten::linalg_diagonal.default")
def linalg_diagonal(x: AnyTensor, offset: Dim = 0, dim1: int = -2, dim2: int = -1) -> AnyTensor:
    """`diagonal`, by default of the last two axes."""
    result: AnyTensor = indexing.diagonal(x, offset, dim1, dim2)
    return result
