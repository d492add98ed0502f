"""All that the running model can still read: its frames' live locals, and what they and its modules hold.

Two sides of a branch may be merged where their environments differ in tensors and numbers alone.
"""

import ctypes
import operator
import sys
import weakref
from collections import deque
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from types import CellType, FrameType, FunctionType, MemberDescriptorType, MethodType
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
_MAX_DEPTH, _MAX_LENGTH = 16, 4096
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
    """Those that their code names, and that are plain data."""
    own = (frame for frame in frames if not is_in(frame, *LIBRARIES))
    named = ((name, frame.f_globals) for frame in own for name in frame.f_code.co_names)
    return {(id(home), name): home for name, home in named if type(home.get(name, ...)) in _GLOBAL_DATA}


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
            if type(x := namespace.get(name, ...)) in _GLOBAL_DATA:
                self._visit((_GLOBALS, id(namespace), name), x)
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

    def is_shared(self, path: Path) -> bool:
        """Whether another path leads to the container at this one."""
        return Leaf(path) in self.outline.values()

    def _is_only_tested(self, path: Path) -> bool:
        """No stand-in may replace a bool that `is True` could see."""
        frame = self.values.get(path[:-1])
        return isinstance(frame, FrameType) and path[-1] in point_of(frame).routine.flags

    def _visit(self, path: Path, x: Any) -> None:
        self.values[path] = x
        if (leaf := _leaf(x)) is not None:
            is_fixed = path[0] == _GLOBALS or (type(x) is bool and not self._is_only_tested(path))
            self.outline[path] = leaf._replace(kind=None) if is_fixed else leaf
        elif len(path) > _MAX_DEPTH or (len(path) > 1 and id(x) in self._fixed):
            self.outline[path] = Leaf(_Same(x))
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
    if type(x).__module__.startswith("graphfix.") or is_code(x):
        return Leaf(_Same(x))
    if isinstance(x, FunctionType):
        is_lasting = "__wrapped__" in vars(x) or x.__code__.co_filename.startswith(tuple(LIBRARIES))
        return Leaf(_Same(x)) if is_lasting else None
    if isinstance(x, Iterator):
        return Leaf((_Same(x), operator.length_hint(x)))
    if isinstance(x, dict | list | tuple | deque):
        return None if len(x) <= _MAX_LENGTH else Leaf((_Same(x), len(x)))
    is_open = isinstance(x, slice | CellType | MethodType) or hasattr(type(x), "__slots__")
    return None if is_open or (type(x).__dictoffset__ and not callable(x)) else Leaf(_Same(x))


def _children(x: Any) -> dict[Hashable, Any]:
    if isinstance(x, slice):
        return dict(enumerate((x.start, x.stop, x.step)))
    if isinstance(x, tuple):
        return dict(enumerate(x))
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


@lru_cache(maxsize=1024)
def _attributes(kind: type) -> list[str]:
    members = (pair for base in kind.__mro__ if "__slots__" in vars(base) for pair in vars(base).items())
    slots = [name for name, member in members if isinstance(member, MemberDescriptorType)]
    return [*slots, "__dict__"] if kind.__dictoffset__ else slots
