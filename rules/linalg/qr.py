"""Householder's reflections, in LAPACK's form and with its signs."""

from typing import Literal

from graphfix.language import Dim, check, full, minimum, rule, where

from ..common.checks import check_shape
from ..elementwise.complex import AnyTensor, conj, real
from .stacks import (
    Matrices,
    Vectors,
    adjoint,
    at,
    choose,
    column,
    identity,
    inward,
    leading,
    length,
    like,
    nonzero,
    outward,
    positions,
    real_type,
    repeat,
    size,
    total,
    upper,
)


def triangulate(a: AnyTensor) -> tuple[AnyTensor, AnyTensor]:
    """Of a stack: R with the reflectors' vectors below its diagonal, and their weights."""
    count, places, columns = minimum(*a.shape[:2]), positions(a).squeeze(1), positions(a, 1)

    def step(k: Dim, state: tuple[AnyTensor, AnyTensor]) -> tuple[AnyTensor, AnyTensor]:
        a, weights = state
        x = at(a, k, 1)
        head, norm = at(x, k), length(choose(places < k, 0, x))
        idle = size(choose(places > k, x, 0)).sum(0) + size(head - real(head)) == 0
        image = where(idle, real(head), where(real(head) < 0, norm, -norm))
        weight, tail = (image - head) / nonzero(image), x / nonzero(head - image)
        packed = choose(places > k, tail, choose(places == k, image, x))
        reflected = _reflect(a, packed, k, conj(weight))
        a = choose(columns > k, reflected, choose(columns == k, column(packed), a))
        return a, choose(positions(weights) == k, weight, weights)

    return repeat(count, step, (a, like(full([count, *a.shape[2:]], 0, real_type(a)), a)))


def apply_q(packed: AnyTensor, weights: AnyTensor, b: AnyTensor, inverse: bool = False) -> AnyTensor:
    """Q b, or with `inverse` Qᴴ b, for the Q that is the product of the reflectors."""
    count = weights.shape[0]

    def step(index: Dim, b: AnyTensor) -> AnyTensor:
        k = index if inverse else count - 1 - index
        return _reflect(b, at(packed, k, 1), k, conj(at(weights, k)) if inverse else at(weights, k))

    return repeat(count, step, b)


def basis(packed: AnyTensor, weights: AnyTensor, count: Dim) -> AnyTensor:
    """The first columns of Q."""
    return apply_q(packed, weights, identity(packed.shape[0], count, packed))


@rule("aten::linalg_qr.default")
def qr(a: Matrices, mode: Literal["reduced", "complete", "r"] = "reduced") -> tuple[AnyTensor, AnyTensor]:
    """Householder's reflections, with LAPACK's signs.

    Limits: no `Loop` if the smaller size is fixed and at most 8.
    """
    packed, weights = triangulate(inward(a))
    count = packed.shape[0] if mode == "complete" else weights.shape[0]
    q = like(full([0], 0, real_type(a)), a) if mode == "r" else outward(basis(packed, weights, count))
    return q, outward(upper(leading(packed, count)))


@rule("aten::qr.default")
def old_qr(a: Matrices, some: bool = True) -> tuple[AnyTensor, AnyTensor]:
    """Householder's reflections, with LAPACK's signs."""
    return qr(a, "reduced" if some else "complete")


@rule("aten::geqrf.default")
def geqrf(a: Matrices) -> tuple[AnyTensor, AnyTensor]:
    """Householder's reflections, packed as LAPACK does."""
    packed, weights = triangulate(inward(a))
    return outward(packed), outward(weights, 1)


@rule("aten::linalg_householder_product.default")
def householder_product(packed: Matrices, tau: Vectors) -> AnyTensor:
    """The reflectors, applied to the identity."""
    check(packed.shape[-2] >= packed.shape[-1], "the reflectors' matrix must not be wider than tall")
    return outward(basis(inward(packed), inward(tau, 1), packed.shape[-1]))


@rule("aten::orgqr.default")
def orgqr(packed: Matrices, input2: Vectors) -> AnyTensor:
    """The reflectors, applied to the identity."""
    return householder_product(packed, input2)


@rule("aten::ormqr.default")
def ormqr(
    packed: Matrices, input2: Vectors, input3: Matrices, left: bool = True, transpose: bool = False
) -> AnyTensor:
    """The reflectors, applied one by one."""
    wanted = [*input3.shape[:-2], input3.shape[-2 if left else -1]]
    check_shape(packed.shape[:-1], wanted, "the reflectors must fit the matrix")
    packed, weights, b = inward(packed), inward(input2, 1), inward(input3)
    if left:
        return outward(apply_q(packed, weights, b, transpose))
    return outward(adjoint(apply_q(packed, weights, adjoint(b), not transpose)))


def _reflect(b: AnyTensor, stored: AnyTensor, k: Dim, weight: AnyTensor) -> AnyTensor:
    """(I − weight v vᴴ) b, where v is 0 before place k, 1 there, and `stored` after it."""
    places = positions(stored)
    v = column(choose(places > k, stored, (places == k).to(real_type(b))))
    return b - v * (weight * total(conj(v) * b))
