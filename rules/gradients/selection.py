"""Gradients of operators that pick elements: each goes back to where its element came from."""

from collections.abc import Callable, Sequence

from graphfix.language import Dim, Tensor, arange, full, rule, where

from ..common.constraints import Positive
from ..order.segments import combine_slices
from ..tensors.assignment import diagonal_scatter, select_scatter, slice_scatter
from ..tensors.padding import reflection_pad, replication_pad


@rule("aten::slice_backward.default")
def slice_backward(
    grad: Tensor, input_sizes: Sequence[Dim], dim: int, start: Dim, end: Dim, step: Positive
) -> Tensor:
    """`slice_scatter` into zeros."""
    result: Tensor = slice_scatter(full(input_sizes, 0, grad.dtype), grad, dim, start, end, step)
    return result


@rule("aten::select_backward.default")
def select_backward(grad: Tensor, input_sizes: Sequence[Dim], dim: int, index: Dim) -> Tensor:
    """`select_scatter` into zeros."""
    result: Tensor = select_scatter(full(input_sizes, 0, grad.dtype), grad, dim, index)
    return result


@rule("aten::diagonal_backward.default")
def diagonal_backward(grad: Tensor, input_sizes: Sequence[Dim], offset: Dim, dim1: int, dim2: int) -> Tensor:
    """`diagonal_scatter` into zeros."""
    result: Tensor = diagonal_scatter(full(input_sizes, 0, grad.dtype), grad, offset, dim1, dim2)
    return result


@rule("aten::unfold_backward.default")
def unfold_backward(grad: Tensor, input_sizes: Sequence[Dim], dim: int, size: Dim, step: Dim) -> Tensor:
    """The sum over the windows that hold each element."""
    axis = dim % len(input_sizes)
    places = arange(grad.shape[axis])[:, None] * step + arange(size)
    return _summed(grad.moveaxis(-1, axis + 1).flatten(axis, axis + 1), axis, places, input_sizes[axis])


@rule("aten::embedding_dense_backward.default")
def embedding_backward(
    grad: Tensor, indices: Tensor, num_weights: Dim, padding_idx: int, scale_grad_by_freq: bool
) -> Tensor:
    """The sum, or the mean, of the rows with each index."""
    rows = grad.reshape(-1, grad.shape[-1])
    totals = _summed(rows, 0, indices, num_weights)
    if scale_grad_by_freq:
        counts = _summed(full([rows.shape[0], 1], 1, grad.dtype), 0, indices, num_weights)
        totals = totals / where(counts > 0, counts, 1)
    return where(arange(num_weights)[:, None] == padding_idx, 0, totals)


def _padding_rule(name: str, forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @rule(*(f"aten::{name}_pad{rank}d_backward.default" for rank in (1, 2, 3)))
    def pad_backward(grad: Tensor, self: Tensor, padding: Sequence[Dim]) -> Tensor:
        """Along each axis, the sum over the copies of each element."""
        for index in range(len(padding) // 2):
            length = self.shape[-1 - index]
            places = forward(arange(length)[None], padding[2 * index : 2 * index + 2])
            grad = _summed(grad, grad.ndim - 1 - index, places, length)
        return grad

    return pad_backward


reflection_pad_backward = _padding_rule("reflection", reflection_pad)
replication_pad_backward = _padding_rule("replication", replication_pad)


def _summed(grad: Tensor, axis: int, places: Tensor, length: Dim) -> Tensor:
    zeros = full([*grad.shape[:axis], length, *grad.shape[axis + 1 :]], 0, grad.dtype)
    return combine_slices(zeros, axis, places.reshape(-1).to("int64"), grad, "add")
