"""Stacks of matrices, real or complex, with the batch axes last: (rows, columns, *batch).

So a stack of vectors is (length, *batch) and one of numbers is (*batch), and a formula for one matrix serves
them all. It also gives every node long contiguous runs to work on, however small the matrices are.
"""

from collections.abc import Callable
from typing import Annotated, Any, TypeAlias, TypeVar, cast

import numpy as np

from graphfix.language import (
    Complex,
    Dim,
    Tensor,
    arange,
    check,
    linear,
    loop,
    maximum,
    minimum,
    op,
    surely,
    tensor,
    where,
)

from ..common.constraints import min_rank
from ..common.steps import bounded
from ..elementwise.complex import AnyTensor, conj
from ..tensors.shapes import volume

State = TypeVar("State")
Same = TypeVar("Same", bound=AnyTensor)
"""A real value that stays real, or a complex one that stays complex."""

SMALL = 8
"""A method of at most this many steps is written out, and a longer one is a Loop."""
_MOST_STEPS = 32


def _floating(x: AnyTensor, name: str) -> None:
    check(isinstance(x, Complex) or x.is_floating, f"`{name}` must be of floats, but is {real_type(x)}")


Matrices: TypeAlias = Annotated[AnyTensor, min_rank(2), _floating]
"""An argument in PyTorch's layout, with any batch axes first. So are the next three."""
RealMatrices: TypeAlias = Annotated[Tensor, min_rank(2), _floating]
Vectors: TypeAlias = Annotated[AnyTensor, min_rank(1), _floating]
Pivots: TypeAlias = Annotated[Tensor, min_rank(1)]


def repeat(count: Dim, step: Callable[[Dim, State], State], state: State) -> State:
    return loop(
        bounded(maximum(count, 0), _MOST_STEPS, "the steps of a factorisation"), step, state, unroll=SMALL
    )


def suits_matmul(a: AnyTensor) -> Tensor:
    """Whether a stack's matrices are large or few. Else MatMul spends most of its time between them."""
    return tensor(a.shape[0] > 16) | (volume(a.shape[2:]) < 16)


def each(x: Same, function: Callable[[Tensor], Tensor]) -> Same:
    """A linear function of a real value, or of each half of a complex one."""
    return cast(Same, x.map(function) if isinstance(x, Complex) else function(x))


def inward(x: Same, rank: int = 2) -> Same:
    """From PyTorch's layout, in which the last `rank` axes are the matrix, vector or number."""
    batch = x.ndim - rank
    return each(x, lambda half: half.permute(*range(batch, x.ndim), *range(batch)))


def outward(x: Same, rank: int = 2) -> Same:
    return inward(x, x.ndim - rank)


def square(a: Same) -> Same:
    """In PyTorch's layout, with both sizes known to be the same. It fails at run time if they are not."""
    *batch, m, n = a.shape
    check(m == n, "the matrix must be square")
    if fixed := [side for side in (m, n) if isinstance(side, int)]:
        return each(a, lambda half: half.reshape(*batch, fixed[0], fixed[0]))
    places = arange(maximum(m, n))  # onnxruntime's optimiser breaks a run-time Reshape of an empty tensor.
    return each(a, lambda half: half.take(places, -2).take(places, -1))


def aligned(a: Same, b: Same, left: bool = True) -> tuple[Same, Same]:
    """The stacks of a x = b, or x a = b. Only `b` is broadcast, so that a shared `a` is factorised once."""
    check(b.shape[-2 if left else -1] == a.shape[-1], "the right-hand side must have the size of the matrix")
    a = each(a, lambda half: half.unsqueeze(*range(b.ndim - a.ndim)))
    if a.ndim > b.ndim or not all(surely(n == 1) for n in a.shape[:-2]):
        b = each(b, lambda half: half.expand(*a.shape[:-2], 1, 1))
    return inward(a), inward(b)


def real_type(x: AnyTensor) -> np.dtype[Any]:
    return x.real_dtype if isinstance(x, Complex) else x.dtype


def limits(x: AnyTensor) -> "np.finfo[Any]":
    check(real_type(x) in (np.float16, np.float32, np.float64), f"it takes no matrix of {real_type(x)}")
    return np.finfo(real_type(x))


