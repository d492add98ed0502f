"""Moving elements about."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

import numpy as np

from graphfix.language import (
    Dim,
    Refusal,
    Tensor,
    cat,
    check,
    linear,
    maximum,
    op,
    rule,
    surely,
    tensor,
)

from ..common.checks import distinct_axes
from ..common.constraints import NaturalDim, Positive, length, min_rank
from ..elementwise.complex import AnyTensor, conj
from ..layers.kernels import has_kernel
from .shapes import volume, with_rank


@rule("aten::permute.default", "aten::permute_copy.default")
@linear("x")
def permute(x: Tensor, dims: Sequence[int]) -> Tensor:
    """One Transpose."""
    return x.permute(*dims)


@rule(
    "aten::transpose.int",
    "aten::transpose_copy.int",
    "aten::swapdims.default",
    "aten::mT.default",
    "aten::mT.a",
)
@linear("x")
def transpose(x: Tensor, dim0: int = -2, dim1: int = -1) -> Tensor:
    """One Transpose."""
    return x.transpose(dim0, dim1) if x.ndim else x


@rule("aten::swapaxes.default")
@linear("x")
def swapaxes(x: Tensor, axis0: int, axis1: int) -> Tensor:
    """One Transpose."""
    return x.transpose(axis0, axis1) if x.ndim else x


@rule("aten::t.default", "aten::t_copy.default", "aten::numpy_T.default", "aten::numpy_T.a")
@linear("x")
def reverse_axes(x: Tensor) -> Tensor:
    """One Transpose."""
    return x.permute(*reversed(range(x.ndim)))


@rule("aten::mH.default", "aten::mH.a", "aten::matrix_H.default", "aten::matrix_H.a", "aten::adjoint.default")
def adjoint(x: AnyTensor) -> AnyTensor:
    """The conjugate of the transpose."""
    return conj(transpose(x))


@rule("aten::movedim.int", "aten::movedim.intlist", "aten::moveaxis.int", "aten::moveaxis.intlist")
@linear("x")
def movedim(x: Tensor, source: Sequence[int], destination: Sequence[int]) -> Tensor:
    """One Transpose, in which the other axes keep their order."""
    check(len(source) == len(destination), "`source` and `destination` must have the same length")
    places = distinct_axes(x, destination, "destination")
    moved = dict(zip(places, distinct_axes(x, source, "source"), strict=True))
    others = (axis for axis in range(x.ndim) if axis not in moved.values())
    return x.permute(*(moved[place] if place in moved else next(others) for place in range(x.ndim)))


@rule("aten::flip.default")
@linear("x")
def flip(x: Tensor, dims: Sequence[int]) -> Tensor:
    """One backward Slice."""
    return x.flip(*dims) if x.ndim else x


@rule("aten::flipud.default")
@linear("x")
def flipud(x: Tensor) -> Tensor:
    """`flip` of the first axis."""
    return x.flip(0)


@rule("aten::fliplr.default")
@linear("x")
def fliplr(x: Tensor) -> Tensor:
    """`flip` of the second axis."""
    return x.flip(1)


@rule("aten::rot90.default")
@linear("x")
def rot90(x: Tensor, k: int = 1, dims: Annotated[Sequence[int], length(2)] = (0, 1)) -> Tensor:
    """Quarter turns, by a flip and a Transpose."""
    a, b = distinct_axes(x, dims, "dims")
    x = x.flip(*[(), (b,), (a, b), (a,)][k % 4])
    return x.transpose(a, b) if k % 2 else x


@rule("aten::roll.default")
@linear("x")
def roll(x: Tensor, shifts: Sequence[Dim], dims: Sequence[int] = ()) -> Tensor:
    """Each axis cut in two, and joined the other way round."""
    check(len(shifts) == max(len(dims), 1), "`shifts` must have one item for each of `dims`, or one in all")
    if not dims:
        return _rolled(x.reshape(-1), shifts[0], 0).reshape(*x.shape)
    for shift, axis in zip(shifts, dims, strict=True):
        x = _rolled(x, shift, axis)
    return x


@rule("aten::fft_fftshift.default")
def fftshift(x: AnyTensor, dim: Sequence[int] | None = None) -> AnyTensor:
    """A roll forwards by half of each length."""
    return _roll_by_half(x, dim, 1)


@rule("aten::fft_ifftshift.default")
def ifftshift(x: AnyTensor, dim: Sequence[int] | None = None) -> AnyTensor:
    """A roll backwards by half of each length."""
    return _roll_by_half(x, dim, -1)


@rule("aten::tile.default")
@linear("x")
def tile(x: Tensor, dims: Sequence[NaturalDim]) -> Tensor:
    """One Tile, with the counts aligned at the last axis."""
    counts = [*[1] * (x.ndim - len(dims)), *dims]
    return op.Tile(with_rank(x, len(counts)), tensor(counts, np.int64))


@rule("aten::repeat.default")
def repeat(x: AnyTensor, repeats: Sequence[NaturalDim]) -> AnyTensor:
    """One Tile."""
    tiled: AnyTensor = tile(x, repeats)
    return tiled


@rule("aten::pixel_shuffle.default")
@linear("x")
def pixel_shuffle(x: Annotated[Tensor, min_rank(3)], upscale_factor: Positive) -> Tensor:
    """Channels into blocks of pixels, by DepthToSpace or else by one Transpose."""
    if x.ndim == 4 and has_kernel(x):
        with suppress(Refusal):  # Opset 10 has only the other order.
            return op.DepthToSpace(x, blocksize=upscale_factor, mode="CRD")
    (*lead, channels, height, width), factor = x.shape, upscale_factor
    check(channels % factor**2 == 0, "the channels must make whole blocks of pixels")
    blocks = x.reshape(volume([*lead, channels // factor**2]), factor, factor, height, width).permute(
        0, 3, 1, 4, 2
    )
    return blocks.reshape(*lead, channels // factor**2, height * factor, width * factor)


@rule("aten::pixel_unshuffle.default")
@linear("x")
def pixel_unshuffle(x: Annotated[Tensor, min_rank(3)], downscale_factor: Positive) -> Tensor:
    """Blocks of pixels into channels, by one Transpose."""
    (*lead, channels, height, width), factor = x.shape, downscale_factor
    check((height % factor == 0) & (width % factor == 0), "the image must be made of whole blocks")
    blocks = x.reshape(volume([*lead, channels]), height // factor, factor, width // factor, factor)
    return blocks.permute(0, 2, 4, 1, 3).reshape(
        *lead, channels * factor**2, height // factor, width // factor
    )


def _rolled(x: Tensor, shift: Dim, axis: int) -> Tensor:
    size = x.shape[x.axis(axis)]
    cut = -shift % maximum(size, 1)
    if surely(cut == 0):
        return x
    return cat([x.narrow(axis, cut, size - cut), x.narrow(axis, 0, cut)], axis).reshape(*x.shape)


def _roll_by_half(x: AnyTensor, dims: Sequence[int] | None, direction: int) -> AnyTensor:
    axes = range(x.ndim) if dims is None else [x.axis(dim) for dim in dims]
    return roll(x, [x.shape[axis] // 2 * direction for axis in axes], axes) if axes else x
