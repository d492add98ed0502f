"""Nested arguments and results: dicts, lists, tuples and objects, around tensors and anything else."""

import copy
import dataclasses
import operator
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from types import ModuleType
from typing import Any, TypeAlias

import torch

Path: TypeAlias = tuple[Any, ...]
"""The keys, field names and positions that lead to a leaf."""


def leaves(tree: Any, path: Path = (), outer: frozenset[int] = frozenset()) -> Iterator[tuple[Path, Any]]:
    """A reference back to an outer container is a leaf."""
    if id(tree) in outer or (children := _children(tree)) is None:
        yield path, tree
        return
    for key, child in children.items():
        yield from leaves(child, (*path, key), outer | {id(tree)})


def tensors(tree: Any) -> dict[Path, torch.Tensor]:
    return {path: leaf for path, leaf in leaves(tree) if isinstance(leaf, torch.Tensor)}


def map_tensors(function: Callable[[torch.Tensor], Any], tree: Any) -> Any:
    """A copy of the containers, with the function applied to each tensor."""

    def visit(item: Any, outer: dict[int, Any]) -> Any:
        if id(item) in outer or (children := _children(item)) is None:
            return function(item) if isinstance(item, torch.Tensor) else outer.get(id(item), item)
        if isinstance(item, tuple):
            return getattr(item, "_make", type(item))([visit(child, outer) for child in children.values()])
        result = (
            dict(item) if isinstance(item, Mapping) and not hasattr(item, "__setitem__") else copy.copy(item)
        )
        # A frozen dataclass refuses `setattr`.
        put: Any = operator.setitem if isinstance(item, Mapping | list) else object.__setattr__
        for key, child in children.items():
            put(result, key, visit(child, outer | {id(item): result}))
        return result

    return visit(tree, {})


def _children(tree: Any) -> dict[Any, Any] | None:
    if isinstance(tree, torch.Tensor):
        return None
    if isinstance(tree, Mapping):
        return dict(tree.items())
    if isinstance(tree, list | tuple):
        fields = getattr(tree, "_fields", None) or getattr(tree, "__match_args__", None)
        return dict(zip(fields or range(len(tree)), tree, strict=True))
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        return {field.name: getattr(tree, field.name, None) for field in dataclasses.fields(tree)}
    is_data = hasattr(tree, "__dict__") and not (callable(tree) or isinstance(tree, ModuleType | Enum))
    if is_data and any(map(_holds_tensors, vars(tree).values())):
        return dict(vars(tree))
    return None


def _holds_tensors(x: Any) -> bool:
    """Itself, or as a container of them or of objects that have one."""
    items = x.values() if isinstance(x, dict) else x if isinstance(x, list | tuple) else [x]
    found = (part for item in items for part in (item, *getattr(item, "__dict__", {}).values()))
    return any(isinstance(part, torch.Tensor) for part in found)
