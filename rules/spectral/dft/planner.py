"""Choosing the method for a length. One planner serves static and run-time lengths."""

from typing import Any

import numpy as np

from graphfix.language import Dim, Tensor, cached, cond, where

from .bluestein import bluestein, convolution_size
from .cooley_tukey import cooley_tukey, factorise
from .matrices import Layout, Spec
from .programs import Listed, P, Packed, Program


@cached
def is_dense(spec: Spec, n: Dim) -> Tensor:
    """Whether the dense matrix is faster than any program.

    Costs are in rows of that matrix, as measured in onnxruntime. A stage costs its radix, and moving the
    data a constant. A run-time length moves more, and has its tables built in every run.
    """
    rest, radices = factorise(n)
    is_real, is_static = Layout.REAL in (spec.source, spec.result), isinstance(n, int)
    cooley_tukey_cost = radices.sum() + (40 if is_static else 90)
    bluestein_cost = 512 if is_static else 256
    return n <= where(rest == 1, cooley_tukey_cost, bluestein_cost) * (2 if is_real else 1)


@cached
def plan(spec: Spec, n: Dim) -> Program:
    """Cooley-Tukey if the length has small factors, else Bluestein."""
    return _plan(Listed, spec, n) if isinstance(n, int) else _plan(Packed, spec, n)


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
    spec = Spec(Layout.BEFORE, Layout.AFTER, -1, 0, dtype)
    return cond(unused, lambda: kind.empty(dtype), lambda: cooley_tukey(kind, spec, size, factorise(size)[1]))
