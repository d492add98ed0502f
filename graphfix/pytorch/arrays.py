"""Tensors as arrays and back. It goes by bytes, since PyTorch cannot give NumPy a bfloat16."""

import hashlib

import numpy as np
import onnx
import torch

from ..errors import GraphFixError
from ..graph.data import Array, numpy_dtype

_BY_NAME = {numpy_dtype(code).name: code for code in onnx.helper.get_all_tensor_dtypes()}


def as_real(x: torch.Tensor) -> torch.Tensor:
    """A tensor's form at the model's border: dense, not quantised, and with a last axis of 2 if complex."""
    x = x.dequantize() if x.is_quantized else x.to_dense() if is_sparse(x) else x
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def is_sparse(x: object) -> bool:
    return isinstance(x, torch.Tensor) and "sparse" in str(x.layout)


def entries(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The indices and the values of a sparse tensor of any layout."""
    x = x.detach().cpu().to_sparse(layout=torch.sparse_coo).coalesce()
    return x.indices().clone(), x.values().clone()


def has_floats(x: torch.Tensor) -> bool:
    return bool(x.numel()) and (x.is_floating_point() or x.is_complex())


def element_type(dtype: torch.dtype) -> int:
    """A quantised tensor stands for floats."""
    if dtype in (torch.qint8, torch.quint8, torch.qint32):
        return onnx.TensorProto.FLOAT
    if (name := str(dtype).removeprefix("torch.")) not in _BY_NAME:
        raise GraphFixError(f"ONNX has no type for {dtype}. Convert the model to another type first.")
    return _BY_NAME[name]


def torch_type(code: int) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, numpy_dtype(code).name)
    return dtype


def to_array(x: object) -> Array:
    if not isinstance(x, torch.Tensor):
        return np.asarray(x)
    x = as_real(x.detach().cpu()).resolve_neg()
    dtype = numpy_dtype(element_type(x.dtype))
    if not x.numel():
        return np.zeros(x.shape, dtype)
    flat = x.contiguous().as_strided([x.numel()], [1])
    return np.from_dlpack(flat.view(torch.uint8)).view(dtype).reshape(x.shape)


def digest(x: torch.Tensor) -> str:
    """Of its elements alone."""
    return hashlib.sha1(to_array(x).tobytes(), usedforsecurity=False).hexdigest()


def to_tensor(array: Array) -> torch.Tensor:
    dtype = getattr(torch, array.dtype.name)
    if not array.size:
        return torch.zeros(array.shape, dtype=dtype)
    return torch.frombuffer(bytearray(array.tobytes()), dtype=dtype).reshape(array.shape)
