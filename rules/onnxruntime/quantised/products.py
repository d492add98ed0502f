"""Products of integers, by the standard operators for them."""

from typing import Any

import numpy as np

from graphfix.language import Tensor, check, op, rule

from ...common.constraints import Matrix
from ...standard.quantised_products import by_column, requantised
from ...tensors.shapes import volume
from ..activations import biased
from ..attributes import CONVOLUTION, only
from .layers import channels_first, restored


@rule("com.microsoft::MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """MatMulInteger, times both scales, plus the bias.

    Limits: with a bias, one scale must be a single number, and the other that or one for each column.
    """
    if bias is not None:  # onnxruntime's fusion may have swapped the scales.
        check(
            _are_plain(a_scale, b_scale, b) | _are_plain(b_scale, a_scale, b),
            "with such scales, onnxruntime's CPU kernel scales the bias too, unlike its specification",
        )
    factor = by_column(a_scale).to(np.float32) * by_column(b_scale).to(np.float32)
    sums = op.MatMulInteger(a, b, a_zero, b_zero)
    return biased((sums.to(np.float32) * factor).to(a_scale.dtype), bias)


def _are_plain(whole: Tensor, columns: Tensor, b: Tensor) -> bool | Tensor:
    is_a_row = columns.shape[-2] == 1 if columns.ndim == b.ndim > 1 else (columns.ndim, b.ndim) == (1, 2)
    return (volume(whole.shape) == 1) & ((volume(columns.shape) == 1) | is_a_row)


@rule("com.microsoft::DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    """DynamicQuantizeLinear, and MatMulInteger with its scales and bias."""
    q, scale, zero = op.DynamicQuantizeLinear(a.to(np.float32), outputs=3)
    return matmul_integer_to_float(q, b, scale, b_scale, zero, b_zero, bias).to(a.dtype)


@rule("com.microsoft::MatMulInteger16")
def matmul_integer_16(a: Tensor, b: Tensor) -> Tensor:
    """A MatMul of 32-bit integers."""
    check({a.dtype.name, b.dtype.name} <= {"int16", "uint16"}, "it takes 16-bit integers")
    dtype = np.uint32 if a.dtype == b.dtype == np.uint16 else np.int32
    return a.to(dtype) @ b.to(dtype)


@rule("com.microsoft::QGemm")
def q_gemm(
    a: Matrix,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Matrix,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Tensor:
    """MatMulInteger plus the bias, scaled, and rounded if the result has a zero point."""
    a, b = a.transpose(0, 1) if transA else a, b.transpose(0, 1) if transB else b
    sums = biased(op.MatMulInteger(a, b, a_zero, b_zero), c)
    factor = alpha * a_scale.reshape() * by_column(b_scale)
    factor = factor if y_scale is None else factor / y_scale.reshape()
    return sums.to(np.float32) * factor if y_zero is None else requantised(sums, factor, y_zero)


@rule("com.microsoft::QLinearConv")
def qlinear_conv(
    x: Tensor, *operands: Tensor | None, channels_last: bool = False, **attributes: Any
) -> Tensor:
    """The standard QLinearConv, between transposes if the channels come last."""
    y = op.QLinearConv(channels_first(x, channels_last), *operands, **only(attributes, CONVOLUTION))
    return restored(y, channels_last)