def like(x: AnyTensor, other: AnyTensor) -> AnyTensor:
    """Complex if `other` is."""
    return Complex.of(x) if isinstance(other, Complex) else x


def positions(x: AnyTensor, axis: int = 0) -> Tensor:
    """Each element's place along an axis, in a shape that broadcasts against `x`."""
    return arange(x.shape[axis]).unsqueeze(*(other for other in range(x.ndim) if other != axis))


def identity(rows: Dim, columns: Dim, a: AnyTensor) -> AnyTensor:
    """For each matrix of the stack `a`, and of its type."""
    ones = (arange(rows)[:, None] == arange(columns)).to(real_type(a))
    return like(ones.unsqueeze(*range(2, a.ndim)).expand(rows, columns, *a.shape[2:]), a)


def at(x: Same, index: Dim, axis: int = 0) -> Same:
    """An element of a vector, or a row or (on axis 1) a column of a matrix."""
    return each(x, lambda half: half.take(index, axis))


def leading(x: Same, count: Dim, axis: int = 0) -> Same:
    """The first so many along an axis. Unlike a Slice, a Gather keeps that size known."""
    return x if surely(count == x.shape[axis]) else at(x, arange(count), axis)


def column(v: Same) -> Same:
    """A vector as a matrix of one column, which scales rows."""
    return each(v, lambda half: half.unsqueeze(1))


def picked(a: Same, columns: Tensor) -> Same:
    """One element of each row."""
    index = columns.unsqueeze(*range(1, 1 + a.ndim - columns.ndim)).expand(a.shape[0], 1, *a.shape[2:])
    return each(a, lambda half: op.GatherElements(half, index, axis=1).squeeze(1))


def diagonal(a: Same) -> Same:
    n = minimum(a.shape[0], a.shape[1])
    return picked(leading(a, n), arange(n))


def reordered(x: Same, order: Tensor) -> Same:
    """The elements or rows in an order that each matrix has to itself."""
    index = (order if order.ndim == x.ndim else order.unsqueeze(1)).expand(*x.shape)
    return each(x, lambda half: op.GatherElements(half, index, axis=0))


def transposed(a: Same) -> Same:
    return each(a, lambda half: half.transpose(0, 1))


def adjoint(a: AnyTensor) -> AnyTensor:
    return conj(transposed(a))


def choose(condition: Tensor, a: AnyTensor | float, b: AnyTensor | float) -> AnyTensor:
    chosen: AnyTensor = _choose(condition, a, b)
    return chosen


@linear("a", "b")
def _choose(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return where(condition, a, b)


def upper(a: AnyTensor) -> AnyTensor:
    return choose(positions(a) > positions(a, 1), 0, a)


def total(x: Same, axis: int = 0) -> Same:
    return each(x, lambda half: half.sum(axis))


def size(x: AnyTensor) -> Tensor:
    """LAPACK's cheap magnitude, by which it picks pivots."""
    return abs(x.real) + abs(x.imag) if isinstance(x, Complex) else abs(x)


def energy(x: AnyTensor) -> Tensor:
    """The squared magnitude."""
    return x.real * x.real + x.imag * x.imag if isinstance(x, Complex) else x * x


def length(x: AnyTensor, axis: int = 0) -> Tensor:
    """The Euclidean norm, scaled on the way since the squares can overflow or vanish."""
    scale = maximum(size(x).amax(axis, keepdim=True), float(limits(x).tiny))
    return op.Sqrt(energy(x / scale).sum(axis)) * scale.squeeze(axis)


def nonzero(x: Same) -> Same:
    """With 1 in place of 0, to divide by."""
    return cast(Same, x + (size(x) == 0).to(real_type(x)))


def first_failure(failed: Tensor) -> Tensor:
    """LAPACK's `info`: the first place that is true, counted from 1, or else 0."""
    return op.ArgMax(failed.to(np.float32).pad(0, 1, 0), axis=0, keepdims=0).to(np.int32)


def spoiled(x: Same, failed: Tensor) -> Same:
    """NaN throughout where PyTorch would raise, which spares the rest of the batch."""
    return each(x, lambda half: half * where(failed, np.nan, 1.0).to(half.dtype))
