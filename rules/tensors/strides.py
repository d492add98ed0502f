"""Views by sizes and strides. They address memory, which the rules take to hold the elements in order.

From opset 10.
"""

from collections.abc import Sequence

from graphfix.language import Dim, Tensor, arange, check, op, rule, tensor

from ..common.checks import check_lengths, check_shape
from ..common.constraints import NaturalDim
from .shapes import volume


@rule("aten::as_strided.default", "aten::as_strided_copy.default")
def as_strided(
    x: Tensor, size: Sequence[NaturalDim], stride: Sequence[Dim], storage_offset: Dim | None = None
) -> Tensor:
    """A Gather from all elements in a row."""
    return x.reshape(-1).take(_addresses(x, size, stride, storage_offset), 0)


@rule("aten::as_strided_scatter.default")
def as_strided_scatter(
    x: Tensor,
    src: Tensor,
    size: Sequence[NaturalDim],
    stride: Sequence[Dim],
    storage_offset: Dim | None = None,
) -> Tensor:
    """A ScatterElements among all elements in a row."""
    check_shape(src.shape, size, "the source must fill the view")
    places = _addresses(x, size, stride, storage_offset).reshape(-1)
    return op.ScatterElements(x.reshape(-1), places, src.to(x.dtype).reshape(-1)).reshape(*x.shape)


def _addresses(x: Tensor, size: Sequence[Dim], stride: Sequence[Dim], offset: Dim | None) -> Tensor:
    check_lengths(len(size), stride=stride)
    last = first = 0 if offset is None else offset
    check(first >= 0, "the offset must not be negative")
    addresses = tensor(first)
    for length, step in zip(size, stride, strict=True):
        check(step >= 0, "no stride may be negative")
        addresses, last = addresses[..., None] + arange(length) * step, last + (length - 1) * step
    check(tensor(last < volume(x.shape)) | (volume(size) == 0), "the view must stay within the memory")
    return addresses
