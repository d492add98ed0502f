"""A skeleton and its weights to files, a chunk at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import TensorProto

from .. import limits
from ..errors import GraphFixError
from ..graph.weights import LOCATION, Blob, Home, Store
from .messages import messages
from .wire import Field, exchange_tensors, header, raw_data_in

Pieces = list[bytes | Blob]

_MARK = LOCATION.encode()
_INDEX_TYPES = (TensorProto.INT32, TensorProto.INT64)
_LEAST_INDICES_APART = 2**20
"""Shape inference may need indices and lengths, and cannot read them from a weights file."""


@dataclass(frozen=True)
class Layout:
    """The contents of a model's file, and of its weights file if it has one."""

    model: Pieces
    weights: Pieces
    location: str
    """The name of the weights file."""

    @property
    def size(self) -> int:
        return sum(map(len, self.model)) + sum(map(len, self.weights))

    def write(self, path: Path) -> Path:
        write(self.model, path)
        if self.weights:
            write(self.weights, path.with_name(self.location))
        return path


def lay_out(skeleton: bytes, store: Store, location: str) -> Layout:
    """Each weight goes where it came from. All go to the file `location` if one file cannot hold them."""
    had_file = any(weight.home is Home.OUTSIDE for weight in store.weights)
    for apart in ({Home.OUTSIDE, Home.NOWHERE} if had_file else set(), set(Home)):
        layout = _lay_out(skeleton, store, location, apart)
        if sum(map(len, layout.model)) <= limits.MAX_FILE:
            return layout
    raise GraphFixError("the graph alone, without its weights, is over 2 GB. Export the model in parts.")


def write(pieces: Iterable[bytes | Blob], path: Path) -> None:
    with path.open("wb", buffering=2**18) as file:
        for piece in pieces:
            file.writelines(piece.chunks() if isinstance(piece, Blob) else [piece])


def with_weights(skeleton: bytes, store: Store) -> onnx.ModelProto:
    """The whole model in memory, where it may be of any size."""
    model = onnx.ModelProto.FromString(skeleton)
    for tensor in references(model) if _MARK in skeleton else ():
        fill(tensor, store)
    return model


def references(skeleton: onnx.ModelProto) -> list[TensorProto]:
    marked = messages(skeleton, lambda message: _MARK in message.SerializeToString())
    return [message for message in marked if isinstance(message, TensorProto)]


def fill(reference: TensorProto, store: Store) -> None:
    reference.raw_data = bytes(_take_in(reference, store).read())


def _lay_out(skeleton: bytes, store: Store, location: str, apart: set[Home]) -> Layout:
    weights: Pieces = []
    offsets: dict[Blob, int] = {}  # Tied weights stay tied.
    end = 0

    def place(field: Field, _is_weight: bool) -> Pieces:
        nonlocal end
        tensor = TensorProto.FromString(skeleton[field.start : field.end])
        blob, home = store.find(tensor)
        if home not in apart or (tensor.data_type in _INDEX_TYPES and blob.size < _LEAST_INDICES_APART):
            return _embedded(tensor, store)
        if blob not in offsets:
            padding = -end % (4096 if blob.size >= 2**20 else 64)  # Runtimes map aligned weights.
            weights.extend([bytes(padding), blob])
            offsets[blob], end = end + padding, end + padding + blob.size
        tensor.ClearField("external_data")
        for key, value in {"location": location, "offset": offsets[blob], "length": blob.size}.items():
            tensor.external_data.add(key=key, value=str(value))
        return [tensor.SerializeToString()]

    model = exchange_tensors(skeleton, lambda *span: skeleton.find(_MARK, *span) >= 0, place)
    return Layout(model, weights, location)


def _embedded(tensor: TensorProto, store: Store) -> Pieces:
    """The bytes that `SerializeToString` would give."""
    blob = _take_in(tensor, store)
    tensor.raw_data = b""
    encoded = tensor.SerializeToString()
    raw = raw_data_in(encoded, 0, len(encoded))
    assert raw is not None
    return [encoded[: raw.head] + header(raw.number, blob.size), blob, encoded[raw.end :]]


def _take_in(tensor: TensorProto, store: Store) -> Blob:
    """Make a reference a tensor that only lacks these bytes. As `onnx.load` does, mark an external one."""
    blob, home = store.find(tensor)
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    if home in (Home.MARKED_INSIDE, Home.OUTSIDE):
        tensor.data_location = TensorProto.DEFAULT
    return blob
