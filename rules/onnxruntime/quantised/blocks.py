"""Weights that are quantised in blocks."""

from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray

from graphfix.language import Dim, Refusal, Tensor, cat, check, derived, full, rule, surely, where

from ...common.checks import check_indices
from ...common.constraints import Natural, Positive, min_rank
from ...quantised import packing
from ...quantised.packing import Bits
from ...tensors.shapes import volume
from ..activations import biased

_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_NF4 = [
    *(-1, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
    *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0),
    *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
    *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1),
]
_CODEBOOKS = np.array([[*_FP4, *-_FP4], _NF4])
"""The values of bitsandbytes' 16 codes, by `quant_type`."""


def _are_bytes(x: Tensor, name: str) -> None:
    check(x.dtype == np.uint8, f"`{name}` must be uint8")


def _are_floats(x: Tensor, name: str) -> None:
    check(x.is_floating, f"`{name}` must hold floats")


_Bytes = Annotated[Tensor, _are_bytes, min_rank(1)]
_Floats = Annotated[Tensor, _are_floats, min_rank(1)]


@rule("com.microsoft::MatMulNBits")
def matmul_n_bits(
    a: _Floats,
    b: _Bytes,
    scales: _Floats,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: Positive,
    N: Positive,
    block_size: Positive,
    bits: Bits = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    """A MatMul with the weights behind a DequantizeLinear, or unpacked by a table.

    Limits: the input is not rounded to int8, as `accuracy_level` would allow. Prepacked weights are refused,
    and so is `g_idx` unless the weights have 4 bits and any packed zero points are 8.
    """
    if weight_prepacked:
        raise Refusal("its weights are in the layout of one GPU's kernel")
    if surely(volume(b.shape) == 0):  # It stands for a projection that is left out.
        return biased(full([*a.shape[:-1], N], 0, a.dtype), bias)
    count = (K + block_size - 1) // block_size
    check(volume(b.shape) * 8 == N * count * block_size * bits, "`b` must have N rows of whole blocks")
    check(zero_points is None or zero_points.dtype in (np.uint8, a.dtype), "`zero_points` has the wrong type")
    scales = scales.reshape(N, count)
    check(g_idx is None or bits == 4, "onnxruntime's CPU kernel follows `g_idx` only for 4 bits")
    if g_idx is None:
        weight = packing.dequantised_blocks(b, scales, zero_points, bits, block_size, count * block_size)[
            :, :K
        ]
    else:
        weight = _by_group(b, scales, zero_points, g_idx.reshape(-1).narrow(0, 0, K), bits)
    return biased(a @ weight.transpose(0, 1), bias)


def _by_group(b: Tensor, scales: Tensor, zero: Tensor | None, groups: Tensor, bits: int) -> Tensor:
    """Each column has the scale and the zero point of the block that `groups` names."""
    (rows, count), length = scales.shape, groups.shape[0]
    check_indices(groups, count, "element of `g_idx`")
    if zero is not None and not zero.is_floating:
        _check_middle(zero.reshape(rows, -1), count, bits)
        zero = None
    steps = (packing.centred if zero is None else packing.unpacked)(b, bits, scales.dtype)
    steps = steps.reshape(rows, -1)[:, :length]

    def spread(y: Tensor) -> Tensor:
        # With a column that is not constant, it is not folded into a float for each weight.
        return cat([y.reshape(rows, count), steps[:, :1]], 1).take(groups, 1)

    return (steps if zero is None else steps - spread(zero)) * spread(scales)


def _check_middle(zero: Tensor, count: Dim, bits: int) -> None:
    def are_middle(rows: NDArray[Any]) -> NDArray[Any]:
        return np.array((packing.fields(rows, bits)[:, :count] == 2 ** (bits - 1)).all())

    if (known := derived(are_middle, zero)) is None or not known:
        raise Refusal(
            "beside `g_idx`, onnxruntime's CPU kernel ignores the packed zero points that it specifies"
        )


@rule("com.microsoft::MatMulBnb4")
def matmul_bnb4(
    a: _Floats,
    b: _Bytes,
    absmax: _Floats,
    *,
    K: Positive,
    N: Positive,
    block_size: Positive,
    quant_type: Literal[0, 1],
    transB: bool = True,
    training_mode: bool = False,
) -> Tensor:
    """A MatMul with the weights looked up in the FP4 or NF4 table, and scaled by block.

    Limits: only with `transB`. The other form is for training.
    """
    check(transB, "without `transB`, onnxruntime's CPU kernel does not compute what it specifies")
    check(volume(b.shape) == (N * K + 1) // 2, "`b` must have a byte for each two weights")
    table = _CODEBOOKS[quant_type].astype(a.dtype)[packing.codes(4)[:, ::-1]]
    steps = packing.looked_up(b.reshape(-1), table)[: N * K]
    weight = packing.by_block(steps, absmax.reshape(-1), None, 0, block_size).reshape(N, K)
    return a @ weight.transpose(0, 1)


@rule("com.microsoft::GatherBlockQuantized")
def gather_block_quantized(
    data: Annotated[Tensor, min_rank(1)],
    indices: Tensor,
    scales: _Floats,
    zero_points: Tensor | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: Natural = 128,
    bits: int = 4,
) -> Tensor:
    """A Gather of the packed rows and their scales, which alone are then dequantised."""
    axis, blocked = data.axis(gather_axis), data.axis(quantize_axis)
    check(scales.ndim == data.ndim, "`scales` must have the rank of `data`")
    check(indices.dtype.kind == "i", "`indices` must be signed integers")
    length, indices = data.shape[axis], indices.to(np.int64)
    is_inside = (indices >= -length) & (indices < length)
    places = where(is_inside, where(indices < 0, indices + length, indices), 0)
    if axis == blocked:
        blocks = places // block_size if block_size else places * 0
    else:
        blocks = places * 0 if surely(scales.shape[axis] == 1) else places
    scale = scales.take(blocks, axis)
    if data.dtype == np.uint8:
        check(bits in (2, 4, 8), "`bits` must be 2, 4 or 8")
        check(
            axis == 0 < blocked == data.ndim - 1, "uint8 is gathered on its first axis, in blocks on its last"
        )
        unpack = packing.centred if zero_points is None else packing.unpacked
        steps = unpack(data.take(places, 0), bits, scale.dtype)
        zero = (
            None if zero_points is None else packing.unpacked(zero_points.take(places, 0), bits, scale.dtype)
        )
        zero = None if zero is None else zero[..., : scale.shape[-1]]
    else:
        steps = _taken(data, places, axis, scale.dtype)
        zero = None if zero_points is None else _taken(zero_points, blocks, axis, scale.dtype)
    if axis == blocked or not block_size:
        rows = (steps if zero is None else steps - zero) * scale
    else:
        rows = packing.by_block(
            steps, scale, zero, blocked + (indices.ndim - 1) * (blocked > axis), block_size
        )
    return where(is_inside.unsqueeze(*range(indices.ndim, rows.ndim - axis)), rows, 0)


def _taken(q: Tensor, places: Tensor, axis: int, dtype: np.dtype[Any]) -> Tensor:
    """Gather takes no narrow type. It takes the bytes, unless the axis runs through them."""
    packed = packing.as_bytes(q) if axis < q.ndim - 1 else None
    if packed is None:
        return packing.numbers(q, dtype).take(places, axis)
    return packing.decoded(packed.take(places, axis), q, dtype)
