"""Sorting. It is always stable, and NaN is greater than every number."""

import numpy as np

from graphfix.language import Dim, Tensor, op, rule, surely, tensor, where

from ..common.constraints import NaturalDim
from ..common.floats import widened
from ..common.positions import coordinate


@rule("aten::topk.default")
def topk(
    x: Tensor, k: NaturalDim, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    """A TopK with NaN as infinity, and one that tells those two apart."""
    if not x.ndim:
        return x, tensor(0)
    axis, wide = x.axis(dim), widened(x)
    if not x.is_floating:
        values, indices = first_in_order(wide, k, axis, largest)
        return values.to(x.dtype), indices
    # TopK leaves the place of NaN open. What is infinite or NaN fills the same places in both orders.
    is_nan = op.IsNaN(wide)
    keys = where(is_nan, np.inf, wide)
    values, indices = first_in_order(keys, k, axis, largest)
    _, by_class = first_in_order((keys == np.inf).to(np.float32) + is_nan, k, axis, largest)
    # The values are found without the second TopK, which is dropped if nothing reads the indices.
    places, nans = coordinate(values, axis), is_nan.sum(axis, keepdim=True)
    is_beyond = places < nans if largest else places > x.shape[axis] - 1 - nans
    return where(is_beyond, np.nan, values).to(x.dtype), where(values == np.inf, by_class, indices)


@rule("aten::sort.default", "aten::sort.stable")
def sort(
    x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> tuple[Tensor, Tensor]:
    """`topk` of all."""
    return in_order(x, dim, descending)


@rule("aten::argsort.default", "aten::argsort.stable")
def argsort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """The indices of `sort`."""
    return in_order(x, dim, descending)[1]


@rule("aten::msort.default")
def msort(x: Tensor) -> Tensor:
    """`sort` along the first axis."""
    return in_order(x, 0)[0]


@rule("TopK")
def standard_topk(
    x: Tensor, k: Dim, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    """As the largest of floats: negated for the smallest, and 64-bit integers by one half after the other."""
    axis = x.axis(axis)

    def order(keys: Tensor, count: Dim) -> Tensor:
        keys = widened(keys) if keys.is_floating else keys.to(np.float64)
        return first_in_order(keys if largest else -keys, count, axis, largest=True)[1]

    if x.is_floating or x.dtype.itemsize < 8:
        indices = order(x, k)
    else:
        by_low = order(x % 2**32, x.shape[axis])
        by_high = order(op.GatherElements(x // 2**32, by_low, axis=axis), k)
        indices = op.GatherElements(by_low, by_high, axis=axis)
    return op.GatherElements(x, indices, axis=axis), indices


def in_order(x: Tensor, dim: int, descending: bool = False) -> tuple[Tensor, Tensor]:
    """The values sorted along the axis, and where they were."""
    return topk(x, x.shape[x.axis(dim)] if x.ndim else 1, dim, descending)


def first_in_order(keys: Tensor, count: Dim, axis: int, largest: bool = False) -> tuple[Tensor, Tensor]:
    """One TopK, for keys that are not NaN."""
    if surely(count == 0):  # ONNX's checker rejects that.
        return keys.narrow(axis, 0, 0), keys.narrow(axis, 0, 0).to(np.int64)
    values, indices = op.TopK(keys, tensor([count]), axis=axis, largest=int(largest), outputs=2)
    return values, indices
