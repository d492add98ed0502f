"""Normalising over the last axes."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from graphfix.language import Dim, Tensor, op, rule

from .dtypes import working_type


@rule("aten::rms_norm", "aten::_fused_rms_norm")
def rms_norm(
    x: Tensor, normalized_shape: Sequence[Dim], weight: Tensor | None = None, eps: float | None = None
) -> tuple[Tensor, Tensor]:
    """x over the root of its mean square."""
    wide = x.to(working_type(x.dtype))
    factor = _reciprocal_rms(wide, -len(normalized_shape), np.finfo(wide.dtype).eps if eps is None else eps)
    return (wide * factor if weight is None else wide * factor * weight).to(x.dtype), factor


@rule("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """x less its mean, over the root of its variance."""
    wide = x.to(working_type(x.dtype))
    mean = wide.mean(*range(x.axis(axis), x.ndim), keepdim=True)
    factor = _reciprocal_rms(wide - mean, axis, epsilon)
    y = ((wide - mean) * factor).to(x.dtype) * scale
    return y if bias is None else y + bias, mean.to(np.float32), factor.to(np.float32)


def _reciprocal_rms(x: Tensor, first_axis: int, eps: float | np.floating) -> Tensor:
    return 1 / op.Sqrt((x * x).mean(*range(x.axis(first_axis), x.ndim), keepdim=True) + eps)
