"""onnxruntime's layer norms."""

from typing import Annotated, TypeAlias

import numpy as np

from graphfix.language import Dim, Tensor, arange, check, full, promote, rule

from ..common.constraints import Matrix, Vector, min_rank
from ..common.positions import unsigned
from ..layers.normalisation import fused_rms_norm, layer_norm, standardised
from .activations import biased

_Rows: TypeAlias = Annotated[Tensor, min_rank(1)]


@rule("SimplifiedLayerNormalization")
def simplified_layer_norm(
    x: _Rows, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    """RMSNormalization."""
    wide, weight = promote(x, scale)
    y, factor = fused_rms_norm(wide, x.shape[x.axis(axis) :], weight, epsilon)
    return y.to(scale.dtype), factor.to(np.float64 if stash_type == 11 else np.float32)


@rule("com.microsoft::SkipLayerNormalization")
def skip_layer_norm(
    x: _Rows,
    skip: Tensor,
    gamma: Vector,
    beta: Vector | None = None,
    bias: Vector | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """LayerNormalization of x + skip + bias."""
    total = biased(x + skip, bias)
    _, mean, deviation = standardised(total, -1, epsilon)
    y = layer_norm(total, total.shape[-1:], gamma, beta, epsilon)
    return y, mean.to(np.float32), (1 / deviation).to(np.float32), total


@rule("com.microsoft::SkipSimplifiedLayerNormalization")
def skip_simplified_layer_norm(
    x: _Rows, skip: Tensor, gamma: Vector, bias: Vector | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """RMSNormalization of x + skip + bias."""
    total = biased(x + skip, bias)
    y, factor = simplified_layer_norm(total, gamma, epsilon=epsilon)
    return y, full(factor.shape, 0, np.float32), factor, total


@rule("com.microsoft::EmbedLayerNormalization")
def embed_layer_norm(
    words: Matrix,
    segments: Matrix | None,
    word_table: Matrix,
    position_table: Matrix,
    segment_table: Matrix | None,
    gamma: Vector,
    beta: Vector,
    mask: Matrix | None = None,
    positions: Matrix | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """LayerNormalization of the sum of each token's embeddings."""
    check((segments is None) == (segment_table is None), "`segment_ids` and their embedding go together")
    total = _rows(word_table, words) + _at_positions(position_table, positions, words.shape[1])
    if segments is not None and segment_table is not None:
        total += _rows(segment_table, segments)
    return layer_norm(total, total.shape[-1:], gamma, beta, epsilon), _lengths(mask, words), total


@rule("com.microsoft::QEmbedLayerNormalization")
def quantised_embed_layer_norm(
    words: Matrix,
    segments: Matrix | None,
    word_table: Matrix,
    position_table: Matrix,
    segment_table: Matrix | None,
    gamma: Vector,
    beta: Vector,
    mask: Matrix | None,
    word_scale: Tensor,
    position_scale: Tensor,
    segment_scale: Tensor | None,
    gamma_scale: Tensor,
    beta_scale: Tensor,
    word_zero: Tensor,
    position_zero: Tensor,
    segment_zero: Tensor | None,
    gamma_zero: Tensor,
    beta_zero: Tensor,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, Tensor]:
    """As `EmbedLayerNormalization`. Only the rows that are looked up become floats."""

    def real(steps: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        return (steps.to(scale.dtype) - zero.to(scale.dtype).reshape()) * scale.reshape()

    total = real(_rows(word_table, words), word_scale, word_zero)
    total += real(_at_positions(position_table, None, words.shape[1]), position_scale, position_zero)
    if segments is None or segment_table is None or segment_scale is None or segment_zero is None:
        check(segments is None, "`segment_ids` need their embedding, with its scale and zero point")
    else:
        total += real(_rows(segment_table, segments), segment_scale, segment_zero)
    weight, shift = real(gamma, gamma_scale, gamma_zero), real(beta, beta_scale, beta_zero)
    return layer_norm(total, total.shape[-1:], weight, shift, epsilon), _lengths(mask, words)


def _rows(table: Tensor, index: Tensor) -> Tensor:
    return table.take(unsigned(index, table.shape[0]), 0)


def _at_positions(table: Tensor, positions: Tensor | None, count: Dim) -> Tensor:
    return table.take(arange(count), 0) if positions is None else _rows(table, positions)


def _lengths(mask: Tensor | None, words: Tensor) -> Tensor:
    return full(words.shape[:1], 0, np.int32) if mask is None else (mask == 1).to(np.int32).sum(1)
