"""Softmax and its logarithm."""

from collections.abc import Callable

import numpy as np

from graphfix.language import Tensor, check, op, rule, where

from ..common.dtypes import aten_type
from ..common.floats import widened


@rule("aten::softmax.int", "aten::special_softmax.default", "aten::_softmax.default")
def softmax(x: Tensor, dim: int, dtype: int | None = None, half_to_float: bool = False) -> Tensor:
    """One Softmax."""
    return _along(op.Softmax, x, dim, dtype, half_to_float)


@rule("aten::log_softmax.int", "aten::special_log_softmax.default", "aten::_log_softmax.default")
def log_softmax(x: Tensor, dim: int, dtype: int | None = None, half_to_float: bool = False) -> Tensor:
    """One LogSoftmax."""
    return _along(op.LogSoftmax, x, dim, dtype, half_to_float)


@rule("aten::_safe_softmax.default")
def safe_softmax(x: Tensor, dim: int, dtype: int | None = None) -> Tensor:
    """`softmax`, and zero where all are -inf."""
    y = softmax(x, dim, dtype)
    return where(all_hidden(x, dim) if x.ndim else widened(x) == -np.inf, 0, y)


def all_hidden(scores: Tensor, axis: int) -> Tensor:
    """Whether all along the axis are -inf. A maximum could miss a NaN."""
    return (widened(scores) != -np.inf).to(np.float32).sum(axis, keepdim=True) < 1


def _along(function: Callable[..., Tensor], x: Tensor, dim: int, dtype: int | None, widen: bool) -> Tensor:
    x = x.to(np.float32) if widen else x if dtype is None else x.to(aten_type(dtype))
    check(x.is_floating, f"it takes floats, not {x.dtype}; cast first, or pass `dtype`")
    if not x.ndim:
        return _along(function, x[None], dim, None, False).squeeze(0)
    return function(x, axis=x.axis(dim))
