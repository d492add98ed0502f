"""onnxruntime's layers that carry a state between calls: causal convolutions and the delta rule."""

from typing import Annotated, Literal

from graphfix.language import (
    Dim,
    Refusal,
    Tensor,
    arange,
    cat,
    check,
    full,
    maximum,
    minimum,
    op,
    rule,
    scan,
    stack,
    surely,
    tensor,
    where,
)

from ..common.checks import check_shape
from ..common.constraints import Matrix, Positive, Vector, min_rank, rank
from ..common.floats import widened
from ..common.positions import batch_gather
from ..elementwise.activations import softplus, swish
from .ragged import Capacity, Ragged, captured

_Activation = Literal["none", "silu", "swish"]
_STATE = "the state must have the input's batch and channels, and be as long as the kernel reaches back"
_Kernel = Annotated[Tensor, rank(3)]


@rule("com.microsoft::CausalConvWithState")
def causal_conv(
    x: Annotated[Tensor, min_rank(3)],
    weight: _Kernel,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: _Activation = "none",
    dilation: Positive = 1,
    channels_last: bool = False,
    state_window: Capacity = 0,
    ndim: Literal[1] = 1,
    state_channels_last: Literal[-1] = -1,
    state_length: Literal[0] = 0,
    state_update_capacity: Literal[0] = 0,
    input_channels: Literal[0] = 0,
    input_channel_offset: Literal[0] = 0,
) -> tuple[Tensor, Tensor]:
    """A depthwise Conv of the state and the input, joined. Their end is the next state.

    Limits: it has one spatial axis, and none of the attributes that only the CUDA kernel takes.
    """
    time = 1 if channels_last else 2
    length, reach = x.shape[time], (weight.shape[2] - 1) * dilation
    past = past[-1] if past is not None and state_window else past
    if past is not None:
        check_shape(past.shape, [*x.shape[:time], reach, *x.shape[time + 1 :]], _STATE)
    joined = x.pad(time, reach, 0) if past is None else cat([past, x], time)
    y = _convolved(
        joined.flatten(2).transpose(1, 2) if channels_last else joined, weight, bias, dilation, activation
    )
    y = y.transpose(1, 2).reshape(*x.shape) if channels_last else y
    if not state_window:
        return y, joined.narrow(time, length, reach)
    ends = [length - back for back in range(state_window)[::-1]]
    return y, stack([where(end > 0, joined.narrow(time, maximum(end, 0), reach), 0) for end in ends])


