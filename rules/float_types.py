"""The float type that an operator is asked for, and the one to compute it in."""

from typing import Any

import numpy as np

from graphfix.language import Refusal

_BY_ATEN_CODE = {None: np.float32, 5: np.float16, 6: np.float32, 7: np.float64}


def float_type(code: int | None) -> np.dtype[Any]:
    if code not in _BY_ATEN_CODE:
        raise Refusal("`dtype` must be float16, float32 or float64")
    return np.dtype(_BY_ATEN_CODE[code])


def working_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """float16 overflows in sums, and rounds phases badly."""
    return dtype if dtype == np.float64 else np.dtype(np.float32)
