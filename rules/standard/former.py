"""Operators, and versions of them, that later opsets have dropped."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphfix.language import Tensor, full, maximum, minimum, op, rule, where

from ..common.floats import widened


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


@rule("BatchNormalization-7")
def batch_norm_7(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: bool = True,
) -> Tensor:
    """Without `spatial`, each element of an image has statistics of its own."""
    mean, factor, bias = (
        y.unsqueeze(*range(1, x.ndim - 1)) if spatial else y
        for y in (mean, scale / op.Sqrt(variance + epsilon), bias)
    )
    return (x - mean) * factor + bias


@rule("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1) -> Tensor:
    """One Where. Files had the operator before opset 10 made it standard."""
    return where(x > alpha, x, 0)


@rule("MeanVarianceNormalization")
def mean_variance_norm(
    x: Tensor,
    *,
    axes: Sequence[int] = (0, 2, 3),
    across_channels: bool = False,
    normalize_variance: bool = True,
) -> Tensor:
    """x less its mean, over its deviation. The two switches are from before opset 9 made it standard."""
    over = () if across_channels else axes
    centred = widened(x) - widened(x).mean(*over, keepdim=True)
    deviation = op.Sqrt((centred * centred).mean(*over, keepdim=True)) + 1e-9
    return (centred / deviation if normalize_variance else centred).to(x.dtype)


def _resize(x: Tensor, scales: Tensor, **options: Any) -> Tensor:
    resized: Tensor = op.Resize(x, scales=scales, coordinate_transformation_mode="asymmetric", **options)
    return resized
