"""LinearAttention."""

from typing import Literal

from graphfix.language import Tensor, check, op, rule

from ...common.constraints import Positive
from ...standard.linear_attention import UpdateRule, repeated_heads
from .heads import Heads, Tokens


@rule("com.microsoft::LinearAttention")
def linear_attention(
    query: Tokens,
    key: Tokens,
    value: Tokens,
    past: Heads | None = None,
    decay: Tokens | None = None,
    beta: Tokens | None = None,
    *,
    q_num_heads: Positive,
    kv_num_heads: Positive,
    update_rule: UpdateRule = "gated_delta",
    scale: float = 0,
    chunk_size: int = 64,
    state_window: Literal[0] = 0,
) -> tuple[Tensor, ...]:
    """The standard LinearAttention, with the query's and the key's heads repeated where they are too few.

    Limits: a `state_window` is refused, as on onnxruntime's CPU.
    """
    heads = max(q_num_heads, kv_num_heads)
    check(query.shape[2] >= q_num_heads, "each head of the query must have a channel")
    key_heads = key.shape[2] // (query.shape[2] // q_num_heads)
    check(heads % q_num_heads == 0, "one of `q_num_heads` and `kv_num_heads` must divide the other")
    check(key_heads > 0, "the key must have a head")
    check(kv_num_heads % key_heads == 0, "the key's heads must divide `kv_num_heads`")
    return op.LinearAttention(
        repeated_heads(query, q_num_heads, heads).flatten(2),
        repeated_heads(key, key_heads, kv_num_heads).flatten(2),
        value,
        past,
        decay if "gated" in update_rule else None,
        beta if "delta" in update_rule else None,
        q_num_heads=heads,
        kv_num_heads=kv_num_heads,
        update_rule=update_rule,
        scale=scale,
        chunk_size=chunk_size,
        outputs=2,
    )
