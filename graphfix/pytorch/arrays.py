"""Tensors as arrays and back. It goes by bytes, since older PyTorch cannot talk to NumPy 2."""

import numpy as np
import onnx
import torch

from ..errors import GraphFixError
from ..graph.data import Array, numpy_dtype

_BY_NAME = {numpy_dtype(code).name: code for code in onnx.helper.get_all_tensor_dtypes()}


def as_real(x: torch.Tensor) -> torch.Tensor:
    """The form of a tensor at the model's border: a complex one gets a last axis of 2."""
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def has_floats(x: torch.Tensor) -> bool:
    return bool(x.numel()) and (x.is_floating_point() or x.is_complex())


def element_type(dtype: torch.dtype) -> int:
    if (name := str(dtype).removeprefix("torch.")) not in _BY_NAME:
        raise GraphFixError(f"ONNX has no type for {dtype}. Convert the model to another type first.")
    return _BY_NAME[name]


def to_array(x: object) -> Array:
    if not isinstance(x, torch.Tensor):
        return np.asarray(x)
    x = as_real(x.detach().cpu()).resolve_neg()
    dtype = numpy_dtype(element_type(x.dtype))
    if not x.numel():
        return np.zeros(x.shape, dtype)
    flat = x.contiguous().as_strided([x.numel()], [1])
    return np.from_dlpack(flat.view(torch.uint8)).view(dtype).reshape(x.shape)


def to_tensor(array: Array) -> torch.Tensor:
    dtype = getattr(torch, array.dtype.name)
    if not array.size:
        return torch.zeros(array.shape, dtype=dtype)
    return torch.frombuffer(bytearray(array.tobytes()), dtype=dtype).reshape(array.shape)
