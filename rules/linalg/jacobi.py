"""Jacobi's rotations: on both sides to diagonalise a Hermitian matrix, on one to make rows orthogonal.

A round rotates disjoint pairs of rows all at once, and a sweep of n rounds meets every pair.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from graphfix.language import Dim, Tensor, arange, check, loop, maximum, op, surely, tensor

from ..elementwise.complex import AnyTensor, conj, real
from .stacks import (
    adjoint,
    at,
    choose,
    column,
    diagonal,
    energy,
    identity,
    limits,
    picked,
    real_type,
    size,
    total,
)

_Rotation: TypeAlias = Callable[[AnyTensor], AnyTensor]

_SWEEPS = {0: (0, 0), 1: (0, 0), 2: (2, 2), 3: (5, 6), 4: (6, 7), 5: (7, 9), 6: (8, 11)}
"""For the sizes that are written out, in float32 and float64.

No bound is known, so each is at least one more than the worst of 72,000 graded, singular and clustered
matrices took, and the result is checked.
"""

_MOST_SWEEPS = 60


class _State(NamedTuple):
    a: AnyTensor
    turns: AnyTensor
    """The product of the rotations so far."""
    moving: Tensor
    """Whether this sweep has met a pair that was coupled by more than rounding."""


def diagonalise(a: AnyTensor) -> tuple[Tensor, AnyTensor]:
    """The diagonal d and a unitary G for which G a Gᴴ = d, of a Hermitian stack."""
    scale = _scale(a)
    a, turns = _converge(
        a / scale,
        lambda a, partners: (real(diagonal(a)), picked(a, partners)),
        lambda a, rotate: rotate(adjoint(rotate(a))),
    )
    return real(diagonal(a)) * scale, turns


def orthogonalise(a: AnyTensor) -> tuple[AnyTensor, AnyTensor]:
    """Orthogonal rows W and a unitary G for which G a = W, of a stack that is no taller than wide."""
    scale = _scale(a)
    a, turns = _converge(
        a / scale,
        lambda a, partners: (energy(a).sum(1), total(a * conj(at(a, partners)), 1)),
        lambda a, rotate: rotate(a),
    )
    return a * scale, turns


def _scale(a: AnyTensor) -> Tensor:
    """The largest element, so that squares neither overflow nor vanish. NaN if any is not finite."""
    return maximum(size(a).amax(0, 1), float(limits(a).tiny)) + (size(a) * 0).sum(0, 1)


def _converge(
    a: AnyTensor,
    measure: Callable[[AnyTensor, Tensor], tuple[Tensor, AnyTensor]],
    turn: Callable[[AnyTensor, _Rotation], AnyTensor],
) -> tuple[AnyTensor, AnyTensor]:
    """`measure` gives the Hermitian matrix's diagonal, and each row's element in its partner's column."""
    n = a.shape[0]
    fixed = _SWEEPS.get(n) if isinstance(n, int) else None

    rounds, unroll = 1 if surely(n == 2) else n, 16 if fixed else 0

    def partners_in(index: Dim) -> Tensor:
        return (n + 1 + index - arange(n)) % n

    def round_(index: Dim, state: _State) -> _State:
        partners = partners_in(index)
        rotate, moving = _rotation(*measure(state.a, partners), partners)
        return _State(turn(state.a, rotate), rotate(state.turns), state.moving | moving)

    def sweep(index: Dim, state: _State) -> _State:
        return loop(rounds, round_, state._replace(moving=tensor(False)), unroll=unroll)

    state = _State(a, identity(n, n, a), tensor(True))
    if fixed:
        state = loop(fixed[real_type(a) == np.float64], sweep, state)
    else:
        state = loop(_MOST_SWEEPS, sweep, state, until=lambda state: ~state.moving)

    def inspect(index: Dim, coupled: Tensor) -> Tensor:
        partners = partners_in(index)
        return coupled | _is_coupled(*measure(state.a, partners), partners)

    check(~loop(rounds, inspect, tensor(False), unroll=unroll), "Jacobi's rotations must converge")
    return state.a, state.turns


def _is_coupled(own: Tensor, coupling: AnyTensor, partners: Tensor) -> Tensor:
    """Whether any pair is, by more than rounding on the scale of its whole matrix."""
    paired = (partners != arange(partners.shape[0])).unsqueeze(*range(1, own.ndim))
    noise = abs(own).sum(0) * (64 * float(limits(own).eps))
    return ((size(coupling) > noise) & paired).to(np.float32).sum() > 0


def _rotation(own: Tensor, coupling: AnyTensor, partners: Tensor) -> tuple[_Rotation, Tensor]:
    """The smaller rotation that clears each pair's coupling, and whether any coupling mattered."""
    epsilon, tiny = float(limits(own).eps), float(limits(own).tiny)
    side = (partners - arange(partners.shape[0])).to(own.dtype).unsqueeze(*range(1, own.ndim))
    coupling = coupling + conj(at(coupling, partners))  # Twice it, and exactly the same for both rows.
    gap, roots = own.take(partners, 0) - own, op.Sqrt(abs(own))
    # The floors are maxima, not sums: onnxruntime's optimiser takes a tiny float64 addend for 0.
    noise = maximum(roots * roots.take(partners, 0) * epsilon, tiny / epsilon)
    moving = ((size(coupling) > 16 * noise) & (side != 0)).to(own.dtype).sum() > 0
    # Between equal values, rounding alone would turn the rows by 45° and undo the work on the others.
    coupling = choose(size(coupling) < noise, 0, coupling)
    scale = maximum(abs(gap) + size(coupling), tiny)
    gap, coupling = gap / scale, coupling / scale
    direction = op.Sign(gap + side * tiny)  # It is 0 for a row that is its own partner.
    tangent = coupling * direction / maximum(abs(gap) + op.Sqrt(gap * gap + energy(coupling)), tiny)
    secant = op.Sqrt(1 + energy(tangent))
    # 1 − cos in place of cos, which would round to 1 and lengthen the rows a little at every turn.
    sine, versine = column(tangent / secant), column(energy(tangent) / (secant * (1 + secant)))
    return lambda x: x - (x * versine + sine * at(x, partners)), moving
