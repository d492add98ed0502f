"""What onnxruntime adds to the default domain: its copies between devices, and ONNX's former experiments.

From opset 7.
"""

from collections.abc import Sequence
from typing import Annotated

from graphfix.language import Tensor, check, op, rule, tensor

from ..common.constraints import Natural, length, rank
from ..elementwise.activations import softplus


@rule("MemcpyFromHost", "MemcpyToHost", "com.microsoft::SampleOp")
def unchanged(x: Tensor) -> Tensor:
    """The input itself."""
    return x


@rule("Affine")
def affine(x: Tensor, *, alpha: float = 1, beta: float = 0) -> Tensor:
    """alpha * x + beta."""
    return x * alpha + beta


@rule("Scale")
def scaled(x: Tensor, *, scale: float = 1) -> Tensor:
    """One product."""
    return x * scale


@rule("ScaledTanh")
def scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    """alpha * tanh(beta * x)."""
    return op.Tanh(x * beta) * alpha


@rule("ParametricSoftplus")
def parametric_softplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    """alpha * softplus(beta * x)."""
    return softplus(x * beta) * alpha


@rule("ImageScaler")
def image_scaler(x: Annotated[Tensor, rank(4)], *, scale: float = 1, bias: Sequence[float] = ()) -> Tensor:
    """One factor, and a shift for each channel."""
    if not bias:
        return x * scale
    check(x.shape[1] == len(bias), "`bias` must have a value for each channel")
    return x * scale + tensor(bias, x.dtype)[:, None, None]


@rule("Crop")
def crop(
    x: Annotated[Tensor, rank(4)],
    *,
    border: Annotated[Sequence[Natural], length(4)],
    scale: Annotated[Sequence[Natural], length(0, 2)] = (),
) -> Tensor:
    """One Slice: within the borders, or of the size `scale` from the top left one."""
    left, top, right, bottom = border
    fits = "the image must be large enough for `border` and `scale`"
    for size, before, after, wanted in zip(
        x.shape[2:], (top, left), (bottom, right), scale or (0, 0), strict=True
    ):
        check(size >= before + max(after, wanted), fits)
    ends = (top + scale[0], left + scale[1]) if scale else (-bottom or None, -right or None)
    return x[:, :, top : ends[0], left : ends[1]]


@rule("DynamicSlice")
def dynamic_slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None) -> Tensor:
    """Slice, which took its place."""
    return op.Slice(x, starts, ends, axes)
