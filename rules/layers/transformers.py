"""The fused paths of `nn.MultiheadAttention` and `nn.TransformerEncoder`."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypeAlias

from graphfix.language import Dim, Tensor, arange, check, op, rule, where

from ..attention.masks import as_bias
from ..common.checks import check_shape
from ..common.constraints import Positive, length, rank
from ..elementwise.activations import gelu
from .attention import scaled_scores

_Batch: TypeAlias = Annotated[Tensor, rank(3)]
Nested: TypeAlias = Annotated[list[Tensor], length(2)]
"""Sequences of several lengths: padded to [batch, length, width], and a mask of the places that they fill."""


@rule("aten::_native_multi_head_attention.default")
def multi_head_attention(
    query: _Batch,
    key: _Batch,
    value: _Batch,
    embed_dim: Positive,
    num_head: Positive,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: Literal[0, 1, 2] | None = None,
) -> tuple[Tensor, Tensor]:
    """Three projections, attention within each head, and a fourth projection."""

    def project(x: Tensor, part: int) -> Tensor:
        weight, bias = (p.narrow(0, part * embed_dim, embed_dim) for p in (qkv_weight, qkv_bias))
        return _linear(x, weight, bias).unflatten(2, num_head, embed_dim // num_head).transpose(1, 2)

    scores = scaled_scores(project(query, 0), project(key, 1))
    if mask is not None:  # Any value but zero hides a key, and a query that sees none gets NaN.
        of_padding = mask.ndim == 2 and mask_type != 0
        scores = scores + as_bias(~(mask[:, None, None] if of_padding else mask).to(bool), scores)
    weights = op.Softmax(scores, axis=-1).to(query.dtype)
    mixed = (weights @ project(value, 2)).transpose(1, 2).flatten(2)
    return _linear(mixed, proj_weight, proj_bias), weights.mean(1) if average_attn_weights else weights


@rule("aten::_transformer_encoder_layer_fwd.default")
def encoder_layer(
    source: _Batch | Nested,
    embed_dim: Positive,
    num_heads: Positive,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None = None,
    mask_type: Literal[0, 1, 2] | None = None,
) -> Tensor | Nested:
    """Self-attention and a feed-forward block, each with a residual and a layer norm."""
    x, mask, mask_type = (
        (source, mask, mask_type) if isinstance(source, Tensor) else (source[0], ~source[1], 1)
    )

    def attend(y: Tensor) -> Tensor:
        weights = qkv_weight, qkv_bias, proj_weight, proj_bias
        return multi_head_attention(y, y, y, embed_dim, num_heads, *weights, mask, mask_type=mask_type)[0]

    def feed_forward(y: Tensor) -> Tensor:
        hidden = _linear(y, ffn_weight_1, ffn_bias_1)
        return _linear(gelu(hidden) if use_gelu else op.Relu(hidden), ffn_weight_2, ffn_bias_2)

    for block, *affine in (attend, norm_weight_1, norm_bias_1), (feed_forward, norm_weight_2, norm_bias_2):
        if norm_first:
            x = x + block(op.LayerNormalization(x, *affine, epsilon=eps))
        else:
            x = op.LayerNormalization(x + block(x), *affine, epsilon=eps)
    return x if isinstance(source, Tensor) else [x, source[1]]


@rule("aten::_nested_tensor_from_mask.default")
def nested(x: _Batch, mask: Tensor, mask_check: bool = True) -> Nested:
    """The padded sequences and their mask, for the encoder layers that follow."""
    present = mask.to(bool)
    leading = arange(x.shape[1]) < present.sum(1, keepdim=True)  # PyTorch keeps only each mask's count.
    check_shape(present.shape, x.shape[:2], "the mask must have an element for each place of each sequence")
    if mask_check:
        check(present == leading, "the padding must be at the end of each sequence")
    return [where(leading[..., None], x, 0), leading]


@rule("aten::to_padded_tensor.default")
def padded(sequences: Nested, padding: float, output_size: Sequence[Dim]) -> Tensor:
    """A Where, by the sequences' mask.

    Limits: it serves only `nn.TransformerEncoder`, which pads back to the size of its input.
    """
    x, present = sequences
    return where(present[..., None], x, padding).reshape(*output_size)


def _linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return x @ weight.transpose(0, 1) + bias
