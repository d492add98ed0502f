"""Writing a model's file a weight at a time, so that its bytes are never all in memory."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
from google.protobuf.message import Message
from onnx import TensorProto

from .facts import Facts
from .write import copy_fields

_LARGE_WEIGHT = 2**16


def write_file(model: onnx.ModelProto, path: Path, outline: Path) -> None:
    """Write the bytes of `SerializeToString` to `path`, and beside it the model's outline.

    That is the same model with its large weights as references into `path`, which is quick to check.
    """
    model_parts, graph_parts = _around(model, "graph"), _around(model.graph, "initializer")

    def pieces(sizes: list[int], weights: Iterable[bytes]) -> Iterator[bytes]:
        headers = [_header(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, size) for size in sizes]
        graph_size = sum(sizes) + sum(map(len, [*graph_parts, *headers]))
        yield model_parts[0] + _header(onnx.ModelProto.GRAPH_FIELD_NUMBER, graph_size) + graph_parts[0]
        for pair in zip(headers, weights, strict=True):
            yield from pair
        yield graph_parts[1] + model_parts[1]

    references: list[bytes] = []
    with path.open("wb") as file:

        def weights() -> Iterator[bytes]:
            for tensor in model.graph.initializer:
                yield (encoded := tensor.SerializeToString())
                references.append(_reference(tensor, encoded, path.name, file.tell()))

        file.writelines(pieces([tensor.ByteSize() for tensor in model.graph.initializer], weights()))
    with outline.open("wb") as file:
        file.writelines(pieces(list(map(len, references)), references))


def _reference(tensor: TensorProto, encoded: bytes, filename: str, end: int) -> bytes:
    """The tensor as external data that ends at `end`, if it is large and ends in just its raw data."""
    size = Facts(tensor.data_type, tuple(tensor.dims)).nbytes or 0
    header = _header(TensorProto.RAW_DATA_FIELD_NUMBER, size) if size >= _LARGE_WEIGHT else b""
    if not header or encoded[-size - len(header) : -size] != header:
        return encoded
    reference = TensorProto.FromString(encoded[: -size - len(header)])
    reference.data_location = TensorProto.EXTERNAL
    for key, value in {"location": filename, "offset": end - size, "length": size}.items():
        reference.external_data.add(key=key, value=str(value))
    return reference.SerializeToString()


def _around(message: Message, name: str) -> tuple[bytes, bytes]:
    """The message's fields before this one, and those after it."""
    numbers = {field.name: field.number for field in message.DESCRIPTOR.fields}
    before, after = type(message)(), type(message)()
    copy_fields(message, before, without={other for other in numbers if numbers[other] >= numbers[name]})
    copy_fields(message, after, without={other for other in numbers if numbers[other] <= numbers[name]})
    return before.SerializeToString(), after.SerializeToString()


def _header(number: int, length: int) -> bytes:
    """The start of a length-delimited protobuf field."""
    header = bytearray([number << 3 | 2])
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length])
