"""Writing or combining elements into a copy of a tensor, by index."""

from collections.abc import Callable
from typing import Annotated, Literal, TypeAlias

import numpy as np

from graphfix.language import (
    Complex,
    Dim,
    Refusal,
    Tensor,
    arange,
    cat,
    check,
    full,
    linear,
    maximum,
    op,
    rule,
    tensor,
    where,
)

from ..common.checks import check_indices, check_shape
from ..common.constraints import min_rank
from ..common.floats import widened
from ..common.positions import along, from_front, unraveled
from ..elementwise.complex import AnyTensor
from ..order.searching import searchsorted
from ..order.segments import Reduction, combine_elements, combine_slices, unit
from .assignment import replace_slices
from .shapes import volume, with_rank

_Reduce: TypeAlias = Literal["sum", "mean", "prod", "amax", "amin", "max", "min", "add", "multiply"]
_Combine: TypeAlias = Literal["add", "multiply"] | None
_REDUCTIONS: dict[str, Reduction] = {
    "sum": "add",
    "add": "add",
    "mean": "add",
    "prod": "mul",
    "multiply": "mul",
}
_REDUCTIONS |= {"amax": "max", "max": "max", "amin": "min", "min": "min"}


@rule("aten::scatter.src", "aten::scatter.reduce")
def scatter(x: AnyTensor, dim: int, index: Tensor, src: AnyTensor, reduce: _Combine = None) -> AnyTensor:
    """One ScatterElements.

    Limits: complex values can be written and added, but not multiplied.
    """
    if reduce == "multiply" and any(isinstance(y, Complex) for y in (x, src)):
        raise Refusal("it multiplies complex values")
    _check_elements(x, dim, index)
    result: AnyTensor = _scatter(x, dim, index, src, reduce and _REDUCTIONS[reduce])
    return result


@rule("aten::scatter.value", "aten::scatter.value_reduce")
def scatter_value(
    x: AnyTensor, dim: int, index: Tensor, value: AnyTensor, reduce: _Combine = None
) -> AnyTensor:
    """`scatter` of one number."""
    return scatter(x, dim, index, value, reduce)


@rule("aten::scatter_add.default")
def scatter_add(x: AnyTensor, dim: int, index: Tensor, src: AnyTensor) -> AnyTensor:
    """One ScatterElements that adds, or below opset 16 a sort."""
    return scatter(x, dim, index, src, "add")


@rule("aten::scatter_reduce.two")
def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: _Reduce, include_self: bool = True
) -> Tensor:
    """One ScatterElements that reduces, or a sort where the opset has none. A second counts for the mean."""
    _check_elements(x, dim, index)
    wide, reduction = widened(x), _REDUCTIONS[reduce]
    start = wide if include_self else _scatter(wide, dim, index, unit(reduction, wide.dtype), None)
    result: Tensor = _scatter(start, dim, index, src, reduction)
    if reduce == "mean":
        result = _mean(result, x, _scatter(full(x.shape, int(include_self)), dim, index, tensor(1), "add"))
    return result.to(x.dtype)


@rule("aten::index_add.default")
def index_add(
    x: AnyTensor, dim: int, index: Tensor, source: AnyTensor, alpha: AnyTensor | bool | int | float = 1
) -> AnyTensor:
    """One ScatterElements that adds, or a sort of the index and a sum of each run of equal values.

    Limits: it sorts below opset 16, and for slices that may have 16 or more elements. Unless the source is
    known to have at most 65,536 elements, that takes a Loop.
    """
    if not (isinstance(alpha, int | float) and alpha == 1):
        source = (widened(source) if isinstance(source, Tensor) else source) * alpha
    result: AnyTensor = _on_slices(combine_slices, x, dim, index, source, "add")
    return result


@rule("aten::index_reduce.default")
def index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: _Reduce, include_self: bool = True
) -> Tensor:
    """`index_add` with another reduction."""
    wide, reduction = widened(with_rank(x, 1)), _REDUCTIONS[reduce]
    start = wide if include_self else index_fill(wide, dim, index, unit(reduction, wide.dtype))
    result: Tensor = _on_slices(combine_slices, start, dim, index, source, reduction)
    if reduce == "mean":
        counts = _scatter(full([_length(x, dim)], int(include_self)), 0, index, tensor(1), "add")
        result = _mean(result, x, along(counts, wide, dim))
    return result.to(x.dtype).reshape(*x.shape)


