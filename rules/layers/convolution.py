"""Convolutions: one Conv or ConvTranspose wherever that can say it, else a product with the patches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal, TypeAlias

from graphfix.language import Dim, Tensor, arange, check, maximum, multilinear, op, rule, surely

from ..common.checks import check_if_known, check_lengths
from ..common.constraints import NaturalDim, PositiveDim, min_rank, rank
from ..common.floats import widened
from ..elementwise.arithmetic import add
from ..elementwise.complex import AnyTensor
from ..tensors.padding import constant_pad
from ..tensors.shapes import reshape
from .kernels import batched, has_kernel

_Weight: TypeAlias = Annotated[AnyTensor, min_rank(3)]
_Steps: TypeAlias = Sequence[PositiveDim]
_Widths: TypeAlias = Sequence[NaturalDim]


@dataclass(frozen=True)
class _Geometry:
    """Each list has a number for each axis of the image."""

    stride: Sequence[Dim]
    before: Sequence[Dim]
    after: Sequence[Dim]
    dilation: Sequence[Dim]
    groups: Dim
    output_padding: Sequence[Dim] | None
    """None unless it is transposed."""


@rule("aten::convolution.default", "aten::_convolution.default", "aten::_convolution.deprecated")
@rule("aten::_convolution_mode.default")
@rule(*(f"aten::conv{n}d.{overload}" for n in "123" for overload in ("default", "padding")))
def convolution(
    x: AnyTensor,
    weight: _Weight,
    bias: AnyTensor | None = None,
    stride: _Steps = (1,),
    padding: Literal["same", "valid"] | _Widths = (0,),
    dilation: _Steps = (1,),
    transposed: bool = False,
    output_padding: _Widths = (0,),
    groups: PositiveDim = 1,
    benchmark: bool = False,
    deterministic: bool = False,
    cudnn_enabled: bool = False,
    allow_tf32: bool = False,
) -> AnyTensor:
    """Conv or ConvTranspose. Of integers or float64, or with a run-time stride, a MatMul of the patches."""
    rank = weight.ndim - 2
    check(x.ndim - rank in (1, 2), f"`input` must have rank {rank + 1} or {rank + 2}, but has rank {x.ndim}")

    def each(sizes: Sequence[Dim], name: str) -> list[Dim]:
        check_lengths(rank, **{name: (sizes := [*sizes] * (rank if len(sizes) == 1 else 1))})
        return sizes

    stride, dilation = each(stride, "stride"), each(dilation, "dilation")
    if padding == "same":  # onnxruntime's `auto_pad` takes no dilation.
        widths = [(size - 1) * step for size, step in zip(weight.shape[2:], dilation, strict=True)]
        before, after = [n // 2 for n in widths], [n - n // 2 for n in widths]
    else:
        before = after = each([0] if isinstance(padding, str) else padding, "padding")
    extra = each(output_padding, "output_padding") if transposed else None
    geometry = _Geometry(stride, before, after, dilation, groups, extra)

    @multilinear("x", "weight")
    def convolve(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return batched(lambda x: _convolved(x, weight, bias, geometry), x, rank).to(x.dtype)

    is_real = isinstance(x, Tensor) and isinstance(weight, Tensor) and isinstance(bias, Tensor)
    result: AnyTensor = convolve(x, weight, bias if is_real else None)
    return result if is_real or bias is None else add(result, reshape(bias, [-1, *[1] * rank]))


@rule("aten::conv_transpose1d.default", "aten::conv_transpose2d.input", "aten::conv_transpose3d.input")
def conv_transpose(
    x: AnyTensor,
    weight: _Weight,
    bias: AnyTensor | None = None,
    stride: _Steps = (1,),
    padding: _Widths = (0,),
    output_padding: _Widths = (0,),
    groups: PositiveDim = 1,
    dilation: _Steps = (1,),
) -> AnyTensor:
    """ConvTranspose. Of integers or float64, or with a run-time stride, a MatMul of the patches."""
    return convolution(x, weight, bias, stride, padding, dilation, True, output_padding, groups)


@rule("aten::conv_tbc.default")
def conv_tbc(x: Annotated[Tensor, rank(3)], weight: Tensor, bias: Tensor, pad: NaturalDim = 0) -> AnyTensor:
    """`convolution`, with time as the first axis."""
    y = convolution(x.permute(1, 2, 0), weight.permute(2, 1, 0), bias, padding=[pad])
    assert isinstance(y, Tensor)
    return y.permute(2, 0, 1)


def _convolved(x: Tensor, weight: Tensor, bias: Tensor | None, g: _Geometry) -> Tensor:
    weight, bias = weight.to(x.dtype), None if bias is None else bias.to(x.dtype)
    if g.output_padding is None and not _known(*g.before, *g.after):
        x, g = _padded(x, g.before, g.after), replace(g, before=[0] * len(g.before), after=[0] * len(g.after))
    attributes = [*g.stride, *g.before, *g.dilation, g.groups, *(g.output_padding or ())]
    is_standard = has_kernel(x) and _known(*attributes)
    # onnxruntime takes no `output_padding` of a whole stride, which a dilation allows.
    if is_standard and all(n < step for n, step in zip(g.output_padding or (), g.stride, strict=False)):
        shared = {
            "strides": g.stride,
            "pads": [*g.before, *g.after],
            "dilations": g.dilation,
            "group": g.groups,
        }
        if _known(*weight.shape[2:]):  # It is optional, but many compilers demand it.
            shared["kernel_shape"] = weight.shape[2:]
        if g.output_padding is None:
            return op.Conv(x, weight, bias, **shared)
        extra = g.output_padding if any(g.output_padding) else None
        return op.ConvTranspose(x, weight, bias, output_padding=extra, **shared)
    x, weight = widened(x), widened(weight)
    if g.output_padding is not None:
        x, weight, g = _untransposed(x, weight, g)
        return _convolved(x, weight, bias, g)
    y = _by_patches(x, weight, g)
    return y if bias is None else y + widened(bias).unsqueeze(*range(1, x.ndim - 1))


def _by_patches(x: Tensor, weight: Tensor, g: _Geometry) -> Tensor:
    """Each group's weights times its patches, as columns."""
    rank, (outputs, channels, *kernel) = len(g.stride), weight.shape
    check(x.shape[1] == channels * g.groups, "`input` must have the channels that `weight` and `groups` say")
    x = _padded(x, g.before, g.after)
    for axis in reversed(range(rank)):
        room = x.shape[2 + axis] - (kernel[axis] - 1) * g.dilation[axis] - 1
        check_if_known(room >= 0, "the kernel must not be larger than the padded input")
        starts = arange(maximum(room, 0) // g.stride[axis] + 1) * g.stride[axis]
        x = x.take(arange(kernel[axis])[:, None] * g.dilation[axis] + starts, 2 + axis)
    patches = x.permute(0, 1, *range(2, x.ndim, 2), *range(3, x.ndim, 2))
    rows = weight.flatten(1).unflatten(0, g.groups, outputs // g.groups)
    columns = patches.flatten(-rank).flatten(1, -2).unflatten(1, g.groups, rows.shape[2])
    return (rows @ columns).reshape(x.shape[0], outputs, *patches.shape[-rank:])


def _untransposed(x: Tensor, weight: Tensor, g: _Geometry) -> tuple[Tensor, Tensor, _Geometry]:
    """The plain convolution that does the same: of the image spread out by zeros, by the mirrored kernel."""
    for axis, extra in enumerate(g.output_padding or ()):
        stride, span = g.stride[axis], (weight.shape[2 + axis] - 1) * g.dilation[axis]
        spread = x.unsqueeze(3 + axis).pad(3 + axis, 0, stride - 1).flatten(2 + axis, 3 + axis)
        length = (x.shape[2 + axis] - 1) * stride + 1 + 2 * (span - g.before[axis]) + extra
        check_if_known(length > span, "the padding must leave something of the output")
        x = spread.pad(2 + axis, span, span + extra).narrow(2 + axis, g.before[axis], length)
    grouped = weight.unflatten(0, g.groups, weight.shape[0] // g.groups)
    mirrored = grouped.transpose(1, 2).flatten(0, 1).flip(*range(2, weight.ndim))
    zeros = [0] * len(g.stride)
    return x, mirrored, _Geometry([1] * len(zeros), zeros, zeros, g.dilation, g.groups, None)


def _padded(x: Tensor, before: Sequence[Dim], after: Sequence[Dim]) -> Tensor:
    if all(surely(width == 0) for width in (*before, *after)):
        return x
    widths = [n for pair in zip(before[::-1], after[::-1], strict=True) for n in pair]
    padded: Tensor = constant_pad(x, widths)
    return padded


def _known(*sizes: Dim) -> bool:
    return all(isinstance(size, int) for size in sizes)
