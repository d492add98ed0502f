"""The type to compute in."""

import numpy as np

from graphfix.language import Tensor


def widened(x: Tensor) -> Tensor:
    """In a type of at least 32 bits. Old opsets and onnxruntime lack many operators for narrower ones."""
    return x if x.dtype.itemsize >= 4 else x.to(np.float32 if x.is_floating else np.int32)
