"""Choosing the method for a length. One planner serves static and run-time lengths."""

from typing import Any

import numpy as np

from graphfix.language import (
    Dim,
    Tensor,
    cached,
    cat,
    check,
    cond,
    greatest,
    has_control_flow,
    surely,
    tensor,
    where,
)

from .bluestein import bluestein, convolution_radices, convolution_size
from .cooley_tukey import cooley_tukey, factorise
from .matrices import Layout, Spec
from .programs import Listed, P, Packed, Program

_ALWAYS_DENSE = 2048
"""A run-time length that is bounded by this gets the dense matrix alone, for a graph a tenth the size."""
_LONGEST_DENSE = 4096
"""Building this matrix takes half a gigabyte, and that grows with the square of the length."""
_NEVER_DENSE = 1024
_STATIC_MOVES, _DYNAMIC_MOVES = 40, 90
_STAGE_MOVES = 10
"""What one stage's pass over the data costs, beside its radix."""
_LONGEST_HEADED = 2**16
"""A longer transform needs small last radices, for the sake of its tables."""
_SMALL_MATRIX = 2**16


@cached
def is_dense(spec: Spec, n: Dim) -> Tensor:
    """Whether the dense matrix is the method. It is a constant wherever no If may choose."""
    if isinstance(n, int):
        return _is_dense_faster(spec, n)
    if surely(n <= _ALWAYS_DENSE):
        return tensor(True)
    if has_control_flow():
        return tensor(False) if surely(n > _NEVER_DENSE) else _is_dense_faster(spec, n)
    if (most := greatest(n)) is None:
        step = "for longer ones give the axis an upper bound"
        check(n <= _LONGEST_DENSE, f"a transform may have {_LONGEST_DENSE} points on this target; {step}")
    return tensor(most is None or most <= _LONGEST_DENSE)


def is_narrow(n: Dim, kept: Dim, most: int | None, lines: int) -> Tensor:
    """Whether a dense matrix is the method where only `kept` of its rows, or of its columns, are left.

    That is `most` at most. Unless the matrix is small, enough `lines` must share it to repay reading it.
    """
    if isinstance(n, int):
        most = n if most is None else most
        return (most <= _cost(n)) & (most * n <= _SMALL_MATRIX or most <= 2 * lines)
    if most is not None and most <= min(_DYNAMIC_MOVES, 2 * lines):
        return tensor(True)
    if not has_control_flow():
        return tensor(False)
    return (tensor(kept) <= _DYNAMIC_MOVES) & (tensor(kept) * n <= _SMALL_MATRIX)


def head_radix(n: Dim, share: float) -> int | None:
    """The best first radix for a real signal that fills this share of its points, and is padding beyond.

    That stage is real and skips the padding, so it affords a larger radix than the others. The larger it is,
    the fewer mirror images it hands on.
    """
    if not isinstance(n, int) or n > _LONGEST_HEADED or not surely(factorise(n)[0] == 1):
        return None

    def cost(head: int) -> float:
        others = sum(_STAGE_MOVES + int(radix) for radix in factorise(n // head)[1].numpy())
        return (_STAGE_MOVES * (1 + share) / 2 + head * share / 2 + others) * 2 * (head // 2 + 1) / head

    return min((head for head in range(8, min(n // 2, 128) + 1) if n % head == 0), key=cost, default=None)


def _is_dense_faster(spec: Spec, n: Dim) -> Tensor:
    return n <= _cost(n) * (2 if Layout.REAL in (spec.source, spec.result) else 1)


def _cost(n: Dim) -> Tensor:
    """Of the factored form, in rows of the dense matrix, as measured in onnxruntime.

    A stage costs its radix, and moving the data a constant. A run-time length moves more, and has its tables
    built in every run.
    """
    rest, radices = _factors(n)
    moves, bluestein_cost = (_STATIC_MOVES, 512) if isinstance(n, int) else (_DYNAMIC_MOVES, 256)
    return where(rest == 1, radices.sum() + moves, bluestein_cost)


def _factors(n: Dim) -> tuple[Tensor, Tensor]:
    """A run-time length that is dense whatever its factors is spared the Loop that finds them."""
    return factorise(n if isinstance(n, int) else where(n <= _DYNAMIC_MOVES, 1, n))


@cached
def plan(spec: Spec, n: Dim) -> Program:
    """Cooley-Tukey if the length has small factors, else Bluestein."""
    if isinstance(n, int):
        return _plan(Listed, spec, n)
    if has_control_flow() or (most := greatest(n)) is None:
        return _plan(Packed, spec, n)
    # Only Bluestein's method has the same number of stages at every length.
    size, radices = convolution_radices(spec, n, most)
    return bluestein(cooley_tukey(Listed, _inner_spec(spec.dtype), size, radices), spec, n, size)


def _plan(kind: type[P], spec: Spec, n: Dim) -> P:
    dense, (rest, radices) = is_dense(spec, n), _factors(n)
    if spec.head:
        radices = cat([tensor([spec.head]), factorise(n // spec.head)[1]])
    size = convolution_size(spec, n)
    fft = _inner_fft(kind, spec.dtype, size, (rest == 1) | dense)

    def by_factors() -> P:
        return cond(
            rest == 1, lambda: cooley_tukey(kind, spec, n, radices), lambda: bluestein(fft, spec, n, size)
        )

    return cond(dense, lambda: kind.empty(spec.dtype), by_factors)


@cached
def _inner_fft(kind: type[P], dtype: np.dtype[Any], size: Dim, unused: Tensor) -> P:
    """Apart from the rest, so that a transform and its inverse share it."""
    spec = _inner_spec(dtype)
    return cond(unused, lambda: kind.empty(dtype), lambda: cooley_tukey(kind, spec, size, factorise(size)[1]))


def _inner_spec(dtype: np.dtype[Any]) -> Spec:
    return Spec(Layout.BEFORE, Layout.AFTER, -1, 0, dtype)
