"""Choosing the method for a length. One planner serves static and run-time lengths."""

from typing import Any

import numpy as np

from graphfix.language import (
    Dim,
    Tensor,
    cached,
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


def _is_dense_faster(spec: Spec, n: Dim) -> Tensor:
    """Costs are in rows of the dense matrix, as measured in onnxruntime.

    A stage costs its radix, and moving the data a constant. A run-time length moves more, and has its tables
    built in every run.
    """
    rest, radices = factorise(n)
    is_real, is_static = Layout.REAL in (spec.source, spec.result), isinstance(n, int)
    cooley_tukey_cost = radices.sum() + (40 if is_static else 90)
    bluestein_cost = 512 if is_static else 256
    return n <= where(rest == 1, cooley_tukey_cost, bluestein_cost) * (2 if is_real else 1)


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
    dense, (rest, radices) = is_dense(spec, n), factorise(n)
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
