"""Protobuf's wire format, as far as it takes to exchange tensors in a model without parsing the rest."""

from collections.abc import Callable, Iterator, Sequence, Sized
from mmap import mmap
from typing import Any, NamedTuple, TypeVar

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from .. import limits

Buffer = bytes | mmap
Piece = TypeVar("Piece", bound=Sized)

_MAX_DEPTH = 100  # As protobuf's own parsers.
_MAX_FIELDS = 4 * limits.MAX_NODES  # A graph has a node, its weights and its type for each.
_VALUE = b"\x0a\x05value"
_FIXED_SIZES = {1: 8, 5: 4}


class Field(NamedTuple):
    """A length-delimited field: where its header starts, and where its contents start and end."""

    number: int
    head: int
    start: int
    end: int


def _fields(data: Buffer, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each length-delimited field of the message in this range, as the plain tuple of a `Field`."""
    for _ in range(_MAX_FIELDS):
        if position >= end:
            break
        head = position
        tag, position = varint(data, position)
        if tag < 8 or tag & 7 not in (0, 1, 2, 5):
            raise DecodeError("not a field")
        if tag & 7 == 2:
            length, start = varint(data, position)
            if (position := start + length) <= end:
                yield tag >> 3, head, start, position
        else:
            position = position + _FIXED_SIZES[tag & 7] if tag & 7 else varint(data, position)[1]
    else:
        raise limits.too_many_nodes()
    if position > end:
        raise DecodeError("a field is cut short")


def raw_data_in(data: Buffer, start: int, end: int) -> Field | None:
    """Where the tensor in this range has its raw data."""
    number = TensorProto.RAW_DATA_FIELD_NUMBER
    return next((Field(*field) for field in _fields(data, start, end) if field[0] == number), None)


def has_graph(data: Buffer) -> bool:
    """Whether a model's fields lead up to a graph, whole or not."""
    try:
        return any(field[0] == ModelProto.GRAPH_FIELD_NUMBER for field in _fields(data, 0, 2**63))
    except DecodeError:
        return False


def header(number: int, length: int) -> bytes:
    encoded = bytearray()
    for value in (number << 3 | 2, length):
        while value >= 0x80:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)


def exchange_tensors(
    data: Buffer,
    may_hold_one: Callable[[int, int], bool],
    exchange: Callable[[Field, bool], Sequence[Piece]],
) -> list[Piece | bytes]:
    """A model's bytes in pieces, with those that `exchange` gives in place of its tensors, at any depth.

    Only ranges that `may_hold_one` are looked into. `exchange` is also told whether the tensor is a weight:
    an initializer or a constant's value, rather than what an operator or the checker reads itself.
    """

    def message(kind: Any, copied: int, limit: int, depth: int) -> list[Piece | bytes]:
        if depth > _MAX_DEPTH:
            raise DecodeError("MaxDepth")
        pieces: list[Piece | bytes] = []
        is_value = kind.name == "AttributeProto" and data[copied : copied + 7] == _VALUE
        is_weight = is_value or kind.name == "GraphProto"
        for number, head, start, end in _fields(data, copied, limit):
            field = may_hold_one(start, end) and kind.fields_by_number.get(number)
            if field and field.message_type:
                inner: Sequence[Piece | bytes]
                if field.message_type is TensorProto.DESCRIPTOR:
                    inner = exchange(Field(number, head, start, end), is_weight)
                else:
                    inner = message(field.message_type, start, end, depth + 1)
                pieces += [data[copied:head], header(number, sum(map(len, inner))), *inner]
                copied = end
        return [*pieces, data[copied:limit]]

    return message(ModelProto.DESCRIPTOR, 0, len(data), 0) if may_hold_one(0, len(data)) else [data[:]]


def varint(data: Buffer, position: int) -> tuple[int, int]:
    """The number that starts here, and where it ends."""
    try:
        if (byte := data[position]) < 0x80:
            return byte, position + 1
        value = byte & 0x7F
        for index in range(1, 10):
            value |= ((byte := data[position + index]) & 0x7F) << 7 * index
            if byte < 0x80:
                return value, position + index + 1
    except IndexError:
        pass
    raise DecodeError("a number is cut short")
