"""Nested arguments and results: dicts, lists, tuples and dataclasses, around tensors and anything else."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, TypeAlias

import torch

Path: TypeAlias = tuple[Any, ...]
"""The keys, field names and positions that lead to a leaf."""


def leaves(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if (children := _children(tree)) is None:
        yield path, tree
    for key, child in (children or {}).items():
        yield from leaves(child, (*path, key))


def tensors(tree: Any) -> dict[Path, torch.Tensor]:
    return {path: leaf for path, leaf in leaves(tree) if isinstance(leaf, torch.Tensor)}


def map_tensors(function: Callable[[torch.Tensor], Any], tree: Any) -> Any:
    """A copy of the containers, with the function applied to each tensor."""
    if (children := _children(tree)) is None:
        return function(tree) if isinstance(tree, torch.Tensor) else tree
    mapped = {key: map_tensors(function, child) for key, child in children.items()}
    if isinstance(tree, tuple):
        return getattr(tree, "_make", type(tree))(list(mapped.values()))
    if isinstance(tree, Mapping) and not hasattr(tree, "__setitem__"):
        return mapped
    result = copy.copy(tree)
    for key, child in mapped.items():
        if isinstance(tree, Mapping | list):
            result[key] = child
        else:
            object.__setattr__(result, key, child)  # A frozen dataclass refuses `setattr`.
    return result


def _children(tree: Any) -> dict[Any, Any] | None:
    if isinstance(tree, Mapping):
        return dict(tree.items())
    if isinstance(tree, list | tuple):
        fields = getattr(tree, "_fields", None) or getattr(tree, "__match_args__", None)
        return dict(zip(fields or range(len(tree)), tree, strict=True))
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        return {field.name: getattr(tree, field.name, None) for field in dataclasses.fields(tree)}
    return dict(vars(tree)) if isinstance(tree, SimpleNamespace) else None
