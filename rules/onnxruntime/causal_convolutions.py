"""onnxruntime's causal convolutions, which carry a state between calls."""

from typing import Annotated, Literal

from graphfix.language import (
    Tensor,
    arange,
    cat,
    check,
    maximum,
    minimum,
    op,
    rule,
    stack,
    where,
)

from ..common.checks import check_shape
from ..common.constraints import Matrix, Positive, min_rank, rank
from ..common.positions import batch_gather
from ..elementwise.activations import swish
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
    """`CausalConvWithState` for each of the sequences, as a padded batch.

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
