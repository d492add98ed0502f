"""Powers and the exponential of square matrices, and matrices of powers."""

import math

import numpy as np

from graphfix.language import Dim, Tensor, arange, full, loop, maximum, op, rule, where

from ..complex import Value, real
from ..dtypes import working_type
from ..products import matmul
from .inverses import inv
from .stacks import SMALL, choose, each, like, limits, size, spoiled, square

_DEGREES = {np.dtype(np.float32): 10, np.dtype(np.float64): 18}
"""Where the exponential's series falls below rounding, for a norm of 1."""

_SQUARINGS = 32
"""How many are written out for a small matrix."""


@rule("aten::linalg_matrix_power", "aten::matrix_power")
def matrix_power(a: Value, n: int) -> Value:
    """Repeated squaring, of the inverse if the power is negative."""
    if n < 0:
        return matrix_power(inv(a), -n)
    if n < 2:
        return a if n else like(_identity(a).expand(*a.shape), a)
    half = matrix_power(a, n // 2)
    power: Value = matmul(matmul(half, half), a) if n % 2 else matmul(half, half)
    return power


@rule("aten::linalg_matrix_exp", "aten::matrix_exp")
def matrix_exp(a: Value) -> Value:
    """Taylor's series of the matrix halved to a norm of 1, squared as often.

    Limits: the relative error is about the norm times the type's epsilon. Fixed sizes up to 8 need no `Loop`,
    and give NaN beyond a norm of 2³².
    """
    dtype = limits(a).dtype
    a = square(a).to(working_type(dtype))
    norm = size(a).sum(-2, keepdim=True).amax(-1, keepdim=True)
    halvings = op.Ceil(op.Log(maximum(norm, 1)) / math.log(2))
    small = a * 0.5**halvings
    degree = _DEGREES[limits(a).dtype]
    x = _identity(a) + small / degree
    for k in range(degree - 1, 0, -1):
        x = _identity(a) + matmul(small, x) / k
    n = a.shape[-1]
    most = _SQUARINGS if isinstance(n, int) and n <= SMALL else limits(a).maxexp
    failed = ~(halvings <= most)
    count: Dim = most if most == _SQUARINGS else maximum(where(failed, 0, halvings).amax(), 0).to(np.int64)
    x = loop(count, lambda k, x: choose(halvings > k, matmul(x, x), x), x, unroll=_SQUARINGS)
    return spoiled(x, failed).to(dtype)


@rule("aten::linalg_vander")
def linalg_vander(x: Value, count: Dim | None = None) -> Value:
    """Each element's powers, by repeated squaring."""
    x = each(
        x, lambda half: half.to(half.dtype if half.is_floating else np.int64).reshape(*half.shape or [1])
    )
    exponents = arange(x.shape[-1] if count is None else count)

    def step(bit: Dim, state: tuple[Value, Value, Tensor]) -> tuple[Value, Value, Tensor]:
        powers, base, rest = state
        return choose(rest % 2 == 1, powers * base, powers), base * base, rest // 2

    ones = like(full([*x.shape, exponents.shape[0]], 1, real(x).dtype), x)
    state = ones, each(x, lambda half: half[..., None]), exponents
    return loop(63, step, state, until=lambda state: state[2].sum() == 0, unroll=63)[0]


@rule("aten::vander")
def vander(x: Value, count: Dim | None = None, increasing: bool = False) -> Value:
    """`linalg_vander`, by default with the highest power first."""
    return each(linalg_vander(x, count), lambda half: half if increasing else half.flip(-1))


def _identity(a: Value) -> Tensor:
    places = arange(a.shape[-1])
    return (places[:, None] == places).to(real(a).dtype)
