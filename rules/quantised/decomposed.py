"""The operators of `quantized_decomposed`, on plain integer tensors. Quantised modules become these too."""

import numpy as np

from graphfix.language import Tensor, full, maximum, minimum, op, rule, tensor, where

from ..common.constraints import Positive
from ..common.dtypes import aten_type, float_type
from .grids import Grid


@rule("quantized_decomposed::quantize_per_tensor")
def quantize_per_tensor(x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, dtype: int) -> Tensor:
    """QuantizeLinear, after a clip if the range is narrower than the type's."""
    return Grid(scale, zero.to(np.int32), low, high).quantised(x, aten_type(dtype))


@rule("quantized_decomposed::dequantize_per_tensor")
def dequantize_per_tensor(
    q: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, dtype: int, out_dtype: int | None = None
) -> Tensor:
    """DequantizeLinear."""
    return Grid(scale, zero.to(np.int32), low, high).dequantised(q).to(float_type(out_dtype))


@rule("quantized_decomposed::quantize_per_channel")
def quantize_per_channel(
    x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int, dtype: int
) -> Tensor:
    """QuantizeLinear along an axis."""
    return Grid(scale, zero, low, high, axis).quantised(x, aten_type(dtype))


@rule("quantized_decomposed::dequantize_per_channel")
def dequantize_per_channel(
    q: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    axis: int,
    low: int,
    high: int,
    dtype: int,
    out_dtype: int | None = None,
) -> Tensor:
    """DequantizeLinear along an axis."""
    zero = full(scale.shape, 0) if zero is None else zero
    return Grid(scale, zero, low, high, axis).dequantised(q).to(float_type(out_dtype))


@rule("quantized_decomposed::fake_quant_per_channel")
def fake_quant_per_channel(x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int) -> Tensor:
    """QuantizeLinear and DequantizeLinear along an axis."""
    return Grid(scale, zero.to(np.int32), low, high, axis).rounded(x)


@rule("quantized_decomposed::quantize_per_token")
def quantize_per_token(x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, dtype: int) -> Tensor:
    """`quantize_per_channel` of the rows."""
    return quantize_per_channel_group(x, scale, zero, low, high, dtype, int(x.shape[-1]))


@rule("quantized_decomposed::dequantize_per_token")
def dequantize_per_token(
    q: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, dtype: int, output_dtype: int | None = None
) -> Tensor:
    """`dequantize_per_channel` of the rows."""
    return dequantize_per_channel_group(q, scale, zero, low, high, dtype, int(q.shape[-1]), output_dtype)


@rule("quantized_decomposed::quantize_per_channel_group")
def quantize_per_channel_group(
    x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, dtype: int, group_size: Positive
) -> Tensor:
    """`quantize_per_channel` of the groups. The zero point is added before rounding."""
    groups = x.reshape(-1, min(group_size, int(x.shape[-1])))
    return quantize_per_channel(groups, scale, zero.to(np.float32), 0, low, high, dtype).reshape(*x.shape)


@rule("quantized_decomposed::dequantize_per_channel_group")
def dequantize_per_channel_group(
    q: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    low: int,
    high: int,
    dtype: int,
    group_size: Positive,
    output_dtype: int | None = None,
) -> Tensor:
    """`dequantize_per_channel` of the groups."""
    groups = q.reshape(-1, min(group_size, int(q.shape[-1])))
    return dequantize_per_channel(groups, scale, zero, 0, low, high, dtype, output_dtype).reshape(*q.shape)


@rule("quantized_decomposed::choose_qparams")
def choose_qparams(x: Tensor, low: int, high: int, eps: float, dtype: int) -> tuple[Tensor, Tensor]:
    """The grid that spans the values and 0."""
    least, most = minimum(x.amin(), 0).to(np.float32), maximum(x.amax(), 0).to(np.float32)
    scale = maximum((most - least) / (high - low), eps)[None]
    return scale.to(np.float64), minimum(low - op.Round(least / scale), high).to(np.int64)


@rule("quantized_decomposed::choose_qparams_symmetric")
def choose_symmetric_qparams(x: Tensor, low: int, high: int, eps: float, dtype: int) -> tuple[Tensor, Tensor]:
    """The grid around 0 that spans the values."""
    scale = maximum(abs(x).amax().to(np.float32) / ((high - low) / 2), eps)[None]
    return scale.to(np.float64), tensor([128 if aten_type(dtype) == np.uint8 else 0])


@rule("quantized_decomposed::choose_qparams_per_token")
def choose_qparams_per_token(x: Tensor, dtype: int) -> tuple[Tensor, Tensor]:
    """For each row, the int8 grid around 0 that spans it."""
    scale = maximum(abs(x).amax(-1, keepdim=True).to(np.float32), 1e-5) / 127
    return scale, full(scale.shape, 0, np.float32)


@rule(
    "quantized_decomposed::choose_qparams_per_token_asymmetric",
    "quantized_decomposed::_choose_qparams_per_token_asymmetric_impl",
)
def choose_asymmetric_qparams_per_token(x: Tensor, dtype: int) -> tuple[Tensor, Tensor]:
    """For each row, the int8 grid that spans it and 0."""
    least, most = minimum(x.amin(-1, keepdim=True), 0), maximum(x.amax(-1, keepdim=True), 0)
    scale = maximum((most - least) / 255, float(np.finfo(np.float32).eps))
    low_fits = least / scale + most / scale > 1
    zero = minimum(maximum(where(low_fits, -128 - least / scale, 127 - most / scale), -128), 127)
    return scale.to(np.float64), op.Round(zero).to(np.int64)


@rule("quantized_decomposed::convert_element_type")
def convert_element_type(x: Tensor, dtype: int) -> Tensor:
    """A Cast."""
    return x.to(aten_type(dtype))
