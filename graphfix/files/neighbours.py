"""Which models in a folder use a weights file. A copy of a model shares its weights with the original."""

import mmap
import ntpath
import os
import re
from pathlib import Path

from google.protobuf.message import DecodeError

from ..errors import ModelError
from ..graph.weights import LARGE
from .forms import is_binary_model, text_form_for
from .wire import exchange_tensors, varint

_BINARY_LOCATION = re.compile(rb"\x0a\x08location\x12")
_TEXT_LOCATION = re.compile(rb'"location"[^"]*(?:"value"[^"]*)?"([^"]*)"')


def users_of(weights: Path) -> list[Path]:
    """The models beside this file that name it or a link to it, and any that cannot be read to find out."""
    paths = sorted(weights.parent.iterdir())
    links = (path for path in paths if path.is_symlink() and Path(os.path.realpath(path)) == weights)
    names = {weights.name, *(link.name for link in links)}
    others = (path for path in paths if path.name not in names)
    return [path for path in others if _is_closed(path) or any(uses(path, name) for name in names)]


def _is_closed(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and path.is_file() and not os.access(path, os.R_OK)


def uses(model: Path, name: str) -> bool:
    """Whether the file is a model that names this weights file, by any route and in either case."""
    try:
        locations = _locations(model) if model.is_file() else set()
    except (OSError, ValueError, DecodeError, ModelError):
        return False
    return any(ntpath.normpath(os.fsdecode(location)).lower() == name.lower() for location in locations)


def _locations(model: Path) -> set[bytes]:
    if not (binary := is_binary_model(model)) and not text_form_for(model):
        return set()
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if not binary:
            return set(_TEXT_LOCATION.findall(data))
        skeleton = b"".join(exchange_tensors(data, lambda start, end: end - start >= LARGE, lambda *_: [b""]))
    spans = (varint(skeleton, mark.end()) for mark in _BINARY_LOCATION.finditer(skeleton))
    return {skeleton[start : start + length] for length, start in spans}
