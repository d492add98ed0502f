"""Evenly spaced numbers. From opset 10."""

import numpy as np

from graphfix.language import Refusal, Tensor, arange, maximum, rule, tensor, where

from ..common.constraints import NaturalDim
from ..common.dtypes import aten_type


@rule(
    "aten::linspace.default",
    "aten::linspace.Scalar_Tensor",
    "aten::linspace.Tensor_Scalar",
    "aten::linspace.Tensor_Tensor",
)
def linspace(start: Tensor, end: Tensor, steps: NaturalDim, dtype: int | None = None) -> Tensor:
    """Each half is counted from its own end, so that both ends are exact.

    Limits: complex numbers are refused.
    """
    wanted = np.dtype(np.float32) if dtype is None else aten_type(dtype)
    if wanted.kind in "bc":
        raise Refusal(f"it does not make {wanted}")
    first, last = (x.to(wanted).to(np.float64) for x in (start, end))
    places, gaps = arange(steps).to(np.float64), tensor(steps - 1, np.float64)
    step = (last - first) / maximum(gaps, 1)
    is_early = places < tensor(maximum(steps // 2, 1), np.float64)
    return where(is_early, first + step * places, last - step * (gaps - places)).to(wanted)
