"""Which models in a folder use a weights file. A copy of a model shares its weights with the original."""

import mmap
import os
import re
from pathlib import Path

from google.protobuf.message import DecodeError

from ..errors import ModelError
from ..graph.weights import LARGE
from .forms import head_of, text_form_for
from .wire import exchange_tensors, header

_MODEL_START = re.compile(rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a\x42]")


def users_of(weights: Path) -> list[Path]:
    """The models beside this file that name it or a link to it, and any that cannot be read to find out."""
    paths = sorted(weights.parent.iterdir())
    links = (path for path in paths if path.is_symlink() and Path(os.path.realpath(path)) == weights)
    names = {weights.name, *(link.name for link in links)}
    return [
        path
        for path in paths
        if path.name not in names and (_is_closed(path) or any(uses(path, name) for name in names))
    ]


def is_model(path: Path) -> bool:
    """By its first bytes."""
    return bool(_MODEL_START.match(head_of(path)))


def _is_closed(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and path.is_file() and not os.access(path, os.R_OK)


def uses(model: Path, name: str) -> bool:
    """Whether the file is a model that names this weights file, in any case of its letters."""
    spellings = [f"{start}{name}".encode(errors="surrogateescape") for start in ("", "./")]
    try:
        if not model.is_file():
            return False
        if not (binary := is_model(model)) and not text_form_for(model):
            return False
        with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if binary:
                pieces = exchange_tensors(data, lambda start, end: end - start >= LARGE, lambda *_: [b""])
                marks = [b"location" + header(2, len(spelt)) + spelt for spelt in spellings]
            else:
                pieces, marks = [data[:]], [b'"' + spelt + b'"' for spelt in spellings]
    except (OSError, ValueError, DecodeError, ModelError):
        return False
    text = b"".join(pieces).lower()
    return any(mark.lower() in text for mark in marks)
