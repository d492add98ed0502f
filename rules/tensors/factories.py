"""New tensors of a given size, and the pure forms of `copy_` and `fill_`."""

from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import Literal

import numpy as np

from graphfix.language import Dim, arange, rule, tensor

from ..elementwise.casts import as_type, full_like, type_as
from ..elementwise.complex import AnyTensor, Operand
from .indexing import masked_fill
from .shapes import expand, expand_as, reshape_as, squeeze


@rule("aten::full")
def full_(size: Sequence[Dim], fill: Operand, dtype: int | None = None, *options: object) -> AnyTensor:
    """The number, cast and expanded."""
    filled: AnyTensor = expand(scalar_tensor(fill, dtype), size)
    return filled


@rule("aten::zeros", "aten::empty")
def zeros(size: Sequence[Dim], dtype: int | None = None, *options: object) -> AnyTensor:
    """`full` with 0."""
    return full_(size, 0.0, dtype)


@rule("aten::ones")
def ones(size: Sequence[Dim], dtype: int | None = None, *options: object) -> AnyTensor:
    """`full` with 1."""
    return full_(size, 1.0, dtype)


@rule("aten::scalar_tensor")
def scalar_tensor(number: Operand, dtype: int | None = None, *options: object) -> AnyTensor:
    """The number, cast."""
    if isinstance(number, int | float):
        number = tensor(number if dtype is None else np.array(number))
    return as_type(number, dtype)


@rule("aten::eye")
def eye(rows: Dim, *rest: Dim | str | None) -> AnyTensor:
    """Where the row's number equals the column's."""
    *columns, dtype = rest[:-3]
    (width,) = [size for size in columns if size is not None and not isinstance(size, str)] or [rows]
    ones = (arange(rows)[:, None] == arange(width)).to(np.float32)
    return as_type(ones, dtype if isinstance(dtype, int) else None)


@rule("aten::copy")
def copy(x: AnyTensor, source: AnyTensor, non_blocking: bool = False) -> AnyTensor:
    """The source, in the type and shape of the target."""
    source = type_as(source, x)
    # The Reshape shows inference that the sizes stay.
    copied: AnyTensor = reshape_as(expand_as(squeeze(source, range(source.ndim - x.ndim)), x), x)
    return copied


@rule("aten::fill")
def fill(x: AnyTensor, value: AnyTensor) -> AnyTensor:
    """`full_like`."""
    return full_like(x, value)


@rule("aten::fill_diagonal")
def fill_diagonal(x: AnyTensor, value: AnyTensor, wrap: Literal[False] = False) -> AnyTensor:
    """A Where, at the elements whose indices are all equal."""
    first, *others = (arange(size).unsqueeze(*range(1, x.ndim - axis)) for axis, size in enumerate(x.shape))
    filled: AnyTensor = masked_fill(x, reduce(and_, (first == index for index in others)), value)
    return filled
