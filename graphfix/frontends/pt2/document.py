"""JSON from an untrusted file. What is missing, or of another type, is an error that says where."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from ...errors import ModelError
from ...text import shorten

T = TypeVar("T")

_NOT_FINITE = ("Infinity", "-Infinity", "NaN")


class Damaged(ModelError):
    def __init__(self, fault: str) -> None:
        super().__init__(f"the archive is damaged: {fault}", ". Save or download it again.")


class Json(NamedTuple):
    value: Any
    key: str | int
    parent: Json | None = None

    @staticmethod
    def parse(text: bytes | str, name: str) -> Json:
        try:
            return Json(json.loads(text), name)
        except RecursionError:
            raise Damaged(f"{name} is nested too deeply") from None
        except ValueError as error:
            raise Damaged(f"{name} is not JSON ({shorten(str(error), 100)})") from error

    def field(self, name: str) -> Json:
        if (found := self.get(name)) is None:
            raise self.fault(f"lacks {shorten(name, 80)!r}")
        return found

    def get(self, name: str) -> Json | None:
        value = self._as(dict, "an object").get(name)
        return None if value is None else Json(value, name, self)

    def fields(self) -> Iterator[tuple[str, Json]]:
        return ((name, Json(value, name, self)) for name, value in self._as(dict, "an object").items())

    def items(self) -> list[Json]:
        return [Json(value, index, self) for index, value in enumerate(self._as(list, "a list"))]

    def choice(self) -> tuple[str, Json]:
        """Of a union, which is an object with one field."""
        if len(self._as(dict, "an object")) != 1:
            raise self.fault("does not have exactly one field")
        return next(self.fields())

    def text(self) -> str:
        text = self._as(str, "text")
        if not text.isascii() and any("\ud800" <= char <= "\udfff" for char in text):
            raise self.fault("is not valid Unicode")
        return text

    def flag(self) -> bool:
        return self._as(bool, "true or false")

    def integer(self) -> int:
        if not -(2**63) <= (number := self._as(int, "an integer")) < 2**63:
            raise self.fault("is beyond 64 bits")
        return number

    def real(self) -> float:
        return float(self.value if type(self.value) is float or self.value in _NOT_FINITE else self.integer())

    def among(self, known: Mapping[int, T], what: str) -> T:
        if (code := self.integer()) not in known:
            raise self.unknown(f"the {what} {code}")
        return known[code]

    def fault(self, fault: str) -> Damaged:
        return Damaged(f"{self._place()} {fault}")

    def unknown(self, what: str) -> ModelError:
        return ModelError(
            f"the archive has {shorten(what, 100)} at {self._place()}, which graphfix does not know",
            ". Upgrade graphfix, or save the program again if the file is damaged.",
        )

    def _as(self, kind: type[T], described: str) -> T:
        if type(self.value) is not kind:
            raise self.fault(f"is not {described}")
        return self.value

    def _place(self) -> str:
        steps, item = list[str](), self
        while item.parent is not None:
            steps.append(f"[{item.key}]" if isinstance(item.key, int) else f".{shorten(item.key, 80)}")
            item = item.parent
        path = "".join(reversed(steps[:8])).removeprefix(".")
        return f"{'...' * (len(steps) > 8)}{path} in {item.key}" if steps else str(item.key)
