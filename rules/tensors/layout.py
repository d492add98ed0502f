"""Moving elements about."""

from collections.abc import Sequence

import numpy as np

from graphfix.language import Dim, Refusal, Tensor, cat, check, linear, maximum, op, rule, surely, tensor

from ..elementwise.complex import AnyTensor, conj
from .shapes import with_rank


@rule("aten::permute", "aten::permute_copy")
@linear("x")
def permute(x: Tensor, dims: Sequence[int]) -> Tensor:
    """One Transpose."""
    return x.permute(*dims)


@rule("aten::transpose", "aten::transpose_copy", "aten::swapaxes", "aten::swapdims", "aten::mT")
@linear("x")
def transpose(x: Tensor, dim0: int = -2, dim1: int = -1) -> Tensor:
    """One Transpose."""
    return x.transpose(dim0, dim1) if x.ndim else x


@rule("aten::t", "aten::t_copy", "aten::numpy_T")
@linear("x")
def reverse_axes(x: Tensor) -> Tensor:
    """One Transpose."""
    return x.permute(*reversed(range(x.ndim)))


@rule("aten::mH", "aten::matrix_H", "aten::adjoint")
def adjoint(x: AnyTensor) -> AnyTensor:
    """The conjugate of the transpose."""
    return conj(transpose(x))


@rule("aten::movedim", "aten::moveaxis")
@linear("x")
def movedim(x: Tensor, source: Sequence[int], destination: Sequence[int]) -> Tensor:
    """One Transpose, in which the other axes keep their order."""
    moved = dict(zip(map(x.axis, destination), map(x.axis, source), strict=True))
    others = (axis for axis in range(x.ndim) if axis not in moved.values())
    return x.permute(*(moved[place] if place in moved else next(others) for place in range(x.ndim)))


@rule("aten::flip")
@linear("x")
def flip(x: Tensor, dims: Sequence[int]) -> Tensor:
    """One backward Slice."""
    return x.flip(*dims) if x.ndim else x


@rule("aten::flipud")
@linear("x")
def flipud(x: Tensor) -> Tensor:
    """`flip` of the first axis."""
    return x.flip(0)


@rule("aten::fliplr")
@linear("x")
def fliplr(x: Tensor) -> Tensor:
    """`flip` of the second axis."""
    return x.flip(1)


@rule("aten::rot90")
@linear("x")
def rot90(x: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """Quarter turns, by a flip and a Transpose."""
    if len(set(map(x.axis, dims))) != 2 or len(dims) != 2:
        raise Refusal("`dims` must be two different axes")
    a, b = dims
    x = x.flip(*[(), (b,), (a, b), (a,)][k % 4])
    return x.transpose(a, b) if k % 2 else x


@rule("aten::roll")
@linear("x")
def roll(x: Tensor, shifts: Sequence[Dim], dims: Sequence[int] = ()) -> Tensor:
    """Each axis cut in two, and joined the other way round."""
    if not dims:
        return _rolled(x.reshape(-1), shifts[0], 0).reshape(*x.shape)
    for shift, axis in zip(shifts, dims, strict=True):
        x = _rolled(x, shift, axis)
    return x


@rule("aten::fft_fftshift")
def fftshift(x: AnyTensor, dim: Sequence[int] | None = None) -> AnyTensor:
    """A roll forwards by half of each length."""
    return _roll_by_half(x, dim, 1)


@rule("aten::fft_ifftshift")
def ifftshift(x: AnyTensor, dim: Sequence[int] | None = None) -> AnyTensor:
    """A roll backwards by half of each length."""
    return _roll_by_half(x, dim, -1)


@rule("aten::repeat", "aten::tile")
@linear("x")
def tile(x: Tensor, repeats: Sequence[Dim]) -> Tensor:
    """One Tile, with the counts aligned at the last axis."""
    counts = [*[1] * (x.ndim - len(repeats)), *repeats]
    return op.Tile(with_rank(x, len(counts)), tensor(counts, np.int64))


@rule("aten::pixel_shuffle")
@linear("x")
def pixel_shuffle(x: Tensor, factor: int) -> Tensor:
    """Channels into blocks of pixels, by one Transpose."""
    *lead, channels, height, width = x.shape
    check(channels % factor**2 == 0, "the channels must make whole blocks of pixels")
    blocks = x.reshape(-1, factor, factor, height, width).permute(0, 3, 1, 4, 2)
    return blocks.reshape(*lead, channels // factor**2, height * factor, width * factor)


@rule("aten::pixel_unshuffle")
@linear("x")
def pixel_unshuffle(x: Tensor, factor: int) -> Tensor:
    """Blocks of pixels into channels, by one Transpose."""
    *lead, channels, height, width = x.shape
    check((height % factor == 0) & (width % factor == 0), "the image must be made of whole blocks")
    blocks = x.reshape(-1, height // factor, factor, width // factor, factor).permute(0, 2, 4, 1, 3)
    return blocks.reshape(*lead, channels * factor**2, height // factor, width // factor)


def _rolled(x: Tensor, shift: Dim, axis: int) -> Tensor:
    length = x.shape[x.axis(axis)]
    cut = -shift % maximum(length, 1)
    if surely(cut == 0):
        return x
    joined = cat([x.narrow(axis, cut, length - cut), x.narrow(axis, 0, cut)], axis)
    # Inference cannot tell that pieces cut at run time add up to the old length.
    return joined if isinstance(cut, int) else op.Reshape(joined, op.Shape(x))


def _roll_by_half(x: AnyTensor, dims: Sequence[int] | None, direction: int) -> AnyTensor:
    axes = range(x.ndim) if dims is None else [x.axis(dim) for dim in dims]
    return roll(x, [x.shape[axis] // 2 * direction for axis in axes], axes) if axes else x
