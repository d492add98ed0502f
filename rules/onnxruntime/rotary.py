"""onnxruntime's rotary embeddings."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypeAlias

import numpy as np

from graphfix.language import Refusal, Tensor, arange, check, op, rule, surely, where

from ..common.constraints import Natural, length, rank
from .norms import unsigned

_Tokens: TypeAlias = Annotated[Tensor, rank(3, 4)]
Angles: TypeAlias = Annotated[Tensor, rank(2)]
"""The cosine or the sine for each position and each pair of channels."""


@rule("com.microsoft::RotaryEmbedding")
def rotary_embedding(
    x: _Tokens,
    positions: Annotated[Tensor, rank(0, 1, 2)],
    cos: Angles,
    sin: Angles,
    *,
    interleaved: bool = False,
    num_heads: Natural = 0,
    rotary_embedding_dim: Natural = 0,
    is_packed_batching: bool = False,
    scale: float = 1,
) -> Tensor:
    """The standard RotaryEmbedding. Like onnxruntime's kernel, it ignores `scale`."""
    if positions.ndim < 2:  # That of the first token.
        positions = (positions.reshape(1, 1) + arange(x.shape[-2])).expand(x.shape[0], 1)
    width = _width(cos, rotary_embedding_dim)
    return op.RotaryEmbedding(
        x,
        _table(cos, width),
        _table(sin, width),
        unsigned(positions, cos.shape[0]),
        interleaved=int(interleaved),
        num_heads=_heads(x, num_heads, width),
        rotary_embedding_dim=width,
    )


@rule("com.microsoft::MRotaryEmbedding")
def multimodal_rotary_embedding(
    x: _Tokens,
    positions: Annotated[Tensor, rank(3)],
    cos: Angles,
    sin: Angles,
    *,
    mrope_section: Annotated[Sequence[Natural], length(3)],
    mrope_layout: Literal[0, 1] = 0,
    interleaved: bool = False,
    num_heads: Natural = 0,
    rotary_embedding_dim: Natural = 0,
    is_packed_batching: bool = False,
    scale: float = 1,
) -> Tensor:
    """The standard RotaryEmbedding, with each pair's angle taken at the time, the row or the column."""
    width, (times, rows, columns) = _width(cos, rotary_embedding_dim), mrope_section
    check(times + rows + columns == width // 2, "`mrope_section` must add up to the pairs that turn")
    pairs = arange(width // 2)
    if mrope_layout:
        is_row = (pairs % 3 == 1) & (pairs < 3 * rows)
        is_column = (pairs % 3 == 2) & (pairs < 3 * columns)
    else:
        is_row, is_column = pairs >= times, pairs >= times + rows

    def mixed(table: Tensor) -> Tensor:
        by_time, by_row, by_column = (table.take(unsigned(positions[i], table.shape[0]), 0) for i in range(3))
        return where(is_column, by_column, where(is_row, by_row, by_time)) * scale

    return op.RotaryEmbedding(
        x,
        mixed(cos),
        mixed(sin),
        interleaved=int(interleaved),
        num_heads=_heads(x, num_heads, width),
        rotary_embedding_dim=width,
    )


def turned(heads: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """As many channels of each head turn as the tables have angles for."""
    cos, sin, positions = cos.to(heads.dtype), sin.to(heads.dtype), positions.to(np.int64)
    return op.RotaryEmbedding(
        heads, cos, sin, positions, interleaved=int(interleaved), rotary_embedding_dim=_width(cos, 0)
    )


def _width(cos: Tensor, given: int) -> int:
    """How many channels of each head turn."""
    width = given or 2 * cos.shape[1]
    if not isinstance(width, int):
        raise Refusal("the width of `cos_cache` must be known; pin it with --input-shape")
    check(width > 0 and width % 2 == 0, "the channels that turn must be one or more pairs")
    return width


def _table(angles: Tensor, width: int) -> Tensor:
    """The kernels read a wider table as if its rows had just so many angles."""
    if surely(angles.shape[1] == width // 2):
        return angles
    return angles.reshape(-1)[: angles.shape[0] * (width // 2)].reshape(angles.shape[0], width // 2)


def _heads(x: Tensor, given: int, width: int) -> int | None:
    if x.ndim == 4:
        return None
    if not (given or isinstance(x.shape[2], int)):
        raise Refusal("it needs `num_heads`, or an input of a known width; pin that with --input-shape")
    return given or int(x.shape[2]) // width
