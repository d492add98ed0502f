"""GatedDeltaNet."""

from typing import Annotated, Literal

from graphfix.language import (
    Dim,
    Refusal,
    Tensor,
    cat,
    full,
    minimum,
    op,
    rule,
    where,
)

from ..common.constraints import Vector, rank
from ..common.floats import widened
from ..elementwise.activations import softplus
from ..standard.linear_attention import UpdateRule, check_operands, delta_rule, scaled_queries
from .ragged import Capacity, Ragged, captured


@rule("com.microsoft::GatedDeltaNet")
def gated_delta_net(
    query: Annotated[Tensor, rank(2, 3, 4)],
    key: Annotated[Tensor, rank(3, 4)] | None = None,
    value: Annotated[Tensor, rank(3, 4)] | None = None,
    edges: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    state: Annotated[Tensor, rank(4)] | None = None,
    a_log: Vector | None = None,
    dt_bias: Tensor | None = None,
    capture_count: Tensor | None = None,
    is_capturing: Tensor | None = None,
    *,
    update_rule: UpdateRule = "gated_delta",
    gate_activation: Literal["none", "softplus", "qwen", "sigmoid", "kda"] = "none",
    beta_activation: Literal["none", "sigmoid"] = "none",
    gate_lower_bound: float = -5,
    qk_l2_norm: bool = False,
    scale: float = 0,
    state_update_capacity: Capacity = 0,
    chunk_size: int = 64,
) -> tuple[Tensor, Tensor, Tensor]:
    """A Loop over the tokens, for all sequences and heads at once."""
    check_operands(update_rule, decay, beta, query, key, state)
    if key is None or value is None:
        query, key, value = _unpacked(query, state)
    tokens, (heads, width) = value.shape[:-2], value.shape[-2:]
    ragged = None if edges is None else Ragged(edges, tokens[0], shortest=0)

    def batched(x: Tensor) -> Tensor:
        if ragged or len(tokens) == 2:
            return widened(ragged.batched(x) if ragged else x)
        if state is None:
            raise Refusal("it needs `cu_seqlens` or `initial_state` to tell the sequences apart")
        return widened(x).unflatten(0, state.shape[0], tokens[0] // state.shape[0])

    q, k, v = map(batched, (query, key, value))
    is_bounded = gate_activation in ("sigmoid", "kda")
    if qk_l2_norm:
        q, k = (x / op.Sqrt((x * x).sum(-1, keepdim=True) + (1e-6 if is_bounded else 1e-12)) for x in (q, k))
    q = scaled_queries(q, scale)
    gate = full(v.shape[:3], 0.0) if decay is None else batched(decay)
    gate = gate if gate.ndim == 4 else gate[..., None]
    if gate_activation != "none":
        if a_log is None or dt_bias is None:
            raise Refusal("`gate_activation` needs `a_log` and `dt_bias`")
        rate, gate = op.Exp(a_log)[:, None], gate + dt_bias.reshape(heads, -1)
        gate = gate_lower_bound * op.Sigmoid(rate * gate) if is_bounded else -rate * softplus(gate)
    beta = None if beta is None else batched(beta)[..., None]
    beta = op.Sigmoid(beta) if beta is not None and beta_activation == "sigmoid" else beta
    factors = op.Exp(gate)
    last, outputs, changes = delta_rule(q, k, v, factors, beta, state, ragged.is_token if ragged else None)
    y = (ragged.packed(outputs) if ragged else outputs).reshape(*tokens, heads, width).to(query.dtype)
    counts = ragged.lengths if ragged else full(v.shape[:1], v.shape[1])
    counts = counts if capture_count is None else minimum(counts, capture_count)
    counts = counts if is_capturing is None else where(is_capturing == 0, 0, counts)
    updates = [captured(x, counts, state_update_capacity).flatten(1) for x in (factors, k, changes)]
    return y, last, cat(updates, 1)


def _unpacked(x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    if state is None:
        raise Refusal("packed queries, keys and values need `initial_state`")
    _, heads, width, size = state.shape
    span: Dim = (x.shape[-1] - heads * width) // 2
    query, key = (x.narrow(-1, start, span).unflatten(-1, span // size, size) for start in (0, span))
    return query, key, x.narrow(-1, 2 * span, heads * width).unflatten(-1, heads, width)
