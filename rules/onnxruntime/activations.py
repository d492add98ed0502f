"""onnxruntime's activations, alone or after a bias."""

from typing import Annotated, Literal

import numpy as np

from graphfix.language import Tensor, arange, check, maximum, minimum, op, rule, surely

from ..common.constraints import min_rank
from ..common.floats import clip, widened
from ..elementwise.activations import gelu, swish
from ..tensors.shapes import volume


@rule("com.microsoft::Gelu", "com.microsoft::BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    """The standard Gelu, after adding the bias."""
    return gelu(biased(x, bias))


@rule("com.microsoft::FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    """The standard Gelu by Tanh, after adding the bias."""
    return gelu(biased(x, bias), "tanh")


@rule("com.microsoft::QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    """x * sigmoid(alpha * x)."""
    return swish(x, alpha=alpha)


@rule("com.microsoft::ScaledSiLU")
def scaled_silu(x: Tensor, scale: Tensor | None = None, *, alpha: float = 1) -> Tensor:
    """SiLU, after a product in float32."""
    return swish((widened(x) * (alpha if scale is None else widened(scale).reshape())).to(x.dtype))


@rule("com.microsoft::BiasSplitGelu")
def bias_split_gelu(x: Annotated[Tensor, min_rank(1)], bias: Tensor) -> Tensor:
    """After adding the bias, the first half times the Gelu of the second."""
    values, gates = _halves(x + bias)
    return values * gelu(gates)


@rule("com.microsoft::SwiGLU")
def swiglu(
    gate: Tensor,
    up: Tensor | None = None,
    *,
    activation_alpha: float = 1,
    activation_beta: float = 0,
    limit: float = 0,
    round_activation: bool = False,
) -> Tensor:
    """swish(gate) * (up + beta), with both clipped first."""
    gates, values = map(widened, _halves(gate) if up is None else (gate, up))
    if limit > 0:
        gates, values = minimum(gates, limit), clip(values, -limit, limit)
    gates = swish(gates, alpha=activation_alpha)
    gates = widened(gates.to(gate.dtype)) if round_activation else gates
    return (gates * (values + activation_beta if activation_beta else values)).to(gate.dtype)


@rule("com.microsoft::BiasAdd")
def bias_add(x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    """Two sums."""
    return x + bias + skip


@rule("com.microsoft::BiasDropout")
def bias_dropout(
    x: Tensor,
    bias: Tensor,
    residual: Tensor | None = None,
    ratio: Tensor | None = None,
    training_mode: Literal[False] = False,
    *,
    seed: int = 0,
) -> tuple[Tensor, Tensor]:
    """Two sums, and a mask that drops nothing.

    Limits: training is refused.
    """
    return biased(x + bias, residual), op.Expand(np.array(True), op.Shape(x))


@rule("com.microsoft::BiasSoftmax")
def bias_softmax(x: Tensor, bias: Tensor, *, is_inner_broadcast: bool, axis: int = 1) -> Tensor:
    """A Softmax over all axes from `axis` on. The rows of the bias are each repeated, or else all in turn."""
    count, width = volume(x.shape[: x.axis(axis)]), volume(x.shape[x.axis(axis) :])
    check(not surely(volume(bias.shape) < maximum(width, 1)), "`bias` must have at least one whole row")
    rows = bias.reshape(-1, width)
    check(count % rows.shape[0] == 0, "the rows of `bias` must divide those of the input")
    chosen = (
        arange(count) // (count // rows.shape[0]) if is_inner_broadcast else arange(count) % rows.shape[0]
    )
    return op.Softmax(x.reshape(count, width) + rows.take(chosen, 0), axis=-1).reshape(*x.shape)


def biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


def _halves(x: Tensor) -> tuple[Tensor, ...]:
    check(x.shape[x.axis(-1)] % 2 == 0, "the last axis must have an even length")
    return op.Split(x, axis=x.ndim - 1, num_outputs=2, outputs=2)
