"""The gates, routers and mixers of streams that onnxruntime has for recent language models.

Like its kernels, they compute in float32 and round once.
"""

from typing import Annotated, Literal

import numpy as np

from graphfix.language import Dim, Tensor, check, full, maximum, minimum, op, rule, surely, tensor, where

from ..common.constraints import Matrix, Natural, Positive, Vector, min_rank, rank
from ..common.floats import widened
from ..elementwise.activations import softplus, swish
from ..layers.normalisation import rms_norm

_Rows = Annotated[Tensor, min_rank(1)]
_Streams = Annotated[Tensor, rank(4)]


@rule("com.microsoft::GatedAdd")
def gated_add(x: Tensor, y: Tensor, gate: Tensor, gate_weight: Tensor | None = None) -> Tensor:
    """x + y * gate. With a weight, the gate is the sigmoid of a projection."""
    return x + y * (gate if gate_weight is None else op.Sigmoid(gate @ gate_weight))


@rule("com.microsoft::GatedRMSNorm")
def gated_rms_norm(
    x: _Rows,
    scale: Vector,
    gate: Tensor,
    *,
    activation: Literal["silu", "swish", "sigmoid"] = "silu",
    epsilon: float = 1e-5,
) -> Tensor:
    """The RMS norm of each head, times the activated gate."""
    check(not surely((size := scale.shape[0]) == 0), "`scale` must not be empty")
    heads = rms_norm(widened(x).unflatten(-1, x.shape[-1] // size, size), [size], widened(scale), epsilon)
    return (heads.flatten(-2) * (op.Sigmoid if activation == "sigmoid" else swish)(widened(gate))).to(x.dtype)


@rule("com.microsoft::LinearAttentionGate")
def linear_attention_gate(
    a: Tensor, dt_bias: Tensor, decay_scale: Tensor, b: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """A scaled Softplus, and a Sigmoid."""
    return (decay_scale * softplus(widened(a) + dt_bias)).to(a.dtype), None if b is None else op.Sigmoid(b)


@rule("com.microsoft::EngramGate")
def engram_gate(
    key: _Streams,
    query: _Streams,
    value: Annotated[Tensor, rank(3)],
    key_norm_scale: Tensor,
    query_norm_scale: Tensor,
    conv_norm_scale: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
) -> tuple[Tensor, Tensor | None]:
    """The value, times the sigmoid of the signed root of the normalised key's and query's product."""
    products = _normalised(key, key_norm_scale, epsilon) * _normalised(query, query_norm_scale, epsilon)
    score = products.sum(-1, keepdim=True) / op.Sqrt(tensor(key.shape[-1], products.dtype))
    gated = op.Sigmoid(op.Sign(score) * op.Sqrt(maximum(abs(score), 1e-6))) * widened(value).unsqueeze(2)
    gated = gated.to(key.dtype)
    if conv_norm_scale is None:
        return gated, None
    return gated, _normalised(gated, conv_norm_scale, epsilon).to(key.dtype)


@rule("com.microsoft::BranchwiseRMSNorm")
def branchwise_rms_norm(
    x: _Rows, scale: Tensor | None = None, *, num_branches: Natural = 0, epsilon: float = 1e-5
) -> Tensor:
    """The RMS norm of each branch."""
    branches = _grouped(x, num_branches)
    scale = None if scale is None else scale.reshape(-1, branches.shape[-1])
    return _normalised(branches, scale, epsilon).to(x.dtype).reshape(*x.shape)


@rule("com.microsoft::HyperConnectionPreMix")
def pre_mix(streams: _Rows, mix: Tensor, *, reduction_scale: float = 1, num_branches: Natural = 0) -> Tensor:
    """A weighted sum of the streams."""
    branches = _grouped(streams, num_branches)
    return ((branches * _weights(mix, branches)).sum(-2) * reduction_scale).to(streams.dtype)


@rule("com.microsoft::HyperConnectionPostMix")
def post_mix(
    streams: _Rows, output: _Rows, mix: Tensor, stream_mix: Tensor | None = None, *, num_branches: Natural = 0
) -> Tensor:
    """The streams, mixed by a MatMul, plus each one's share of the block's output."""
    branches = _grouped(streams, num_branches)
    mixed = branches if stream_mix is None else widened(stream_mix).transpose(-2, -1) @ branches
    total = mixed + _weights(mix, branches) * widened(output).unsqueeze(-2)
    return total.to(streams.dtype).reshape(*streams.shape)


@rule("com.microsoft::MoEGroupRouter")
def group_router(
    logits: Annotated[Tensor, min_rank(2)],
    expert_bias: Tensor,
    projection: Matrix | None = None,
    *,
    top_k: Positive,
    n_group: Positive = 1,
    topk_group: Positive = 1,
    group_topk: Positive = 2,
    router_sentinel: float = -10000,
) -> tuple[Tensor, Tensor, Tensor]:
    """A TopK of the groups, and one of the experts in them. These get the logarithm of their score."""
    rows = widened(logits).flatten(0, -2)
    scores = op.Sigmoid(rows if projection is None else rows @ widened(projection).transpose(0, 1))
    biased, experts = scores + expert_bias.reshape(-1), scores.shape[1]
    check(experts % n_group == 0, "`n_group` must divide the number of experts")
    groups = biased.unflatten(1, n_group, size := experts // n_group)
    merits = op.TopK(groups, [minimum(group_topk, size)], outputs=2)[0].sum(-1)
    candidates = where(_is_among_best(merits, topk_group)[:, :, None], groups, -np.inf).flatten(1)
    is_chosen = _is_among_best(candidates, minimum(top_k, topk_group * size))
    return where(is_chosen, op.Log(maximum(scores, 1e-20)), router_sentinel).to(logits.dtype), biased, scores


def _is_among_best(scores: Tensor, count: Dim) -> Tensor:
    """Of equal scores in a row, the earlier is the better."""
    _, best = op.TopK(scores, [count], outputs=2)
    return op.ScatterElements(full(scores.shape, 0.0), best, full(best.shape, 1.0), axis=1) > 0


def _normalised(x: Tensor, scale: Tensor | None, epsilon: float) -> Tensor:
    y = rms_norm(widened(x), x.shape[-1:], None, epsilon)
    return y if scale is None else y * widened(scale)


def _grouped(streams: Tensor, count: int) -> Tensor:
    """As [..., branches, hidden]. With a count of branches, they come with those two axes as one."""
    check(count > 0 or streams.ndim > 1, "the streams need an axis of branches, or `num_branches`")
    return widened(streams).unflatten(-1, count, streams.shape[-1] // count) if count else widened(streams)


def _weights(mix: Tensor, branches: Tensor) -> Tensor:
    """One for each branch, or for each element, to broadcast against the branches."""
    check(not surely((count := branches.shape[-2]) == 0), "there must be a branch")
    if mix.ndim == branches.ndim:
        return widened(mix)
    check(mix.ndim == branches.ndim - 1, "the mixing weights must have the leading axes of the streams")
    return widened(mix).unflatten(-1, count, 1 if surely(mix.shape[-1] == count) else mix.shape[-1] // count)
