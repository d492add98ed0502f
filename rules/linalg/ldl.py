"""Symmetric indefinite matrices, by Bunch and Kaufman's pivots of one or two rows."""

import math
from typing import NamedTuple

import numpy as np

from graphfix.language import Dim, Tensor, full, minimum, op, rule, where

from .lu import swapping
from .spectra import hermitian
from .stacks import (
    Pivots,
    RealMatrices,
    aligned,
    column,
    diagonal,
    first_failure,
    inward,
    nonzero,
    outward,
    picked,
    positions,
    reordered,
    repeat,
    spoiled,
    transposed,
)

_THRESHOLD = (1 + math.sqrt(17)) / 8
"""It makes the elements grow alike under both kinds of pivot."""


class _State(NamedTuple):
    a: Tensor
    pivots: Tensor
    done: Tensor
    """Whether the last step took this column too."""


@rule("aten::linalg_ldl_factor_ex.default")
def ldl_factor_ex(
    a: RealMatrices, hermitian_: bool = False, check_errors: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """Bunch and Kaufman's elimination, packed as LAPACK does.

    Limits: real matrices only.
    """
    a = inward(hermitian(a))
    initial = _State(a, full(a.shape[1:], 0, np.int64), full(a.shape[2:], False))
    a, pivots, _ = repeat(a.shape[0], _step, initial)
    info = first_failure((pivots > 0) & (diagonal(a) == 0))
    return outward(where(positions(a) < positions(a, 1), 0, a)), outward(pivots.to(np.int32), 1), info


@rule("aten::linalg_ldl_factor.default")
def ldl_factor(a: RealMatrices, hermitian_: bool = False) -> tuple[Tensor, Tensor]:
    """Bunch and Kaufman's elimination, packed as LAPACK does.

    Limits: real matrices only. A zero pivot gives NaN where PyTorch raises.
    """
    packed, pivots, info = ldl_factor_ex(a)
    return spoiled(packed, info[..., None, None] > 0), pivots


@rule("aten::linalg_ldl_solve.default")
def ldl_solve(packed: RealMatrices, pivots: Pivots, b: RealMatrices, hermitian_: bool = False) -> Tensor:
    """Substitution down, a division by the blocks, and substitution up.

    Limits: real matrices only.
    """
    packed, b = aligned(hermitian(packed), b)
    pivots = inward(pivots.unsqueeze(*range(packed.ndim - 1 - pivots.ndim)), 1).to(np.int64)
    n, places, paired = packed.shape[0], positions(pivots), (pivots < 0).to(np.int64)
    opens = paired * (op.CumSum(paired, 0) % 2)
    partners = places + 2 * opens - paired
    lower = where(positions(packed) > positions(packed, 1) + opens, packed, 0)
    swaps = where(paired > opens, places, abs(pivots) - 1)

    def swapped(k: Dim, b: Tensor) -> Tensor:
        return reordered(b, swapping(places, k + opens[k], swaps[k]))

    def down(k: Dim, b: Tensor) -> Tensor:
        b = swapped(k, b)
        return b - lower[:, k, None] * b[k]

    def up(index: Dim, b: Tensor) -> Tensor:
        k = n - 1 - index
        return swapped(k, where(positions(b) == k, b - (lower[:, k, None] * b).sum(0), b))

    b = repeat(n, down, b)
    d, off = column(diagonal(packed)), column(picked(packed, partners))
    other = reordered(d, partners) / off
    blocks = (b * other - reordered(b, partners)) / (d * other - off)
    return outward(repeat(n, up, where(column(paired) > 0, blocks, b / d)))


def _step(k: Dim, state: _State) -> _State:
    a, pivots, done = state
    places, columns, after = positions(pivots), positions(a, 1), minimum(k + 1, a.shape[0] - 1)
    double, pivot = _pivot(a, k)
    double, pivot = double & ~done, where(done, k, pivot)
    last = k + double.to(np.int64)
    swap = swapping(places, last, pivot)
    a = where(columns < k, a, transposed(reordered(transposed(reordered(a, swap)), swap)))
    below = (places > last) & ~done
    p, q = where(below, a[:, k], 0), where(below & double, a[:, after], 0)
    # The block's inverse, with its elements over the one off the diagonal so that nothing overflows.
    off = a[after, k]
    first, second = a[k, k] / off, a[after, after] / off
    scale = off * (first * second - 1)
    left = where(double, (p * second - q) / scale, p / nonzero(a[k, k]))
    right = where(double, (q * first - p) / scale, 0)
    a = a - column(left) * p - column(right) * q
    a = where(
        column(below) & (columns >= k) & (columns <= last),
        where(columns == k, column(left), column(right)),
        a,
    )
    pivots = where((places >= k) & (places <= last) & ~done, where(double, -1 - pivot, pivot + 1), pivots)
    return _State(a, pivots, double)


def _pivot(a: Tensor, k: Dim) -> tuple[Tensor, Tensor]:
    """Whether the pivot has two rows, and the row to swap into its last."""
    places, own = positions(a).squeeze(1), abs(a[k, k])
    below = where(places > k, abs(a[:, k]), 0)
    rival, largest = op.ArgMax(below, axis=0, keepdims=0), below.amax(0)
    row = abs(where(positions(a) == rival, a, 0).sum(0))
    across = where((places < k) | (places == rival), 0, row).amax(0)
    stays = ~(own < _THRESHOLD * largest) | (own >= _THRESHOLD * largest * (largest / across))
    double = ~stays & (where(places == rival, row, 0).sum(0) < _THRESHOLD * across)
    return double, where(stays, k, rival)
