"""Functions that make or combine tensors."""

from collections.abc import Callable, Sequence
from typing import overload

import numpy as np
from numpy.typing import DTypeLike

from ..builder.builder import UNNAMED, current
from ..graph.data import Array
from .tensor import Dim, Tensor, TensorLike, emit, promote, size_of, tensor


def surely(condition: bool | Tensor) -> bool:
    """Whether the condition is known now to hold at every size. For choosing a cheaper form."""
    if not isinstance(condition, Tensor):
        return bool(condition)
    known = current().decided(condition._value).aval.data
    return known is not None and bool(known.array().all())


def greatest(n: Dim) -> int | None:
    """The least upper bound that is known now for a size or an integer scalar, or None if there is none."""
    return current().facts.greatest(size_of(n)) if isinstance(n, Tensor) else int(n)


def derived(function: Callable[..., Array], weight: Tensor, *others: Tensor) -> Tensor | None:
    """The function of these arrays, of any size, under the weight's name. None unless all are constant."""
    if any(x._value.aval.data is None for x in (weight, *others)):
        return None
    result = tensor(function(*(x.numpy() for x in (weight, *others))))
    if result._value.generated and result._value.name == UNNAMED:
        result._value.name = weight._value.name
    return result


def arange(count: Dim) -> Tensor:
    """0, 1, ..., count - 1 as int64."""
    return emit("Range", tensor(0), tensor(count, np.int64), tensor(1))


def full(shape: Sequence[Dim], value: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    return tensor(value, dtype).expand(*shape)


def cat(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    if len(tensors) == 1:
        return tensors[0]
    return emit("Concat", *promote(*tensors), axis=tensors[0].axis(axis))


def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    return cat([x.unsqueeze(axis) for x in tensors], axis)


def where(condition: bool | Tensor, a: TensorLike, b: TensorLike) -> Tensor:
    condition, (a, b) = tensor(condition), promote(a, b)
    if a._value.aval.dtype and a.dtype == bool:  # onnxruntime has no Where for bool.
        return (condition & a) | (~condition & b)
    return emit("Where", condition, a, b)


@overload
def minimum(a: Tensor, b: TensorLike) -> Tensor: ...
@overload
def minimum(a: Dim, b: Dim) -> Dim: ...
def minimum(a: TensorLike, b: TensorLike) -> Dim:
    """Elementwise. Two ints give an int, so that static sizes stay ints."""
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else emit("Min", *promote(a, b))


@overload
def maximum(a: Tensor, b: TensorLike) -> Tensor: ...
@overload
def maximum(a: Dim, b: Dim) -> Dim: ...
def maximum(a: TensorLike, b: TensorLike) -> Dim:
    """Elementwise. Two ints give an int, so that static sizes stay ints."""
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else emit("Max", *promote(a, b))
