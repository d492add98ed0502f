"""Powers and the exponential of square matrices, and matrices of powers."""

import math
from typing import Annotated

import numpy as np

from graphfix.language import (
    Tensor,
    arange,
    check,
    full,
    has_control_flow,
    loop,
    maximum,
    multilinear,
    op,
    rule,
    where,
)

from ..common.constraints import NaturalDim, min_rank
from ..common.dtypes import working_type
from ..common.steps import for_each_bit
from ..elementwise.complex import AnyTensor
from .inverses import inv
from .products import matmul
from .stacks import (
    SMALL,
    Matrices,
    choose,
    each,
    identity,
    inward,
    like,
    limits,
    outward,
    real_type,
    size,
    spoiled,
    square,
)

_DEGREES = {np.dtype(np.float32): 10, np.dtype(np.float64): 18}
"""Where the exponential's series falls below rounding, for a norm of 1."""

_SQUARINGS = 32
"""How many are written out for a small matrix, or a target without a Loop."""


@rule("aten::linalg_matrix_power.default", "aten::matrix_power.default")
def matrix_power(a: Annotated[AnyTensor, min_rank(2)], n: int) -> AnyTensor:
    """Repeated squaring, of the inverse if the power is negative."""
    if n < 0:
        return matrix_power(inv(a), -n)
    if n < 2:
        a = square(a)
        return a if n else outward(identity(a.shape[-2], a.shape[-1], inward(a)))
    half = matrix_power(a, n // 2)
    power: AnyTensor = matmul(matmul(half, half), a) if n % 2 else matmul(half, half)
    return power


@rule("aten::linalg_matrix_exp.default", "aten::matrix_exp.default")
def matrix_exp(a: Matrices) -> AnyTensor:
    """Taylor's series of the matrix halved to a norm of 1, squared as often.

    Limits: the relative error is about the norm times the type's epsilon. With fixed sizes up to 8, or for a
    target without a `Loop`, there is none, and the model fails beyond a norm of 2³².
    """
    dtype = real_type(a)
    a = inward(square(a)).to(working_type(dtype))
    one, degree = identity(a.shape[0], a.shape[0], a), _DEGREES[real_type(a)]
    halvings = op.Ceil(op.Log(maximum(size(a).sum(0).amax(0), 1)) / math.log(2))
    failed = ~(halvings <= limits(a).maxexp)
    is_written_out = _is_small(a) or not has_control_flow()
    if is_written_out:
        check(failed | (halvings <= _SQUARINGS), f"the matrix must have a norm of at most 2**{_SQUARINGS}")
    a = a * 0.5**halvings
    x = one + a / degree
    for k in range(degree - 1, 0, -1):
        x = one + _product(a, x) / k
    count = _SQUARINGS if is_written_out else maximum(where(failed, 0, halvings).amax(), 0).to(np.int64)
    x = loop(count, lambda k, x: choose(halvings > k, _product(x, x), x), x, unroll=_SQUARINGS)
    return outward(spoiled(x, failed)).to(dtype)


@rule("aten::linalg_vander.default")
def linalg_vander(x: AnyTensor, n: NaturalDim | None = None) -> AnyTensor:
    """Each element's powers, by repeated squaring."""
    x = each(
        x, lambda half: half.to(half.dtype if half.is_floating else np.int64).reshape(*half.shape or [1])
    )
    exponents = arange(x.shape[-1] if n is None else n)

    def step(state: tuple[AnyTensor, AnyTensor, Tensor]) -> tuple[AnyTensor, AnyTensor, Tensor]:
        powers, base, rest = state
        return choose(rest % 2 == 1, powers * base, powers), base * base, rest // 2

    ones = like(full([*x.shape, exponents.shape[0]], 1, real_type(x)), x)
    state = ones, each(x, lambda half: half[..., None]), exponents
    return for_each_bit(exponents.shape[0] - 1, step, state, "the number of powers")[0]


@rule("aten::vander.default")
def vander(x: AnyTensor, n: NaturalDim | None = None, increasing: bool = False) -> AnyTensor:
    """`linalg_vander`, by default with the highest power first."""
    return each(linalg_vander(x, n), lambda half: half if increasing else half.flip(-1))


def _is_small(a: AnyTensor) -> bool:
    return isinstance(a.shape[0], int) and a.shape[0] <= SMALL


@multilinear("a", "b")
def _product(a: Tensor, b: Tensor) -> Tensor:
    """Of stacks. A MatMul spends most of its time between the matrices, if they are small."""
    return (a[:, :, None] * b).sum(1) if _is_small(a) and a.ndim > 2 else inward(outward(a) @ outward(b))
