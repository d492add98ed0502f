"""Walking a protobuf."""

from collections.abc import Callable, Iterator
from typing import Any

from google.protobuf.message import Message

from ..errors import ModelError
from ..text import shorten


def messages(root: Message, is_wanted: Callable[[Message], bool] | None = None) -> Iterator[Message]:
    """The message and those in it at any depth, short of any that is not wanted and all inside that."""
    pending = [root]
    while pending:
        yield (message := pending.pop())
        for field, items in fields(message):
            if field.message_type:
                pending += filter(is_wanted, items)


def fields(message: Message) -> Iterator[tuple[Any, Any]]:
    """The descriptor of each field that is set, and its values: one, unless it is repeated."""
    for field, value in message.ListFields():
        yield field, [value] if isinstance(value, Message | str | bytes | int | float) else value


def check_text(model: Message) -> None:
    """Protobuf gives bytes for text that is not UTF-8."""
    for message in messages(model):
        for field, items in fields(message):
            if field.type == field.TYPE_STRING and (bad := [x for x in items if isinstance(x, bytes)]):
                raise ModelError(
                    f"the {field.name} {shorten(repr(bad[0])[1:], 80)} is not UTF-8, as ONNX demands, "
                    "so the model is damaged. Export or download it again."
                )
