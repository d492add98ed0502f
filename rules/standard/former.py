"""Operators, and versions of them, that later opsets have dropped."""

from typing import Any

import numpy as np

from graphfix.language import Tensor, full, maximum, minimum, op, rule


@rule("Scatter")
def scatter(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0) -> Tensor:
    """ScatterElements, which is its later name."""
    return op.ScatterElements(x, indices, updates, axis=axis)


@rule("Upsample")
def upsample(x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    """A Resize that measures from the first pixel."""
    return _resize(x, scales.to(np.float32), mode=mode, nearest_mode="floor")


@rule("Resize-10")
def resize_10(x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    """One Resize for the axes that shrink, where onnxruntime rounds up, and one for the others."""
    shrunk = _resize(x, minimum(scales, 1), mode=mode, nearest_mode="ceil")
    return upsample(shrunk, maximum(scales, 1), mode=mode)


@rule("Dropout-7")
def dropout_7(x: Tensor, *, ratio: float = 0.5) -> tuple[Tensor, Tensor]:
    """The input, and a mask of its type that drops nothing."""
    return x, full(x.shape, 1, x.dtype)


def _resize(x: Tensor, scales: Tensor, **options: Any) -> Tensor:
    resized: Tensor = op.Resize(x, scales=scales, coordinate_transformation_mode="asymmetric", **options)
    return resized
