"""`len`, `int`, `float`, `min` and `max` that keep a traced number symbolic. Python's own need a real one."""

import builtins
import functools
import linecache
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch

_NUMBERS = (torch.SymInt, torch.SymFloat)


class Shadows:
    """They go into the globals of those modules alone where Python's own have frozen something."""

    def __init__(self) -> None:
        self.wanted: dict[tuple[int, str], dict[str, Any]] = {}
        self.placed: dict[tuple[int, str], dict[str, Any]] = {}
        """By the namespace's identity and the built-in's name."""

    def consider(self, frame: FrameType, what: str) -> None:
        """This frame has read a traced value, in the way that `what` says."""
        for word, name in _CAUSES:
            is_used = name in frame.f_code.co_names and name not in frame.f_globals
            if word in what and is_used and not _tests_identity(frame, name):
                self.wanted[id(frame.f_globals), name] = frame.f_globals

    @contextmanager
    def active(self) -> Iterator[None]:
        for (_, name), namespace in self.placed.items():
            namespace[name] = _SHADOWS[name]
        try:
            yield
        finally:
            for (_, name), namespace in self.placed.items():
                del namespace[name]


def _tests_identity(frame: FrameType, name: str) -> bool:
    """`type(n) is int` is false under a shadow, perhaps on a path that the example does not take."""
    source = "".join(linecache.getlines(frame.f_code.co_filename))
    return bool(re.search(rf"\)\s+is\s+(not\s+)?{name}\b|\b{name}\s+is\s+(not\s+)?type\(", source))


class _Conversion(type):
    """It stands for a built-in type, in `isinstance` and in comparisons too."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        plain, x = cls.__bases__[0], args[0] if len(args) == 1 and not kwargs else None
        if isinstance(x, torch.Tensor) and not x.is_complex():
            x = x.to(torch.int64 if plain is int else torch.float64).item()
        if isinstance(x, _NUMBERS):
            return torch.sym_int(x) if plain is int else torch.sym_float(x)  # type: ignore[no-untyped-call]
        return plain(*args, **kwargs) if x is None else plain(x)

    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, int | torch.SymInt if cls.__bases__[0] is int else float | torch.SymFloat)

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, cls.__bases__[0])

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.__bases__[0]

    def __hash__(cls) -> int:
        return hash(cls.__bases__[0])


def _len(x: Any) -> Any:
    return x.shape[0] if isinstance(x, torch.Tensor) and x.ndim else len(x)


def _extreme(plain: Callable[..., Any], symbolic: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    items = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
    # Among integers and floats, Python gives the winner's own type, which only a branch can.
    for kinds in (int | torch.SymInt, float | torch.SymFloat):
        if not kwargs and len(items) > 1 and all(isinstance(x, kinds) for x in items):
            return functools.reduce(symbolic, items)
    return plain(*args, **kwargs)


_SHADOWS = {
    "len": _len,
    "int": _Conversion("int", (int,), {}),
    "float": _Conversion("float", (float,), {}),
    "min": functools.partial(_extreme, builtins.min, torch.sym_min),
    "max": functools.partial(_extreme, builtins.max, torch.sym_max),
}
_CAUSES = [("length", "len"), ("int()", "int"), ("float()", "float"), ("branch", "min"), ("branch", "max")]
