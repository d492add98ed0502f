"""Running a model that takes gradients itself. Any other runs without them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from .trees import Path

_DIFFERENTIATING = (torch.autograd.grad, torch.autograd.backward, Tensor.backward)


class Gradients:
    def __init__(self) -> None:
        self.are_taken = False
        """Whether the model differentiates, which only a trace below autograd can follow."""
        self.are_enabled = False
        """Whether it counts on its caller for that."""
        self._leaves: set[Path] = set()
        self._kept: list[tuple[Tensor, Tensor | None]] = []

    def see(self, function: object) -> None:
        self.are_taken |= function in _DIFFERENTIATING or getattr(function, "__name__", "") == "_make_dual"

    def learn(self, error: Exception, inputs: Mapping[Path, Tensor]) -> bool:
        """Whether a run may have failed for want of gradients. The next is then as the user's would be."""
        if self.are_enabled or not (self.are_taken or "grad" in str(error)):
            return False
        self.are_taken = self.are_enabled = True
        self._leaves = {path for path, x in inputs.items() if x.requires_grad}
        return True

    def marked(self, paths: Sequence[Path], inputs: Sequence[Tensor]) -> list[Tensor]:
        """The inputs, which require gradients where the example's do."""
        return [
            x.requires_grad_() if path in self._leaves else x for path, x in zip(paths, inputs, strict=True)
        ]

    def set_aside(self, weight: Tensor) -> None:
        """`backward` would add to what the weight has from training."""
        if weight.is_leaf and weight.requires_grad:
            self._kept.append((weight, weight.grad))
            weight.grad = None

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with torch.set_grad_enabled(self.are_enabled):
                yield
        finally:
            for weight, _ in self._kept if self.are_taken else ():
                weight.grad = None

    def restore(self) -> None:
        for weight, gradient in self._kept:
            weight.grad = gradient
