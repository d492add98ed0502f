"""Nested arguments and results: dicts, lists, tuples and objects, around tensors and anything else."""

import copy
import dataclasses
import gc
import logging
import operator
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from .. import trees
from ..trees import Path as Path

_PLAIN = {int, float, bool, str, slice, type(None), torch.dtype, torch.device}


def leaves(tree: Any) -> Iterator[tuple[Path, Any]]:
    return trees.leaves(children, tree)


def tensors(tree: Any) -> dict[Path, torch.Tensor]:
    return {path: leaf for path, leaf in leaves(tree) if isinstance(leaf, torch.Tensor)}


def all_leaves(tree: Any) -> dict[Path, Any]:
    """Also those inside the objects that hold no tensor."""
    return dict(trees.leaves(_fields, tree))


def at(tree: Any, path: Path) -> Any:
    """What is there, or None."""
    with suppress(LookupError, AttributeError, TypeError):
        for key in path:
            tree = tree[key] if isinstance(tree, Mapping) or not isinstance(key, str) else getattr(tree, key)
        return tree
    return None


def put(tree: Any, path: Path, value: Any) -> Any:
    """The tree with this value there. It is changed in place, except for its tuples."""
    if not path:
        return value
    key, old = path[0], at(tree, path[:1])
    if (new := put(old, path[1:], value)) is old:
        return tree
    if isinstance(tree, tuple):
        return getattr(tree, "_make", type(tree))(({**(children(tree) or {}), key: new}).values())
    setter: Any = operator.setitem if isinstance(tree, Mapping | list | deque) else object.__setattr__
    setter(tree, key, new)
    return tree


def map_tensors(function: Callable[[torch.Tensor], Any], tree: Any) -> Any:
    """A copy of the containers, with the function applied to each tensor."""
    return trees.map_leaves(children, lambda x: function(x) if isinstance(x, torch.Tensor) else x, tree)


def private(tree: Any) -> Any:
    """A copy that a model may change at will. It shares tensors, modules, sentinels and locks."""
    shared = {id(x): x for x in _reachable(tree) if _is_shared(x)}
    with suppress(Exception):  # An object may refuse to be copied in any way. It is then used as it is.
        return copy.deepcopy(tree, shared)
    return tree


def hidden_tensor(tree: Any) -> tuple[Path, Any] | None:
    """The place of the innermost object that holds a tensor which `tensors` does not find, and the object."""
    known = {id(x) for x in tensors(tree).values()}

    def hides(item: Any) -> bool:
        return any(isinstance(x, torch.Tensor) and id(x) not in known for x in _reachable(item, trail))

    path, trail = tuple[Any, ...](), set[int]()
    if not hides(tree):
        return None
    while True:
        trail.add(id(tree))
        inner = (pair for pair in (children(tree) or {}).items() if hides(pair[1]))
        if (found := next(inner, None)) is None:
            return path, tree
        path, tree = (*path, found[0]), found[1]


def _attributes(item: Any) -> dict[str, Any]:
    """Those in its `__dict__` and its slots."""
    members = (
        pair for kind in type(item).__mro__ if "__slots__" in vars(kind) for pair in vars(kind).items()
    )
    slots = (name for name, member in members if isinstance(member, MemberDescriptorType))
    return {name: getattr(item, name) for name in slots if hasattr(item, name)} | getattr(
        item, "__dict__", {}
    )


def is_code(item: Any) -> bool:
    """Whether it is part of the program rather than of its data. A module's tensors are weights."""
    if isinstance(item, nn.Module):
        return type(item).forward is not nn.Module.forward or next(item.parameters(), None) is not None
    return isinstance(item, type | ModuleType | Enum | logging.Logger)


def _is_shared(item: Any) -> bool:
    if isinstance(item, torch.Tensor | nn.Module) or type(item) is object:
        return True
    with suppress(Exception):
        copy.copy(item)
        return False
    return True


def children(tree: Any) -> dict[Any, Any] | None:
    if type(tree) in (list, tuple):  # The tracers ask about each operand of each call.
        return dict(enumerate(tree))
    if type(tree) in _PLAIN or isinstance(tree, torch.Tensor):
        return None
    if isinstance(tree, Mapping):
        return dict(tree.items())
    if isinstance(tree, list | tuple | deque):
        fields = getattr(tree, "_fields", None) or getattr(tree, "__match_args__", None)
        return dict(zip(fields or range(len(tree)), tree, strict=True))
    if is_code(tree) or isinstance(tree, FunctionType | MethodType) or not (named := _attributes(tree)):
        return None
    holds_tensors = any(isinstance(x, torch.Tensor) for x in _reachable(named))
    return named if holds_tensors or dataclasses.is_dataclass(tree) else None


def _fields(tree: Any) -> dict[Any, Any] | None:
    if isinstance(tree, torch.Tensor | FunctionType | MethodType) or is_code(tree):
        return None
    return children(tree) if isinstance(tree, Mapping | list | tuple | deque) else _attributes(tree) or None


def _reachable(root: Any, barred: set[int] | frozenset[int] = frozenset()) -> Iterator[Any]:
    """Every object that the root refers to, in whatever way, short of what lies inside code."""
    seen, pending = set(barred), [root]
    for item in pending:  # It keeps each alive, so that no other gets its id.
        if id(item) in seen:
            continue
        seen.add(id(item))
        yield item
        if isinstance(item, torch.Tensor):
            pending += (x for name, x in vars(item).items() if not name.startswith("_"))
        elif isinstance(item, FunctionType):
            pending += item.__closure__, item.__defaults__, item.__kwdefaults__
        elif isinstance(item, np.ndarray):
            pending += item.flat if item.dtype == object else ()
        elif not is_code(item):
            pending += gc.get_referents(item)
