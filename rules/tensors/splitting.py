"""Cutting a tensor into pieces.

A trace fixes how many there are, in `_outputs`. At a size that gives another number the model fails when it
runs, as the traced module does.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Annotated, TypeAlias

import numpy as np

from graphfix.language import (
    Dim,
    Refusal,
    Tensor,
    check,
    integers,
    maximum,
    minimum,
    op,
    rule,
    surely,
    tensor,
)

from ..common.constraints import NaturalDim, Positive, rank
from ..elementwise.complex import AnyTensor
from .indexing import select, slice_

Pieces: TypeAlias = list[AnyTensor] | tuple[AnyTensor, ...] | Tensor
"""One output that is a list or a sequence, or an output for each piece."""

_MAX_PIECES = 10_000


@rule(
    "aten::split_with_sizes.default",
    "aten::split_with_sizes_copy.default",
    "aten::unsafe_split_with_sizes.default",
    "aten::split.default",
)
def split_with_sizes(
    x: AnyTensor, split_sizes: Sequence[Dim], dim: int = 0, *, _outputs: int | None = None
) -> Pieces:
    """A Slice for each size."""
    bounds: list[Dim] = [0, *accumulate(split_sizes)]
    for size in split_sizes:
        check(size >= 0, "no piece may have a negative size")
    _check_length(x, dim, bounds[-1], bounds[-1])
    return _as_outputs(_between(x, bounds, dim), _outputs)


@rule("aten::split.sizes")
def split_by_list(
    x: AnyTensor, split_size: Sequence[Dim], dim: int = 0, *, _outputs: int | None = None
) -> Pieces:
    """A Slice for each size."""
    return split_with_sizes(x, split_size, dim, _outputs=_outputs)


@rule("aten::split.Tensor", "aten::split_copy.Tensor", "aten::unsafe_split.Tensor")
def split(x: AnyTensor, split_size: NaturalDim, dim: int = 0, *, _outputs: int | None = None) -> Pieces:
    """Slices of one size, of which the last may be shorter."""
    if _outputs is None and isinstance(x, Tensor) and isinstance(x.shape[x.axis(dim)] + split_size, Tensor):
        check(x.shape[x.axis(dim)] > 0, "an axis that is cut into any number of pieces must not be empty")
        return op.SplitToSequence(x, tensor(split_size, np.int64), axis=dim)
    return _as_outputs(_evenly(x, split_size, dim, _outputs), _outputs)


@rule("aten::chunk.default", "aten::unsafe_chunk.default")
def chunk(x: AnyTensor, chunks: Positive, dim: int = 0, *, _outputs: int | None = None) -> Pieces:
    """Slices of the least size that gives at most this many."""
    length = x.shape[x.axis(dim)]
    if surely(length == 0):
        return _as_outputs([x for _ in _up_to(chunks)], _outputs)
    return split(x, (length + chunks - 1) // chunks, dim, _outputs=_outputs)


@rule("prim::ConstantChunk")
def constant_chunk(x: AnyTensor, *, chunks: Positive, dim: int) -> Pieces:
    """`chunk`, with an output for each piece."""
    return chunk(x, chunks, dim, _outputs=chunks)


@rule("aten::unbind.int", "aten::unbind_copy.int")
def unbind(x: AnyTensor, dim: int = 0, *, _outputs: int | None = None) -> Pieces:
    """A Gather for each position, or a sequence if only the run tells how many there are."""
    if _outputs is None and isinstance(x, Tensor) and isinstance(x.shape[x.axis(dim)], Tensor):
        return op.SplitToSequence(x, axis=dim, keepdims=0)
    count = int(x.shape[x.axis(dim)]) if _outputs is None else _outputs
    _check_length(x, dim, count, count)
    pieces = [select(x, dim, position) for position in _up_to(count)]
    return _as_outputs(pieces, _outputs)


@rule("aten::tensor_split.sections", "aten::tensor_split.indices")
def tensor_split(
    x: AnyTensor,
    sections: Positive | None = None,
    indices: Sequence[Dim] = (),
    dim: int = 0,
    *,
    _outputs: int | None = None,
) -> Pieces:
    """A number of Slices that differ in length by at most 1, or Slices between the given positions."""
    length = x.shape[x.axis(dim)]
    if sections is None:
        return _as_outputs(_between(x, [0, *indices, length], dim), _outputs)
    bounds = [length // sections * i + minimum(length % sections, i) for i in _up_to(sections + 1)]
    return _as_outputs(_between(x, bounds, dim), _outputs)


@rule("aten::tensor_split.tensor_indices_or_sections")
def tensor_split_by_tensor(
    x: AnyTensor,
    tensor_indices_or_sections: Annotated[Tensor, rank(0, 1)],
    dim: int = 0,
    *,
    _outputs: int | None = None,
) -> Pieces:
    """`tensor_split` at a vector of positions, or into a number of pieces."""
    if (given := tensor_indices_or_sections).ndim:
        count = int(given.shape[0]) if _outputs is None else _outputs - 1
        check(given.shape[0] == count, "the number of pieces must be the traced one")
        return tensor_split(x, None, [given[index] for index in _up_to(count)], dim, _outputs=_outputs)
    check(given > 0, "`tensor_indices_or_sections` must be at least 1")
    sections = int(given) if _outputs is None else _outputs
    check(given == sections, "the number of pieces must be the traced one")
    return tensor_split(x, sections, (), dim, _outputs=_outputs)


@rule("aten::vsplit.array", "aten::vsplit.int")
def vsplit(
    x: AnyTensor,
    sections: Positive | None = None,
    indices: Sequence[Dim] = (),
    *,
    _outputs: int | None = None,
) -> Pieces:
    """`tensor_split` of the first axis."""
    return _equally(x, sections, indices, 0, _outputs)


@rule("aten::hsplit.array", "aten::hsplit.int")
def hsplit(
    x: AnyTensor,
    sections: Positive | None = None,
    indices: Sequence[Dim] = (),
    *,
    _outputs: int | None = None,
) -> Pieces:
    """`tensor_split` of the second axis, or of the only one."""
    return _equally(x, sections, indices, int(x.ndim > 1), _outputs)


@rule("aten::dsplit.array", "aten::dsplit.int")
def dsplit(
    x: AnyTensor,
    sections: Positive | None = None,
    indices: Sequence[Dim] = (),
    *,
    _outputs: int | None = None,
) -> Pieces:
    """`tensor_split` of the third axis."""
    return _equally(x, sections, indices, 2, _outputs)


@rule("Split")
def standard_split(x: AnyTensor, split: Sequence[Dim] = (), *, axis: int = 0, num_outputs: int = 0) -> Pieces:
    """Of a complex value, with run-time sizes, or into parts of which the last is shorter."""
    if split:
        return split_with_sizes(x, split, axis, _outputs=len(split))
    if num_outputs < 1:
        raise Refusal("it has neither sizes nor `num_outputs`")
    size = (x.shape[x.axis(axis)] + num_outputs - 1) // num_outputs
    return tuple(_between(x, [size * index for index in _up_to(num_outputs + 1)], axis))


@rule("SplitToSequence")
def split_to_sequence(
    x: AnyTensor, size: Annotated[Tensor, rank(0, 1)] | None = None, *, axis: int = 0, keepdims: bool = True
) -> Pieces:
    """A list of Slices. The exporter writes `unbind` as pieces of 1 without `keepdims`."""
    size = tensor(1) if size is None else size
    if size.ndim:
        return split_with_sizes(x, list(size), axis)
    (known,) = integers(size.to(np.int64))
    step = known if isinstance(known, int) else size
    return unbind(x, axis) if not keepdims and int(size) == 1 else split(x, step, axis)


def _as_outputs(pieces: list[AnyTensor], count: int | None) -> Pieces:
    return pieces if count is None else tuple(pieces)


def _up_to(count: int) -> range:
    if count > _MAX_PIECES + 1:  # They have one more bound than that.
        raise Refusal(f"it gives more than {_MAX_PIECES:,} pieces, and each needs nodes of its own")
    return range(count)


def _between(x: AnyTensor, bounds: Sequence[Dim], axis: int) -> list[AnyTensor]:
    return [slice_(x, axis, start, end, 1) for start, end in pairwise(bounds)]


def _evenly(x: AnyTensor, size: Dim, axis: int, count: int | None) -> list[AnyTensor]:
    if count is None:
        count = max(int((x.shape[x.axis(axis)] + size - 1) // maximum(size, 1)), 1)
    _check_length(x, axis, (count - 1) * size + 1 if count > 1 else 0, count * size)
    return _between(x, [size * index for index in _up_to(count + 1)], axis)


def _equally(
    x: AnyTensor, sections: int | None, indices: Sequence[Dim], axis: int, count: int | None
) -> Pieces:
    if sections is not None:
        check(x.shape[x.axis(axis)] % sections == 0, "the number of pieces must divide the length")
    return tensor_split(x, sections, indices, axis, _outputs=count)


def _check_length(x: AnyTensor, axis: int, least: Dim, most: Dim) -> None:
    length = x.shape[x.axis(axis)]
    check(
        (length >= least) & (length <= most),
        f"the length must give the traced pieces, or they do not make up axis {axis}",
    )
