"""ONNX's layers with what old opsets lack."""

import numpy as np

from graphfix.language import Refusal, Tensor, arange, full, op, rule, surely

from ..common.constraints import Natural
from ..common.dtypes import onnx_type, working_type
from ..common.floats import clip
from ..layers.dropout import native_dropout
from ..quantised.grids import Grid, as_floats
from ..tensors.shapes import volume


@rule("BatchNormalization")
def standard_batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """With mixed types, or by the batch's own statistics, which also update the running ones."""
    dtype = working_type(x.dtype)
    wide, centre, spread = x.to(dtype), mean.to(dtype), variance.to(dtype)
    if training_mode:
        axes = 0, *range(2, x.ndim)
        centred = wide - wide.mean(*axes, keepdim=True)
        centre, spread = wide.mean(*axes), (centred * centred).mean(*axes)
        mean = (mean * momentum + centre * (1 - momentum)).to(mean.dtype)
        variance = (variance * momentum + spread * (1 - momentum)).to(variance.dtype)
    factor = scale.to(dtype) / op.Sqrt(spread + epsilon)
    centre, factor, shift = (y.unsqueeze(*range(1, x.ndim - 1)) for y in (centre, factor, bias.to(dtype)))
    return ((wide - centre) * factor + shift).to(x.dtype), mean, variance


@rule("Dropout")
def standard_dropout(
    x: Tensor, ratio: Tensor | None = None, training_mode: bool = False, *, seed: int | None = None
) -> tuple[Tensor, Tensor]:
    """The input itself, or in training a product with a uniform draw's mask.

    Limits: in training, a `seed` is refused.
    """
    if training_mode and seed is not None and (ratio is None or float(ratio)):
        raise Refusal("dropout is random, and other operators would not draw the same from its seed")
    return native_dropout(x, 0.5 if ratio is None or not training_mode else float(ratio), training_mode)


@rule("QuantizeLinear")
def quantize_linear(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1, saturate: bool = True
) -> Tensor:
    """round(x / scale) + zero, clipped to the type, for each channel.

    Limits: it takes integers of 8 or 16 bits, and no blocks.
    """
    zero = full(scale.shape, 0, np.uint8) if zero is None else zero
    if zero.dtype.kind not in "iu":
        raise Refusal("it gives no integers of 8 or 16 bits")
    bounds, each = np.iinfo(zero.dtype), None if surely(volume(scale.shape) == 1) else axis
    return clip(Grid(scale, zero, bounds.min, bounds.max, each).steps(x), bounds.min, bounds.max).to(
        zero.dtype
    )


@rule("DequantizeLinear")
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: Natural = 0,
    output_dtype: int = 0,
) -> Tensor:
    """(x - zero) * scale, for each channel or block. A runtime then no longer sees the model as quantised."""

    def spread(y: Tensor) -> Tensor:
        if block_size:
            return y.take(arange(x.shape[x.axis(axis)]) // block_size, axis)
        return y.reshape() if surely(volume(y.shape) == 1) else y.unsqueeze(*range(1, x.ndim - x.axis(axis)))

    steps = as_floats(x) if scale.ndim and not surely(volume(scale.shape) == 1) else x.to(np.float32)
    steps = steps if zero is None or surely(zero == 0) else steps - spread(zero.to(np.float32))
    dtype = onnx_type(output_dtype) if output_dtype else scale.dtype
    return (steps * spread(scale.to(np.float32))).to(dtype)
