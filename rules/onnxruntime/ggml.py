"""Embeddings in ggml's block formats. A decoder takes blocks as [..., bytes], and gives [..., elements]."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from graphfix.language import Refusal, Tensor, cat, check, rule, tensor, where

from ..common.constraints import Matrix, Positive
from ..common.dtypes import aten_code, onnx_type
from ..elementwise.reinterpretation import view_as_type

_NON_LINEAR = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]


def _as(data: Tensor, dtype: type) -> Tensor:
    return view_as_type(data, aten_code(np.dtype(dtype))).to(np.float32)


def _fields(data: Tensor, bits: int, run: int) -> Tensor:
    """The lowest field of each byte in a run of bytes, then the next field of each, and so on."""
    runs = data.to(np.int32).unflatten(-1, data.shape[-1] // run, 1, run)
    return (runs // tensor([[2**place] for place in range(0, 8, bits)], np.int32) % (1 << bits)).flatten(-3)


def _by_group(codes: Tensor, scales: Tensor, offsets: Tensor | None = None) -> Tensor:
    scaled = codes.unflatten(-1, scales.shape[-1], codes.shape[-1] // scales.shape[-1]) * scales[..., None]
    return (scaled if offsets is None else scaled - offsets[..., None]).flatten(-2)


def _levels(data: Tensor) -> Tensor:
    return tensor(_NON_LINEAR, np.float32).take(_fields(data, 4, 16), 0)


def _scale(block: Tensor) -> Tensor:
    return _as(block[..., :2], np.float16)


def _q5_0(block: Tensor) -> Tensor:
    return (_fields(block[..., 6:], 4, 16) + 16 * _fields(block[..., 2:6], 1, 1) - 16) * _scale(block)


def _q5_k(block: Tensor) -> Tensor:
    # Eight bytes hold four scales and four offsets of 6 bits, and the top bits of the other four of each.
    whole = block[..., 4:12].to(np.int32)
    first, rest = whole % 64, _fields(block[..., 12:16], 4, 4) + whole // 64 * 16
    scales, offsets = (cat([first[..., i : i + 4], rest[..., i : i + 4]], -1) for i in (0, 4))
    codes = _fields(block[..., 48:], 4, 32) + 16 * _fields(block[..., 16:48], 1, 32)
    return _by_group(codes, scales * _scale(block), offsets * _scale(block[..., 2:4]))


def _q6_k(block: Tensor) -> Tensor:
    codes = _fields(block[..., :128], 4, 64) + 16 * _fields(block[..., 128:192], 2, 32) - 32
    return _by_group(codes, _as(block[..., 192:208], np.int8) * _scale(block[..., 208:]))


def _iq4_xs(block: Tensor) -> Tensor:
    scales = _fields(block[..., 4:8], 4, 1) + 16 * _fields(block[..., 2:4], 2, 1) - 32
    return _by_group(_levels(block[..., 8:]), scales * _scale(block))


class _Format(NamedTuple):
    elements: int
    length: int
    """In bytes."""
    decode: Callable[[Tensor], Tensor]


_FORMATS = {
    0: _Format(1, 4, lambda block: _as(block, np.float32)),
    1: _Format(1, 2, _scale),
    2: _Format(32, 18, lambda block: (_fields(block[..., 2:], 4, 16) - 8) * _scale(block)),
    6: _Format(32, 22, _q5_0),
    8: _Format(32, 34, lambda block: _as(block[..., 2:], np.int8) * _scale(block)),
    13: _Format(256, 176, _q5_k),
    14: _Format(256, 210, _q6_k),
    20: _Format(32, 18, lambda block: _levels(block[..., 2:]) * _scale(block)),
    23: _Format(256, 136, _iq4_xs),
    30: _Format(1, 2, lambda block: _as(block.to(np.int32).pad(-1, 2, 0).to(np.uint8), np.float32)),
    42: _Format(64, 18, lambda block: (_fields(block[..., 2:], 2, 1) - 1) * _scale(block)),
}


@rule("com.microsoft::GatherPacked")
def gather_packed(
    table: Matrix,
    indices: Tensor,
    *,
    K: Positive,
    packed_type: int,
    output_dtype: Literal[1, 10, 16] = 16,
) -> Tensor:
    """A Gather of the rows' bytes, which are then decoded. An index that is out of range takes the first row.

    Limits: the formats that need a codebook (IQ2_XXS, IQ2_XS, IQ2_S and IQ3_XXS) are refused.
    """
    if packed_type not in _FORMATS:
        raise Refusal(f"`packed_type` must be one of {', '.join(map(str, _FORMATS))}")
    elements, length, decode = _FORMATS[packed_type]
    check(table.dtype == np.uint8 and K % elements == 0, "the table must be bytes, and `K` whole blocks")
    check(table.shape[1] == K // elements * length, "each row of the table must hold `K` elements")
    rows = table.take(where((indices < 0) | (indices >= table.shape[0]), 0, indices), 0)
    return decode(rows.unflatten(-1, K // elements, length)).flatten(-2).to(onnx_type(output_dtype))
