"""The plane rotation that clears the coupling between two rows of a Hermitian matrix."""

from collections.abc import Callable

from graphfix.language import Tensor, maximum, op

from ..elementwise.complex import AnyTensor
from .stacks import choose, energy, limits, size


def tangents(
    own: Tensor, across: Callable[[Tensor], Tensor], coupling: AnyTensor, side: Tensor
) -> tuple[AnyTensor, Tensor]:
    """Of the smaller such angle for each row and its partner, and whether any coupling mattered.

    `own` is the row's element of the diagonal, and `across` leads from there to the partner's. `coupling` is
    twice theirs, and exactly the same for both. `side` is the partner's place less the row's.
    """
    epsilon, tiny = float(limits(own).eps), float(limits(own).tiny)
    gap, roots = across(own) - own, op.Sqrt(abs(own))
    # The floors are maxima, not sums: onnxruntime's optimiser takes a tiny float64 addend for 0.
    noise = maximum(roots * across(roots) * epsilon, tiny / epsilon)
    moving = ((size(coupling) > 16 * noise) & (side != 0)).to(own.dtype).sum() > 0
    # Between equal values, rounding alone would turn the rows by 45° and undo the work on the others.
    coupling = choose(size(coupling) < noise, 0, coupling)
    scale = maximum(abs(gap) + size(coupling), tiny)
    gap, coupling = gap / scale, coupling / scale
    direction = op.Sign(gap + side * tiny)  # It is 0 for a row that is its own partner.
    return coupling * direction / maximum(abs(gap) + op.Sqrt(gap * gap + energy(coupling)), tiny), moving
