"""Layers that normalise by the statistics of their input."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np

from graphfix.language import Dim, Tensor, arange, check, full, op, rule

from ..common.checks import check_shape
from ..common.constraints import Positive, PositiveDim, min_rank, not_empty, rank
from ..common.dtypes import working_type


@rule("aten::rms_norm.default", "aten::_fused_rms_norm")
def rms_norm(
    x: Tensor,
    normalized_shape: Annotated[Sequence[Dim], not_empty],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> tuple[Tensor, Tensor]:
    """x over the root of its mean square."""
    _check_normalized(x, normalized_shape)
    wide = x.to(working_type(x.dtype))
    factor = _reciprocal_rms(wide, -len(normalized_shape), np.finfo(wide.dtype).eps if eps is None else eps)
    return (wide * factor if weight is None else wide * factor * weight).to(x.dtype), factor


@rule("aten::layer_norm.default")
def layer_norm(
    x: Tensor,
    normalized_shape: Annotated[Sequence[Dim], not_empty],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    """LayerNormalization, or below opset 17 its formula."""
    _check_normalized(x, normalized_shape)
    scale = full(normalized_shape, 1, x.dtype) if weight is None else weight.to(x.dtype)
    shift = None if bias is None else bias.to(x.dtype)
    return op.LayerNormalization(x, scale, shift, axis=-len(normalized_shape), epsilon=eps)


@rule("aten::group_norm.default")
def group_norm(
    x: Annotated[Tensor, min_rank(2)],
    num_groups: PositiveDim,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    """Each group of channels less its mean, over the root of its variance."""
    check(x.shape[1] % num_groups == 0, "`num_groups` must divide the number of channels")
    for given in (weight, bias):
        if given is not None:
            check_shape(
                given.shape, x.shape[1:2], "the weight and the bias must have a value for each channel"
            )
    grouped = x.to(working_type(x.dtype)).unflatten(1, num_groups, x.shape[1] // num_groups)
    y = _standardised(grouped, 2, eps)[0].reshape(*x.shape)
    spatial = range(1, x.ndim - 1)
    y = y if weight is None else y * weight.unsqueeze(*spatial)
    return (y if bias is None else y + bias.unsqueeze(*spatial)).to(x.dtype)


@rule("LayerNormalization")
def standard_layer_norm(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """x less its mean, over the root of its variance."""
    y, mean, factor = _standardised(x.to(working_type(x.dtype)), axis, epsilon)
    y = y.to(x.dtype) if scale is None else y.to(x.dtype) * scale  # PyTorch 2.0 leaves it out.
    return y if bias is None else y + bias, mean.to(np.float32), factor.to(np.float32)


@rule("GroupNormalization")
def standard_group_norm(
    x: Annotated[Tensor, min_rank(2)],
    scale: Annotated[Tensor, rank(1)],
    bias: Annotated[Tensor, rank(1)],
    *,
    num_groups: Positive,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    """Each group of channels less its mean, over the root of its variance."""
    channels = x.shape[1]
    # Before opset 21 these have an element for each group, and since then for each channel.
    scale, bias = (y.take(arange(channels) * y.shape[0] // channels, 0) for y in (scale, bias))
    return group_norm(x, num_groups, scale, bias, epsilon)


@rule("RMSNormalization")
def standard_rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """x over the root of its mean square."""
    return rms_norm(x, x.shape[x.axis(axis) :], scale, epsilon)[0].to(scale.dtype)


def _check_normalized(x: Tensor, shape: Sequence[Dim]) -> None:
    check_shape(x.shape[-len(shape) :], shape, "the last axes must have the sizes of `normalized_shape`")


def _standardised(x: Tensor, first_axis: int, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """With the mean that was taken off, and the factor."""
    mean = x.mean(*range(x.axis(first_axis), x.ndim), keepdim=True)
    factor = _reciprocal_rms(x - mean, first_axis, eps)
    return (x - mean) * factor, mean, factor


def _reciprocal_rms(x: Tensor, first_axis: int, eps: float | np.floating) -> Tensor:
    return 1 / op.Sqrt((x * x).mean(*range(x.axis(first_axis), x.ndim), keepdim=True) + eps)
