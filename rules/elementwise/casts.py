"""Changing a value's type, and new values in the type of another."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto, helper

from graphfix.language import Complex, Dim, Refusal, Tensor, op, rule, tensor

from ..common.dtypes import aten_type
from ..tensors.shapes import expand, reshape
from .arithmetic import ne
from .complex import AnyTensor


@rule("Identity", "aten::alias.default", "aten::alias_copy.default", "aten::positive.default")
@rule("aten::clone.default", "aten::contiguous.default", "aten::detach.default", "aten::detach_copy.default")
@rule("aten::resolve_conj.default", "aten::resolve_neg.default", "aten::_lazy_clone.default")
@rule("aten::lift.default", "aten::lift_fresh.default", "aten::lift_fresh_copy.default", "aten::data.default")
@rule("aten::cpu.default", "aten::cuda.default", "aten::pin_memory.default")
def identity(x: AnyTensor) -> AnyTensor:
    """The value itself, since ONNX has no views and no memory formats."""
    return x


@rule("Cast")
def cast(x: AnyTensor, *, to: int, saturate: bool = True, round_mode: str = "up") -> AnyTensor:
    """To a complex type, or without the attributes that matter only to 8-bit floats."""
    if to in (TensorProto.COMPLEX64, TensorProto.COMPLEX128):
        return Complex.of(x.to(np.float32 if to == TensorProto.COMPLEX64 else np.float64))
    if isinstance(x, Complex):
        raise Refusal("ONNX's Cast takes no complex value")
    if TensorProto.DataType.Name(to).startswith("FLOAT8"):
        return op.Cast(x, to=to, saturate=saturate, round_mode=round_mode)
    return op.Cast(x, to=to)


@rule("CastLike")
def cast_like(x: Tensor, other: Tensor, *, saturate: bool = True, round_mode: str = "up") -> AnyTensor:
    """A Cast to the other tensor's type."""
    return cast(x, to=helper.np_dtype_to_tensor_dtype(other.dtype), saturate=saturate, round_mode=round_mode)


@rule("aten::to.dtype", "aten::to.dtype_layout", "aten::to.device", "aten::_to_copy.default")
@rule("aten::to.prim_dtype", "aten::to.prim_Device", "aten::to.prim_other")
def to(x: AnyTensor, dtype: int | None = None, copy: bool = False) -> AnyTensor:
    """To a type, if one is given."""
    return as_type(x, dtype)


@rule("aten::type_as.default", "aten::to.other")
def type_as(x: AnyTensor, other: AnyTensor, copy: bool = False) -> AnyTensor:
    """To the type of another tensor."""
    return Complex.of(x.to(other.real_dtype)) if isinstance(other, Complex) else _to_real(x, other.dtype)


@rule("aten::item.default", "aten::_local_scalar_dense.default")
def item(x: AnyTensor) -> AnyTensor:
    """The only element, in the type of Python's number."""
    number: AnyTensor = reshape(x, [])
    if isinstance(number, Complex) or number.is_floating:
        return number.to(np.float64)
    return number if number.dtype == bool else number.to(np.int64)


@rule("aten::new_full.default")
def new_full(x: AnyTensor, size: Sequence[Dim], fill_value: AnyTensor, dtype: int | None = None) -> AnyTensor:
    """The number, cast and expanded."""
    filled: AnyTensor = expand(type_as(fill_value, x) if dtype is None else as_type(fill_value, dtype), size)
    return filled


@rule("aten::new_zeros.default", "aten::new_empty.default")
def new_zeros(x: AnyTensor, size: Sequence[Dim], dtype: int | None = None) -> AnyTensor:
    """`new_full` with 0."""
    return new_full(x, size, tensor(0), dtype)


@rule("aten::new_ones.default")
def new_ones(x: AnyTensor, size: Sequence[Dim], dtype: int | None = None) -> AnyTensor:
    """`new_full` with 1."""
    return new_full(x, size, tensor(1), dtype)


@rule("aten::full_like.default")
def full_like(x: AnyTensor, fill_value: AnyTensor, dtype: int | None = None) -> AnyTensor:
    """`new_full` in the same shape."""
    return new_full(x, x.shape, fill_value, dtype)


@rule("aten::zeros_like.default", "aten::zero.default", "aten::empty_like.default")
def zeros_like(x: AnyTensor, dtype: int | None = None) -> AnyTensor:
    """`new_zeros` in the same shape."""
    return new_zeros(x, x.shape, dtype)


@rule("aten::ones_like.default")
def ones_like(x: AnyTensor, dtype: int | None = None) -> AnyTensor:
    """`new_ones` in the same shape."""
    return new_ones(x, x.shape, dtype)


def as_type(x: AnyTensor, code: int | None) -> AnyTensor:
    """In the type that has this code in ATen, if one is given."""
    if code is None:
        return x
    dtype = aten_type(code)
    return Complex.of(x.to(np.finfo(dtype).dtype)) if dtype.kind == "c" else _to_real(x, dtype)


def _to_real(x: AnyTensor, dtype: np.dtype[np.generic]) -> Tensor:
    if isinstance(x, Complex):
        x = ne(x, 0) if dtype.kind == "b" else x.real
    return x.to(dtype)
