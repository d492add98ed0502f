"""What the running model can still read: its live locals, its globals, and what they and its modules hold.

Two sides of a branch may be merged where their environments differ in tensors and numbers alone.
"""

import ctypes
import functools
import itertools
import operator
import pickle
import random
import sys
import weakref
from collections import deque
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import (
    CellType,
    FrameType,
    FunctionType,
    GeneratorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
import torch

from ...trees import is_code
from ..jit.numbers import kind_of
from ..places import LIBRARIES, is_in
from .bytecode import point_of

Path: TypeAlias = tuple[Hashable, ...]

_NUMBERS = (bool, int, float)
_PLAIN = (str, bytes, complex, range, type(...), torch.dtype, torch.device, np.generic)
_GLOBAL_DATA = (*_NUMBERS, str, type(None), dict, list, set)
_GLOBALS = "globals"
_READ_ONLY = "read only"
_MAX_DEPTH, _MAX_LENGTH, _MAX_GLOBAL_DEPTH, _MAX_GLOBAL_LENGTH = 16, 4096, 6, 16
"""What lies deeper or is longer is taken to be a table that does not change."""


class _Same:
    """Equal only for the same object."""

    def __init__(self, item: object) -> None:
        self.item = item

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self.item is other.item

    def __hash__(self) -> int:
        return id(self.item)


class Leaf(NamedTuple):
    """What stands at one path. That of a container is its type and its keys."""

    value: object
    kind: object = None
    """A number's type, or a tensor's type and rank. None is for what no `If` can give."""
    version: int = 0

    @property
    def is_traced(self) -> bool:
        return self.kind is not None and isinstance(self.value, _Same)


Outline: TypeAlias = Mapping[Path, Leaf]
"""An environment without its tensors."""


Globals: TypeAlias = dict[tuple[int, str], dict[str, Any]]
"""Each global that is watched, by its namespace's identity and its name, with that namespace."""


def globals_of(frames: Sequence[FrameType]) -> Globals:
    """Those that their code names, and the plain data of their modules, which a helper there may change."""
    found: Globals = {}
    for frame in (frame for frame in frames if not is_in(frame, *LIBRARIES)):
        home = frame.f_globals
        named = (name for name in frame.f_code.co_names if name in home and not _is_program(home[name]))
        data = (name for name, x in home.items() if type(x) in _GLOBAL_DATA and not name.startswith("__"))
        found |= {(id(home), name): home for name in (*named, *data)}
    return found


def _is_program(x: object) -> bool:
    return issubclass(type(x), FunctionType | ModuleType)


class Change(NamedTuple):
    before: Outline
    after: Outline

    @property
    def paths(self) -> set[Path]:
        return {path for path in self.known if self.before.get(path) != self.after[path]}

    @property
    def known(self) -> set[Path]:
        """Those afterwards, without the globals that were not watched before."""
        return {path for path in self.after if path[0] != _GLOBALS or path[:3] in self.before}


@dataclass(frozen=True)
class _Attribute:
    name: str


@dataclass(frozen=True)
class _Position:
    """Of a key that is another object in each run."""

    index: int


class Environment:
    """`roots` are the containers that outlive the frames. Those in `fixed` are known never to change."""

    def __init__(
        self,
        frames: Sequence[FrameType],
        roots: Mapping[Hashable, Any],
        fixed: Container[int],
        scopes: Globals,
    ) -> None:
        self.outline: dict[Path, Leaf] = {}
        self.values: dict[Path, Any] = {}
        self._fixed, self._seen = fixed, dict[int, Path]()
        for name, root in roots.items():
            self._visit((name,), root)
        for (_, name), namespace in scopes.items():
            self._visit((_GLOBALS, id(namespace), name), _data_of(namespace.get(name)))
        for depth, frame in enumerate(reversed(frames)):
            self.values[depth,], live = frame, point_of(frame).live
            for name, x in list(frame.f_locals.items()):
                if name in live:
                    self._visit((depth, name), x)

    def put(self, path: Path, x: Any) -> None:
        holder, key, self.values[path] = self.values[path[:-1]], path[-1], x
        if isinstance(holder, FrameType):
            holder.f_locals[str(key)] = x
            if sys.version_info < (3, 13):  # Until then, `f_locals` is a copy.
                ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(holder), 0)
        elif isinstance(key, _Attribute):
            object.__setattr__(holder, key.name, x)
        elif isinstance(holder, tuple | slice):
            items = [x if index == key else old for index, old in _children(holder).items()]
            make = getattr(holder, "_make", type(holder))
            self.put(path[:-1], slice(*items) if isinstance(holder, slice) else make(items))
        elif isinstance(holder, dict):
            dict.__setitem__(holder, list(holder)[key.index] if isinstance(key, _Position) else key, x)
        else:
            holder[key] = x

    def current(self, path: Path) -> object:
        """What stands there by now, if its holder is a container that can change."""
        holder = self.values[path[:-1]]
        if isinstance(holder, FrameType):  # A `nonlocal` is in a cell that outlives the frame.
            return holder.f_locals.get(str(path[-1])) if path[-1] in holder.f_code.co_freevars else None
        return None if isinstance(holder, tuple | slice) else _children(holder).get(path[-1])

    def is_shared(self, path: Path) -> bool:
        """Whether another path leads to the container at this one."""
        return Leaf(path) in self.outline.values()

    def _may_replace(self, path: Path, x: object) -> bool:
        """A global outlives the run, and `is` would tell a new value from the old."""
        routine = (
            point_of(frame).routine if isinstance(frame := self.values.get(path[:-1]), FrameType) else None
        )
        if type(x) is bool:
            return routine is not None and path[-1] in routine.flags
        is_compared = routine is not None and path[-1] in routine.identified
        return path[0] != _GLOBALS and not is_compared and _READ_ONLY not in path

    def _visit(self, path: Path, x: Any) -> None:
        self.values[path] = x
        is_far = len(path) > (_MAX_GLOBAL_DEPTH if path[0] == _GLOBALS else _MAX_DEPTH)
        if (leaf := _leaf(x)) is not None:
            self.outline[path] = (
                leaf._replace(kind=None) if leaf.kind and not self._may_replace(path, x) else leaf
            )
        elif is_far or (len(path) > 1 and id(x) in self._fixed) or (path[0] == _GLOBALS and _is_table(x)):
            self.outline[path] = Leaf((_Same(x), len(x) if _is_table(x) else 0))
        elif not isinstance(x, tuple | slice) and self._seen.setdefault(id(x), path) != path:
            self.outline[path] = Leaf(self._seen[id(x)])
        else:
            children = _children(x)
            code = getattr(x, "__code__", None) if isinstance(x, FunctionType | MethodType) else None
            self.outline[path] = Leaf((type(x), code, *children))
            for key, child in children.items():
                self._visit((*path, key), child)


