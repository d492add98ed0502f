"""Reading the bits of one type as another."""

from typing import Any

import numpy as np
from onnx import helper

from graphfix.language import Tensor, check, maximum, op, rule, tensor, where

from ..common.dtypes import aten_type, float_limits, onnx_type
from ..common.floats import has_minus, is_finite, widened
from .rounding import frexp, ldexp

_DType = np.dtype[Any]


@rule("aten::view.dtype", "aten::view_copy.dtype")
def view_as_type(x: Tensor, dtype: int) -> Tensor:
    """One BitCast, and arithmetic where the last axis is cut into narrower elements or joined into wider."""
    wanted = aten_type(dtype)
    check(wanted.kind != "c", "`dtype` must not be complex; use `view_as_complex`")
    old, new = x.dtype.itemsize, wanted.itemsize
    if old == new:
        return _bit_cast(x, wanted)
    check(x.ndim > 0, "a view as a type of another width needs an axis")
    bits, narrow = _bit_cast(x, _integer(old)).to(np.int64), min(old, new)
    weights = tensor([256**byte for byte in range(0, max(old, new), narrow)])  # The lowest comes first.
    if old > new:
        bits = (bits[..., None] // weights).flatten(-2)
    else:
        check(x.shape[-1] % (new // old) == 0, "the last axis must make whole elements")
        parts = (bits % 256**old).unflatten(-1, x.shape[-1] // (new // old), new // old) * weights
        bits = sum((parts[..., index] for index in range(1, new // old)), parts[..., 0])
    return _bit_cast(bits.to(_integer(new)), wanted)


@rule("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    """A float's sign, exponent and fraction by arithmetic.

    Limits: the model fails if it is asked for the bits of a NaN.
    """
    wanted = onnx_type(to)
    for dtype in (x.dtype, wanted):
        check(dtype.kind in "biuf" or dtype.name == "bfloat16", f"it does not know the bits of {dtype}")
    bits = _bits(x) if x.is_floating else x
    if "float" not in wanted.name:
        return bits.to(wanted)
    return _float(bits.to(_integer(wanted.itemsize)).to(np.int64), wanted)


def _bit_cast(x: Tensor, dtype: _DType) -> Tensor:
    if not x.is_floating and "float" not in dtype.name:
        return x.to(dtype)
    return x if x.dtype == dtype else op.BitCast(x, to=helper.np_dtype_to_tensor_dtype(dtype))


def _integer(width: int) -> _DType:
    return np.dtype(f"int{8 * width}")


def _bits(x: Tensor) -> Tensor:
    form, wide = float_limits(x.dtype), widened(x)
    check(~op.IsNaN(wide), "the bits of a NaN cannot be computed")
    # Subnormal numbers, and 0, share the least exponent.
    exponent = frexp(maximum(abs(wide), float(form.tiny)))[1].to(np.int64) - 1
    significand = ldexp(abs(wide), form.nmant - exponent).to(np.int64)
    finite = (exponent - form.minexp) * 2**form.nmant + significand
    size = where(is_finite(wide), finite, (2**form.nexp - 1) * 2**form.nmant)
    return size + has_minus(wide).to(np.int64) * -(1 << int(form.bits - 1))


def _float(bits: Tensor, dtype: _DType) -> Tensor:
    form = float_limits(dtype)
    working = np.float64 if form.bits == 64 else np.float32
    fraction, field = bits % 2**form.nmant, bits // 2**form.nmant % 2**form.nexp
    significand = (fraction + (field > 0).to(np.int64) * 2**form.nmant).to(working)
    size = ldexp(significand, maximum(field, 1) - 1 + form.minexp - form.nmant)
    assert isinstance(size, Tensor)
    size = where((field == 2**form.nexp - 1) & (fraction > 0), np.nan, size)
    return (size * (1 - 2 * (bits < 0).to(working))).to(dtype)
