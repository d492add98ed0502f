"""Sparse tensors. A product takes work in proportion to the entries; other operators get them dense."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any, TypeAlias

import numpy as np

from graphfix.language import (
    Dim,
    Fusible,
    Refusal,
    Tensor,
    arange,
    cat,
    check,
    derived,
    full,
    rule,
    stack,
    tensor,
)

from ..common.checks import check_indices
from ..common.constraints import rank
from ..common.dtypes import aten_type
from ..elementwise.complex import Operand
from ..order.searching import searchsorted
from ..order.segments import combine_slices
from ..tensors.assignment import index_put
from .products import addmm, blend, matmul

_Array: TypeAlias = np.ndarray[Any, Any]
_CSR, _CSC = 2, 4
"""ATen's codes for these layouts."""
_UNCHANGED = ("alias", "clone", "coalesce", "contiguous", "detach", "lift_fresh_copy")


class Sparse(Fusible):
    """The dense tensor, which remembers its entries. Those at one place add up."""

    def __init__(self, indices: Tensor, values: Tensor, sizes: Sequence[Dim]) -> None:
        self.indices, self.values, self.sizes = indices, values, sizes
        places = _contents(indices)
        repeats = places is None or np.unique(places, axis=1).size < places.size
        coordinates = [indices[axis] for axis in range(int(indices.shape[0]))]
        super().__init__(index_put(full(sizes, 0, values.dtype), coordinates, values, repeats))

    def fusion(self, operator: str, position: int) -> Callable[..., Tensor | None] | None:
        if len(self.sizes) != 2 or self.values.ndim != 1 or not operator.startswith("aten::"):
            return None
        name = operator.removeprefix("aten::")
        return _itself if name in _UNCHANGED else _FUSIONS.get(name)

    def transposed(self) -> "Sparse":
        return Sparse(self.indices.flip(0), self.values, self.sizes[::-1])


