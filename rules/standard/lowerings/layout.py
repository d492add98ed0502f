"""The operators that reshape, cut, join, repeat and count."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import Annotated, Literal

import numpy as np

from graphfix.language import (
    Dim,
    Tensor,
    arange,
    cat,
    check,
    full,
    greatest,
    lowering,
    op,
    sizes,
    surely,
    tensor,
    where,
)

from ...common.constraints import Matrix, Positive, min_rank, rank
from ...common.dtypes import onnx_type
from ...common.floats import widened
from ...common.positions import along, coordinate
from ...tensors.shapes import volume
from ..early import expand, slice_
from ..general import range_length

_MAX_COPIES = 32
_DIGIT = 2048
"""The length of the table from which a Range of up to its square is made."""


@lowering("Squeeze")
def squeeze(x: Tensor, axes: Sequence[int] = ()) -> Tensor:
    """A Reshape."""
    dropped = [*map(x.axis, axes)] or [axis for axis, size in enumerate(x.shape) if int(size) == 1]
    return x.reshape(*(x.shape[axis] for axis in range(x.ndim) if axis not in dropped))


@lowering("Unsqueeze")
def unsqueeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    """A Reshape."""
    rank, rest = x.ndim + len(axes), iter(x.shape)
    added = {axis % rank for axis in axes}
    check(len(added) == len(axes), "`axes` must not name an axis twice")
    return x.reshape(*(1 if axis in added else next(rest) for axis in range(rank)))


@lowering("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    """A Reshape."""
    return x.reshape(volume(x.shape[:axis]), volume(x.shape[axis:]))


@lowering("Transpose")
def transpose_of_ones(x: Tensor, *, perm: Sequence[int] = ()) -> Tensor | None:
    """If only axes of 1 move, a Reshape."""
    order = perm or range(x.ndim)[::-1]
    moved = [axis for axis in order if sizes(x)[axis] != 1]
    return x.reshape(*(x.shape[axis] for axis in order)) if moved == sorted(moved) else None


@lowering("Transpose", cost=3)
def transpose_by_einsum(x: Tensor, *, perm: Sequence[int] = ()) -> Tensor | None:
    """Of floats, an Einsum."""
    letters = "abcdefghijklmnopqrstuvwxyz"[: x.ndim]
    if not x.is_floating or len(letters) < x.ndim:
        return None
    return op.Einsum(x, equation=f"{letters}->{''.join(letters[i] for i in perm or range(x.ndim)[::-1])}")


@lowering("Transpose", cost=6)
def transpose_by_gather(x: Tensor, *, perm: Sequence[int] = ()) -> Tensor:
    """A Gather from all elements in a row."""
    order = perm or range(x.ndim)[::-1]
    steps = (
        (arange(x.shape[axis]) * volume(x.shape[axis + 1 :])).unsqueeze(*range(1, x.ndim - place))
        for place, axis in enumerate(order)
    )
    return x.reshape(-1).take(reduce(Tensor.__add__, steps), 0) if x.ndim else x


@lowering("Slice")
def slice_by_split(
    x: Tensor, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] = (), steps: Sequence[int] = ()
) -> Tensor | None:
    """With constant bounds and no steps, the middle piece of a Split."""
    if set(steps) - {1}:
        return None
    for axis, start, end in zip(axes or range(len(starts)), starts, ends, strict=True):
        if not isinstance(length := x.shape[x.axis(axis)], int) or not (taken := range(length)[start:end]):
            return None
        pieces = [n for n in (taken.start, len(taken), length - taken.stop) if n]
        x = op.Split(x, pieces, axis=x.axis(axis), outputs=len(pieces))[taken.start > 0]
    return x


@lowering("Slice", cost=3)
def slice_by_gather(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    """A Gather along each axis."""
    return slice_(x, starts, ends, axes, steps)


@lowering("Split")
def split_by_slices(
    x: Tensor, split: Sequence[Dim] = (), *, axis: int = 0, num_outputs: int = 0
) -> tuple[Tensor, ...] | None:
    """A Slice for each piece."""
    if not split:
        return None
    starts: list[Dim] = [0, *accumulate(split)]
    check(starts[-1] == x.shape[x.axis(axis)], "the pieces must add up to the axis")
    return tuple(x.narrow(axis, start, size) for start, size in zip(starts, split, strict=False))


@lowering("Concat", cost=5)
def concat_by_pads(*parts: Tensor, axis: int) -> Tensor | None:
    """The sum of the parts, each padded to the whole length. Adding -0 changes no float."""
    if parts[0].dtype == object:
        return None
    axis = parts[0].axis(axis)
    ends: list[Dim] = [0, *accumulate(part.shape[axis] for part in parts)]
    spread = (
        widened(part).pad(axis, start, ends[-1] - end, -0.0)
        for part, start, end in zip(parts, ends, ends[1:], strict=False)
    )
    return reduce(Tensor.__add__, spread).to(parts[0].dtype)


@lowering("Expand")
def expand_by_tile(x: Tensor, shape: Tensor) -> Tensor:
    """A Tile along the axes of length 1."""
    return expand(x, shape)


@lowering("Expand", cost=3)
def expand_by_mul(x: Tensor, shape: Sequence[Dim]) -> Tensor | None:
    """Along each axis that may grow, a product with ones."""
    if x.dtype == object:
        return None
    y = widened(x).unsqueeze(*range(len(shape) - x.ndim))
    for axis, size in enumerate(shape, y.ndim - len(shape)):
        if not surely(size == 1) and not surely(size == y.shape[axis]):
            y = y * along((arange(size) > -1).to(y.dtype), y, axis)
    return y.to(x.dtype)


@lowering("ConstantOfShape")
def constant_by_expand(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    """An Expand."""
    return op.Expand(tensor(0.0) if value is None else value.reshape(), shape)


@lowering("Expand", cost=3)
def expand_by_constant(x: Tensor, shape: Tensor) -> Tensor | None:
    """Of a constant number, a ConstantOfShape."""
    return None if x.ndim or x.dtype == object else op.ConstantOfShape(shape, value=x.numpy().reshape(1))


@lowering("Tile")
def tile_by_concat(x: Tensor, repeats: Sequence[int]) -> Tensor | None:
    """For few repeats, a Concat along each axis."""
    if not all(0 < count <= _MAX_COPIES for count in repeats):
        return None
    return reduce(lambda y, axis: cat([y] * repeats[axis], axis), range(len(repeats)), x)


@lowering("Tile")
def tile_by_expand(x: Tensor, repeats: Sequence[Dim]) -> Tensor:
    """An Expand along a new axis before each one."""
    for axis, count in enumerate(repeats):
        if not surely(count == 1):
            x = x.unsqueeze(axis).expand(count, *[1] * (x.ndim - axis)).flatten(axis, axis + 1)
    return x


@lowering("Range")
def range_by_cumsum(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    """The CumSum of ones."""
    return _stepped(op.CumSum(full([range_length(start, limit, delta)], 1), 0) - 1, start, delta)


@lowering("Range", cost=4)
def range_by_table(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    """A Slice of a constant table, or of the sums of two. It has at most 2**22 elements."""
    count, digits = range_length(start, limit, delta).reshape(), tensor(np.arange(_DIGIT))
    if (most := greatest(count)) is not None and most <= 4 * _DIGIT:
        return _stepped(tensor(np.arange(most))[:count], start, delta)
    check(count <= _DIGIT**2, "a Range must have at most 2**22 elements")
    rows = (digits * _DIGIT)[: (count.to(np.float32) * (1 / _DIGIT)).to(np.int64) + 1]
    return _stepped((rows[:, None] + digits).reshape(-1)[:count], start, delta)


@lowering("DepthToSpace")
def depth_to_space(
    x: Annotated[Tensor, rank(4)], *, blocksize: Positive, mode: Literal["DCR", "CRD"] = "DCR"
) -> Tensor:
    """A Transpose between Reshapes."""
    (batch, channels, height, width), n = x.shape, blocksize
    if mode == "DCR":
        y = x.reshape(batch, n, n, channels // n**2, height, width).permute(0, 3, 4, 1, 5, 2)
    else:
        y = x.reshape(batch, channels // n**2, n, n, height, width).permute(0, 1, 4, 2, 5, 3)
    return y.reshape(batch, channels // n**2, height * n, width * n)


@lowering("SpaceToDepth")
def space_to_depth(
    x: Annotated[Tensor, rank(4)], *, blocksize: Positive, mode: Literal["DCR", "CRD"] = "DCR"
) -> Tensor:
    """A Transpose between Reshapes."""
    (batch, channels, height, width), n = x.shape, blocksize
    blocks = x.reshape(batch, channels, height // n, n, width // n, n)
    y = blocks.permute(0, 3, 5, 1, 2, 4) if mode == "DCR" else blocks.permute(0, 1, 3, 5, 2, 4)
    return y.reshape(batch, channels * n**2, height // n, width // n)


@lowering("ReverseSequence")
def reverse_sequence(
    x: Annotated[Tensor, min_rank(2)], lengths: Tensor, *, batch_axis: int = 1, time_axis: Literal[0, 1] = 0
) -> Tensor:
    """A Gather from the first two axes, merged."""
    pairs = full(x.shape[:2], 0)
    times, rows = coordinate(pairs, time_axis), coordinate(pairs, 1 - time_axis)
    ends = along(lengths, pairs, 1 - time_axis)
    check((lengths > -1) & (lengths <= x.shape[time_axis]), "each length must fit the axis")
    times = where(times < ends, ends - 1 - times, times)
    return x.flatten(0, 1).take(rows * x.shape[1] + times if time_axis else times * x.shape[1] + rows, 0)


@lowering("EyeLike")
def eye_like(x: Matrix, *, k: int = 0, dtype: int | None = None) -> Tensor:
    """Whether each column less its row is `k`."""
    return (arange(x.shape[1]) - arange(x.shape[0])[:, None] == k).to(onnx_type(dtype) if dtype else x.dtype)


def _stepped(positions: Tensor, start: Tensor, delta: Tensor) -> Tensor:
    steps = positions.to(widened(start).dtype)
    steps = steps if surely(delta == 1) else steps * delta.reshape()
    return (steps if surely(start == 0) else steps + start.reshape()).to(start.dtype)
