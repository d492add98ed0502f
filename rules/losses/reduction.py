"""The `reduction` argument that every loss has."""

from typing import Final, Literal, TypeAlias

from graphfix.language import Tensor, tensor

from ..tensors.shapes import volume

Reduction: TypeAlias = Literal[0, 1, 2]
NONE: Final = 0
MEAN: Final = 1
SUM: Final = 2


def reduced(losses: Tensor, reduction: Reduction) -> Tensor:
    """The losses themselves, their mean, or their sum. The mean of none is NaN."""
    if reduction == NONE:
        return losses
    return total(losses) / tensor(volume(losses.shape), losses.dtype) if reduction == MEAN else total(losses)


def total(x: Tensor) -> Tensor:
    return x.sum() if x.ndim else x
