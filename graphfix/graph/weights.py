"""Large tensors stay where they are. The model that the passes see, its skeleton, only refers to them.

A reference is a tensor in ONNX's external form, whose checksum is a key to the run's `Store`.
"""

from __future__ import annotations

import math
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from onnx import TensorProto

from ..errors import EXPORT_AGAIN, ModelError

LARGE = 2**16
"""The bytes from which a tensor is left out of the skeleton."""
LOCATION = f"weights-{secrets.token_hex(8)}"
"""The file that every reference names. No model can know it beforehand, and so forge one."""

_CHUNK = 2**20
_KEPT_IN_MEMORY = 2**26
_BITS = {"INT2": 2, "INT4": 4, "FLOAT4": 4, "FLOAT6": 6}
_PACKED = {
    code: bits for name, code in TensorProto.DataType.items() for part, bits in _BITS.items() if part in name
}


class Version(NamedTuple):
    """What tells a file from another that takes its place."""

    size: int
    modified: int
    inode: int


class Blob:
    """The raw bytes of a tensor."""

    size: int

    def __len__(self) -> int:
        return self.size

    def windows(self, starts: Iterable[int], length: int) -> Iterator[bytes | memoryview]:
        """Up to `length` bytes from each start."""
        raise NotImplementedError

    def chunks(self) -> Iterator[bytes | memoryview]:
        return self.windows(range(0, self.size, _CHUNK), _CHUNK)

    def read(self) -> bytes | memoryview:
        (whole,) = self.windows([0], self.size)
        return whole


@dataclass(frozen=True, eq=False)
class InMemory(Blob):
    fetch: Callable[[], bytes | memoryview]
    """Protobuf copies a tensor's bytes on each access, so they are fetched when needed, and not held."""
    size: int

    def windows(self, starts: Iterable[int], length: int) -> Iterator[bytes | memoryview]:
        view = memoryview(self.fetch())
        return (view[start : start + length] for start in starts)


@dataclass(frozen=True)
class OnDisk(Blob):
    path: Path
    offset: int
    size: int
    version: Version | None = None
    """If the file is not ours, its `version_of` when the model was read."""

    def windows(self, starts: Iterable[int], length: int) -> Iterator[bytes]:
        try:
            with self.path.open("rb") as file:
                for start in starts:
                    file.seek(self.offset + start)
                    window = file.read(wanted := min(length, self.size - start))
                    if len(window) < wanted or self.version not in (None, version_of(file.fileno())):
                        raise ModelError(f"{self.path} changed while it was being read. Run graphfix again.")
                    yield window
        except OSError as error:
            raise ModelError(f"cannot read {self.path}: {error.strerror}. Check the file.") from error


@dataclass(frozen=True)
class Flipped(Blob):
    """Another blob, with the bits of `mask` inverted in each byte."""

    source: Blob
    size: int
    mask: int

    def windows(self, starts: Iterable[int], length: int) -> Iterator[bytes]:
        table = bytes(byte ^ self.mask for byte in range(256))
        return (bytes(window).translate(table) for window in self.source.windows(starts, length))


def version_of(file: Path | int) -> Version:
    status = os.stat(file)  # noqa: PTH116
    return Version(status.st_size, status.st_mtime_ns, status.st_ino)


def raw_size(tensor: TensorProto, itemsize: int) -> int:
    """The bytes that its shape calls for. Types of less than a byte are packed."""
    return -(-math.prod(tensor.dims) * _PACKED.get(tensor.data_type, 8 * itemsize) // 8)


class Home(Enum):
    """Where a tensor was stored, which is where it goes again."""

    INSIDE = auto()
    MARKED_INSIDE = auto()
    """The same, with a `data_location` that says so."""
    OUTSIDE = auto()
    NOWHERE = auto()
    """It was computed."""


class Weight(NamedTuple):
    blob: Blob
    home: Home


class Store:
    """The large tensors of one run. `folder` is for its scratch files."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.weights: list[Weight] = []
        self._in_memory = 0

    def refer(self, tensor: TensorProto, weight: Weight) -> TensorProto:
        """Make a tensor that has no data a reference to the weight."""
        tensor.data_location = TensorProto.EXTERNAL
        entries = {"location": LOCATION, "length": weight.blob.size, "checksum": len(self.weights)}
        for key, value in entries.items():
            tensor.external_data.add(key=key, value=str(value))
        self.weights.append(weight)
        return tensor

    def find(self, tensor: TensorProto) -> Weight:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        if entries.get("location") != LOCATION:
            raise ModelError(f"the tensor {tensor.name!r} is damaged: it has no data", EXPORT_AGAIN)
        return self.weights[int(entries["checksum"])]

    def keep(self, raw: bytes | memoryview) -> Blob:
        """Hold computed bytes: in memory at first, and then in a scratch file."""
        if self._in_memory + len(raw) <= _KEPT_IN_MEMORY:
            self._in_memory += len(raw)
            return InMemory(lambda: raw, len(raw))
        with (path := self.folder / "computed").open("ab") as file:
            offset = file.tell()
            file.write(raw)
        return OnDisk(path, offset, len(raw))
