"""The plugins that are layers of a network: norms, upsampling and attention."""

from collections.abc import Sequence
from typing import Annotated, TypeAlias

from graphfix.language import Tensor, check, op, rule, tensor

from ..common.checks import check_shape
from ..common.constraints import Positive, length, min_rank, rank
from ..common.dtypes import working_type
from ..layers.batch_norm import instance_norm
from ..layers.patches import im2col
from ..sampling.attention import deformable_attention
from ..sampling.regions import Images
from ..sampling.upsampling import upsample_cubic
from .names import ThreeVersions, TwoVersions, openmmlab, tensorrt

_Channels: TypeAlias = Annotated[Tensor, min_rank(3)]
_Matrices: TypeAlias = Annotated[Tensor, rank(3)]


@rule(*tensorrt("InstanceNormalization_TRT"))
def tensorrt_instance_norm(
    x: _Channels,
    scales: Tensor,
    bias: Tensor,
    *,
    epsilon: float = 0,
    relu: int = 0,
    alpha: float = 0,
    plugin_version: ThreeVersions = "1",
    plugin_namespace: str = "",
) -> Tensor:
    """InstanceNormalization, and with `relu` a LeakyRelu."""
    y = mmdeploy_instance_norm(x, scales, bias, epsilon=epsilon)
    return op.LeakyRelu(y, alpha=alpha) if relu > 0 else y


@rule(*openmmlab("TRTInstanceNormalization"), "mmcv::MMCVInstanceNormalization", "MMCVInstanceNormalization")
def mmdeploy_instance_norm(x: _Channels, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    """InstanceNormalization."""
    scale, bias = scale.reshape(-1), bias.reshape(-1)
    for given in (scale, bias):
        check_shape(given.shape, x.shape[1:2], "the scale and the bias must have a value for each channel")
    return instance_norm(x, scale, bias, None, None, True, 0, epsilon)


@rule(*openmmlab("TRTBicubicInterpolate"))
def bicubic_interpolate(
    x: Images, *, scale_factor: Annotated[Sequence[float], length(2)], align_corners: bool = True
) -> Tensor:
    """A cubic Resize.

    Limits: a factor that is not whole is refused, since the kernel cuts off its fraction.
    """
    check(
        all(factor >= 1 and factor.is_integer() for factor in scale_factor),
        "`scale_factor` must be whole: the plugin would cut off the fraction, which the model did not mean",
    )
    if align_corners and min(scale_factor) == 1 < max(scale_factor):  # The kernel then misplaces the samples.
        check(x.shape[2 + scale_factor.index(1)] > 1, "an axis that is not scaled must be longer than 1")
    return upsample_cubic(x, None, align_corners, scale_factor)


@rule("mmcv::MMCVCARAFE", "mmcv::MMCVCARAFENaive", "mmdeploy::MMCVCARAFE")
def carafe(
    x: Images, masks: Images, *, kernel_size: Positive, group_size: Positive, scale_factor: float
) -> Tensor:
    """For each pixel and group, a MatMul of the patch around it and the masks of its new pixels."""
    check(kernel_size % 2 == 1, "`kernel_size` must be odd")
    check(scale_factor >= 1 and scale_factor.is_integer(), "`scale_factor` must be whole and positive")
    (batch, channels, height, width), scale, taps = x.shape, int(scale_factor), kernel_size**2
    check(channels % group_size == 0, "the channels must be a multiple of `group_size`")
    wanted = [batch, group_size * taps, height * scale, width * scale]
    check_shape(masks.shape, wanted, "each new pixel must have a mask for each group")
    dtype, groups, depth = working_type(x.dtype), batch * group_size, channels // group_size
    patches: Tensor = im2col(x.to(dtype), [kernel_size], [1], [kernel_size // 2], [1])
    patches = patches.reshape(groups, depth, taps, height, width).permute(0, 3, 4, 1, 2)
    weights = masks.to(dtype).reshape(groups, taps, height, scale, width, scale).permute(0, 2, 4, 1, 3, 5)
    y = (patches @ weights.flatten(4)).unflatten(4, scale, scale).permute(0, 3, 1, 4, 2, 5)
    return y.reshape(batch, channels, height * scale, width * scale).to(x.dtype)


@rule(*tensorrt("MultiscaleDeformableAttnPlugin_TRT"))
def tensorrt_deformable_attention(
    value: Annotated[Tensor, rank(4)],
    sizes: Annotated[Tensor, rank(2)],
    starts: Annotated[Tensor, rank(1)],
    locations: Annotated[Tensor, rank(6)],
    weights: Annotated[Tensor, rank(5)],
    *,
    plugin_version: TwoVersions = "1",
    plugin_namespace: str = "",
) -> Tensor:
    """As mmdeploy's, with an axis for the heads."""
    return deformable_attention(value, sizes, starts, locations, weights).unflatten(2, *value.shape[2:])


@rule("mmdeploy::ScaledDotProductAttentionTRT")
def attention_with_weights(
    query: _Matrices, key: _Matrices, value: _Matrices, mask: Annotated[Tensor, rank(2, 3)] | None = None
) -> tuple[Tensor, Tensor]:
    """Two MatMuls and a Softmax, whose result is the second output."""
    check(mask is None or mask.is_floating, "the mask must be of floats")
    dtype = working_type(query.dtype)
    logits = query.to(dtype) / op.Sqrt(tensor(query.shape[2], dtype)) @ key.to(dtype).transpose(1, 2)
    weights = op.Softmax(logits if mask is None else logits + mask.to(dtype), axis=2)
    return (weights @ value.to(dtype)).to(query.dtype), weights.to(query.dtype)
