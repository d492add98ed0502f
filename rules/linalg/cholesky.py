"""Positive definite matrices."""

from graphfix.language import Dim, Tensor, op, rule

from ..elementwise.complex import AnyTensor, conj, real
from .stacks import (
    Matrices,
    adjoint,
    aligned,
    at,
    choose,
    column,
    diagonal,
    first_failure,
    identity,
    inward,
    outward,
    positions,
    repeat,
    size,
    spoiled,
    square,
)
from .triangular import substitute


@rule("aten::linalg_cholesky.default", "aten::cholesky.default")
def cholesky(a: Matrices, upper: bool = False) -> AnyTensor:
    """Symmetric elimination, which reads one triangle.

    Limits: a matrix that is not positive definite gives NaN where PyTorch raises. Fixed sizes up to 8 need no
    `Loop`.
    """
    return cholesky_ex(a, upper)[0]


@rule("aten::linalg_cholesky_ex.default")
def cholesky_ex(a: Matrices, upper: bool = False, check_errors: bool = False) -> tuple[AnyTensor, Tensor]:
    """`cholesky`, and the first pivot that is not positive.

    Limits: the factor is NaN wherever `info` is not 0, where PyTorch leaves a partial one.
    """
    a = _lower(inward(square(a)), upper)
    places = positions(a).squeeze(1)

    def step(k: Dim, a: AnyTensor) -> AnyTensor:
        below = choose(places > k, at(a, k, 1) / op.Sqrt(real(at(at(a, k, 1), k))), 0)
        return choose(positions(a, 1) > k, a - column(below) * conj(below), a)

    a = repeat(a.shape[0] - 1, step, a)
    pivots, rows, columns = real(diagonal(a)), positions(a), positions(a, 1)
    roots, info = op.Sqrt(pivots), first_failure(~(pivots > 0))
    factor = choose(rows > columns, a / roots, choose(rows == columns, roots, 0))
    return outward(_lower(spoiled(factor, info > 0), upper)), info


@rule("aten::cholesky_solve.default")
def cholesky_solve(b: Matrices, input2: Matrices, upper: bool = False) -> AnyTensor:
    """Two substitutions, by the factor `input2`."""
    return outward(_solve(*aligned(square(input2), b), upper))


@rule("aten::cholesky_inverse.default")
def cholesky_inverse(factor: Matrices, upper: bool = False) -> AnyTensor:
    """Two substitutions, from the identity.

    Limits: a zero on the diagonal gives NaN where PyTorch raises.
    """
    factor = inward(square(factor))
    x = _solve(factor, identity(factor.shape[0], factor.shape[0], factor), upper)
    return outward(spoiled((x + adjoint(x)) / 2, first_failure(size(diagonal(factor)) == 0) > 0))


def _lower(a: AnyTensor, upper: bool) -> AnyTensor:
    return adjoint(a) if upper else a


def _solve(factor: AnyTensor, b: AnyTensor, upper: bool) -> AnyTensor:
    factor = _lower(factor, upper)
    return substitute(adjoint(factor), substitute(factor, b, lower=True), lower=False)
