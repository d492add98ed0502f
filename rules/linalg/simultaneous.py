"""Jacobi's rotations of all pairs of rows at once, by a dozen MatMuls a step. In PyTorch's layout.

The tangents of all pairs form a skew matrix T, and a step turns by the unitary matrix nearest to I − T. That
is Jacobi's own rotation where the pairs do not meet, so it ends as quickly. The steps are some 15 for most
matrices of any size, but nothing proves that they end.
"""

import math
from typing import NamedTuple

import numpy as np

from graphfix.language import Tensor, arange, maximum, op

from ..elementwise.complex import AnyTensor, real
from ..tensors.layout import adjoint, transpose
from .products import matmul
from .rotations import tangents
from .stacks import limits, real_type, size


class State(NamedTuple):
    a: AnyTensor
    turns: AnyTensor
    """The product of the rotations so far."""
    moving: Tensor
    """Whether the last step has met a pair that was coupled by more than rounding."""


def rotate_all(state: State, both_sides: bool) -> State:
    own, coupling, side = _measure(state.a, both_sides)
    skew, moving = tangents(own, transpose, coupling, side)
    change = _nearest_unitary(_damped(skew), (side == 0).to(own.dtype))

    def rotate(x: AnyTensor) -> AnyTensor:
        turned: AnyTensor = x + matmul(change, x)
        return turned

    a = rotate(adjoint(rotate(state.a))) if both_sides else rotate(state.a)
    return State(a, rotate(state.turns), moving)


def is_coupled(a: AnyTensor, both_sides: bool) -> Tensor:
    """Whether any pair is by so much that ignoring it would change its matrix by more than rounding."""
    own, coupling, side = _measure(a, both_sides)
    epsilon, tiny = float(limits(own).eps), float(limits(own).tiny)
    scale = abs(own).amax(-2, keepdim=True)
    if not both_sides:  # The coupling of two rows is the longer one's length times what they share.
        scale = op.Sqrt(scale) * op.Sqrt(maximum(own, transpose(own)))
    noise = maximum(scale * epsilon, tiny / epsilon)
    return ((size(coupling) > 64 * noise) & (side != 0)).to(np.float32).sum() > 0


def _measure(a: AnyTensor, both_sides: bool) -> tuple[Tensor, AnyTensor, Tensor]:
    """The arguments of `tangents`."""
    hermitian, places = a if both_sides else matmul(a, adjoint(a)), arange(a.shape[-2])
    side = (places - places[:, None]).to(real_type(a))
    own = (real(hermitian) * (side == 0).to(side.dtype)).sum(-1, keepdim=True)
    return own, hermitian + adjoint(hermitian), side


def _damped(skew: AnyTensor) -> AnyTensor:
    """With a norm of at most 1, by Gershgorin's bound on its square. Rows that turn little are spared."""
    bounds = maximum(size(matmul(skew, skew)).sum(-1, keepdim=True), 1)
    factors = op.Sqrt(op.Sqrt(bounds))
    damped: AnyTensor = skew / (factors * transpose(factors))
    return damped


def _nearest_unitary(skew: AnyTensor, one: Tensor) -> AnyTensor:
    """To I − T, by Newton and Schulz's iteration. Less I, since that would round the small angles away."""
    x, low, high = one - skew, 1.0, math.sqrt(2)
    while (high - low) ** 2 > limits(one).eps / 16:
        # This cubic draws the singular values, which lie between those two, most closely around 1.
        m = low * low + low * high + high * high
        least, most = low * (m - low * low), 2 * (m / 3) ** 1.5
        factor = 2 / (least + most)
        x = matmul(one * (factor * m) - matmul(x, adjoint(x)) * factor, x)
        low, high = least * factor, most * factor
    change = x - one
    excess = change + adjoint(change) + matmul(change, adjoint(change))
    corrected: AnyTensor = change - matmul(excess, x) * 0.5
    return corrected
