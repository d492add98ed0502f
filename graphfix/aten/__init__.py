"""ATen's schemas, from a generated table, since the command works without PyTorch."""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

_REQUIRED = object()


class Formal(NamedTuple):
    """One argument of a schema."""

    name: str
    type: str
    """As ATen spells it: `Tensor`, `int[]`, `ScalarType?`."""
    default: Any = _REQUIRED

    @property
    def is_required(self) -> bool:
        return self.default is _REQUIRED


class Overload(NamedTuple):
    operator: str
    name: str
    formals: tuple[Formal, ...]

    def __str__(self) -> str:
        return f"{self.operator}.{self.name}"


@cache
def overloads(operator: str) -> Mapping[str, Overload]:
    """By name. There are none for what is not ATen's, or takes and gives no tensor."""
    return {
        name: Overload(operator, name, tuple(Formal(*formal) for formal in formals))
        for name, formals in _table().get(operator, {}).items()
    }


@cache
def _table() -> dict[str, dict[str, list[list[Any]]]]:
    return dict(json.loads(files(__name__).joinpath("schemas.json").read_bytes()))
