"""Finding a tensor's external data, within the model's folder only."""

import ntpath
import os
import posixpath
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from onnx import TensorProto

from ..errors import ModelError
from ..graph.weights import LOCATION, OnDisk, Version, version_of
from ..text import shorten


class Origin(NamedTuple):
    """The files that a model came from."""

    path: Path | None
    weights: dict[str, Path]
    """The real file behind each location that it names."""
    size: int


class ExternalData:
    """The weights files of the model at `path`, or of one that has no file."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.files: dict[str, tuple[Path, Version]] = {}
        """For each location that was asked for, the real file and its version."""

    def find(self, tensor: TensorProto, expected: int) -> OnDisk | None:
        """None for a tensor that refers to the store already."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        if (location := entries.get("location", "")) == LOCATION:
            return None
        if location not in self.files:
            real = self._resolve(location, tensor)
            self.files[location] = real, version_of(real)
        real, version = self.files[location]
        numbers = [entries.get("offset", "0"), entries.get("length", str(expected))]
        if not all(isinstance(text, str) and text.isdecimal() and len(text) < 20 for text in numbers):
            raise _unreadable(tensor, "its offset or length is not a size", "Export the model again.")
        offset, length = map(int, numbers)
        length = length or expected  # As onnxruntime reads a length of 0.
        if offset + length > version.size:
            cause = f"{location} is too short, with {version.size:,} bytes of at least {offset + length:,}"
            advice = "Copy or download it again; if it is a Git LFS pointer, run `git lfs pull`."
            raise _unreadable(tensor, cause, advice)
        return OnDisk(real, offset, length, version)

    def origin(self, model_size: int) -> Origin:
        weights = {posixpath.normpath(location): real for location, (real, _) in self.files.items()}
        weights_size = sum(version.size for _, version in set(self.files.values()))
        return Origin(self.path, weights, model_size + weights_size)

    def _resolve(self, location: str | bytes, tensor: TensorProto) -> Path:
        """Links may lead to where the model's own link does, as in the Hugging Face cache."""
        if self.path is None:
            raise ModelError(
                f"the data of {tensor.name!r} is in an external file. "
                "Pass the model's path, or load it with its data."
            )
        if not isinstance(location, str) or not location or "\0" in location:
            raise _unreadable(tensor, "it names no file", "Export the model again.")
        plain, spelt = posixpath.normpath(location), PureWindowsPath(ntpath.normpath(location))
        homes = (self.path.parent, self.path.resolve().parent)
        home = next((home for home in homes if os.path.lexists(home / plain)), homes[0])
        real, folders = Path(os.path.realpath(home / plain)), {home.resolve() for home in homes}
        # onnx cancels `sub/..` in the name. onnxruntime walks it, and goes elsewhere if `sub` is a link.
        strays = Path(os.path.realpath(home / location)) != real
        shown = shorten(location, 200)
        if spelt.anchor or ".." in spelt.parts or strays or not any(map(real.is_relative_to, folders)):
            cause = f"{shown} leads outside the model's folder, where graphfix does not read"
            advice = "If you trust the model, put that file beside it under a plain name."
        elif not os.path.isfile(real):  # noqa: PTH113
            cause = f"the weights file {shorten(str(home / plain), 400)} is missing"
            advice = "Put it beside the model, under that name."
        elif _has_links_elsewhere(real, folders | {real.parent}):
            cause = f"{shown} is a hard link, and may be a file from outside the model's folder"
            advice = "If you trust the model, put a copy of that file in its place."
        else:
            return real
        raise _unreadable(tensor, cause, advice)


def _has_links_elsewhere(file: Path, folders: set[Path]) -> bool:
    status = file.stat()
    unseen = status.st_nlink
    for path in (path for folder in folders for path in folder.iterdir()) if unseen > 1 else [file]:
        with suppress(OSError):
            unseen -= os.path.samestat(path.lstat(), status)
    return unseen > 0


def _unreadable(tensor: TensorProto, cause: str, advice: str) -> ModelError:
    return ModelError(f"cannot read the weights of {tensor.name!r}: {cause}. {advice}")
