"""The measure of a difference, for PyTorch's tensors."""

from collections.abc import Iterable

import torch

from ..verification.gaps import gap, tolerance_of

__all__ = ["default_tolerance", "gap"]


def default_tolerance(tensors: Iterable[torch.Tensor]) -> float:
    """That of the coarsest float type among these, or of float32."""
    return tolerance_of(str(x.dtype).removeprefix("torch.") for x in tensors)
