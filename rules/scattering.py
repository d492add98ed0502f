"""Writing elements into a copy of a tensor."""

from graphfix.language import (
    Tensor,
    arange,
    cat,
    full,
    linear,
    op,
    rule,
    tensor,
    where,
)

from .complex import Value
from .indexing import along, diagonal
from .layout import movedim


@rule("aten::scatter")
@linear("x", "source")
def scatter(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """One ScatterElements."""
    return _scatter(x, dim, index, source, "none")


@rule("aten::scatter_add")
@linear("x", "source")
def scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """One ScatterElements that adds, from opset 16."""
    return _scatter(x, dim, index, source, "add")


@rule("aten::index_copy")
@linear("x", "source")
def index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """A Gather from both tensors, joined along the axis."""
    axis, index = x.axis(dim), index.reshape(-1)
    length = x.shape[axis]
    places = op.ScatterElements(arange(length), index, arange(index.shape[0]) + length)
    return cat([x, source.to(x.dtype)], axis).take(places, axis)


@rule("aten::index_add")
@linear("x", "source")
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float = 1) -> Tensor:
    """`scatter_add` of whole slices."""
    source = source if alpha == 1 else source * alpha
    return _scatter(x, dim, along(index.reshape(-1), x, dim).expand(*source.shape), source, "add")


@rule("aten::index_fill")
@linear("x", "value")
def index_fill(x: Tensor, dim: int, index: Tensor, value: Tensor) -> Tensor:
    """A Where, by a mask along the axis."""
    index = index.reshape(-1)
    hits = op.ScatterElements(full([x.shape[dim]], 0), index, full(index.shape, 1))
    return where(along(hits, x, dim) > 0, value.to(x.dtype), x)


@rule("aten::masked_scatter")
@linear("x", "source")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Each true element takes the next element of `source`, by a running count."""
    mask = mask.to(bool).expand(*x.shape)
    ranks = op.CumSum(mask.reshape(-1).to("int64"), 0).reshape(*mask.shape)
    return where(mask, source.reshape(-1).pad(0, 1, 0).take(ranks, 0), x)


@rule("aten::diag_embed")
@linear("x")
def diag_embed(x: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """The vector repeated as rows, and a Where that keeps one diagonal."""
    positions = arange(x.shape[-1] + abs(offset))
    rows = x.pad(-1, max(offset, 0), max(-offset, 0))[..., None, :]
    square = where(positions - positions[:, None] == offset, rows, tensor(0, x.dtype))
    moved: Tensor = movedim(square, [-2, -1], [dim1, dim2])
    return moved


@rule("aten::diag")
def diag(x: Value, offset: int = 0) -> Value:
    """`diag_embed` of a vector, `diagonal` of a matrix."""
    result: Value = (diag_embed if x.ndim == 1 else diagonal)(x, offset)
    return result


def _scatter(x: Tensor, dim: int, index: Tensor, source: Tensor, reduction: str) -> Tensor:
    """`source` is a number, or at least as large as `index`."""
    updates = source[tuple(map(slice, index.shape))] if source.ndim else source.expand(*index.shape)
    return op.ScatterElements(x, index, updates.to(x.dtype), axis=x.axis(dim), reduction=reduction)
