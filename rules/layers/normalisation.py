"""Layers that normalise by the statistics of their input.

The formulas are spelt node for node as runtimes look for them, to fuse them into one kernel.
"""

from collections.abc import Sequence
from typing import Annotated, Literal, TypeAlias

import numpy as np

from graphfix.language import Dim, Tensor, arange, check, full, op, rule, surely

from ..common.checks import check_shape
from ..common.constraints import Positive, PositiveDim, min_rank, not_empty, rank
from ..common.dtypes import working_type
from ..tensors.shapes import volume
from .kernels import has_kernel, precise

_Normalized: TypeAlias = Annotated[Sequence[Dim], not_empty]


@rule("aten::rms_norm.default")
def rms_norm(
    x: Tensor, normalized_shape: _Normalized, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """RMSNormalization, or below opset 23 its formula."""
    _check_normalized(x, normalized_shape)
    axis = -len(normalized_shape)
    eps = float(np.finfo(working_type(x.dtype)).eps) if eps is None else eps
    if weight is None or not _suits_kernel(x, normalized_shape):
        return standard_rms_norm(x, weight, axis=axis, epsilon=eps).to(x.dtype)
    return op.RMSNormalization(x, weight.to(x.dtype), axis=axis, epsilon=eps)


@rule("aten::_fused_rms_norm")
def fused_rms_norm(
    x: Tensor, normalized_shape: _Normalized, weight: Tensor | None = None, eps: float | None = None
) -> tuple[Tensor, Tensor]:
    """`rms_norm`, and the factor."""
    wide = x.to(working_type(x.dtype))
    eps = float(np.finfo(wide.dtype).eps) if eps is None else eps
    return rms_norm(x, normalized_shape, weight, eps), 1 / _rms(wide, -len(normalized_shape), eps)


@rule("aten::layer_norm.default")
def layer_norm(
    x: Tensor,
    normalized_shape: _Normalized,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    """LayerNormalization, or below opset 17 its formula."""
    _check_normalized(x, normalized_shape)
    scale = full(normalized_shape, 1, x.dtype) if weight is None else weight.to(x.dtype)
    shift, axis = None if bias is None else bias.to(x.dtype), -len(normalized_shape)
    if not _suits_kernel(x, normalized_shape):
        return standard_layer_norm(x, scale, shift, axis=axis, epsilon=eps)[0]
    return op.LayerNormalization(x, scale, shift, axis=axis, epsilon=eps)


@rule("aten::native_layer_norm.default")
def native_layer_norm(
    x: Tensor, normalized_shape: _Normalized, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """`layer_norm`, with the mean and 1 over the deviation."""
    y = layer_norm(x, normalized_shape, weight, bias, eps)
    _, mean, deviation = standardised(x, -len(normalized_shape), eps)
    dtype = x.dtype if weight is None else weight.dtype
    return y, mean.to(dtype), (1 / deviation).to(dtype)


@rule("aten::group_norm.default")
def group_norm(
    x: Annotated[Tensor, min_rank(2)],
    num_groups: PositiveDim,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    """InstanceNormalization, with each group of channels as one."""
    for given in (weight, bias):
        if given is not None:
            check_shape(
                given.shape, x.shape[1:2], "the weight and the bias must have a value for each channel"
            )
    grouped = _grouped(precise(x), num_groups)
    if _suits_kernel(grouped, grouped.shape):
        ones, zeros = (full([num_groups], value, grouped.dtype) for value in (1, 0))
        y = op.InstanceNormalization(grouped, ones, zeros, epsilon=eps)
    else:
        y = standardised(grouped, 2, eps)[0]
    return by_channel(_shaped_like(y, x), weight, bias).to(x.dtype)


@rule("aten::native_group_norm.default")
def native_group_norm(
    x: Annotated[Tensor, min_rank(2)],
    weight: Tensor | None,
    bias: Tensor | None,
    n: Dim,
    c: Dim,
    hxw: Dim,
    group: PositiveDim,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """`group_norm`, with each group's mean and 1 over its deviation."""
    y = group_norm(x, group, weight, bias, eps)
    _, mean, deviation = standardised(_grouped(x, group), 2, eps)
    dtype = x.dtype if weight is None else weight.dtype
    return y, mean.squeeze(2).to(dtype), (1 / deviation.squeeze(2)).to(dtype)


@rule("aten::_weight_norm.default", "aten::_weight_norm_interface.default")
def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    """v times g over its norm, which is taken over all axes but `dim`, or over all if that is -1."""
    axes = [axis for axis in range(v.ndim) if dim == -1 or axis != v.axis(dim)]
    wide = v.to(working_type(v.dtype))
    norm = op.Sqrt((wide * wide).sum(*axes, keepdim=True)) if axes else abs(wide)
    return (wide * (g.to(wide.dtype) / norm)).to(v.dtype), norm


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
    y, mean, deviation = standardised(x, axis, epsilon)
    y = y.to(x.dtype) if scale is None else y.to(x.dtype) * scale  # PyTorch 2.0 leaves it out.
    return y if bias is None else y + bias, mean.to(np.float32), (1 / deviation).to(np.float32)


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
    """InstanceNormalization, with each group of channels as one."""
    channels = x.shape[1]
    # Before opset 21 these have an element for each group, and since then for each channel.
    scale, bias = (y.take(arange(channels) * y.shape[0] // channels, 0) for y in (scale, bias))
    return group_norm(x, num_groups, scale, bias, epsilon)


@rule("RMSNormalization")
def standard_rms_norm(
    x: Tensor, scale: Tensor | None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """x over the root of its mean square."""
    wide = x.to(working_type(x.dtype))
    y = wide / _rms(wide, axis, epsilon)
    return y.to(x.dtype) if scale is None else y.to(scale.dtype) * scale


def standardised(x: Tensor, first_axis: int, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """Over the axes from this one on, in the working type. With the mean and the deviation."""
    x = x.to(working_type(x.dtype))
    mean = _mean(x, first_axis)
    deviation = _rms(x - mean, first_axis, eps)
    return (x - mean) / deviation, mean, deviation


def by_channel(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """With a factor and a shift for each channel."""
    spatial = range(1, x.ndim - 1)
    x = x if weight is None else x * weight.to(x.dtype).unsqueeze(*spatial)
    return x if bias is None else x + bias.to(x.dtype).unsqueeze(*spatial)


def _suits_kernel(x: Tensor, sizes: Sequence[Dim]) -> bool:
    """onnxruntime's kernels raise on nothing to normalise."""
    return has_kernel(x) and not any(isinstance(size, int) and size == 0 for size in sizes)


def _check_normalized(x: Tensor, shape: Sequence[Dim]) -> None:
    check_shape(x.shape[-len(shape) :], shape, "the last axes must have the sizes of `normalized_shape`")


def _grouped(x: Tensor, groups: Dim) -> Tensor:
    check(x.shape[1] % groups == 0, "`num_groups` must divide the number of channels")
    size = volume([x.shape[1] // groups, *x.shape[2:]])
    # Runtimes know a group norm by the -1, which saves nodes too, but fails on an empty batch.
    is_usual = isinstance(x.shape[1], int) and not isinstance(size, int) and not surely(x.shape[0] == 0)
    return x.reshape(x.shape[0], groups, -1 if is_usual else size)


def _shaped_like(y: Tensor, x: Tensor) -> Tensor:
    if isinstance(x.shape[1], int) and not all(isinstance(size, int) for size in x.shape[2:]):
        return op.Reshape(y, op.Shape(x))
    return y.reshape(*x.shape)


def _rms(x: Tensor, first_axis: int, eps: float) -> Tensor:
    return op.Sqrt(_mean(x**2, first_axis) + eps)


def _mean(x: Tensor, first_axis: int) -> Tensor:
    """Runtimes fuse it only if the axes count from the end."""
    return op.ReduceMean(x, list(range(x.axis(first_axis) - x.ndim, 0)), keepdims=1)