@rule("com.microsoft::VarlenCausalConvWithState")
def ragged_causal_conv(
    x: Matrix,
    weight: _Kernel,
    edges: Tensor,
    bias: Tensor | None,
    past: Annotated[Tensor, rank(3)],
    capture_count: Tensor | None = None,
    *,
    activation: _Activation = "none",
    dilation: Positive = 1,
    state_update_capacity: Capacity = 0,
    delta_offset: int = 0,
    group_size: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """The same for each of the sequences, as a padded batch.

    Limits: `kernel_delta`, which only the CUDA kernel takes, is refused.
    """
    ragged, reach = Ragged(edges, x.shape[0]), (weight.shape[2] - 1) * dilation
    check_shape(past.shape, [ragged.lengths.shape[0], x.shape[1], reach], _STATE)
    batch = ragged.batched(x)
    joined = cat([past.transpose(1, 2), batch], 1)
    y = _convolved(joined.transpose(1, 2), weight, bias, dilation, activation).transpose(1, 2)
    present = batch_gather(joined, ragged.lengths[:, None] + arange(reach)).transpose(1, 2)
    counts = ragged.lengths if capture_count is None else minimum(ragged.lengths, capture_count)
    return ragged.packed(y), present, captured(batch, counts, state_update_capacity)


def _convolved(x: Tensor, weight: Tensor, bias: Tensor | None, dilation: int, activation: str) -> Tensor:
    channels, _, size = weight.shape
    check(isinstance(channels, int), "the number of channels must be known at conversion time")
    known = [size] if isinstance(size, int) else None
    y = op.Conv(x, weight, bias, group=channels, dilations=[dilation], kernel_shape=known)
    return y if activation == "none" else swish(y)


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
    update_rule: Literal["linear", "gated", "delta", "gated_delta"] = "gated_delta",
    gate_activation: Literal["none", "softplus", "qwen", "sigmoid", "kda"] = "none",
    beta_activation: Literal["none", "sigmoid"] = "none",
    gate_lower_bound: float = -5,
    qk_l2_norm: bool = False,
    scale: float = 0,
    state_update_capacity: Capacity = 0,
    chunk_size: int = 64,
) -> tuple[Tensor, Tensor, Tensor]:
    """A Loop over the tokens, for all sequences and heads at once."""
    needs = "gated" in update_rule, "delta" in update_rule
    check((decay is not None, beta is not None) == needs, "`decay` and `beta` must be those of `update_rule`")
    sizes = (size for x in (query, key, state) if x is not None for size in x.shape)
    check(not any(surely(size == 0) for size in sizes), "no operand may be empty")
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
    q = q * (scale or 1 / op.Sqrt(tensor(q.shape[-1], q.dtype)))
    gate = full(v.shape[:3], 0.0) if decay is None else batched(decay)
    gate = gate if gate.ndim == 4 else gate[..., None]
    if gate_activation != "none":
        if a_log is None or dt_bias is None:
            raise Refusal("`gate_activation` needs `a_log` and `dt_bias`")
        rate, gate = op.Exp(a_log)[:, None], gate + dt_bias.reshape(heads, -1)
        gate = gate_lower_bound * op.Sigmoid(rate * gate) if is_bounded else -rate * softplus(gate)
    beta = None if beta is None else batched(beta)[..., None]
    beta = op.Sigmoid(beta) if beta is not None and beta_activation == "sigmoid" else beta
    factors, first = (
        op.Exp(gate),
        full([v.shape[0], heads, width, k.shape[3]], 0.0) if state is None else state,
    )
    last, outputs, changes = _delta_rule(q, k, v, factors, beta, first, ragged)
    y = (ragged.packed(outputs) if ragged else outputs).reshape(*tokens, heads, width).to(query.dtype)
    counts = ragged.lengths if ragged else full(v.shape[:1], v.shape[1])
    counts = counts if capture_count is None else minimum(counts, capture_count)
    counts = counts if is_capturing is None else where(is_capturing == 0, 0, counts)
    return (
        y,
        last,
        cat([captured(x, counts, state_update_capacity).flatten(1) for x in (factors, k, changes)], 1),
    )


def _unpacked(x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    if state is None:
        raise Refusal("packed queries, keys and values need `initial_state`")
    _, heads, width, size = state.shape
    span: Dim = (x.shape[-1] - heads * width) // 2
    query, key = (x.narrow(-1, start, span).unflatten(-1, span // size, size) for start in (0, span))
    return query, key, x.narrow(-1, 2 * span, heads * width).unflatten(-1, heads, width)


def _delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    factors: Tensor,
    beta: Tensor | None,
    first: Tensor,
    ragged: Ragged | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The last state, and each token's output and change, from operands [batch, steps, heads, size]."""
    check(v.shape[2] % k.shape[2] == 0, "the value heads must be a multiple of the key heads")
    shared = arange(v.shape[2]) * k.shape[2] // v.shape[2]
    queries, keys = (x.take(shared, 2)[..., None] for x in (q, k))

    def step(t: Dim, state: Tensor) -> tuple[Tensor, Tensor]:
        key, faded = keys[:, t], state * factors[:, t, :, None]
        change = v[:, t] if beta is None else beta[:, t] * (v[:, t] - (faded @ key).squeeze(-1))
        following = faded + change[..., None] * key.transpose(2, 3)
        results = stack([(following @ queries[:, t]).squeeze(-1), change])
        return where(
            ragged.is_token[:, t, None, None, None], following, state
        ) if ragged else following, results

    last, results = scan(v.shape[1], step, first)
    return last, results[:, 0].transpose(0, 1), results[:, 1].transpose(0, 1)
