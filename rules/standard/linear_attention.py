"""ONNX's LinearAttention."""

from typing import Annotated, Literal, TypeAlias

from graphfix.language import Dim, Tensor, arange, check, full, op, rule, scan, stack, surely, tensor, where

from ..attention.heads import shared_heads
from ..common.constraints import Positive, rank
from ..common.floats import widened

_Tokens: TypeAlias = Annotated[Tensor, rank(3)]
UpdateRule: TypeAlias = Literal["linear", "gated", "delta", "gated_delta"]


@rule("LinearAttention")
def standard_linear_attention(
    query: _Tokens,
    key: _Tokens,
    value: _Tokens,
    past: Annotated[Tensor, rank(4)] | None = None,
    decay: _Tokens | None = None,
    beta: _Tokens | None = None,
    *,
    q_num_heads: Positive,
    kv_num_heads: Positive,
    update_rule: UpdateRule = "gated_delta",
    scale: float = 0,
    chunk_size: int = 64,
) -> tuple[Tensor, Tensor]:
    """A Loop over the tokens, with a state for each head of the query."""
    check(q_num_heads % kv_num_heads == 0, "`kv_num_heads` must divide `q_num_heads`")
    check_operands(update_rule, decay, beta, query, key, past)

    def for_each_query(x: Tensor) -> Tensor:
        return widened(repeated_heads(x, kv_num_heads, q_num_heads))

    q = scaled_queries(widened(repeated_heads(query, q_num_heads, q_num_heads)), scale)
    k, v = for_each_query(key), for_each_query(value)
    factors = full([*v.shape[:3], 1], 1.0) if decay is None else op.Exp(for_each_query(decay))
    rates = None if beta is None else for_each_query(beta.expand(kv_num_heads)).squeeze(3)[..., None]
    first = None if past is None else shared_heads(widened(past), q_num_heads).transpose(2, 3)
    state, y, _ = delta_rule(q, k, v, factors, rates, first)
    if q_num_heads > kv_num_heads:
        state = state.take(arange(kv_num_heads) * (q_num_heads // kv_num_heads), 1)
    y = y.reshape(*v.shape).flatten(2).to(query.dtype)
    return y, state.transpose(2, 3).to(query.dtype if past is None else past.dtype)


def repeated_heads(x: Tensor, own: Dim, wanted: int) -> Tensor:
    """As [batch, tokens, wanted, channels], in which neighbours share one of its own heads."""
    heads = x.unflatten(2, own, x.shape[2] // own)
    return heads if surely(own == wanted) else heads.take(arange(wanted) * own // wanted, 2)


def check_operands(
    update_rule: str, decay: Tensor | None, beta: Tensor | None, *others: Tensor | None
) -> None:
    needs = "gated" in update_rule, "delta" in update_rule
    check((decay is not None, beta is not None) == needs, "`decay` and `beta` must be those of `update_rule`")
    sizes = (size for x in others if x is not None for size in x.shape)
    check(not any(surely(size == 0) for size in sizes), "no operand may be empty")


def scaled_queries(q: Tensor, scale: float) -> Tensor:
    """A scale of 0 stands for the usual one."""
    return q * (scale or 1 / op.Sqrt(tensor(q.shape[-1], q.dtype)))


def delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    factors: Tensor,
    beta: Tensor | None,
    first: Tensor | None,
    is_token: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The last state, and each token's output and change, from operands [batch, steps, heads, size].

    A step for which `is_token` [batch, steps] is false leaves the state as it is.
    """
    check(v.shape[2] % k.shape[2] == 0, "the value heads must be a multiple of the key heads")
    shared = arange(v.shape[2]) * k.shape[2] // v.shape[2]
    queries, keys = (x.take(shared, 2)[..., None] for x in (q, k))

    def step(t: Dim, state: Tensor) -> tuple[Tensor, Tensor]:
        key, faded = keys[:, t], state * factors[:, t, :, None]
        change = v[:, t] if beta is None else beta[:, t] * (v[:, t] - (faded @ key).squeeze(-1))
        following = faded + change[..., None] * key.transpose(2, 3)
        kept = following if is_token is None else where(is_token[:, t, None, None, None], following, state)
        return kept, stack([(following @ queries[:, t]).squeeze(-1), change])

    start = full([v.shape[0], *v.shape[2:], k.shape[3]], 0.0) if first is None else first
    last, results = scan(v.shape[1], step, start)
    return last, results[:, 0].transpose(0, 1), results[:, 1].transpose(0, 1)