def differences(a: Change, b: Change, rigid: Container[Path]) -> set[Path] | None:
    """The paths at which an `If` must choose between these two, or None if it cannot.

    A Python number that differs becomes a stand-in, unless it is `rigid`.
    """
    if (a.known ^ b.known) - (a.before.keys() ^ b.before.keys()):
        return None
    found = set()
    for path in a.paths | b.paths:
        x, y = a.after.get(path), b.after.get(path)
        if x == y and not (x and x.is_traced):
            continue
        if not (x and y) or x.kind is None or x.kind != y.kind:
            return None
        if not (x.is_traced and y.is_traced):
            # One that differed beforehand outlives the run, as a count of calls does.
            earlier = {
                leaf for leaf in (a.before.get(path), b.before.get(path)) if leaf and not leaf.is_traced
            }
            if path in rigid or len(earlier) > 1:
                return None
        found.add(path)
    return found


def _data_of(x: object) -> object:
    """Of a class, its own attributes that are plain data."""
    if not issubclass(type(x), type):
        return x
    return tuple(
        (key, item) for key, item in vars(x).items() if type(item) in _GLOBAL_DATA and key[:2] != "__"
    )


def _is_table(x: Any) -> bool:
    return isinstance(x, dict | list | tuple) and len(x) > _MAX_GLOBAL_LENGTH


