"""The contents of a constant."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from ..errors import EXPORT_AGAIN, ModelError
from .weights import LARGE, Blob, Flipped, Home, InMemory, Store, Weight, raw_size

Array: TypeAlias = NDArray[Any]

DTYPES = {code: helper.tensor_dtype_to_np_dtype(code) for code in helper.get_all_tensor_dtypes()}
_CODES = {dtype: code for code, dtype in DTYPES.items()}
_PLAIN = {
    code for code, dtype in DTYPES.items() if dtype.isbuiltin == 1 and dtype.kind != "O" and np.little_endian
}
"""Types whose arrays have the bytes that ONNX stores."""
_SAMPLE = 256


def numpy_dtype(code: int) -> np.dtype[Any]:
    if code not in DTYPES:
        raise ModelError(f"the model uses the element type {code}, which this version of onnx does not know")
    return DTYPES[code]


class Data:
    """An array, a tensor of the skeleton, or a reference to a weight. It is decoded only on demand."""

    __slots__ = ("_blob", "_digest", "_first", "_sample", "dtype", "shape", "source")

    def __init__(self, source: TensorProto | Array, store: Store | None = None) -> None:
        self.source = source
        self._blob: Blob | None = None
        self._sample: Hashable = None
        self._digest = b""
        self._first: list[object] | None = None
        if isinstance(source, TensorProto):
            self.dtype, self.shape = source.data_type, tuple(source.dims[:])
            if source.data_location == TensorProto.EXTERNAL:
                if store is None:
                    raise ModelError(f"the tensor {source.name!r} is too large for its place", EXPORT_AGAIN)
                self._blob = store.find(source).blob
        else:
            self.dtype = _CODES.get(source.dtype) or helper.np_dtype_to_tensor_dtype(source.dtype)
            self.shape = source.shape

    def array(self) -> Array:
        tensor = self.source
        if not isinstance(tensor, TensorProto):
            return tensor
        try:
            if self.dtype in _PLAIN and (self._blob or tensor.HasField("raw_data")):
                raw = self._blob.read() if self._blob else tensor.raw_data
                return np.frombuffer(raw, DTYPES[self.dtype]).reshape(self.shape)
            if self._blob:
                tensor = TensorProto(data_type=self.dtype, dims=self.shape, raw_data=bytes(self._blob.read()))
            return numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError) as error:
            raise ModelError(
                f"the tensor {tensor.name!r} is damaged ({error}). Export or copy the model again."
            ) from error

    def proto(self) -> TensorProto:
        return self.source if isinstance(self.source, TensorProto) else numpy_helper.from_array(self.source)

    def is_all(self, number: float) -> bool:
        """Whether it has elements, and each is this number."""
        if self._first is None:
            self._first = self.array().flat[:1].tolist()
        return self._first == [number] and bool((self.array() == number).all())

    def set_aside(self, store: Store) -> None:
        """Hand a large array over to the store, so that computed weights do not pile up in memory."""
        array = self.source
        if isinstance(array, np.ndarray) and array.nbytes >= LARGE and self.dtype != TensorProto.STRING:
            header = TensorProto(data_type=self.dtype, dims=self.shape)
            self._blob = store.keep(self._raw())
            self.source = store.refer(header, Weight(self._blob, Home.NOWHERE))

    def reinterpreted(self, dtype: int, shape: Sequence[int], flip: int, store: Store | None) -> Data | None:
        """Its bytes as another tensor, or None if that has another size. A weight is not read for this."""
        header, blob = TensorProto(data_type=dtype, dims=shape), self._as_blob()
        if raw_size(header, DTYPES[dtype].itemsize) != blob.size:
            return None
        blob = Flipped(blob, blob.size, flip) if flip else blob
        if store and self._blob:
            return Data(store.refer(header, Weight(blob, store.find(self.proto()).home)), store)
        header.raw_data = bytes(blob.read())
        return Data(header)

    def __eq__(self, other: object) -> bool:
        """The same type, shape and bits."""
        if not isinstance(other, Data) or self.fingerprint != other.fingerprint:
            return False
        return self._is_sampled_whole() or self._digested() == other._digested()

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def _is_sampled_whole(self) -> bool:
        return self.dtype == TensorProto.STRING or math.prod(self.shape) <= _SAMPLE

    @property
    def fingerprint(self) -> Hashable:
        """Tells any two small constants apart, and most weights without reading them."""
        if self._sample is None:
            bits: Hashable
            if self.dtype == TensorProto.STRING:
                bits = tuple(self.array().flat)
            elif self._is_sampled_whole():
                bits = bytes(self._raw())
            elif len(blob := self._as_blob()) < LARGE:
                bits = self._digested()
            else:
                bits = b"".join(blob.windows(range(0, len(blob), len(blob) // 4), _SAMPLE))
            self._sample = self.dtype, self.shape, bits
        return self._sample

    def _digested(self) -> bytes:
        if not self._digest:
            digest = hashlib.sha256()
            for chunk in self._as_blob().chunks():
                digest.update(chunk)
            self._digest = digest.digest()
        return self._digest

    def _as_blob(self) -> Blob:
        if self._blob:
            return self._blob
        raw = self._raw()
        return InMemory(lambda: raw, len(raw))

    def _raw(self) -> bytes | memoryview:
        """The bytes that ONNX stores."""
        if self._blob:
            return self._blob.read()
        if isinstance(self.source, TensorProto) and self.source.HasField("raw_data"):
            return self.source.raw_data
        if self.dtype in _PLAIN:
            return np.ascontiguousarray(self.array()).reshape(-1).view(np.uint8).data
        return numpy_helper.from_array(self.array()).raw_data
