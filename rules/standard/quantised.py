"""Quantising and dequantising, in the forms that old opsets lack."""

import numpy as np

from graphfix.language import (
    Refusal,
    Tensor,
    arange,
    check,
    maximum,
    minimum,
    op,
    rule,
    surely,
    tensor,
    where,
)

from ..common.constraints import Natural
from ..common.dtypes import onnx_type
from ..common.floats import clip
from ..common.positions import along
from ..quantised.grids import as_floats
from ..quantised.packing import by_block, numbers
from ..tensors.shapes import volume


@rule("QuantizeLinear")
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: Natural = 0,
    output_dtype: int = 0,
    saturate: bool = True,
) -> Tensor:
    """round(x / scale) + zero, clipped to the type, for each channel or block.

    Limits: it gives integers of 8 or 16 bits.
    """
    dtype = (
        zero.dtype if zero is not None else onnx_type(output_dtype) if output_dtype else np.dtype(np.uint8)
    )
    if dtype.kind not in "iu":
        raise Refusal("it gives no integers of 8 or 16 bits")

    def spread(y: Tensor) -> Tensor:
        if block_size:
            return y.to(np.float32).take(arange(x.shape[x.axis(axis)]) // block_size, axis)
        return by_channel(y.to(np.float32), x, axis)

    steps = op.Round(x.to(np.float32) / spread(scale))
    bounds = np.iinfo(dtype)
    return clip(steps if zero is None else steps + spread(zero), bounds.min, bounds.max).to(dtype)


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
    """(x - zero) * scale, for each channel or block. A weight stays narrow in the file."""
    dtype = onnx_type(output_dtype) if output_dtype else scale.dtype
    # Bytes are exact in float16, so only the product is rounded, and the scales need no wider copy.
    working = dtype if dtype == scale.dtype == np.float16 and x.dtype.itemsize == 1 else np.dtype(np.float32)
    # A runtime that still finds a DequantizeLinear does not fold the weight, and quantise it anew.
    keeps_node = x.dtype in (np.uint8, np.int8) and not block_size and not is_single(scale)
    steps, scale = numbers(as_floats(x) if keeps_node else x, working), numbers(scale, working)
    zero = None if zero is None else numbers(zero, working)
    zero = None if zero is None or surely(zero == 0) else zero
    if block_size and not is_single(scale):
        check(scale.ndim == x.ndim, "blocks need a scale of the input's rank")
        return by_block(steps, scale, zero, axis, block_size).to(dtype)
    steps = steps if zero is None else steps - by_channel(zero, x, axis)
    return (steps * by_channel(scale, x, axis)).to(dtype)


@rule("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """QuantizeLinear for the input's range, widened to hold 0. If all is 0, the scale is 1."""
    least, most = minimum(x.amin(), 0), maximum(x.amax(), 0)
    scale = where(most > least, (most - least) / 255, 1.0)
    zero = op.QuantizeLinear(-least, scale, tensor(0, np.uint8))
    return op.QuantizeLinear(x, scale, zero), scale, zero


def is_single(parameter: Tensor) -> bool:
    return surely(volume(parameter.shape) == 1)


def by_channel(parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    """A scale or a zero point, for all of `x` or for each place on its axis, to broadcast against it."""
    return parameter.reshape() if is_single(parameter) else along(parameter, x, axis)
