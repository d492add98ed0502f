"""A script's lists, tuples, dicts and optionals. Wherever they can, they stay Python's own."""

import copy
import operator
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import TensorProto

from ....frontends.program.ir import Variable, number, variables
from ....graph.data import numpy_dtype

UNSET = object()
"""What a variable holds on a path that never reads it, as after an early `return`."""
UNDECIDED = object()
"""Something that only a run could tell, and that ONNX has no value for, such as a text."""


@dataclass(eq=False)
class RunTimeList:
    """A list whose length only a run tells."""

    contents: Any


@dataclass
class Maybe:
    """A value that is None in some runs."""

    is_none: Any
    value: Any


class Phi(Variable):
    """Its value is that of one variable or another, by the path taken."""


def is_mutable(x: object) -> bool:
    return isinstance(x, list | dict | RunTimeList)


def _append(items: list[Any], item: Any) -> list[Any]:
    items.append(item)
    return items


def _assign(items: Any, key: Any, item: Any) -> Any:
    items[key] = item
    return items


METHODS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("__getitem__", "TupleIndex"), operator.getitem),
    **dict.fromkeys(("list", "copy", "dict"), copy.copy),
    **{name: operator.methodcaller(name) for name in ("clear", "reverse")},
    "add": operator.add,
    "add_": operator.iadd,
    "append": _append,
    "Delete": operator.delitem,
    "extend": operator.iadd,
    "get": dict.get,
    "insert": list.insert,
    "items": lambda items: list(items.items()),
    "keys": list,
    "len": len,
    "mul": operator.mul,
    "pop": lambda items, *key: items.pop(*key),
    "slice": lambda items, *bounds: items[slice(*bounds)],
    "update": dict.update,
    "values": lambda items: list(items.values()),
    "_set_item": _assign,
}
"""By their names in TorchScript."""
_KEYED = ("__getitem__", "TupleIndex", "Delete", "get", "insert", "mul", "pop", "_set_item")
"""Their second operand is a position, a key or a count."""


def is_known(method: str, operands: list[Any]) -> bool:
    """Whether a container's method can be called now, with these further operands."""
    keys = operands if method == "slice" else operands[:1] if method in _KEYED else []
    is_open = any(variables(keys)) or any(x is UNDECIDED for x in keys)
    return method in METHODS and not is_open and not any(isinstance(x, RunTimeList) for x in operands)


def restore(container: Any, contents: Any) -> None:
    if isinstance(container, RunTimeList):
        container.contents = contents.contents
    else:
        container.clear()
        (container.update if isinstance(container, dict) else container.extend)(contents)


class Aliases:
    """The containers that are one object on some paths only. A change to one leaves the other undecided."""

    def __init__(self) -> None:
        self._pairs: list[list[Any]] = []

    def note(self, joined: Any, options: Sequence[Any]) -> None:
        """What two paths have joined these into, and likewise for the containers within."""
        for x in (x for x in options if x is not joined):
            if is_mutable(x):
                self._pairs += [[joined, other] for other in (x, *self.of(x))]
            for inner, option in zip(items_of(joined), items_of(x), strict=False):
                self.note(inner, [option])

    def of(self, container: Any) -> list[Any]:
        pairs = (pair for pair in self._pairs if any(x is container for x in pair))
        return [x for pair in pairs for x in pair if x is not container]


@dataclass
class Join:
    """What a value is after either of two paths. Each place where they differ becomes a new variable."""

    empty_list: Callable[[int], Any]
    """For a type."""
    carried: Container[Variable] = ()
    """Those that get a new variable even if they do not differ."""
    phis: list[tuple[Variable, Any, Any]] = field(default_factory=list)
    """Each new variable, and what it is on each path."""

    def __call__(self, a: Any, b: Any) -> Any:
        is_carried = isinstance(a, Variable) and a in self.carried
        is_same_constant = type(a) is type(b) and isinstance(a, int | float | str) and a == b
        if (a is b and not is_carried) or is_same_constant:
            return a
        if a is UNDECIDED or b is UNDECIDED:
            return UNDECIDED
        if a is UNSET or b is UNSET:
            return self(_blank(b) if a is UNSET else a, _blank(a) if b is UNSET else b)
        if any(x is None or isinstance(x, Maybe) for x in (a, b)):
            a, b = _optional(a), _optional(b)
            return Maybe(self(a.is_none, b.is_none), self(a.value, b.value))
        if isinstance(a, dict):
            return {key: self(a[key], b[key]) for key in a} if list(a) == list(b) else UNDECIDED
        if isinstance(a, list | tuple) and isinstance(b, list | tuple) and len(a) == len(b):
            return type(a)(map(self, a, b))
        if isinstance(a, list | RunTimeList):
            return self._lists(*(x.contents if isinstance(x, RunTimeList) else x for x in (a, b)))
        if not all(isinstance(x, Variable | int | float) for x in (a, b)):
            return a if a == b else UNDECIDED
        first, second = _variable(a), _variable(b)
        is_alike = (first.dtype, first.rank) == (second.dtype, second.rank)
        new = Phi(**vars(first.like())) if is_alike else Phi(is_number=first.is_number)
        self.phis.append((new, a, b))
        return new

    def _lists(self, a: Any, b: Any) -> RunTimeList:
        if a is b and a not in self.carried:
            return RunTimeList(a)
        items = (_variable(x) for side in (a, b) if isinstance(side, list) for x in side)
        dtype = next((x.dtype for x in items if x.dtype), TensorProto.FLOAT)
        a, b = (self.empty_list(dtype) if x == [] else x for x in (a, b))
        self.phis.append((new := Variable(), a, b))
        return RunTimeList(new)


def items_of(x: Any) -> Iterable[Any]:
    return x.values() if isinstance(x, dict) else x if isinstance(x, list | tuple) else ()


def _optional(x: Any) -> Maybe:
    return x if isinstance(x, Maybe) else Maybe(x is None, UNSET if x is None else x)


def _variable(x: Any) -> Variable:
    if isinstance(x, Variable):
        return x
    dtype = {bool: TensorProto.BOOL, int: TensorProto.INT64, float: TensorProto.DOUBLE}.get(type(x), 0)
    return number(dtype)


def _blank(x: Any) -> Any:
    """Any value of this form, which is never read."""
    match x:
        case Variable(dtype=dtype, sizes=sizes):
            sizes = (1,) * len(sizes or ())
            zeros = np.zeros(sizes, numpy_dtype(dtype or TensorProto.FLOAT))
            return Variable(dtype, None if x.sizes is None else sizes, is_number=x.is_number, data=zeros)
        case list() | tuple():
            return type(x)(map(_blank, x))
        case dict():
            return {key: _blank(item) for key, item in x.items()}
        case Maybe() | RunTimeList():
            return None if isinstance(x, Maybe) else []
    return x
