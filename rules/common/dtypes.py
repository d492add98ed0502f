"""ATen's and ONNX's codes for types, and the float type to compute in."""

from typing import Any

import numpy as np
from ml_dtypes import finfo
from onnx import helper

from graphfix.language import Refusal

_BY_CODE = dict(enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]))
_BY_CODE |= {9: "complex64", 10: "complex128", 11: "bool", 15: "bfloat16"}


def aten_type(code: int) -> np.dtype[Any]:
    if code not in _BY_CODE:
        raise Refusal(f"ATen's type {code} is not one of {', '.join(_BY_CODE.values())}")
    return np.dtype(_BY_CODE[code])


def aten_code(dtype: np.dtype[Any]) -> int:
    if (code := next((code for code, name in _BY_CODE.items() if name == dtype.name), None)) is None:
        raise Refusal(f"ATen has no type {dtype}")
    return code


def onnx_type(code: int) -> np.dtype[Any]:
    if code not in helper.get_all_tensor_dtypes():
        raise Refusal(f"ONNX has no element type {code}")
    return helper.tensor_dtype_to_np_dtype(code)


def float_type(code: int | None) -> np.dtype[Any]:
    """The type that an operator with float results is asked for."""
    dtype = np.dtype(np.float32) if code is None else aten_type(code)
    if "float" not in dtype.name:
        raise Refusal("`dtype` must be a float type")
    return dtype


def float_limits(dtype: np.dtype[Any]) -> "np.finfo[Any]":
    """`np.finfo`, which does not know bfloat16."""
    return finfo(dtype)  # type: ignore[no-untyped-call]


def working_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """float16 overflows in sums, and rounds phases badly."""
    return dtype if dtype == np.float64 else np.dtype(np.float32)
