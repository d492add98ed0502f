"""Whether any or all elements are true."""

from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import Literal

import numpy as np
from onnx import TensorProto

from graphfix.language import Dim, Tensor, cat, linear, minimum, op, rule, surely, tensor

from ..elementwise.arithmetic import eq
from ..elementwise.comparisons import isclose
from ..elementwise.complex import AnyTensor
from ..elementwise.relations import is_nonzero
from .reductions import count_nonzero, exact_sum


@rule("aten::any.default", "aten::any.dim", "aten::any.dims", "aten::_is_any_true.default")
def any_(x: AnyTensor, dim: Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    """Whether the count of the elements that are not 0 is positive."""
    return _like(_count(x, dim, keepdim) > 0, x)


@rule("aten::all.default", "aten::all.dim", "aten::all.dims", "aten::_is_all_true.default")
def all_(x: AnyTensor, dim: Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    """Whether the count of the elements that are 0 is 0."""
    return _like(_count(eq(x, 0), dim, keepdim) < 1, x)


@rule("aten::equal.default")
def equal(x: AnyTensor, other: AnyTensor) -> Tensor:
    """Whether the sizes and all elements are the same."""
    if x.ndim != other.ndim:
        return tensor(False)
    same = reduce(and_, (m == n for m, n in zip(x.shape, other.shape, strict=True)), tensor(True))
    if surely(~same):
        return same
    shared = list(map(minimum, x.shape, other.shape))  # So that the two broadcast.
    return same & all_(eq(_corner(x, shared), _corner(other, shared)))


@rule("aten::allclose.default")
def allclose(
    x: AnyTensor, other: AnyTensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """`all` of `isclose`."""
    return all_(isclose(x, other, rtol, atol, equal_nan))


@rule("aten::is_nonzero.default")
def is_true(x: AnyTensor) -> Tensor:
    """Whether the only element is not 0."""
    return is_nonzero(x).reshape()


@rule("aten::hash_tensor.default")
def hash_tensor(x: Tensor, dim: Sequence[int] = (), keepdim: bool = False, mode: Literal[0] = 0) -> Tensor:
    """The exclusive or of the elements' 64 bits: the parity of each bit's count."""
    words = op.BitCast(x.to(np.float64), to=TensorProto.INT64) if x.is_floating else x.to(np.int64)
    axes = [*map(x.axis, dim)] if dim and x.ndim else range(x.ndim)
    weights = tensor([2**bit for bit in range(63)])
    bits = cat([words[..., None] // weights % 2, words[..., None] < 0], -1)
    parities = bits.sum(*axes, keepdim=keepdim) % 2 if axes else bits
    return exact_sum(parities * cat([weights, tensor([-(2**63)])]), -1).to(np.uint64)


def _count(x: AnyTensor, dim: Sequence[int] | None, keepdim: bool) -> Tensor:
    """Here, unlike in other reductions, an empty list means no axes."""
    return count_nonzero(x, dim, keepdim) if dim is None or dim else (~eq(x, 0)).to(np.int64)


def _like(truth: Tensor, x: AnyTensor) -> Tensor:
    return truth.to(np.uint8) if isinstance(x, Tensor) and x.dtype == np.uint8 else truth


@linear("x")
def _corner(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    return x[tuple(slice(0, size) for size in shape)]
