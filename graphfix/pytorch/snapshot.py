"""What a module holds, so that it can be put back after a run has changed it."""

import copy
from collections import deque
from types import SimpleNamespace
from typing import Any

import torch

_DEPTH = 3


class Snapshot:
    def __init__(self) -> None:
        self._containers: dict[int, tuple[Any, Any]] = {}
        self._tensors: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = []

    def add_tensor(self, x: torch.Tensor) -> None:
        """With its memory as well as its contents, since `weight.data = ...` replaces that."""
        if x.layout == torch.strided and not x.is_quantized:
            self._tensors.append((x, x.data, x.detach().clone()))

    def add_container(self, holder: Any, depth: int = _DEPTH) -> None:
        holder = vars(holder) if isinstance(holder, SimpleNamespace) else holder
        if isinstance(holder, dict | list | set | deque) and depth and id(holder) not in self._containers:
            self._containers[id(holder)] = holder, copy.copy(holder)
            for item in _items(holder):
                self.add_container(item, depth - 1)

    def restore(self) -> bool:
        """Returns whether anything had changed."""
        changed = False
        for holder, contents in self._containers.values():
            if list(map(id, _items(holder))) != list(map(id, _items(contents))):
                changed = True
                holder.clear()
                (holder.extend if isinstance(holder, list | deque) else holder.update)(contents)
        for x, memory, contents in self._tensors:
            if not (x.is_set_to(memory) and torch.equal(memory, contents)):
                changed, x.data = True, memory.copy_(contents) if memory.is_contiguous() else contents.clone()
        return changed


def _items(holder: Any) -> list[Any]:
    return [*holder, *holder.values()] if isinstance(holder, dict) else list(holder)
