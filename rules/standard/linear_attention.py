"""ONNX's LinearAttention."""

from typing import Annotated, Literal, TypeAlias

from graphfix.language import Dim, Tensor, arange, check, rule, surely

from ..common.constraints import Positive, rank
from ..common.floats import widened
from ..layers.attention import shared_heads
from ..onnxruntime.states import gated_delta_net

Tokens: TypeAlias = Annotated[Tensor, rank(3)]
UpdateRule: TypeAlias = Literal["linear", "gated", "delta", "gated_delta"]


@rule("LinearAttention")
def standard_linear_attention(
    query: Tokens,
    key: Tokens,
    value: Tokens,
    past: Annotated[Tensor, rank(4)] | None = None,
    decay: Tokens | None = None,
    beta: Tokens | None = None,
    *,
    q_num_heads: Positive,
    kv_num_heads: Positive,
    update_rule: UpdateRule = "gated_delta",
    scale: float = 0,
    chunk_size: int = 64,
) -> tuple[Tensor, Tensor]:
    """A Loop over the tokens, with a state for each head of the query."""
    check(q_num_heads % kv_num_heads == 0, "`kv_num_heads` must divide `q_num_heads`")

    def for_each_query(x: Tensor) -> Tensor:
        return repeated_heads(x, kv_num_heads, q_num_heads)

    y, state, _ = gated_delta_net(
        repeated_heads(query, q_num_heads, q_num_heads),
        for_each_query(key),
        for_each_query(value),
        decay=None if decay is None else for_each_query(decay),
        beta=None if beta is None else for_each_query(beta.expand(kv_num_heads)).squeeze(3),
        state=None if past is None else shared_heads(widened(past), q_num_heads).transpose(2, 3),
        update_rule=update_rule,
        scale=scale,
    )
    if q_num_heads > kv_num_heads:
        state = state.take(arange(kv_num_heads) * (q_num_heads // kv_num_heads), 1)
    return y.flatten(2), state.transpose(2, 3).to(query.dtype if past is None else past.dtype)


def repeated_heads(x: Tensor, own: Dim, wanted: int) -> Tensor:
    """As [batch, tokens, wanted, channels], in which neighbours share one of its own heads."""
    heads = x.unflatten(2, own, x.shape[2] // own)
    return heads if surely(own == wanted) else heads.take(arange(wanted) * own // wanted, 2)