@rule("aten::segment_reduce.default")
def segment_reduce(
    x: Annotated[Tensor, min_rank(1)],
    reduce: _Reduce,
    lengths: Tensor | None = None,
    indices: None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Tensor:
    """`index_reduce` into each slice's segment, which a binary search finds."""
    given, axis = lengths if offsets is None else offsets, x.axis(axis)
    if given is None or given.ndim != axis + 1:
        raise Refusal("`axis` must be the last of `lengths` or `offsets`")
    edges = op.CumSum(given.to(np.int64).pad(axis, 1, 0), axis) if offsets is None else given.to(np.int64)
    if offsets is None and not unsafe:
        check(given >= 0, "no length of a segment may be negative")
        check(edges[..., -1] == x.shape[axis], "the lengths of the segments must add up to that of the axis")
    wide, reduction = widened(x), _REDUCTIONS[reduce]
    # One more segment at each end of a row takes the slices that belong to none.
    lead, width, inner = x.shape[:axis], edges.shape[axis] + 1, x.shape[axis + 1 :]
    segments = searchsorted(edges, arange(x.shape[axis]).expand(*x.shape[: axis + 1]), right=True)
    segments += arange(volume(lead)).reshape(*lead, 1) * width
    start = full(
        [volume(lead) * width, *inner],
        unit(reduction, wide.dtype) if initial is None else initial,
        wide.dtype,
    )
    rows = combine_slices(start, 0, segments.flatten(), wide.flatten(0, axis), reduction)
    result = rows.unflatten(0, *lead, width).narrow(axis, 1, width - 2)
    if reduce == "mean":
        counts = (edges[..., 1:] - edges[..., :-1]).unsqueeze(*range(axis + 1, x.ndim))
        result = result / (counts if initial is None else maximum(counts, 1))
    return result.to(x.dtype)


@rule("aten::index_copy.default")
def index_copy(x: AnyTensor, dim: int, index: Tensor, source: AnyTensor) -> AnyTensor:
    """A Gather from both tensors, joined along the axis."""
    result: AnyTensor = _on_slices(replace_slices, x, dim, index, source)
    return result


@rule("aten::index_fill.int_Scalar", "aten::index_fill.int_Tensor")
@linear("x", "value")
def index_fill(x: Tensor, dim: int, index: Tensor, value: Tensor) -> Tensor:
    """A Where, by a mask along the axis."""
    length = _length(x, dim)
    hits = _scatter(full([length], 0), 0, from_front(index, length), tensor(1), None)
    return where(along(hits, x, dim) > 0 if x.ndim else hits[0] > 0, value.to(x.dtype), x)


@rule("aten::masked_scatter.default")
@linear("x", "source")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Each true element takes the next element of `source`, by a running count."""
    mask = mask.to(bool).expand(*x.shape)
    ranks = unraveled(op.CumSum(mask.reshape(-1).to(np.int64), 0), mask.shape)
    return where(mask, cat([full([1], 0, x.dtype), source.reshape(-1)]).take(ranks, 0), x)


@linear("x", "source")
def _scatter(x: Tensor, dim: int, index: Tensor, source: Tensor, reduction: Reduction | None) -> Tensor:
    """`source` is a number, or at least as large as `index`."""
    target = with_rank(x, 1)
    axis, index = target.axis(dim), with_rank(index, target.ndim)
    updates = source[tuple(map(slice, index.shape))] if source.ndim else source.expand(*index.shape)
    if reduction:
        return combine_elements(target, axis, index, updates.to(x.dtype), reduction).reshape(*x.shape)
    return op.ScatterElements(target, index, updates.to(x.dtype), axis=axis).reshape(*x.shape)


@linear("x", "source")
def _on_slices(
    write: Callable[..., Tensor], x: Tensor, dim: int, index: Tensor, source: Tensor, *reduction: str
) -> Tensor:
    """`write` with a vector for the index, and with at least one axis for the others."""
    target = with_rank(x, 1)
    updates = with_rank(source.to(x.dtype), target.ndim)
    axis, index = target.axis(dim), with_rank(index, 1).to(np.int64)
    check_indices(index, target.shape[axis])
    wanted = [*target.shape[:axis], *index.shape, *target.shape[axis + 1 :]]
    check_shape(updates.shape, wanted, "the source must have a whole slice for each index")
    return write(target, axis, index, updates, *reduction).reshape(*x.shape)


def _check_elements(x: AnyTensor, dim: int, index: Tensor) -> None:
    check_indices(index, _length(x, dim))


def _length(x: AnyTensor, dim: int) -> Dim:
    """A scalar counts as a vector."""
    return x.shape[x.axis(dim)] if x.ndim else 1


def _mean(totals: Tensor, like: Tensor, counts: Tensor) -> Tensor:
    """Integers wrap around in their own type, and are rounded down."""
    counts = maximum(counts, 1)
    return totals / counts if totals.is_floating else totals.to(like.dtype) // counts
