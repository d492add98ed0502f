"""What TorchScript asks of a tensor, and the tensors that it makes of numbers."""

import numpy as np

from graphfix.language import Complex, Dim, Tensor, rule

from ..common.dtypes import aten_code
from ..elementwise.casts import as_type
from ..elementwise.complex import AnyTensor
from .lists import as_tensor


@rule("prim::dtype")
def dtype_of(x: AnyTensor) -> int:
    """ATen's code, a constant."""
    return aten_code(np.result_type(x.real_dtype, np.complex64) if isinstance(x, Complex) else x.dtype)


@rule("aten::len.Tensor")
def length(x: AnyTensor) -> Dim:
    """The first size."""
    return x.shape[x.axis(0)]


@rule("graphfix::Tensor")
def from_numbers(numbers: object, dtype: int | None = None) -> AnyTensor:
    """`torch.tensor` of a number or a list of them."""
    data = as_tensor(numbers)
    return data.to(np.float32) if dtype is None and data.is_floating else as_type(data, dtype)


@rule("aten::is_floating_point.default")
def is_floating_point(x: AnyTensor) -> bool:
    """A constant."""
    return isinstance(x, Tensor) and x.is_floating


@rule("aten::is_complex.default")
def is_complex(x: AnyTensor) -> bool:
    """A constant."""
    return isinstance(x, Complex)
