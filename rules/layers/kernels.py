"""The types in which runtimes have the standard layers, and the batch axis that those need."""

from collections.abc import Callable

import numpy as np

from graphfix.language import Tensor


def has_kernel(x: Tensor) -> bool:
    """onnxruntime has most layers only in these types, and many in none of ONNX's others."""
    return x.dtype in (np.float32, np.float16)


def runnable(x: Tensor) -> Tensor:
    """bfloat16 as float32. Most layers take it only from opset 22, and few runtimes even then."""
    return x.to(np.float32) if x.dtype.name == "bfloat16" else x


def batched(layer: Callable[[Tensor], Tensor], x: Tensor, rank: int) -> Tensor:
    """The layer, on images of `rank` axes that may lack the batch axis."""
    return layer(x[None]).squeeze(0) if x.ndim == rank + 1 else layer(x)