def _leaf(x: Any) -> Leaf | None:
    """None for what is to be looked into."""
    if x is None or type(x) is str:
        return Leaf((type(x), x))
    if isinstance(x, torch.Tensor):
        is_plain = x.layout == torch.strided and not x.is_quantized
        kind = kind_of(x) or (x.dtype, x.ndim)
        return Leaf(_Same(weakref.ref(x)), kind if is_plain else None, 0 if x.is_inference() else x._version)
    if type(x) in _NUMBERS:
        return Leaf(repr(x), type(x))
    if isinstance(x, _PLAIN):
        return Leaf((type(x), x))
    if isinstance(x, set | frozenset) and len(x) <= _MAX_LENGTH:
        return Leaf(frozenset(item if isinstance(item, str | int) else _Same(item) for item in x))
    if isinstance(x, np.ndarray) and x.size <= _MAX_LENGTH:
        return Leaf((x.dtype, x.shape, x.tobytes()))
    if type(x).__module__.startswith("graphfix.") or (is_code(x) and not isinstance(x, torch.nn.Module)):
        return Leaf(_Same(x))
    if isinstance(x, FunctionType):
        is_lasting = "__wrapped__" in vars(x) or x.__code__.co_filename.startswith(tuple(LIBRARIES))
        return Leaf(_Same(x)) if is_lasting else None
    if isinstance(x, random.Random | np.random.RandomState | np.random.Generator):
        return Leaf((_Same(x), pickle.dumps(x)))
    if isinstance(x, Iterator) and type(x) is not GeneratorType and not type(x).__dictoffset__:
        remaining = operator.length_hint(x, -1)  # One that does not tell may have moved on at any time.
        return Leaf(
            (_Same(x), repr(x) if type(x) is itertools.count else _Same([]) if remaining < 0 else remaining)
        )
    if isinstance(x, dict | list | tuple | deque):
        return None if len(x) <= _MAX_LENGTH else Leaf((_Same(x), len(x)))
    is_open = isinstance(x, slice | CellType | MethodType | GeneratorType) or hasattr(type(x), "__slots__")
    return None if is_open or type(x).__dictoffset__ else Leaf(_Same(x))


def _children(x: Any) -> dict[Hashable, Any]:
    if isinstance(x, slice):
        return dict(enumerate((x.start, x.stop, x.step)))
    if isinstance(x, tuple):
        return dict(enumerate(x))
    if isinstance(x, GeneratorType):
        return {_READ_ONLY: x.gi_frame and (x.gi_frame.f_lasti, dict(x.gi_frame.f_locals))}
    if isinstance(x, functools.partial):
        return {_READ_ONLY: (x.func, x.args, x.keywords)}
    if isinstance(x, MethodType):
        return {"self": x.__self__}
    if isinstance(x, FunctionType):
        return {"closure": x.__closure__, _Attribute("__defaults__"): x.__defaults__}
    found: dict[Hashable, Any] = dict(enumerate(x)) if isinstance(x, list | deque) else {}
    for index, (key, item) in enumerate(dict.items(x) if isinstance(x, dict) else ()):
        found[key if type(key) in (str, int) else _Position(index)] = item
    for name in ("cell_contents",) if isinstance(x, CellType) else _attributes(cast(Hashable, type(x))):
        with suppress(AttributeError, ValueError):  # It is not set.
            found[_Attribute(name)] = object.__getattribute__(x, name)
    return found


@functools.lru_cache(maxsize=1024)
def _attributes(kind: type) -> list[str]:
    members = (pair for base in kind.__mro__ if "__slots__" in vars(base) for pair in vars(base).items())
    slots = [name for name, member in members if isinstance(member, MemberDescriptorType)]
    return [*slots, "__dict__"] if kind.__dictoffset__ else slots
