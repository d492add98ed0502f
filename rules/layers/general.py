"""Layers that the exporter translates only for some arguments, or where it knows their sizes."""

from collections.abc import Sequence
from typing import Annotated, Literal

from graphfix.language import Dim, Tensor, check, full, linear, multilinear, op, rule

from ..common.checks import check_lengths
from ..common.constraints import Positive, min_rank
from ..elementwise.arithmetic import add
from ..elementwise.complex import AnyTensor
from ..tensors.padding import constant_pad
from ..tensors.shapes import reshape


@rule("aten::convolution.default", "aten::_convolution.default", "aten::_convolution.deprecated")
def convolution(
    x: AnyTensor,
    weight: Annotated[AnyTensor, min_rank(3)],
    bias: AnyTensor | None,
    stride: Sequence[Positive],
    padding: Sequence[int],
    dilation: Sequence[Positive],
    transposed: bool,
    output_padding: Sequence[int],
    groups: Positive,
    benchmark: bool = False,
    deterministic: bool = False,
    cudnn_enabled: bool = False,
    allow_tf32: bool = False,
) -> AnyTensor:
    """Conv or ConvTranspose, with a kernel of any size."""
    rank = weight.ndim - 2

    def each(sizes: Sequence[int]) -> list[int]:
        return [*sizes] * (rank if len(sizes) == 1 else 1)

    @multilinear("x", "weight")
    def convolve(x: Tensor, weight: Tensor) -> Tensor:
        shared = {
            "strides": each(stride),
            "pads": each(padding) * 2,
            "dilations": each(dilation),
            "group": groups,
        }
        if transposed:
            return op.ConvTranspose(x, weight, output_padding=each(output_padding), **shared)
        return op.Conv(x, weight, **shared)

    result: AnyTensor = convolve(x, weight)
    return result if bias is None else add(result, reshape(bias, [-1, *[1] * rank]))


@rule("aten::_convolution_mode.default")
def convolution_mode(
    x: AnyTensor,
    weight: Annotated[AnyTensor, min_rank(3)],
    bias: AnyTensor | None,
    stride: Sequence[Positive],
    padding: Literal["same", "valid"],
    dilation: Sequence[Positive],
    groups: Positive,
) -> AnyTensor:
    """`convolution`, after a Pad of what is odd in the widths. onnxruntime's `auto_pad` takes no dilation."""
    steps = [*dilation] * (weight.ndim - 2 if len(dilation) == 1 else 1)
    check_lengths(weight.ndim - 2, dilation=steps)
    pairs = zip(weight.shape[2:], steps, strict=True)
    widths = [(int(size) - 1) * step if padding == "same" else 0 for size, step in pairs]
    if any(width % 2 for width in widths):
        x = constant_pad(x, [side for width in reversed(widths) for side in (0, width % 2)])
    return convolution(x, weight, bias, stride, [width // 2 for width in widths], steps, False, [0], groups)


@rule("aten::embedding.default")
@linear("weight")
def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: Dim = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """One Gather. The options bear only on the gradient."""
    return weight.take(indices, 0)


@rule("aten::batch_norm.default")
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Tensor:
    """BatchNormalization, by the stored statistics or else by the batch's own."""
    mean, variance = running_mean, running_var
    if training or mean is None or variance is None:
        axes = 0, *range(2, x.ndim)
        mean, centred = x.mean(*axes), x - x.mean(*axes, keepdim=True)
        variance = (centred * centred).mean(*axes)
    return op.BatchNormalization(
        x, *_affine(x, weight, bias), mean.to(x.dtype), variance.to(x.dtype), epsilon=eps
    )


@rule("aten::instance_norm.default")
def instance_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Tensor:
    """InstanceNormalization, or `batch_norm` where the statistics are stored."""
    if not use_input_stats:
        return batch_norm(x, weight, bias, running_mean, running_var, False, momentum, eps)
    return op.InstanceNormalization(x, *_affine(x, weight, bias), epsilon=eps)


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> list[Tensor]:
    if weight is None or bias is None:
        check(x.ndim >= 2, "`x` must have an axis of channels")
    pairs = (weight, 1), (bias, 0)
    return [
        full([x.shape[1]], default, x.dtype) if given is None else given.to(x.dtype)
        for given, default in pairs
    ]
