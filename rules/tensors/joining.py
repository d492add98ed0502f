"""Joining tensors."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Annotated, TypeAlias

from graphfix.language import Tensor, cat, check, linear, promote, rule, stack, surely

from ..common.constraints import Positive, not_empty, rank
from ..common.floats import widened
from ..elementwise.complex import AnyTensor
from .shapes import atleast_3d, with_rank

_Tensors: TypeAlias = Annotated[Sequence[Tensor], not_empty]


@rule("aten::cat.default", "aten::concat.default", "aten::concatenate.default")
@linear("tensors")
def cat_(tensors: _Tensors, dim: int = 0) -> Tensor:
    """One Concat. PyTorch lets an empty vector stand among tensors of any rank."""
    tensors = promote(*tensors)
    return cat([x for x in tensors if x.ndim != 1 or not surely(x.shape[0] == 0)] or tensors[:1], dim)


@rule("aten::stack.default")
@linear("tensors")
def stack_(tensors: _Tensors, dim: int = 0) -> Tensor:
    """A Concat on a new axis."""
    return stack(tensors, dim)


@rule("aten::hstack.default")
@linear("tensors")
def hstack(tensors: _Tensors) -> Tensor:
    """A Concat on the second axis, or on the only one."""
    return cat([with_rank(x, 1) for x in tensors], int(tensors[0].ndim > 1))


@rule("aten::vstack.default", "aten::row_stack.default")
@linear("tensors")
def vstack(tensors: _Tensors) -> Tensor:
    """A Concat on the first axis, with vectors as rows."""
    return cat([with_rank(x, 2) for x in tensors], 0)


@rule("aten::dstack.default")
@linear("tensors")
def dstack(tensors: _Tensors) -> Tensor:
    """A Concat on the third axis, with vectors as rows."""
    return cat(list(map(atleast_3d, tensors)), 2)


@rule("aten::column_stack.default")
@linear("tensors")
def column_stack(tensors: _Tensors) -> Tensor:
    """A Concat on the second axis, with vectors as columns."""
    return cat([x if x.ndim > 1 else with_rank(x, 1)[:, None] for x in tensors], 1)


@rule("aten::block_diag.default")
@linear("tensors")
def block_diag(tensors: Annotated[Sequence[Annotated[Tensor, rank(0, 1, 2)]], not_empty]) -> Tensor:
    """Each block padded to the full width, and a Concat."""
    blocks = [with_rank(x, 2) for x in tensors]
    edges = [0, *accumulate(block.shape[1] for block in blocks)]
    return cat([x.pad(1, edges[i], edges[-1] - edges[i + 1]) for i, x in enumerate(blocks)], 0)


@rule("aten::_chunk_cat.default")
def chunk_cat(tensors: _Tensors, dim: int, num_chunks: Positive) -> Tensor:
    """Each tensor padded to whole chunks, with a row for each chunk, and a Concat."""

    def chunked(x: Tensor) -> Tensor:
        axis = x.axis(dim)
        size = (x.shape[axis] + num_chunks - 1) // num_chunks
        padded = widened(x).pad(axis, 0, size * num_chunks - x.shape[axis]).to(x.dtype)
        return padded.unflatten(axis, num_chunks, size).flatten(axis + 1)

    return cat(list(map(chunked, tensors)), -1)


@rule("Concat")
@linear("tensors")
def concat(*tensors: Tensor, axis: int) -> Tensor:
    """With complex or mismatched operands."""
    check(bool(tensors), "it must have an input")
    return cat(tensors, axis)


@rule("ConcatFromSequence")
def concat_from_sequence(
    tensors: Annotated[Sequence[AnyTensor], not_empty], *, axis: int, new_axis: bool = False
) -> AnyTensor:
    """Of a list whose length is known."""
    joined: AnyTensor = (stack_ if new_axis else cat_)(tensors, axis)
    return joined
