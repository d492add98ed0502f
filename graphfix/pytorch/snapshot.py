"""What a module holds, so that it can be put back after a run has changed it."""

import copy
from collections import deque
from collections.abc import Hashable
from typing import Any

import torch

from .trees import is_code

_DEPTH = 6


class Snapshot:
    def __init__(self) -> None:
        self.containers: dict[int, tuple[Any, Any]] = {}
        """By identity, each with a copy."""
        self.changed: dict[Hashable, Any] = {}
        """Those that a run has changed."""
        self._tensors: dict[int, tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = {}

    def add(self, item: Any, depth: int = _DEPTH) -> None:
        """A tensor goes with its memory as well as its contents, since `weight.data = ...` replaces that."""
        if id(item) in self._tensors or id(item) in self.containers:
            return
        if isinstance(item, torch.Tensor):
            if item.layout == torch.strided and not item.is_quantized:
                self._tensors[id(item)] = item, item.data, item.detach().clone()
        elif isinstance(item, dict | list | set | deque | tuple):
            if not isinstance(item, tuple):
                self.containers[id(item)] = item, copy.copy(item)
            for inner in _items(item) if depth else ():
                self.add(inner, depth - 1)
        elif hasattr(item, "__dict__") and not (callable(item) or is_code(item)):
            self.add(vars(item), depth)

    def restore(self) -> bool:
        """Returns whether anything had changed."""
        changed = False
        for holder, contents in self.containers.values():
            if list(map(id, _items(holder))) != list(map(id, _items(contents))):
                changed, self.changed[id(holder)] = True, holder
                holder.clear()
                (holder.extend if isinstance(holder, list | deque) else holder.update)(contents)
        for x, memory, contents in self._tensors.values():
            if not (x.is_set_to(memory) and torch.equal(memory, contents)):
                changed, x.data = True, memory.copy_(contents) if memory.is_contiguous() else contents.clone()
        return changed


def _items(holder: Any) -> list[Any]:
    return [*holder, *holder.values()] if isinstance(holder, dict) else list(holder)
