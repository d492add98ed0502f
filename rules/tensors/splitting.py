"""Cutting a tensor into pieces.

A trace fixes how many there are, in `_outputs`. At a size that gives another number the model fails when it
runs, as the traced module does.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import TypeAlias

from graphfix.language import Dim, Refusal, Tensor, check, maximum, minimum, op, rule, surely

from ..elementwise.complex import AnyTensor
from .indexing import select, slice_

Pieces: TypeAlias = list[AnyTensor] | tuple[AnyTensor, ...]
"""One output that is a list, or an output for each piece."""

_MAX_PIECES = 10_000


@rule("aten::split_with_sizes", "aten::split_with_sizes_copy", "aten::unsafe_split_with_sizes")
def split_with_sizes(
    x: AnyTensor, sizes: Sequence[Dim], dim: int = 0, *, _outputs: int | None = None
) -> Pieces:
    """A Slice for each size."""
    bounds: list[Dim] = [0, *accumulate(sizes)]
    for size in sizes:
        check(size >= 0, "no piece may have a negative size")
    _check_length(x, dim, bounds[-1], bounds[-1])
    pieces = _between(x, bounds, dim)
    return pieces if _outputs is None else tuple(pieces)


@rule("aten::split", "aten::split_copy", "aten::unsafe_split")
def split(x: AnyTensor, size: Tensor, dim: int = 0, *, _outputs: int | None = None) -> Pieces:
    """Slices of one size, of which the last may be shorter, or of a list of sizes."""
    if size.ndim:
        return split_with_sizes(x, list(size), dim, _outputs=_outputs)
    pieces = _evenly(x, size, dim, _outputs)
    return pieces if _outputs is None else tuple(pieces)


@rule("aten::chunk", "aten::unsafe_chunk")
def chunk(x: AnyTensor, chunks: int, dim: int = 0, *, _outputs: int | None = None) -> Pieces:
    """Slices of the least size that gives at most this many."""
    length = x.shape[x.axis(dim)]
    pieces = (
        [x for _ in _up_to(chunks)]
        if surely(length == 0)
        else _evenly(x, (length + chunks - 1) // chunks, dim, _outputs)
    )
    return pieces if _outputs is None else tuple(pieces)


@rule("prim::ConstantChunk")
def constant_chunk(x: AnyTensor, *, chunks: int, dim: int) -> Pieces:
    """`chunk`, with an output for each piece."""
    return chunk(x, chunks, dim, _outputs=chunks)


@rule("aten::unbind", "aten::unbind_copy")
def unbind(x: AnyTensor, dim: int = 0, *, _outputs: int | None = None) -> Pieces | Tensor:
    """A Gather for each position, or a sequence if only the run tells how many there are."""
    if _outputs is None and isinstance(x, Tensor) and isinstance(x.shape[x.axis(dim)], Tensor):
        return op.SplitToSequence(x, axis=dim, keepdims=0)
    count = int(x.shape[x.axis(dim)]) if _outputs is None else _outputs
    _check_length(x, dim, count, count)
    pieces = [select(x, dim, position) for position in _up_to(count)]
    return pieces if _outputs is None else tuple(pieces)


@rule("aten::tensor_split")
def tensor_split(x: AnyTensor, sections: Tensor, dim: int = 0, *, _outputs: int | None = None) -> Pieces:
    """Slices at the given positions, or a number of them that differ in length by at most 1."""
    length = x.shape[x.axis(dim)]
    if sections.ndim:
        pieces = _between(x, [0, *sections, length], dim)
    else:
        count = int(sections)
        pieces = _between(
            x, [length // count * i + minimum(length % count, i) for i in _up_to(count + 1)], dim
        )
    return pieces if _outputs is None else tuple(pieces)


@rule("aten::vsplit")
def vsplit(x: AnyTensor, sections: Tensor) -> Pieces:
    """`tensor_split` of the first axis."""
    return _equally(x, sections, 0)


@rule("aten::hsplit")
def hsplit(x: AnyTensor, sections: Tensor) -> Pieces:
    """`tensor_split` of the second axis, or of the only one."""
    return _equally(x, sections, int(x.ndim > 1))


@rule("aten::dsplit")
def dsplit(x: AnyTensor, sections: Tensor) -> Pieces:
    """`tensor_split` of the third axis."""
    return _equally(x, sections, 2)


@rule("Split")
def standard_split(x: AnyTensor, split: Sequence[Dim] = (), *, axis: int = 0, num_outputs: int = 0) -> Pieces:
    """Of a complex value, with run-time sizes, or into parts of which the last is shorter."""
    if split:
        return split_with_sizes(x, split, axis, _outputs=len(split))
    if num_outputs < 1:
        raise Refusal("it has neither sizes nor `num_outputs`")
    size = (x.shape[axis] + num_outputs - 1) // num_outputs
    return tuple(_between(x, [size * index for index in _up_to(num_outputs + 1)], axis))


@rule("SplitToSequence")
def split_to_sequence(x: AnyTensor, size: Tensor, *, axis: int = 0, keepdims: bool = True) -> Pieces | Tensor:
    """Of a complex value. The exporter writes `unbind` as pieces of 1 without `keepdims`."""
    return unbind(x, axis) if not keepdims and not size.ndim and int(size) == 1 else split(x, size, axis)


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


def _equally(x: AnyTensor, sections: Tensor, axis: int) -> Pieces:
    if not sections.ndim:
        check(x.shape[x.axis(axis)] % int(sections) == 0, "the number of pieces must divide the length")
    return tensor_split(x, sections, axis)


def _check_length(x: AnyTensor, axis: int, least: Dim, most: Dim) -> None:
    length = x.shape[x.axis(axis)]
    check(
        (length >= least) & (length <= most),
        f"the length must give the traced pieces, or they do not make up axis {axis}",
    )
