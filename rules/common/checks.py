"""What PyTorch demands of indices and shapes, where ONNX's operators would go on without it."""

from collections.abc import Sequence

import numpy as np

from graphfix.language import Complex, Dim, Tensor, check, op, surely, tensor


def check_indices(index: Tensor, length: Dim, what: str = "index") -> None:
    """For operators that, unlike ONNX's, take no negative ones."""
    index = index.to(np.int64)
    check((index > -1) & (index < length), f"each {what} must be in range, and not negative")


def check_no_nan(x: Tensor, operator: str) -> None:
    """For operators whose kernel sorts by `<` alone, which leaves the order open."""
    if x.is_floating:
        check(~op.IsNaN(x), f"`{operator}` must get no NaN, for which PyTorch's result is arbitrary")


def check_shape(shape: Sequence[Dim], wanted: Sequence[Dim], message: str) -> None:
    check(len(shape) == len(wanted), message)
    for size, other in zip(shape, wanted, strict=True):
        check(size == other, message)


def check_broadcasts(shape: Sequence[Dim], target: Sequence[Dim], message: str) -> None:
    """ONNX broadcasts both ways, so it stretches a 1 in the target. At any other mismatch it fails itself."""
    for size, wanted in zip(reversed(shape), reversed(target), strict=False):
        if not (surely(size == wanted) or (isinstance(size, Tensor) and surely(size <= wanted))):
            check(tensor(wanted != 1) | (size == 1), message)


def distinct_axes(x: Tensor | Complex, dims: Sequence[int], name: str) -> list[int]:
    """The axes that the argument of this name lists, counted from the front."""
    axes = list(map(x.axis, dims))
    check(len(set(axes)) == len(axes), f"`{name}` must not name an axis twice")
    return axes


def check_if_known(condition: bool | Tensor, message: str) -> None:
    """Never a guard."""
    check(isinstance(condition, Tensor) or condition, message)


def check_lengths(count: int, **lists: Sequence[object]) -> None:
    for name, items in lists.items():
        check(len(items) == count, f"`{name}` must have length {count}, but has length {len(items)}")
