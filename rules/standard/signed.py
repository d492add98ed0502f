"""Quantised values for a target that has only signed ones, and has those only between the two quantisers."""

import ml_dtypes
import numpy as np

from graphfix.language import (
    Tensor,
    is_native,
    lowering,
    op,
    operands_of,
    reinterpreted,
    surely,
    tensor,
)

from ..common.dtypes import onnx_type

_SIGNED = {"uint8": (np.int8, 0x80), "uint4": (ml_dtypes.int4, 0x88)}
"""With the bits of a byte whose inversion subtracts the middle of the range."""
_MIDDLE = 128


@lowering("DequantizeLinear", cost=1)
def dequantise_signed(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor | None:
    """Of signed integers, with the zero point moved alike and written out."""
    if x.dtype.name not in (*_SIGNED, "int8") or not all(isinstance(n, int) for n in scale.shape):
        return None
    given, zero = zero, tensor(np.zeros(scale.shape, x.dtype)) if zero is None else zero
    steps, moved = (x, zero) if x.dtype == np.int8 else (_signed(x), _signed(zero))
    if steps is None or moved is None or (steps is x and given is not None):
        return None

    def dequantised(zero: Tensor) -> Tensor:
        options = {"block_size": block_size or None, "output_dtype": output_dtype or None}
        return op.DequantizeLinear(steps, scale, zero, axis=axis, **options)

    zeros = tensor(np.zeros(scale.shape, steps.dtype))
    return dequantised(moved) if is_native(lambda: dequantised(zeros)) else None


def _signed(x: Tensor) -> Tensor | None:
    """Less the middle of its range, where that takes no node."""
    dtype, flip = _SIGNED[x.dtype.name]
    if (weight := reinterpreted(x, dtype, x.shape, flip)) is not None:
        return weight
    for shifted in operands_of(x, "Cast") if x.dtype == np.uint8 else ():
        match operands_of(shifted, "Add"):
            case [steps, middle] if not middle.ndim and surely(middle == _MIDDLE):
                match operands_of(steps, "DequantizeLinear"):
                    case [q, one, zero] if q.dtype == np.int8 and surely(one == 1) and surely(zero == 0):
                        return q
    return None


@lowering("QuantizeLinear", cost=1)
def quantise_signed(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1, output_dtype: int = 0
) -> Tensor | None:
    """To int8, where uint8 is symmetric about 128. A DequantizeLinear behind it then takes that int8."""
    is_signed = zero is None and output_dtype and onnx_type(output_dtype) == np.int8
    is_symmetric = zero is not None and zero.dtype == np.uint8 and surely(zero.to(np.int32) == _MIDDLE)
    if not (is_signed or is_symmetric) or not all(isinstance(n, int) for n in scale.shape):
        return None

    def quantised() -> Tensor:
        return op.QuantizeLinear(x, scale, np.zeros(scale.shape, np.int8), axis=axis)

    if not is_native(quantised):
        return None
    return quantised() if is_signed else (_floats(quantised()) + _MIDDLE).to(np.uint8)


@lowering("Cast", cost=1)
def cast_by_quantiser(x: Tensor, *, to: int, saturate: bool = True, round_mode: str = "up") -> Tensor | None:
    """From or to int8, with a scale of 1."""
    dtype = onnx_type(to)
    if x.dtype == np.int8:
        return _floats(x).to(dtype) if is_native(lambda: _floats(x)) else None
    if dtype != np.int8:
        return None
    whole = (
        x.to(np.int32)
        if x.is_floating or x.dtype == bool
        else (x.to(np.int32) % 256 + _MIDDLE) % 256 - _MIDDLE
    )
    steps = whole.to(np.float32)

    def quantised() -> Tensor:
        return op.QuantizeLinear(steps, tensor(1.0), tensor(0, np.int8))

    return quantised() if is_native(quantised) else None


def _floats(q: Tensor) -> Tensor:
    return op.DequantizeLinear(q, tensor(1.0), tensor(0, np.int8))
