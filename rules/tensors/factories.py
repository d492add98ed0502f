"""New tensors of a given size, and the pure forms of `copy_` and `fill_`."""

from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import Annotated, Literal

import numpy as np

from graphfix.language import Complex, Dim, Tensor, arange, rule, surely, tensor

from ..common.checks import check_indices
from ..common.constraints import NaturalDim, min_rank
from ..elementwise.casts import as_type, full_like, new_zeros, type_as
from ..elementwise.complex import AnyTensor, Operand
from .indexing import masked_fill
from .shapes import expand, expand_as, reshape_as, squeeze

_FLOAT32 = 6  # ATen's code.


@rule("aten::full.default")
def full_(size: Sequence[NaturalDim], fill_value: Operand, dtype: int | None = None) -> AnyTensor:
    """The number, cast and expanded."""
    if isinstance(fill_value, int | float):
        fill_value = tensor(fill_value if dtype is None else np.array(fill_value))
    filled: AnyTensor = expand(as_type(fill_value, dtype), size)
    return filled


@rule("aten::zeros.default", "aten::empty.memory_format", "aten::_efficientzerotensor.default")
def zeros(size: Sequence[NaturalDim], dtype: int | None = None) -> AnyTensor:
    """`full` with 0."""
    return full_(size, 0.0, dtype)


@rule("aten::empty_strided.default", "aten::empty_permuted.default")
def empty_in_layout(
    size: Sequence[NaturalDim],
    stride: Sequence[Dim] = (),
    physical_layout: Sequence[int] = (),
    dtype: int | None = None,
) -> AnyTensor:
    """Zeros, since ONNX has no memory formats."""
    return zeros(size, dtype)


@rule("aten::new_empty_strided.default")
def new_empty_strided(
    x: AnyTensor, size: Sequence[NaturalDim], stride: Sequence[Dim], dtype: int | None = None
) -> AnyTensor:
    """Zeros, since ONNX has no memory formats."""
    return new_zeros(x, size, dtype)


@rule("aten::ones.default")
def ones(size: Sequence[NaturalDim], dtype: int | None = None) -> AnyTensor:
    """`full` with 1."""
    return full_(size, 1.0, dtype)


@rule("aten::scalar_tensor.default")
def scalar_tensor(number: Operand, dtype: int | None = None) -> AnyTensor:
    """The number, cast. Unlike `full`, it gives float32 by default even for an integer."""
    return full_([], number, _FLOAT32 if dtype is None and not isinstance(number, Complex) else dtype)


@rule("aten::eye.default", "aten::eye.m")
def eye(n: NaturalDim, m: NaturalDim | None = None, dtype: int | None = None) -> AnyTensor:
    """Where the row's number equals the column's."""
    return as_type((arange(n)[:, None] == arange(n if m is None else m)).to(np.float32), dtype)


@rule("aten::one_hot.default")
def one_hot(x: Tensor, num_classes: Dim = -1) -> Tensor:
    """Where the class equals the position on a new axis."""
    count = x.amax() + 1 if surely(num_classes == -1) else num_classes
    check_indices(x, count, "class")
    return (x[..., None] == arange(count)).to(np.int64)


@rule("aten::copy.default")
def copy(x: AnyTensor, src: AnyTensor) -> AnyTensor:
    """The source, in the type and shape of the target."""
    src = type_as(src, x)
    # The Reshape shows inference that the sizes stay.
    copied: AnyTensor = reshape_as(expand_as(squeeze(src, range(src.ndim - x.ndim)), x), x)
    return copied


@rule("aten::copy.Tensor", "aten::copy.float", "aten::copy.int")
def scripted_copy(x: AnyTensor, other: AnyTensor) -> AnyTensor:
    """`copy`, as a script writes it for an assignment."""
    return copy(x, other)


@rule("aten::fill.Scalar", "aten::fill.Tensor")
def fill(x: AnyTensor, value: AnyTensor) -> AnyTensor:
    """`full_like`."""
    return full_like(x, value)


@rule("aten::fill_diagonal.default")
def fill_diagonal(
    x: Annotated[AnyTensor, min_rank(2)], fill_value: AnyTensor, wrap: Literal[False] = False
) -> AnyTensor:
    """A Where, at the elements whose indices are all equal."""
    first, *others = (arange(size).unsqueeze(*range(1, x.ndim - axis)) for axis, size in enumerate(x.shape))
    filled: AnyTensor = masked_fill(x, reduce(and_, (first == index for index in others)), fill_value)
    return filled
