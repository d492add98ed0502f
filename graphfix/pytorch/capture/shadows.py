"""Hiding Python's built-ins, which need a real number, behind versions that keep a traced one dynamic.

A shadow is a global of a module, for the length of a trace. Each tracer has a table of its own.
"""

import builtins
import dis
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, TypeAlias

import numpy as np
import torch

Namespace: TypeAlias = dict[str, Any]
_Global: TypeAlias = tuple[Namespace, str, Any]
"""With its value, or None if it is not set."""

_UNTOUCHED = {"torch", "graphfix", "numpy", *sys.stdlib_module_names}


class _Shadow(type):
    """It stands for a built-in type wherever that is not called, as far as Python allows."""

    convert: Callable[..., Any]
    kinds: tuple[type, ...]

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.convert(*args, **kwargs)

    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, cls.kinds)

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, cls.kinds[0])

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.kinds[0]

    def __hash__(cls) -> int:
        return hash(cls.kinds[0])

    def __getitem__(cls, item: Any) -> Any:
        return cls.kinds[0][item]  # type: ignore[index]

    def __getattr__(cls, name: str) -> Any:
        """NumPy takes a class for a type if it has a `dtype`."""
        kind = cls.kinds[0]
        return np.dtype(kind) if name == "dtype" and kind in (int, float) else getattr(kind, name)

    def __torch_function__(cls, *_: Any) -> Any:
        """This gets `dtype=int` past PyTorch's check of arguments, to a mode that calls `unshadowed`."""
        return NotImplemented


def shadow_of(kind: type, convert: Callable[..., Any], *alike: type) -> type:
    """A type that is called as `convert` is. Those `alike` count as its instances too."""
    members = {"convert": staticmethod(convert), "kinds": (kind, *alike), "__module__": "builtins"}
    return _Shadow(kind.__name__, (), members)


def unshadowed(x: Any) -> Any:
    return x.kinds[0] if type(x) is _Shadow else x


class Shadows:
    """The modules that get them: those named beforehand, and those found to freeze a number without."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = set(names)
        self.namespaces: dict[int, Namespace] = {}
        self._unsafe: dict[int, set[str]] = {}

    def add(self, namespace: Namespace) -> None:
        if str(namespace.get("__name__")).partition(".")[0] not in _UNTOUCHED:
            self.namespaces[id(namespace)] = namespace

    def cover(self, callables: Iterable[object]) -> None:
        """Where these are written, and where what those modules import is."""
        for namespace in {id(home): home for x in callables for home in _homes(x)}.values():
            self.add(namespace)
        imported = {id(x): x for namespace in self.namespaces.values() for x in namespace.values()}
        for x in imported.values():
            for namespace in _homes(x) if issubclass(type(x), FunctionType | ModuleType | type) else ():
                self.add(namespace)

    def consider(self, frame: FrameType) -> None:
        """This frame has read a traced value, perhaps through one of the `names`."""
        if not self.names.isdisjoint(frame.f_code.co_names):
            self.add(frame.f_globals)

    def replacements(self, namespace: Namespace, table: Mapping[str, Any]) -> Namespace:
        """Those of the built-ins that the module neither defines nor compares by identity."""
        if id(namespace) not in self._unsafe:
            self._unsafe[id(namespace)] = {name for code in _code_in(namespace) for name in _identified(code)}
        return {name: table[name] for name in table.keys() - namespace.keys() - self._unsafe[id(namespace)]}


@contextmanager
def placed(replacements: Iterable[tuple[Namespace, Namespace]]) -> Iterator[None]:
    """Each namespace with these globals while the block lasts, except to TorchScript's compiler."""
    compiler = vars(torch.jit._script)
    plain = compiler["_script_impl"]

    def script(*args: Any, **kwargs: Any) -> Any:
        with _assigned(former):
            return plain(*args, **kwargs)

    changes = [(namespace, name, x) for namespace, new in replacements for name, x in new.items()]
    with _assigned([*changes, (compiler, "_script_impl", script)]) as former:
        yield


@contextmanager
def _assigned(changes: Sequence[_Global]) -> Iterator[list[_Global]]:
    """Gives the changes that undo these."""

    def assign(items: Sequence[_Global]) -> None:
        for namespace, name, x in items:
            namespace.pop(name, None) if x is None else namespace.update({name: x})

    former = [(namespace, name, namespace.get(name)) for namespace, name, _ in changes]
    try:
        assign(changes)
        yield former
    finally:
        assign(former)


def with_type(table: Mapping[str, Any], plain: Callable[..., type] = type) -> dict[str, Any]:
    """With a `type` that gives the shadows, so that `type(n) is int` still holds."""

    def type_of(*args: Any, **kwargs: Any) -> Any:
        kind = plain(*args, **kwargs)
        shadows = (x for x in whole.values() if type(x) is _Shadow and len(args) == 1)
        return next((x for x in shadows if kind in x.kinds), kind)

    return (whole := {**table, "type": shadow_of(type, type_of)})


def _homes(x: object) -> Iterator[Namespace]:
    """The globals of a module, a function, or the methods of a class or an object."""
    if issubclass(type(x), ModuleType):
        yield object.__getattribute__(x, "__dict__")  # A lazy module would load.
    elif type(x) is FunctionType:
        yield from (function.__globals__ for function in _functions(x))
    elif issubclass(type(x), type):
        kinds = (kind for kind in x.__mro__ if str(kind.__module__).partition(".")[0] not in _UNTOUCHED)  # type: ignore[attr-defined]
        yield from (function.__globals__ for kind in kinds for function in _functions(kind))
    elif inner := getattr(x, "__func__", None) or getattr(x, "func", None):
        yield from _homes(inner)
    else:
        yield from _homes(type(x))


def _functions(x: Any) -> Iterator[FunctionType]:
    """A function and those that it wraps, or the methods of a class."""
    if type(x) is FunctionType:
        yield x
        yield from _functions(vars(x).get("__wrapped__"))
    elif type(x) in (staticmethod, classmethod, property):
        yield from _functions(x.fget if type(x) is property else x.__func__)
    elif issubclass(type(x), type):
        yield from (
            f for item in vars(x).values() if not issubclass(type(item), type) for f in _functions(item)
        )


def _code_in(namespace: Namespace) -> Iterator[CodeType]:
    found = [
        f.__code__ for x in list(namespace.values()) for f in _functions(x) if f.__globals__ is namespace
    ]
    for code in found:
        found += (inner for inner in code.co_consts if isinstance(inner, CodeType))
        yield code


@lru_cache(maxsize=4096)
def _identified(code: CodeType) -> set[str]:
    """The built-ins in an `is`, as in `kind is int`, unless its other side is a call, taken for `type`'s."""
    if dis.opmap["IS_OP"] not in code.co_code[::2] or {"int", "float", "range"}.isdisjoint(code.co_names):
        return set()
    steps = list(dis.get_instructions(code))
    return {
        load.argval
        for before, load, test in zip(steps, steps[1:], steps[2:], strict=False)
        if (load.opname, test.opname) == ("LOAD_GLOBAL", "IS_OP") and hasattr(builtins, load.argval)
        if not (before.opname == "CALL" and "type" in code.co_names)
    }
