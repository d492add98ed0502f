"""onnxruntime's rotary embeddings."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypeAlias

from graphfix.language import Dim, Tensor, arange, check, op, rule, surely, where

from ..common.checks import check_if_known
from ..common.constraints import Natural, length, rank
from ..common.positions import unsigned
from ..standard.attention import rotary_embedding as formula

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
    width = rotary_embedding_dim or 2 * cos.shape[1]
    cos, sin = _table(cos, width), _table(sin, width)
    return turned(x, cos, sin, unsigned(positions, cos.shape[0]), interleaved, num_heads)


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
    width, (times, rows, columns) = rotary_embedding_dim or 2 * cos.shape[1], mrope_section
    check(times + rows + columns == width // 2, "`mrope_section` must add up to the pairs that turn")
    check(cos.shape[1] == width // 2, "the tables must have an angle for each pair that turns")
    pairs = arange(width // 2)
    if mrope_layout:
        is_row = (pairs % 3 == 1) & (pairs < 3 * rows)
        is_column = (pairs % 3 == 2) & (pairs < 3 * columns)
    else:
        is_row, is_column = pairs >= times, pairs >= times + rows

    def mixed(table: Tensor) -> Tensor:
        by_time, by_row, by_column = (table.take(unsigned(positions[i], table.shape[0]), 0) for i in range(3))
        return where(is_column, by_column, where(is_row, by_row, by_time)) * scale

    return turned(x, mixed(cos), mixed(sin), None, interleaved, num_heads)


def turned(
    x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None, interleaved: bool, heads: Dim = 0
) -> Tensor:
    """As many channels of each head turn as there are angles for. Without `heads`, those are all."""
    width, cos, sin = 2 * cos.shape[-1], cos.to(x.dtype), sin.to(x.dtype)
    check_if_known(width > 0, "there must be an angle")
    tokens = (cos if positions is None else positions).shape[1]
    check_if_known(tokens == x.shape[-2], "there must be a position for each token")
    if x.ndim == 3:
        heads = heads or x.shape[2] // width
        check_if_known(x.shape[2] >= heads * width, "each head must have the channels that turn")
    heads = heads if x.ndim == 3 else 0
    # The operator's attributes cannot hold run-time sizes, but its formula can.
    turn = op.RotaryEmbedding if isinstance(heads, int) and isinstance(width, int) else formula
    return turn(x, cos, sin, positions, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=width)


def _table(angles: Tensor, width: Dim) -> Tensor:
    """The kernels read a wider table as if its rows had just so many angles."""
    check_if_known(width % 2 == 0, "the channels that turn must be pairs")
    if surely(angles.shape[1] == width // 2):
        return angles
    return angles.reshape(-1)[: angles.shape[0] * (width // 2)].reshape(angles.shape[0], width // 2)
