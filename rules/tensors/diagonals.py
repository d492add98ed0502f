"""Matrices from their diagonals."""

from graphfix.language import Tensor, arange, linear, rule, where

from ..common.floats import widened
from ..elementwise.complex import AnyTensor
from .indexing import diagonal
from .layout import movedim
from .shapes import flatten


@rule("aten::diag_embed")
@linear("x")
def diag_embed(x: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """The vector repeated as rows, and a Where that keeps one diagonal."""
    positions = arange(x.shape[-1] + abs(offset))
    rows = widened(x).pad(-1, max(offset, 0), max(-offset, 0))[..., None, :]
    square = where(positions - positions[:, None] == offset, rows, 0).to(x.dtype)
    moved: Tensor = movedim(square, [-2, -1], [dim1, dim2])
    return moved


@rule("aten::diag")
def diag(x: AnyTensor, offset: int = 0) -> AnyTensor:
    """`diag_embed` of a vector, `diagonal` of a matrix."""
    result: AnyTensor = (diag_embed if x.ndim == 1 else diagonal)(x, offset)
    return result


@rule("aten::diagflat")
def diagflat(x: AnyTensor, offset: int = 0) -> AnyTensor:
    """`diag_embed` of all elements in a row."""
    return diag(flatten(x), offset)