@rule("aten::sparse_coo_tensor.indices_size", "aten::_sparse_coo_tensor_unsafe.default")
def sparse_coo_tensor(
    indices: Annotated[Tensor, rank(2)],
    values: Tensor,
    size: Sequence[Dim],
    dtype: int | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:
    """A scatter into zeros, which is dropped if only products and transposes read it."""
    for axis, length in enumerate(size[: int(indices.shape[0])]):
        check_indices(indices[axis], length)
    return Sparse(indices.to(np.int64), values if dtype is None else values.to(aten_type(dtype)), size)


@rule("aten::_sparse_coo_tensor_with_dims_and_tensors.default")
def sparse_coo_tensor_with_dims(
    sparse_dim: int,
    dense_dim: int,
    size: Sequence[Dim],
    indices: Annotated[Tensor, rank(2)],
    values: Tensor,
    dtype: int | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:
    """`sparse_coo_tensor`."""
    return sparse_coo_tensor(indices, values, size, dtype)


@rule("aten::sparse_compressed_tensor.comp_plain_value_size")
def sparse_compressed_tensor(
    compressed_indices: Annotated[Tensor, rank(1)],
    plain_indices: Annotated[Tensor, rank(1)],
    values: Tensor,
    size: Sequence[Dim],
    dtype: int | None = None,
    layout: int | None = None,
) -> Tensor:
    """`sparse_coo_tensor`, after a search for each entry's row or column.

    Limits: it takes CSR and CSC, without batches.
    """
    check(layout in (_CSR, _CSC), "the layout must be CSR or CSC")
    places = searchsorted(compressed_indices.to(np.int64), arange(plain_indices.shape[0]), right=True) - 1
    pair = [places, plain_indices.to(np.int64)]
    return sparse_coo_tensor(stack(pair if layout == _CSR else pair[::-1]), values, size, dtype)


@rule(*(f"aten::{mark}to_sparse{form}.default" for mark in ("", "_") for form in ("", "_csr", "_csc")))
def to_sparse(x: Tensor) -> Tensor:
    """The operand, which stays dense."""
    return x


@rule("aten::to_dense.default", "aten::_to_dense.default")
def to_dense(x: Tensor, dtype: None = None, masked_grad: bool | None = None) -> Tensor:
    """The operand, which is dense already."""
    return x


@rule("aten::coalesce.default", "aten::_coalesce.default")
def coalesce(x: Tensor) -> Tensor:
    """The operand, as its values stay."""
    return x


@rule("aten::_sparse_mm.default", "aten::smm.default", "aten::hspmm.default")
def sparse_mm(a: Tensor, dense: Tensor | None = None, mat2: Tensor | None = None) -> Tensor:
    """`matmul`, for an operand whose entries are not known."""
    product: Tensor = matmul(a, mat2 if dense is None else dense)
    return product


@rule("aten::_sparse_addmm.default")
def sparse_addmm(x: Tensor, mat1: Tensor, mat2: Tensor, beta: Operand = 1, alpha: Operand = 1) -> Any:
    """`addmm`, for an operand whose entries are not known."""
    return addmm(x, mat1, mat2, beta, alpha)


def _product(a: Tensor, b: Tensor) -> Tensor | None:
    if isinstance(a, Sparse):
        axis = max(b.ndim - 2, 0)
        return _times(a, b.moveaxis(axis, 0)).moveaxis(0, axis)
    return _times(b.transposed(), a.moveaxis(-1, 0)).moveaxis(0, -1) if isinstance(b, Sparse) else None


def _added_product(x: Tensor, a: Tensor, b: Tensor, beta: Operand = 1, alpha: Operand = 1) -> Any:
    product = _product(a, b)
    return None if product is None else blend(x, product, beta, alpha)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    product = _product(x, weight.transposed() if isinstance(weight, Sparse) else weight.transpose(0, -1))
    return product if product is None or bias is None else product + bias


def _transpose(x: Tensor, first: int = 0, second: int = 1) -> Tensor:
    return x.transposed() if isinstance(x, Sparse) and x.axis(first) != x.axis(second) else x


def _permute(x: Tensor, dims: Sequence[int]) -> Tensor:
    return _transpose(x, 0, dims[0])


def _itself(x: Tensor, *_: object) -> Tensor:
    return x


_FUSIONS: dict[str, Callable[..., Tensor | None]] = {
    **dict.fromkeys(("mm", "mv", "matmul", "_sparse_mm"), _product),
    **dict.fromkeys(("addmm", "addmv", "_sparse_addmm"), _added_product),
    **dict.fromkeys(("t", "transpose", "numpy_T", "mT", "matrix_H"), _transpose),
    "linear": _linear,
    "permute": _permute,
}


def _times(matrix: Sparse, x: Tensor) -> Tensor:
    """The product along the first axis of `x`."""
    (height, width), values = matrix.sizes, matrix.values
    check(x.shape[0] == width, "the inner axes of a product must be equally long")
    table, places = x.flatten(1) if x.ndim > 1 else x[:, None], _contents(matrix.indices)
    if places is not None and isinstance(height, int) and isinstance(width, int):
        totals = _by_row_length(places[0], places[1], values, table, height, width)
    else:
        terms = table.take(matrix.indices[1], 0) * values[:, None]
        totals = combine_slices(
            full([height, table.shape[1]], 0, x.dtype), 0, matrix.indices[0], terms, "add"
        )
    return totals.reshape(height, *x.shape[1:])


def _by_row_length(
    rows: _Array, columns: _Array, values: Tensor, table: Tensor, height: int, width: int
) -> Tensor:
    """Rows are filled up to a power of two entries, and all of one length are a Gather and a MatMul.

    That needs no scatter, which old opsets lack and runtimes do slowly. A filler takes a row of zeros, so
    that an infinity in the table reaches only the rows that have an entry for it.
    """
    counts, order = np.bincount(rows, minlength=height), np.argsort(rows, kind="stable")
    starts, lengths = np.cumsum(counts) - counts, 2 ** np.ceil(np.log2(np.maximum(counts, 1))) * (counts > 0)
    order, columns = np.append(order, len(rows)), np.append(columns, width).astype(np.int32)
    table, pieces, position = table.pad(0, 0, 1), [], np.zeros(height, np.int32)
    for length in np.unique(lengths[counts > 0]):
        members, slots = np.flatnonzero(lengths == length), np.arange(int(length))
        entries = order[np.where(slots < counts[members, None], starts[members, None] + slots, len(rows))]
        position[members] = 1 + position.max() + np.arange(len(members))
        pieces.append(
            (_entries(values, entries[:, None]) @ table.take(tensor(columns[entries]), 0)).squeeze(1)
        )
    return cat([table[width:], *pieces]).take(tensor(position), 0)


def _entries(values: Tensor, places: _Array) -> Tensor:
    """A place beyond the values gives 0."""
    known = derived(lambda x: np.pad(x, (0, 1))[places], values)
    return values.pad(0, 0, 1).take(tensor(places), 0) if known is None else known


def _contents(x: Tensor) -> _Array | None:
    with suppress(Refusal):
        return x.numpy()
    return None
