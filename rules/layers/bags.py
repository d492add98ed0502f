"""Bags of embeddings, and embeddings of a limited norm.

From opset 10.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Literal, NamedTuple, TypeAlias

import numpy as np

from graphfix.language import (
    Dim,
    Refusal,
    Tensor,
    arange,
    cat,
    check,
    full,
    maximum,
    minimum,
    op,
    operands_of,
    rule,
    surely,
    tensor,
    where,
)

from ..common.checks import check_indices
from ..common.constraints import rank
from ..common.floats import widened
from ..common.positions import from_front
from ..order.segments import combine_elements, unit
from ..reducing.norms import renorm

_Table: TypeAlias = Annotated[Tensor, rank(2)]
_Indices: TypeAlias = Annotated[Tensor, rank(1, 2)]
_Offsets: TypeAlias = Annotated[Tensor, rank(1)]
_Mode: TypeAlias = Literal[0, 1, 2]
_Reduction: TypeAlias = Literal["add", "max"]

_SUM, _MEAN, _MAX = range(3)


class _Bags(NamedTuple):
    reduce: Callable[[Tensor, _Reduction], Tensor]
    """From a row for each index to a row for each bag."""
    sizes: Tensor
    """To broadcast against the rows of the bags."""


@rule("aten::embedding_bag.default", "aten::embedding_bag.padding_idx")
def embedding_bag(
    weight: _Table,
    indices: _Indices,
    offsets: _Offsets,
    scale_grad_by_freq: bool = False,
    mode: _Mode = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """A Gather, then a reduction along an axis for bags of one size, or else a ScatterElements.

    Limits: bags of several sizes may take a Loop below opset 16, and for the maximum below 18. The results
    that serve only the gradient are refused.
    """
    indices = indices.reshape(-1).to(np.int64)
    check_indices(indices, weight.shape[0])
    bags = _bags(offsets, indices.shape[0], include_last_offset)
    rows, sizes, kept = widened(weight.take(indices, 0)), bags.sizes, None
    if per_sample_weights is not None:
        check(mode == _SUM, "`per_sample_weights` goes only with the mode `sum`")
        rows = rows * per_sample_weights.reshape(indices.shape[0], 1)
    if padding_idx is not None:
        kept = (indices != padding_idx + weight.shape[0] * (padding_idx < 0))[:, None]
        rows = where(kept, rows, -np.inf if mode == _MAX else 0)
        sizes = bags.reduce(kept.to(rows.dtype), "add")
    if mode == _MAX:
        maxima = _maxima_with_nan(bags, rows, kept) if _may_hold_nan(weight) else bags.reduce(rows, "max")
        return where(sizes > 0, maxima, 0).to(weight.dtype)
    totals = bags.reduce(rows, "add")
    return (totals / maximum(sizes, 1) if mode == _MEAN else totals).to(weight.dtype)


@rule("aten::_embedding_bag.default", "aten::_embedding_bag_forward_only.default")
def core_embedding_bag(
    weight: _Table,
    indices: _Indices,
    offsets: _Offsets,
    scale_grad_by_freq: bool = False,
    mode: _Mode = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Tensor:
    """`embedding_bag`, where a negative `padding_idx` stands for none."""
    padding = None if padding_idx < 0 else padding_idx
    return embedding_bag(
        weight, indices, offsets, False, mode, False, per_sample_weights, include_last_offset, padding
    )


@rule("aten::embedding_renorm.default")
def embedding_renorm(weight: _Table, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    """`renorm` of the rows that are named, written back. A row that is named twice gets the same twice."""
    named = from_front(indices.reshape(-1).to(np.int64), weight.shape[0])
    return op.ScatterND(weight, named[:, None], renorm(weight.take(named, 0), norm_type, 0, max_norm))


@rule("aten::_no_grad_embedding_renorm.default")
def scripted_renorm(weight: _Table, input_: Tensor, max_norm: float, norm_type: float) -> Tensor:
    """`embedding_renorm`, as a script writes it."""
    return embedding_renorm(weight, input_, max_norm, norm_type)


def _bags(offsets: Tensor, count: Dim, has_end: bool) -> _Bags:
    """Those of `count` indices. With `has_end`, the last offset starts no bag."""
    limits = operands_of([*operands_of(offsets, "Cast"), offsets][0], "Range")
    if limits and not has_end and surely(limits[0] == 0) and surely(limits[1] == count):
        # PyTorch passes a matrix of indices so.
        return _in_blocks(offsets.shape[0], limits[2].to(np.int64), count)
    edges = offsets.to(np.int64) if has_end else cat([offsets.to(np.int64), tensor([count], np.int64)])
    bags, sizes = edges.shape[0] - 1, edges[1:] - edges[:-1]
    check(offsets[:1] == 0, "the first offset must be 0")
    check(sizes >= 0, "the offsets must not decrease, or exceed the number of indices")
    if has_end:  # Whether PyTorch takes further indices into the last bag depends on its kernel.
        check(edges[-1] == count, "with `include_last_offset`, the last offset must be the number of indices")
    with suppress(Refusal):
        if len(distinct := np.unique(sizes.numpy())) == 1 and distinct[0] > 0:
            return _in_blocks(bags, int(distinct[0]), count)
    starts = combine_elements(full([count + 1], 0), 0, edges[:-1], full([bags], 1), "add")
    owners = op.CumSum(starts[:-1], 0)[:, None]

    def by_scatter(rows: Tensor, reduction: _Reduction) -> Tensor:
        """The first row takes the indices of no bag, which there are only if there are no bags."""
        start = full([bags + 1, rows.shape[1]], unit(reduction, rows.dtype))
        places = owners.expand(*rows.shape)
        return op.ScatterElements(start, places, rows, reduction=reduction)[1:]

    return _Bags(by_scatter, sizes[:, None])


def _in_blocks(bags: Dim, size: Dim, count: Dim) -> _Bags:
    """Bags of one size, but for the last, which may be smaller."""
    spare = 0 if surely(count % size == 0) else bags * size - count

    def along_axis(rows: Tensor, reduction: _Reduction) -> Tensor:
        blocks = rows.pad(0, 0, spare, float(unit(reduction, rows.dtype))).unflatten(0, bags, size)
        return blocks.sum(1) if reduction == "add" else blocks.amax(1)

    sizes = tensor(size) if surely(spare == 0) else minimum(count - arange(bags) * size, size)[:, None]
    return _Bags(along_axis, sizes)


def _may_hold_nan(weight: Tensor) -> bool:
    try:
        return bool(np.isnan(weight.numpy()).any())
    except Refusal:
        return True


def _maxima_with_nan(bags: _Bags, rows: Tensor, kept: Tensor | None) -> Tensor:
    """PyTorch starts from a bag's first row and takes what is greater, so only a NaN in that row stays."""
    count = rows.shape[0]
    earliness = (count - arange(count)).to(np.float64)[:, None]
    earliest = maximum(bags.reduce(earliness if kept is None else earliness * kept, "max"), 0)
    firsts = rows.pad(0, 0, 1).take(count - earliest.squeeze(1).to(np.int64), 0)
    return where(op.IsNaN(firsts), firsts, bags.reduce(where(op.IsNaN(rows), -np.inf, rows), "max"))
