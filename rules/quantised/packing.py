"""Weights of a byte or less, as floats. They are widened in the graph, so the file keeps them as they are."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from graphfix.language import Dim, Tensor, derived, is_shared, op, reinterpreted, surely, tensor

from ..common.checks import check_shape
from ..tensors.shapes import volume

Bits: TypeAlias = Literal[2, 4, 8]

_SIGNED = {2: ml_dtypes.int2, 4: ml_dtypes.int4, 8: np.int8}
_UNSIGNED = {2: ml_dtypes.uint2, 4: ml_dtypes.uint4, 8: np.uint8}
_SIGN_BITS = {2: 0xAA, 4: 0x88, 8: 0x80}


def codes(bits: int) -> NDArray[np.uint8]:
    """For each of the 256 bytes its fields, with the low bits first."""
    return np.array((np.arange(256)[:, None] >> np.arange(0, 8, bits)) % 2**bits, np.uint8)


def fields(packed: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """`unpacked`, of an array."""
    wide: NDArray[np.uint8] = codes(bits)[packed]
    return wide.reshape(*packed.shape[:-1], -1)


def looked_up(packed: Tensor, table: NDArray[Any]) -> Tensor:
    """Along the last axis, each byte becomes its row of the table."""
    if packed.ndim == 1:  # The Cast of a vector would be folded.
        return looked_up(packed.unsqueeze(0), table).squeeze(0)
    return tensor(table).take(packed.to(np.int32), 0).flatten(-2)


def unpacked(packed: Tensor, bits: int, dtype: DTypeLike) -> Tensor:
    """The unsigned fields of the bytes, along the last axis."""
    return packed.to(dtype) if bits == 8 else looked_up(packed, codes(bits).astype(dtype))


def as_bytes(q: Tensor) -> Tensor | None:
    """A constant of a type that old opsets lack, as uint8. None unless each row is whole bytes."""
    if (bits := _width(q)) is None or not q.ndim or not surely(q.shape[-1] * bits % 8 == 0):
        return None
    return reinterpreted(q, np.uint8, [*q.shape[:-1], q.shape[-1] * bits // 8])


def decoded(packed: Tensor, like: Tensor, dtype: DTypeLike) -> Tensor:
    """The numbers in bytes of `as_bytes(like)`."""
    return looked_up(packed, codes(_width(like) or 8).view(like.dtype).astype(dtype))


def numbers(q: Tensor, dtype: DTypeLike) -> Tensor:
    """A Cast from any quantised type. Of a constant, it also works in opsets that lack the type."""
    if (packed := as_bytes(q)) is not None:
        return decoded(packed, q, dtype)
    bits, count = _width(q), volume(q.shape)
    if bits is None or (packed := reinterpreted(q, np.uint8, [(count * bits + 7) // 8])) is None:
        return q.to(dtype)
    return decoded(packed, q, dtype)[:count].reshape(*q.shape)


def _width(q: Tensor) -> int | None:
    """The bits of an element, if its type is one of the narrow ones that NumPy lacks."""
    if q.dtype.isbuiltin == 1 or q.dtype.itemsize > 1:
        return None
    bits: int = (ml_dtypes.finfo if "float" in q.dtype.name else ml_dtypes.iinfo)(q.dtype).bits
    return None if 8 % bits else bits


def by_block(steps: Tensor, scale: Tensor, zero: Tensor | None, axis: int, size: int) -> Tensor:
    """(steps - zero) * scale, which have one element for each block along the axis. The last may be short."""
    axis = steps.axis(axis)
    length, count = steps.shape[axis], scale.shape[axis]
    check_shape([count], [(length + size - 1) // size], "there must be one scale for each block")
    if surely(count == 1):
        return (steps if zero is None else steps - zero) * scale
    blocks = steps.pad(axis, 0, count * size - length).unflatten(axis, count, size)
    blocks = blocks if zero is None else blocks - zero.unsqueeze(axis + 1)
    return (blocks * scale.unsqueeze(axis + 1)).flatten(axis, axis + 1).narrow(axis, 0, length)


def zero_points(zero: Tensor | None, scale: Tensor, bits: int) -> Tensor | None:
    """In the scale's type and shape. Integer ones are packed, with each row padded to whole bytes."""
    if zero is None:
        return None
    if zero.is_floating:
        return zero.reshape(*scale.shape).to(scale.dtype)
    return unpacked(_rows(zero, scale.shape, bits), bits, scale.dtype)[..., : scale.shape[-1]]


def centred(packed: Tensor, bits: int, dtype: DTypeLike) -> Tensor:
    """`unpacked`, less the middle of the range. That is the zero point where none is given."""
    if bits == 8:
        return packed.to(dtype) - 128
    return looked_up(packed, (codes(bits).astype(int) - 2 ** (bits - 1)).astype(dtype))


def dequantised_blocks(
    packed: Tensor, scale: Tensor, zero: Tensor | None, bits: int, size: int, length: Dim
) -> Tensor:
    """The weights [..., length] for scales [..., blocks], from unsigned fields in bytes of any shape.

    A constant goes behind a DequantizeLinear, in the type that has those bits.
    """
    shape = *scale.shape[:-1], length
    if not is_shared(packed) and (operands := _retyped(packed, zero, scale.shape, shape, bits)):
        return op.DequantizeLinear(operands[0], scale, operands[1], axis=scale.ndim - 1, block_size=size)
    steps = (centred if zero is None else unpacked)(packed, bits, scale.dtype).reshape(*shape)
    return by_block(steps, scale, zero_points(zero, scale, bits), -1, size)


def _retyped(
    packed: Tensor, zero: Tensor | None, blocks: Sequence[Dim], shape: Sequence[Dim], bits: int
) -> tuple[Tensor, Tensor | None] | None:
    if zero is None:  # To invert a field's top bit is to subtract the middle of the range.
        signed = reinterpreted(packed, _SIGNED[bits], shape, flip=_SIGN_BITS[bits])
        return None if signed is None else (signed, None)
    if zero.is_floating or (unsigned := reinterpreted(packed, _UNSIGNED[bits], shape)) is None:
        return None

    points = derived(
        lambda x: fields(x, bits)[..., : blocks[-1]].astype(unsigned.dtype), _rows(zero, blocks, bits)
    )
    return None if points is None else (unsigned, points)


def _rows(zero: Tensor, blocks: Sequence[Dim], bits: int) -> Tensor:
    shape = *blocks[:-1], (blocks[-1] * bits + 7) // 8
    rows = None if is_shared(zero) else reinterpreted(zero, np.uint8, shape)
    return zero.reshape(*shape) if rows is None else rows
