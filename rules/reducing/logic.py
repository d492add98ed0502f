"""Whether any or all elements are true."""

from collections.abc import Sequence

import numpy as np

from graphfix.language import Tensor, rule

from ..elementwise.arithmetic import eq
from ..elementwise.complex import AnyTensor
from .reductions import count_nonzero


@rule("aten::any.default", "aten::any.dim", "aten::any.dims")
def any_(x: AnyTensor, dim: Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    """Whether the count of the elements that are not 0 is positive."""
    return _like(_count(x, dim, keepdim) > 0, x)


@rule("aten::all.default", "aten::all.dim", "aten::all.dims")
def all_(x: AnyTensor, dim: Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    """Whether the count of the elements that are 0 is 0."""
    return _like(_count(eq(x, 0), dim, keepdim) < 1, x)


def _count(x: AnyTensor, dim: Sequence[int] | None, keepdim: bool) -> Tensor:
    """Here, unlike in other reductions, an empty list means no axes."""
    return count_nonzero(x, dim, keepdim) if dim is None or dim else (~eq(x, 0)).to(np.int64)


def _like(truth: Tensor, x: AnyTensor) -> Tensor:
    return truth.to(np.uint8) if isinstance(x, Tensor) and x.dtype == np.uint8 else truth
