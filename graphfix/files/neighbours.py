"""Which models in a folder use a weights file. A copy of a model shares its weights with the original."""

import mmap
import re
from pathlib import Path

from google.protobuf.message import DecodeError

from ..errors import ModelError
from ..graph.weights import LARGE
from .forms import head_of, text_form_for
from .wire import exchange_tensors

_MODEL_START = re.compile(rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a\x42]")


def users_of(weights: Path) -> list[Path]:
    """The models beside this file that name it."""
    return [path for path in sorted(weights.parent.iterdir()) if path != weights and uses(path, weights.name)]


def uses(model: Path, name: str) -> bool:
    """Whether the file is a model that names this weights file."""
    spelt = rb"(\./)?" + re.escape(name.encode(errors="surrogateescape"))
    try:
        if not model.is_file() or not (_MODEL_START.match(head := head_of(model)) or text_form_for(model)):
            return False
        with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if not _MODEL_START.match(head):
                return bool(re.search(rb'location"[\s,:"]*(value[\s:"]*)?' + spelt + b'"', data))
            graph = b"".join(
                exchange_tensors(data, lambda start, end: end - start >= LARGE, lambda *_: [b""])
            )
    except (OSError, ValueError, DecodeError, ModelError):
        return False
    return bool(re.search(rb"(?s)\x08location\x12.{1,2}" + spelt + rb"(?![\w.])", graph))
