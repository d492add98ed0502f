"""Normalising each channel: by stored statistics, or by those of the batch or the image."""

from typing import Annotated, TypeAlias

import numpy as np

from graphfix.language import Refusal, Tensor, check, full, op, rule, surely

from ..common.constraints import min_rank
from ..common.dtypes import working_type
from ..tensors.shapes import volume
from .kernels import has_kernel
from .normalisation import by_channel, standardised

_Channels: TypeAlias = Annotated[Tensor, min_rank(2)]


@rule("aten::batch_norm.default")
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: Tensor | float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Tensor:
    """BatchNormalization, by the stored statistics or else by the batch's own."""
    if x.ndim < 2:
        check(volume(x.shape) == 0, "`input` must have an axis of channels, unless it is empty")
        return x
    if training or running_mean is None or running_var is None:
        if x.ndim > 2 and surely(x.shape[0] == 1):  # So Core ATen says `instance_norm`.
            return instance_norm(x, weight, bias, None, None, True, momentum, eps)
        running_mean, running_var = _statistics(x)
    wide = x if x.dtype == running_var.dtype else x.to(working_type(x.dtype))
    statistics = running_mean.to(wide.dtype), running_var.to(wide.dtype)
    return op.BatchNormalization(wide, *_affine(wide, weight, bias), *statistics, epsilon=eps).to(x.dtype)


@rule("aten::native_batch_norm.default", "aten::_batch_norm_impl_index.default")
@rule("aten::_native_batch_norm_legit.no_stats")
@rule("aten::_native_batch_norm_legit_no_training.default", "aten::_batch_norm_no_update.default")
def native_batch_norm(
    x: _Channels,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    training: bool = False,
    momentum: Tensor | float = 0.1,
    eps: float = 1e-5,
    cudnn_enabled: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`batch_norm`, with the batch's mean and 1 over its deviation. Outside training those are empty."""
    y = batch_norm(x, weight, bias, running_mean, running_var, training, momentum, eps)
    dtype = next(given.dtype for given in (weight, running_mean, x) if given is not None)
    mean, variance = _statistics(x) if training else (full([0], 0.0), full([0], 0.0))
    return y, mean.to(dtype), (1 / op.Sqrt(variance + eps)).to(dtype), full([0], 0, np.uint8)


@rule("aten::_native_batch_norm_legit.default", "aten::_native_batch_norm_legit_functional.default")
def updating_batch_norm(
    x: _Channels,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    training: bool,
    momentum: Tensor | float,
    eps: float,
) -> tuple[Tensor, ...]:
    """`native_batch_norm`, and the running statistics after it."""
    results = native_batch_norm(x, weight, bias, running_mean, running_var, training, momentum, eps)[:3]
    if not training:
        return *results, running_mean, running_var
    (mean, variance), count = _statistics(x), volume([x.shape[0], *x.shape[2:]])
    pairs = (running_mean, mean), (running_var, variance * count / (count - 1))
    return *results, *((old * (1 - momentum) + new * momentum).to(old.dtype) for old, new in pairs)


@rule("aten::_batch_norm_with_update.default", "aten::_batch_norm_with_update_functional.default")
def batch_norm_with_update(
    x: _Channels,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: Tensor | float,
    eps: float,
) -> tuple[Tensor, ...]:
    """`updating_batch_norm` in training, with the empty scratch space of the GPU's kernel."""
    results = updating_batch_norm(x, weight, bias, running_mean, running_var, True, momentum, eps)
    return *results[:3], full([0], 0, np.uint8), *results[3:]


@rule("aten::instance_norm.default")
def instance_norm(
    x: _Channels,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: Tensor | float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Tensor:
    """InstanceNormalization, or `batch_norm` where the statistics are stored."""
    if not use_input_stats:
        if running_mean is None or running_var is None:
            raise Refusal("without `use_input_stats`, it needs `running_mean` and `running_var`")
        return batch_norm(x, weight, bias, running_mean, running_var, False, momentum, eps)
    if has_kernel(x):
        return op.InstanceNormalization(x, *_affine(x, weight, bias), epsilon=eps)
    return by_channel(standardised(x, 2, eps)[0], weight, bias)


def _statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and variance."""
    axes, x = (0, *range(2, x.ndim)), x.to(working_type(x.dtype))
    mean = x.mean(*axes, keepdim=True)
    return mean.squeeze(*axes), ((x - mean) * (x - mean)).mean(*axes)


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> list[Tensor]:
    pairs = (weight, 1), (bias, 0)
    return [
        full([x.shape[1]], default, x.dtype) if given is None else given.to(x.dtype)
        for given, default in pairs
    ]
