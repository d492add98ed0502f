"""Matrices from their diagonals."""

from typing import Annotated

from graphfix.language import Tensor, arange, linear, rule, where

from ..common.constraints import min_rank, rank
from ..common.floats import widened
from ..elementwise.complex import AnyTensor
from . import indexing
from .layout import movedim
from .shapes import flatten


@rule("aten::diag_embed.default")
@linear("x")
def diag_embed(x: Annotated[Tensor, min_rank(1)], offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """The vector repeated as rows, and a Where that keeps one diagonal."""
    positions = arange(x.shape[-1] + abs(offset))
    rows = widened(x).pad(-1, max(offset, 0), max(-offset, 0))[..., None, :]
    square = where(positions - positions[:, None] == offset, rows, 0).to(x.dtype)
    moved: Tensor = movedim(square, [-2, -1], [dim1, dim2])
    return moved


@rule("aten::diag.default")
def diag(x: Annotated[AnyTensor, rank(1, 2)], diagonal: int = 0) -> AnyTensor:
    """`diag_embed` of a vector, `diagonal` of a matrix."""
    result: AnyTensor = (diag_embed if x.ndim == 1 else indexing.diagonal)(x, diagonal)
    return result


@rule("aten::diagflat.default")
def diagflat(x: AnyTensor, offset: int = 0) -> AnyTensor:
    """`diag_embed` of all elements in a row."""
    return diag(flatten(x), offset)
