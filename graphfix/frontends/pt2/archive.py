"""The zip that `torch.export.save` writes, and what to do with one that cannot be read without a pickle."""

import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ... import limits
from ...errors import ModelError
from ...graph.weights import Blob, InMemory, OnDisk, version_of
from ...text import gist, shorten
from .document import Damaged, Json

_SCHEMA = 8
_PARSED = 8
"""How many times its size JSON takes in memory."""
_LOCAL_HEADER = struct.Struct("<26xHH")
_TRUSTING = "If you trust the file, load it yourself, which may run code from it:\n  "
_OTHER_ARCHIVES = {
    r"serialized_exported_program\.json|data/(weights|constants)/[^/]*\.pt": (
        "is in the format of a PyTorch before 2.9, whose weights are pickles",
        f"{_TRUSTING}graphfix.export(torch.export.load({{!r}}))",
    ),
    r"constants\.pkl": (
        "is not an ONNX model but a TorchScript module",
        f"{_TRUSTING}graphfix.export(torch.jit.load({{!r}}), example_inputs)",
    ),
    r"data\.pkl": (
        "is not an ONNX model but a PyTorch checkpoint, which has weights and no graph",
        "Build the model in PyTorch, load the weights into it, and convert it with graphfix.export.",
    ),
}


class Archive:
    def __init__(self, path: Path) -> None:
        self.path, self.version = path, version_of(path)
        self._room = limits.MAX_UNPACKED + limits.UNPACKED_PER_BYTE * self.version.size
        with self._reading():
            self._zip = zipfile.ZipFile(path)
        # All is in one folder, which has the name that the file was first saved under.
        self._members = {re.sub("^[^/]*/", "", info.filename): info for info in self._zip.infolist()}
        self.name = self._program_name()

    def program(self) -> Json:
        program = self.json(f"models/{self.name}.json")
        if (major := program.field("schema_version").field("major").integer()) != _SCHEMA:
            cause = f"has version {major} of PyTorch's schema, and graphfix reads version {_SCHEMA}"
            raise self.needs_pytorch(cause)
        return program

    def json(self, name: str) -> Json:
        self.unpack(_PARSED * self._member(name).file_size)
        return Json.parse(self._read(name), shorten(name, 80))

    def storage(self, name: str) -> Blob:
        """A member's bytes, left in the file."""
        info = self._member(name)
        self.unpack(info.file_size)
        with self._opened(info) as member:
            size = sum(map(len, iter(lambda: member.read(2**20), b"")))  # This checks its CRC.
        if size != info.file_size:
            raise Damaged(f"{shorten(name, 80)} is cut short")
        if info.compress_type != zipfile.ZIP_STORED:
            return InMemory(lambda: self._read(name), size)
        header = OnDisk(self.path, info.header_offset, _LOCAL_HEADER.size, self.version).read()
        start = info.header_offset + len(header) + sum(_LOCAL_HEADER.unpack(header))
        return OnDisk(self.path.resolve(), start, size, self.version)

    def is_big_endian(self) -> bool:
        order = self._read("byteorder", 8) if "byteorder" in self._members else b"little"
        if order not in (b"little", b"big"):
            raise Damaged(f"its byte order is {order!r}")
        return order == b"big"

    def unpack(self, size: int) -> None:
        """Count bytes that are about to be read or made, as a small file can describe any number of them."""
        self._room -= size
        if self._room < 0:
            raise ModelError(
                f"{self.path} unpacks to far more than its own {self.version.size:,} bytes. "
                "Save it again with torch.export.save, uncompressed and with contiguous weights."
            )

    def needs_pytorch(self, cause: str) -> ModelError:
        load = f"graphfix.export(torch.export.load({str(self.path)!r}))"
        return ModelError(f"{self.path} {cause}. {_TRUSTING}{load}")

    def _program_name(self) -> str:
        for pattern, (cause, advice) in _OTHER_ARCHIVES.items():
            if any(re.fullmatch(pattern, name) for name in self._members):
                raise ModelError(f"{self.path} {cause}. {advice.format(str(self.path))}")
        names = [found[1] for name in self._members if (found := re.fullmatch(r"models/(.+)\.json", name))]
        if "model" in names or len(names) == 1:
            return "model" if "model" in names else names[0]
        if names:
            cause = f"holds several programs ({shorten(', '.join(names), 200)})"
            advice = "Save the one that you want by itself, with torch.export.save."
        elif any(name.startswith("data/aotinductor/") for name in self._members):
            cause = "is an AOTInductor package, which has compiled code and no graph"
            advice = "Save the program that it was compiled from, with torch.export.save."
        else:
            cause = "is not an ONNX model but a zip archive, and has no torch.export program"
            advice = "Unpack it, or give the model's file."
        raise ModelError(f"{self.path} {cause}. {advice}")

    def _member(self, name: str) -> zipfile.ZipInfo:
        if name not in self._members:
            raise Damaged(f"it lacks {shorten(name, 80)}")
        if self._members[name].compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Damaged(f"{shorten(name, 80)} is compressed in a way that PyTorch does not read")
        return self._members[name]

    def _read(self, name: str, most: int | None = None) -> bytes:
        with self._opened(info := self._member(name)) as member:
            return member.read(most or info.file_size)  # Without a size, it inflates past the declared one.

    @contextmanager
    def _opened(self, info: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
        with self._reading(), self._zip.open(info) as member:
            yield member

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
            raise ModelError(
                f"{self.path} is a zip archive that is damaged or cut short ({gist(error)}). "
                "Save or download it again."
            ) from error
