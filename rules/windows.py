"""Sliding windows."""

import math

from graphfix.language import Dim, Refusal, Tensor, arange, rule, surely


@rule("aten::unfold")
def unfold(x: Tensor, dimension: int, size: Dim, step: Dim) -> Tensor:
    """Sliding windows along one axis, as one Gather."""
    if x.ndim == 0:
        return x[None][:size]
    axis = x.axis(dimension)
    length = x.shape[axis]
    if surely(size > length) or surely(step < 1):
        raise Refusal("the window must fit in the axis, and the step be positive")
    # Gather copies single elements slowly, so take the longest blocks that windows are made of.
    block = math.gcd(size, step) if isinstance(size, int) and isinstance(step, int) else 1
    starts = arange((length - size) // step + 1) * (step // block)
    if block > 1:
        x = x.narrow(axis, 0, length // block * block).unflatten(axis, length // block, block)
    windows = x.take(starts[:, None] + arange(size // block), axis)
    return windows.flatten(axis + 1, axis + 1 + (block > 1)).moveaxis(axis + 1, -1)
