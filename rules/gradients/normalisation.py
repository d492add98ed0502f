"""Gradients of normalising layers, by the statistics that the forward operator has kept."""

from collections.abc import Sequence
from typing import TypeAlias

from graphfix.language import Dim, Refusal, Tensor, op, rule

from ..common.constraints import Positive
from ..common.floats import widened
from ..common.positions import along

_Gradients: TypeAlias = tuple[Tensor, Tensor, Tensor]
"""Of the input, the weight and the bias. One that nothing reads is dropped, whatever `output_mask` says."""


@rule("aten::native_layer_norm_backward.default")
def layer_norm_backward(
    grad: Tensor,
    input_: Tensor,
    normalized_shape: Sequence[Dim],
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    output_mask: Sequence[bool],
) -> _Gradients:
    """The gradient less its parts along the mean and the normalised input, over the last axes."""
    first, grad = input_.ndim - len(normalized_shape), widened(grad)
    normal = (widened(input_) - mean) * rstd
    scaled = grad if weight is None else grad * weight
    for_weight, for_bias = (x.sum(*range(first)) if first else x for x in (grad * normal, grad))
    return _projected(scaled, normal, range(first, input_.ndim)) * rstd, for_weight, for_bias


@rule("aten::native_group_norm_backward.default")
def group_norm_backward(
    grad: Tensor,
    input_: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    n: Dim,
    c: Dim,
    hxw: Dim,
    group: Positive,
    output_mask: Sequence[bool],
) -> _Gradients:
    """The same over each group of channels."""
    grad, x = (widened(y).reshape(n, group, c // group, hxw) for y in (grad, input_))
    mean, rstd = mean.unsqueeze(2, 3), rstd.unsqueeze(2, 3)
    normal = (x - mean) * rstd
    scaled = grad if weight is None else grad * weight.reshape(group, -1, 1)
    for_input = (_projected(scaled, normal, [2, 3]) * rstd).reshape(*input_.shape)
    return for_input, (grad * normal).sum(0, 3).reshape(-1), grad.sum(0, 3).reshape(-1)


@rule("aten::native_batch_norm_backward.default")
def batch_norm_backward(
    grad: Tensor,
    input_: Tensor,
    weight: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    save_mean: Tensor | None,
    save_invstd: Tensor | None,
    train: bool,
    eps: float,
    output_mask: Sequence[bool],
) -> _Gradients:
    """The same over each channel. With stored statistics it is only a factor."""
    mean, spread = (save_mean, save_invstd) if train else (running_mean, running_var)
    if mean is None or spread is None:
        raise Refusal("it needs the statistics by which the input was normalised")
    axes, grad = [0, *range(2, grad.ndim)], widened(grad)
    rstd = spread if train else 1 / op.Sqrt(widened(spread) + eps)
    normal = (widened(input_) - along(mean, grad, 1)) * along(rstd, grad, 1)
    factor = along(rstd if weight is None else rstd * weight, grad, 1)
    for_input = (_projected(grad, normal, axes) if train else grad) * factor
    return for_input, (grad * normal).sum(*axes), grad.sum(*axes)


def _projected(grad: Tensor, normal: Tensor, axes: Sequence[int]) -> Tensor:
    return grad - grad.mean(*axes, keepdim=True) - normal * (grad * normal).mean(*axes, keepdim=True)
