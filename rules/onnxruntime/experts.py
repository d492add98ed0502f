"""onnxruntime's mixtures of experts."""

from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple, TypeAlias

import numpy as np

from graphfix.language import (
    Dim,
    Tensor,
    check,
    full,
    has_control_flow,
    loop,
    minimum,
    op,
    rule,
    surely,
    tensor,
    where,
)

from ..common.checks import check_if_known
from ..common.constraints import Matrix, Natural, Positive, rank
from ..common.dtypes import working_type
from ..common.floats import clip
from ..elementwise.activations import gelu, swish
from ..quantised import packing
from ..tensors.shapes import volume

_Tokens: TypeAlias = Annotated[Tensor, rank(2, 3)]
_Stack: TypeAlias = Annotated[Tensor, rank(3)]
_Scales: TypeAlias = Annotated[Tensor, rank(2, 3)]
_Kind: TypeAlias = Literal["relu", "gelu", "silu", "identity", "swiglu", "geglu", "relu2"]
_Pick: TypeAlias = Callable[[Tensor], Tensor]
"""From what has a first axis of experts: one expert's part, with that axis at length 1, or the whole."""


class _Layer(NamedTuple):
    weights: Tensor
    bias: Tensor | None
    scales: Tensor | None = None
    zero: Tensor | None = None
    bits: int = 8
    block_size: int = 0
    """0 for one scale for each row."""

    def __call__(self, x: Tensor, pick: _Pick) -> Tensor:
        y = x @ self._matrices(pick, x.shape[-1]).to(x.dtype).transpose(1, 2)
        return y if self.bias is None else y + pick(self.bias).to(x.dtype).unsqueeze(1)

    def _matrices(self, pick: _Pick, width: Dim) -> Tensor:
        """[experts, outputs, inputs]. Older files name the last two the other way, over the same bytes."""
        check_if_known(width > 0, "a layer must have inputs")
        weights = pick(self.weights)
        if self.scales is None:
            return weights.reshape(weights.shape[0], volume(weights.shape[1:]) // width, width)
        scales = pick(self.scales).to(np.float32)
        zero = None if self.zero is None else packing.zero_points(pick(self.zero), scales, self.bits)
        scales = scales if scales.ndim == 3 else scales.unsqueeze(2)
        check(weights.dtype == np.uint8, "quantised weights must be uint8")
        size = int(width) if surely(scales.shape[2] == 1) else self.block_size or int(width)
        check(
            scales.shape[2] == (width + size - 1) // size,
            "there must be a scale for each `block_size` weights",
        )
        return packing.dequantised_blocks(weights, scales, zero, self.bits, size, width)


class _Activation(NamedTuple):
    kind: _Kind
    fusion: int
    alpha: float
    beta: float
    limit: float
    limits_after: bool

    def __call__(self, gate: Tensor, up: Tensor | None) -> Tensor:
        if up is None and self.kind in ("swiglu", "geglu"):
            check(self.fusion > 0, f"{self.kind} needs `swiglu_fusion`, or a third layer")
            half = gate.shape[2] // 2
            gate, up = (
                (gate[..., 0::2], gate[..., 1::2])
                if self.fusion == 1
                else (gate[..., :half], gate[..., half:])
            )
        if up is not None and self.kind == "swiglu":
            return self._swiglu(gate, up)
        y = _PLAIN[self.kind](gate)
        return y if up is None else y * up

    def _swiglu(self, gate: Tensor, up: Tensor) -> Tensor:
        if self.limit == np.inf:
            return swish(gate, alpha=self.alpha) * (up + self.beta)
        if self.limits_after:
            gate = minimum(swish(gate, alpha=self.alpha), self.limit)
        else:
            gate = swish(minimum(gate, self.limit), alpha=self.alpha)
        return gate * (clip(up, -self.limit, self.limit) + self.beta)


_PLAIN: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "relu": lambda x: op.Relu(x),
    "relu2": lambda x: op.Relu(x) * op.Relu(x),
    "gelu": lambda x: gelu(x, "tanh"),
    "geglu": lambda x: gelu(x, "tanh"),
    "silu": lambda x: x * op.Sigmoid(x),
}


@rule("com.microsoft::MoE")
def mixture_of_experts(
    x: _Tokens,
    logits: Matrix,
    w1: _Stack,
    b1: Matrix | None,
    w2: _Stack,
    b2: Matrix | None = None,
    w3: _Stack | None = None,
    b3: Matrix | None = None,
    *,
    k: Positive = 1,
    normalize_routing_weights: bool = False,
    use_sparse_mixer: bool = False,
    activation_type: _Kind = "relu",
    activation_alpha: float = 1,
    activation_beta: float = 0,
    swiglu_fusion: Literal[0, 1, 2] = 0,
    swiglu_limit: float = np.inf,
    swiglu_limit_after_activation: bool = False,
) -> Tensor:
    """A Loop over the experts that are chosen, each on its own tokens.

    Limits: `use_sparse_mixer` is refused. For a target without such a Loop, every expert gets every token.
    """
    logits = logits.to(working_type(x.dtype))
    chosen = _chosen(logits, k, use_sparse_mixer)
    if normalize_routing_weights:
        shares = op.Softmax(where(chosen, logits, -np.inf), axis=1)
    else:
        shares = op.Softmax(logits, axis=1) * chosen
    activation = _Activation(
        activation_type,
        swiglu_fusion,
        activation_alpha,
        activation_beta,
        swiglu_limit,
        swiglu_limit_after_activation,
    )
    third = None if w3 is None else _Layer(w3, b3)
    return _mixed(x, shares, _Layer(w1, b1), activation, _Layer(w2, b2), third)


