"""Walking nested containers. The caller's `children` says what a container is, and all else is a leaf."""

import copy
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

Tree = TypeVar("Tree")
Path: TypeAlias = tuple[Any, ...]
"""The keys, field names and positions that lead to a leaf."""
Children: TypeAlias = Callable[[Any], dict[Any, Any] | None]
"""A container's items by key, or None for a leaf."""


def leaves(
    children: Children, tree: Any, path: Path = (), outer: frozenset[int] = frozenset()
) -> Iterator[tuple[Path, Any]]:
    """A reference back to an outer container is a leaf."""
    if id(tree) in outer or (items := children(tree)) is None:
        yield path, tree
        return
    for key, child in items.items():
        yield from leaves(children, child, (*path, key), outer | {id(tree)})


def map_leaves(children: Children, function: Callable[[Any], Any], tree: Tree) -> Tree:
    """A copy of the containers, with the function applied to each leaf."""

    def visit(item: Any, outer: dict[int, Any]) -> Any:
        if id(item) in outer:
            return outer[id(item)]
        if (items := children(item)) is None:
            return function(item)
        if isinstance(item, tuple):
            return getattr(item, "_make", type(item))([visit(child, outer) for child in items.values()])
        result = (
            dict(item) if isinstance(item, Mapping) and not hasattr(item, "__setitem__") else copy.copy(item)
        )
        # A frozen dataclass refuses `setattr`.
        put: Any = operator.setitem if isinstance(item, Mapping | list | deque) else object.__setattr__
        for key, child in items.items():
            put(result, key, visit(child, outer | {id(item): result}))
        return result

    mapped: Tree = visit(tree, {})
    return mapped


def refilled(children: Children, tree: Tree, replacements: Iterable[Any]) -> Tree:
    """The same containers around other leaves."""
    remaining = iter(replacements)
    return map_leaves(children, lambda _: next(remaining), tree)
