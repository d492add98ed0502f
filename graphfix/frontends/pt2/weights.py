"""An archive's parameters, buffers and constants. Each is a strided view of a storage, left in the file."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from ...errors import ModelError
from ...graph.data import numpy_dtype
from ...graph.weights import Blob, InMemory, OnDisk
from ...text import shorten
from .archive import Archive
from .document import Damaged, Json

_TYPES = {
    1: ("UINT8", 0),
    2: ("INT8", 1),
    3: ("INT16", 2),
    4: ("INT32", 3),
    5: ("INT64", 4),
    6: ("FLOAT16", 5),
    7: ("FLOAT", 6),
    8: ("DOUBLE", 7),
    10: ("COMPLEX64", 9),
    11: ("COMPLEX128", 10),
    12: ("BOOL", 11),
    13: ("BFLOAT16", 15),
    28: ("UINT16", 27),
    29: ("FLOAT8E4M3FN", 24),
    30: ("FLOAT8E5M2", 23),
    31: ("FLOAT8E4M3FNUZ", 26),
    32: ("FLOAT8E5M2FNUZ", 25),
    33: ("FLOAT8E8M0", 44),
    34: ("UINT32", 28),
    35: ("UINT64", 29),
}
ONNX_TYPES: dict[int, int] = {code: getattr(TensorProto, name) for code, (name, _) in _TYPES.items()}
ATEN_TYPES = {code: aten for code, (_, aten) in _TYPES.items()}
"""The file numbers the element types in its own way."""
_STRIDED = 7
_MAX_RANK = 32


class View(NamedTuple):
    """Tied weights have equal ones."""

    storage: str
    dtype: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @property
    def span(self) -> int:
        """The elements of the storage from its first to its last."""
        return 1 + sum((size - 1) * stride for size, stride in zip(self.sizes, self.strides, strict=True))

    @property
    def is_contiguous(self) -> bool:
        return all(
            n == 1 or self.strides[i] == math.prod(self.sizes[i + 1 :]) for i, n in enumerate(self.sizes)
        )

    def overlaps(self, other: "View") -> bool:
        if self.storage != other.storage or 0 in (*self.sizes, *other.sizes):
            return False
        return self.offset < other.offset + other.span and other.offset < self.offset + self.span


class Weights:
    def __init__(self, archive: Archive) -> None:
        self.archive, self._swaps = archive, archive.is_big_endian()
        self._storages: dict[str, Blob] = {}
        self._configs = {
            folder: archive.json(f"data/{folder}/{archive.name}_{folder}_config.json").field("config")
            for folder in ("weights", "constants")
        }

    def view(self, name: str, is_in_state_dict: bool) -> View:
        folder = "weights" if is_in_state_dict else "constants"
        entry = self._configs[folder].field(name)
        if entry.field("use_pickle").flag():
            raise self.archive.needs_pytorch(
                f"holds {_quoted(name)} as a pickle, as it does a tensor subclass"
            )
        meta = entry.field("tensor_meta")
        if meta.field("layout").integer() != _STRIDED:
            raise self.archive.needs_pytorch(f"holds {_quoted(name)}, which is not a dense tensor")
        sizes, strides = (tuple(map(_count, meta.field(key).items())) for key in ("sizes", "strides"))
        if len(sizes) != len(strides) or len(sizes) > _MAX_RANK:
            raise meta.fault(f"has {len(sizes)} sizes and {len(strides)} strides")
        storage, offset = entry.field("path_name").text(), _count(meta.field("storage_offset"))
        return View(f"data/{folder}/{storage}", dtype_of(meta), sizes, strides, offset)

    def blob(self, name: str, view: View) -> Blob:
        """Its elements in ONNX's order. One that is stored otherwise is rearranged whenever it is read."""
        itemsize, count = numpy_dtype(view.dtype).itemsize, math.prod(view.sizes)
        if not count:
            if math.prod(filter(None, view.sizes)) * itemsize >= 2**63:
                raise Damaged(f"{_quoted(name)} has the sizes {list(view.sizes)}")
            return InMemory(bytes, 0)
        if view.storage not in self._storages:
            self._storages[view.storage] = self.archive.storage(view.storage)
        storage, start, length = self._storages[view.storage], view.offset * itemsize, view.span * itemsize
        if not storage.size:
            raise ModelError(
                f"{self.archive.path} has no data for {_quoted(name)}, as when a model is exported with fake "
                "or meta tensors. Export it with its real weights."
            )
        if start + length > storage.size:
            raise Damaged(
                f"{_quoted(name)} needs {start + length:,} bytes of a storage with {storage.size:,}"
            )
        self.archive.unpack(max(count * itemsize, length if isinstance(storage, OnDisk) else storage.size))
        if isinstance(storage, OnDisk) and view.is_contiguous and not self._swaps:
            return replace(storage, offset=storage.offset + start, size=length)
        return InMemory(partial(_gathered, storage, view, self._swaps), count * itemsize)


def dtype_of(meta: Json) -> int:
    return meta.field("dtype").among(ONNX_TYPES, "element type")


def _gathered(storage: Blob, view: View, swaps: bool) -> memoryview:
    dtype = numpy_dtype(view.dtype)
    (raw,) = storage.windows([view.offset * dtype.itemsize], view.span * dtype.itemsize)
    strides = [dtype.itemsize * stride * (n > 1) for n, stride in zip(view.sizes, view.strides, strict=True)]
    bits = dtype if dtype.kind == "c" else np.dtype(f"u{dtype.itemsize}")
    array = np.ascontiguousarray(np.ndarray(view.sizes, bits, raw, strides=strides))
    return (array.byteswap() if swaps else array).reshape(-1).view(np.uint8).data


def _count(size: Json) -> int:
    if (number := size.field("as_int").integer()) < 0:
        raise size.fault("is negative")
    return number


def _quoted(name: str) -> str:
    return f"the tensor {shorten(name, 200)!r}"
