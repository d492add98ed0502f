"""Jacobi's rotations: on both sides to diagonalise a Hermitian matrix, on one to make rows orthogonal.

A round rotates disjoint pairs of rows all at once, and a sweep of n rounds meets every pair. Larger matrices
start with the far quicker `simultaneous` rotations, which seldom leave the sweeps anything to do.
"""

from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import TypeAlias

import numpy as np

from graphfix.language import (
    Dim,
    Tensor,
    arange,
    check,
    greatest,
    has_control_flow,
    loop,
    maximum,
    op,
    surely,
    tensor,
    where,
)

from ..elementwise.complex import AnyTensor, conj, real
from .rotations import tangents
from .simultaneous import State, is_coupled, rotate_all
from .stacks import (
    adjoint,
    at,
    column,
    diagonal,
    energy,
    identity,
    inward,
    limits,
    outward,
    picked,
    real_type,
    size,
    suits_matmul,
    total,
)

_Rotation: TypeAlias = Callable[[AnyTensor], AnyTensor]

_SWEEPS = {0: (0, 0), 1: (0, 0), 2: (2, 2), 3: (5, 6), 4: (6, 7), 5: (7, 9), 6: (8, 11)}
"""For the sizes that are written out, in float32 and float64.

No bound is known, so each is at least one more than the worst of 72,000 graded, singular and clustered
matrices took, and the result is checked.
"""

_STEPS = {8: (20, 46), 32: (30, 54), 64: (40, 72)}
"""The simultaneous steps for a target without a Loop, up to each size: a fifth more than those took."""
_STEPS_BEYOND = 56, 96

_MOST_SWEEPS = 60
_MOST_STEPS = 100
_FAILURE = "Jacobi's rotations must converge"


def diagonalise(a: AnyTensor) -> tuple[Tensor, AnyTensor]:
    """The diagonal d and a unitary G for which G a Gᴴ = d, of a Hermitian stack."""
    scale = _scale(a)
    a, turns, _ = _converge(a / scale, both_sides=True)
    return real(diagonal(a)) * scale, turns


def orthogonalise(a: AnyTensor) -> tuple[AnyTensor, AnyTensor]:
    """Orthogonal rows W and a unitary G for which G a = W, of a stack that is no taller than wide."""
    scale = _scale(a)
    a, turns, _ = _converge(a / scale, both_sides=False)
    return a * scale, turns


def _scale(a: AnyTensor) -> Tensor:
    """The largest element, so that squares neither overflow nor vanish. NaN if any is not finite."""
    return maximum(size(a).amax(0, 1), float(limits(a).tiny)) + (size(a) * 0).sum(0, 1)


def _converge(a: AnyTensor, both_sides: bool) -> State:
    n, is_double = a.shape[0], real_type(a) == np.float64
    state = State(a, identity(n, n, a), tensor(True))
    if isinstance(n, int) and n in _SWEEPS:
        state = loop(_SWEEPS[n][is_double], lambda _, old: _sweep(old, both_sides, unroll=16), state)
        coupled = [_is_coupled(state.a, _partners(n, index), both_sides) for index in range(_rounds(n))]
        check(~reduce(or_, coupled, tensor(False)), _FAILURE)
        return state
    state = State(outward(state.a), outward(state.turns), state.moving)
    if has_control_flow():
        steps = where(suits_matmul(a), _MOST_STEPS, 0)
        state = loop(steps, lambda _, old: rotate_all(old, both_sides), state, until=_rests)
        state = State(inward(state.a), inward(state.turns), state.moving)
        state = loop(_MOST_SWEEPS, lambda _, old: _sweep(old, both_sides, unroll=0), state, until=_rests)
    else:
        most = greatest(n) or np.inf
        for _ in range(next((x for side, x in _STEPS.items() if most <= side), _STEPS_BEYOND)[is_double]):
            state = rotate_all(state, both_sides)
        state = State(inward(state.a), inward(state.turns), state.moving)
    check(~is_coupled(outward(state.a), both_sides), _FAILURE)
    return state


def _rests(state: State) -> Tensor:
    return ~state.moving


def _rounds(n: Dim) -> Dim:
    return 1 if surely(n == 2) else n


def _partners(n: Dim, index: Dim) -> Tensor:
    return (n + 1 + index - arange(n)) % n


def _sweep(state: State, both_sides: bool, unroll: int) -> State:
    n = state.a.shape[0]

    def round_(index: Dim, state: State) -> State:
        rotate, moving = _rotation(state.a, _partners(n, index), both_sides)
        a = rotate(adjoint(rotate(state.a))) if both_sides else rotate(state.a)
        return State(a, rotate(state.turns), state.moving | moving)

    return loop(_rounds(n), round_, state._replace(moving=tensor(False)), unroll=unroll)


def _measure(a: AnyTensor, partners: Tensor, both_sides: bool) -> tuple[Tensor, AnyTensor]:
    """The Hermitian matrix's diagonal, and each row's element in its partner's column."""
    if both_sides:
        return real(diagonal(a)), picked(a, partners)
    return energy(a).sum(1), total(a * conj(at(a, partners)), 1)


def _is_coupled(a: AnyTensor, partners: Tensor, both_sides: bool) -> Tensor:
    """Whether any pair is, by more than rounding on the scale of its whole matrix."""
    own, coupling = _measure(a, partners, both_sides)
    paired = (partners != arange(partners.shape[0])).unsqueeze(*range(1, own.ndim))
    noise = abs(own).sum(0) * (64 * float(limits(own).eps))
    return ((size(coupling) > noise) & paired).to(np.float32).sum() > 0


def _rotation(a: AnyTensor, partners: Tensor, both_sides: bool) -> tuple[_Rotation, Tensor]:
    """The rotation that clears each pair's coupling, and whether any coupling mattered."""
    own, coupling = _measure(a, partners, both_sides)
    side = (partners - arange(partners.shape[0])).to(own.dtype).unsqueeze(*range(1, own.ndim))
    tangent, moving = tangents(
        own, lambda x: x.take(partners, 0), coupling + conj(at(coupling, partners)), side
    )
    secant = op.Sqrt(1 + energy(tangent))
    # 1 − cos in place of cos, which would round to 1 and lengthen the rows a little at every turn.
    sine, versine = column(tangent / secant), column(energy(tangent) / (secant * (1 + secant)))
    return lambda x: x - (x * versine + sine * at(x, partners)), moving