@rule("com.microsoft::QMoE")
def quantised_mixture_of_experts(
    x: _Tokens,
    logits: Matrix,
    w1: _Stack,
    scales1: _Scales,
    b1: Matrix | None,
    w2: _Stack,
    scales2: _Scales,
    b2: Matrix | None = None,
    w3: _Stack | None = None,
    scales3: _Scales | None = None,
    b3: Matrix | None = None,
    zero1: _Scales | None = None,
    zero2: _Scales | None = None,
    zero3: _Scales | None = None,
    router_weights: Matrix | None = None,
    *,
    k: Positive = 1,
    normalize_routing_weights: bool = False,
    use_sparse_mixer: bool = False,
    activation_type: _Kind = "relu",
    activation_alpha: float = 1,
    activation_beta: float = 0,
    swiglu_fusion: Literal[0, 1, 2] = 0,
    swiglu_limit: float = np.inf,
    swiglu_limit_after_activation: bool = False,
    expert_weight_bits: packing.Bits = 4,
    fc1_expert_weight_bits: packing.Bits | None = None,
    fc2_expert_weight_bits: packing.Bits | None = None,
    fc3_expert_weight_bits: packing.Bits | None = None,
    block_size: Natural = 0,
    quant_type: Literal["int"] = "int",
    weights_prepacked: Literal[-1, 0] = -1,
    accuracy_level: int = 0,
) -> Tensor:
    """As `MoE`. Only the chosen experts are unpacked, one at a time.

    Limits: integers of 2, 4 or 8 bits, in the CPU's layout. As there, the chosen logits' shares add up to 1
    whatever `normalize_routing_weights` says.
    """
    logits = logits.to(np.float32)
    chosen = _chosen(logits, k, use_sparse_mixer)
    if router_weights is None:
        shares = op.Softmax(where(chosen, logits, -np.inf), axis=1)
    else:
        shares = where(chosen, router_weights.to(np.float32), 0)
        if normalize_routing_weights:
            total = shares.sum(1, keepdim=True)
            shares = where(total == 0, 0, shares / total)
        shares = op.Relu(shares)
    activation = _Activation(
        activation_type,
        swiglu_fusion,
        activation_alpha,
        activation_beta,
        swiglu_limit,
        swiglu_limit_after_activation,
    )
    check(w3 is None or scales3 is not None, "the third layer needs its scales")
    first = _Layer(w1, b1, scales1, zero1, fc1_expert_weight_bits or expert_weight_bits, block_size)
    second = _Layer(w2, b2, scales2, zero2, fc2_expert_weight_bits or expert_weight_bits, block_size)
    third_bits = fc3_expert_weight_bits or expert_weight_bits
    third = None if w3 is None else _Layer(w3, b3, scales3, zero3, third_bits, block_size)
    return _mixed(x, shares, first, activation, second, third)


def _chosen(logits: Tensor, count: int, is_sparse_mixer: bool) -> Tensor:
    """Whether each expert is among a token's best. Of equal ones the kernel takes the last."""
    check(not is_sparse_mixer, "the CPU's kernel ignores `use_sparse_mixer`, so it differs from CUDA's")
    check_if_known(count <= logits.shape[1], "`k` must not exceed the number of experts")
    # TopK's indices would leave those to the runtime: OpenVINO's are in no fixed order.
    least = op.TopK(logits, [count], axis=1, outputs=2)[0][:, count - 1 :]
    is_better, is_equal = logits > least, logits == least
    ahead = op.CumSum(is_equal.to(np.int64), tensor(1), reverse=1) + is_better.sum(1, keepdim=True)
    return is_better | (is_equal & (ahead <= count))


def _mixed(
    x: Tensor, shares: Tensor, first: _Layer, activation: _Activation, second: _Layer, third: _Layer | None
) -> Tensor:
    """The sum of the experts' results, by each token's shares of them."""
    count = first.weights.shape[0]
    check(shares.shape[1] == count, "the router must have a logit for each expert")
    tokens, shares = x.to(shares.dtype).reshape(shares.shape[0], x.shape[-1]), shares.transpose(0, 1)
    is_chosen = shares != 0

    def experts(rows: Tensor, pick: _Pick) -> Tensor:
        return second(activation(first(rows, pick), None if third is None else third(rows, pick)), pick)

    def add_expert(expert: Tensor, total: Tensor) -> Tensor:
        rows = op.NonZero(is_chosen.take(expert, 0))
        y = experts(tokens.take(rows, 0), lambda stack: stack.take(expert[None], 0))
        y = total.take(rows, 0) + y * shares.take(expert, 0).take(rows, 0).unsqueeze(2)
        return op.ScatterND(total, rows.unsqueeze(2), y)

    if has_control_flow():
        used = op.NonZero(is_chosen.sum(1))[0]
        start = full(tokens.shape, 0, tokens.dtype)
        y = loop(used.shape[0], lambda index, total: add_expert(used.take(index, 0), total), start, unroll=0)
    else:
        y = experts(tokens.expand(count, 1, 1), lambda stack: stack)
        y = where(is_chosen.unsqueeze(2), y * shares.unsqueeze(2), 0).sum(0)
    return y.to(x.dtype).reshape(*x.shape)
