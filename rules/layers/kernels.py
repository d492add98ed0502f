"""The types in which runtimes have the standard layers, and the batch axis that those need."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphfix.language import Tensor


def has_kernel(x: Tensor) -> bool:
    """onnxruntime has most layers only in float32, to which narrower floats can be widened."""
    return x.dtype.name in ("float32", "float16", "bfloat16")


def precise(x: Tensor) -> Tensor:
    """For a formula of several nodes: bfloat16 as float32, so that it is rounded only once."""
    return x.to(np.float32) if x.dtype.name == "bfloat16" else x


def batched(layer: Callable[..., Tensor], x: Tensor, rank: int, **attributes: Any) -> Tensor:
    """The layer, on images of `rank` axes that may lack the batch axis."""
    return layer(x[None], **attributes).squeeze(0) if x.ndim == rank + 1 else layer(x, **attributes)
