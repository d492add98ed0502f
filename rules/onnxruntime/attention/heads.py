"""What the attention operators share: the layout of heads, and the standard Attention."""

from collections.abc import Iterable
from typing import Annotated, TypeAlias

import numpy as np

from graphfix.language import Dim, Tensor, check, op, surely, where

from ...common.checks import check_if_known
from ...common.constraints import rank

Tokens: TypeAlias = Annotated[Tensor, rank(3)]
"""[batch, tokens, channels]."""
Heads: TypeAlias = Annotated[Tensor, rank(4)]
"""[batch, heads, tokens, channels]."""

LOWEST = float(np.finfo(np.float32).min)
NEARLY_LOWEST = float(np.nextafter(np.float32(LOWEST), np.float32(0)))
"""It hides a key as well as `LOWEST` does. But where a whole row of the mask is `LOWEST`, onnxruntime's
standard Attention gives zeros, and its own operators give the mean of the values."""


def in_heads(x: Tensor, count: int) -> Tensor:
    check_if_known(x.shape[2] % count == 0, "the number of heads must divide the number of channels")
    return x.unflatten(2, count, x.shape[2] // count).transpose(1, 2)


def check_alike(x: Tensor, other: Tensor, axes: Iterable[int], message: str) -> None:
    """Never a guard: with sizes that differ only at run time, the nodes fail by themselves."""
    for axis in axes:
        check_if_known(x.shape[axis] == other.shape[axis], message)


def check_operands(q: Tensor, k: Tensor, v: Tensor) -> None:
    check_alike(q, k, (0, 3), "the query and the key must have the same batch, and heads of one width")
    check_alike(k, v, (0, 1, 2), "there must be a value for each key")


def check_past(past: Tensor | None, new: Tensor) -> None:
    if past is not None:
        check(past.dtype == new.dtype, f"the past must be of {new.dtype}")
        check_alike(past, new, (0, 1, 3), "the past must have the batch and the heads of the new tokens")


def joined_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float, **attributes: float | None
) -> Tensor:
    """The standard Attention, with its heads joined. A scale of 0 stands for the usual one."""
    dtype = q.dtype if mask is None or mask.dtype == bool else mask.dtype
    if mask is not None and not surely(mask.shape[-2] == q.shape[2]):
        mask = mask.expand(q.shape[2], 1)  # Below opset 25, onnxruntime does not broadcast this axis.
    y = op.Attention(q.to(dtype), k.to(dtype), v.to(dtype), mask, scale=scale or None, **attributes)
    return joined_heads(y.to(q.dtype))


def for_keys(x: Tensor, count: Dim) -> Tensor:
    """It fails unless the last axis has this length. The standard Attention would fill a shorter mask."""
    return x if surely(x.shape[-1] == count) else op.Reshape(x, [*[0] * (x.ndim - 1), count])


def above_lowest(bias: Tensor) -> Tensor:
    """In float32, and with `NEARLY_LOWEST` for `LOWEST`."""
    wide = bias.to(np.float32)
    return wide if bias.dtype == np.float16 else where(wide == LOWEST, NEARLY_LOWEST, wide)
