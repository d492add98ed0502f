"""Sliding windows. From opset 10."""

import math

from graphfix.language import Dim, Tensor, arange, check, cond, linear, rule

from ..common.constraints import NaturalDim

_LEAST_BLOCK = 4


@rule("aten::unfold.default", "aten::unfold_copy.default")
@linear("x")
def unfold(x: Tensor, dimension: int, size: NaturalDim, step: Dim) -> Tensor:
    """Sliding windows along one axis, as one Gather."""
    if x.ndim == 0:
        return x[None][:size]
    axis = x.axis(dimension)
    length = x.shape[axis]
    check(length >= size, "the window must fit in the axis")
    check(step > 0, "the step between windows must be positive")
    # Gather copies single elements slowly, so take the longest blocks that windows are made of.
    block = math.gcd(size, step) if isinstance(size, int) and isinstance(step, int) else 1
    if block < _LEAST_BLOCK or axis < x.ndim - 1:
        block = 1
    starts = arange((length - size) // step + 1) * (step // block)
    indices = starts[:, None] + arange(size // block)

    def gather(blocks: Tensor) -> Tensor:
        return blocks.unflatten(axis, length // block, block).take(indices, axis)

    if block == 1:
        return x.take(indices, axis).moveaxis(axis + 1, -1)
    # Cutting off the rest copies the whole signal, so it is done only if there is a rest.
    windows = cond(
        length % block == 0,
        lambda: gather(x),
        lambda: gather(x.narrow(axis, 0, length // block * block)),
        shortcut=True,
    )
    return windows.flatten(axis + 1)
