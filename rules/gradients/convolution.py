"""Gradients of a convolution."""

from collections.abc import Sequence

from graphfix.language import Dim, Tensor, op, rule

from ..common.constraints import Positive


@rule("aten::convolution_backward.default")
def convolution_backward(
    grad: Tensor,
    input_: Tensor,
    weight: Tensor,
    bias_sizes: Sequence[Dim] | None,
    stride: Sequence[Positive],
    padding: Sequence[int],
    dilation: Sequence[Positive],
    transposed: bool,
    output_padding: Sequence[int],
    groups: Positive,
    output_mask: Sequence[bool],
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """The opposite convolution for the input, one over the batch for the weight, and a sum for the bias."""
    rank = weight.ndim - 2
    stride, padding, dilation = (for_each_axis(sizes, rank) for sizes in (stride, padding, dilation))
    pads, x = [*padding, *padding], input_
    for_input = for_weight = None
    if output_mask[0] and transposed:
        y = op.Conv(grad, weight, strides=stride, pads=pads, dilations=dilation, group=groups)
        for_input = _cropped(y, x.shape[2:])
    elif output_mask[0]:
        for_input = spread(grad, weight, x.shape[2:], stride, padding, dilation, groups)
    if output_mask[1]:
        image, kernel = (grad, x) if transposed else (x, grad)
        image = image.unflatten(1, groups, image.shape[1] // groups).transpose(0, 2).flatten(1, 2)
        y = op.Conv(
            image, kernel.transpose(0, 1), strides=dilation, pads=pads, dilations=stride, group=groups
        )
        for_weight = _cropped(y.transpose(0, 1), weight.shape[2:])
    return for_input, for_weight, grad.sum(0, *range(2, grad.ndim)) if output_mask[2] else None


def spread(
    grad: Tensor,
    weight: Tensor,
    sizes: Sequence[Dim],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    """The transpose of a convolution of images of these sizes. No window may have reached their last rows."""
    rest, pads = [step - 1 for step in stride], [*padding, *[0] * len(padding)]
    y = op.ConvTranspose(
        grad, weight, strides=stride, pads=pads, dilations=dilation, group=groups, output_padding=rest
    )
    return _cropped(y, sizes)


def for_each_axis(sizes: Sequence[int], rank: int) -> list[int]:
    return [*sizes] * (rank if len(sizes) == 1 else 1)


def _cropped(x: Tensor, sizes: Sequence[Dim]) -> Tensor:
    return x[(..., *map(slice, sizes))]
