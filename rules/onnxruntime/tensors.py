"""onnxruntime's forerunners of standard operators."""

from typing import Annotated, Literal

import numpy as np

from graphfix.language import Dim, Tensor, arange, cat, check, op, rule, tensor, where

from ..common.constraints import Positive, Vector, min_rank, rank
from ..tensors.windows import unfold


@rule("com.microsoft::ExpandDims")
def expand_dims(x: Tensor, axis: Dim) -> Tensor:
    """Unsqueeze, or a Reshape for an axis that is known only at run time."""
    if isinstance(axis, int):
        return x.unsqueeze(axis)
    check((axis >= -x.ndim - 1) & (axis <= x.ndim), "`axis` must be in range")
    places, new = arange(x.ndim + 1), axis % (x.ndim + 1)
    sources = where(places == new, x.ndim, places - (places > new).to(np.int64))
    return op.Reshape(x, cat([op.Shape(x), tensor([1])]).take(sources, 0), allowzero=1)


@rule("com.microsoft::GatherND")
def gather_nd(x: Tensor, indices: Tensor) -> Tensor:
    """The standard GatherND."""
    return op.GatherND(x, indices.to(np.int64))


@rule("com.microsoft::TorchEmbedding")
def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: Tensor | None = None,
    scale_grad_by_freq: Tensor | None = None,
) -> Tensor:
    """One Gather. The other inputs concern only the gradient."""
    return weight.take(indices, 0)


@rule("com.microsoft::GridSample")
def grid_sample(
    x: Annotated[Tensor, rank(4)],
    grid: Annotated[Tensor, rank(4)],
    *,
    mode: Literal["bilinear", "nearest", "bicubic"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """The standard GridSample."""
    mode_now = mode.removeprefix("bi")
    return op.GridSample(x, grid, mode=mode_now, padding_mode=padding_mode, align_corners=align_corners)


@rule("com.microsoft::Pad")
def pad(
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    *,
    mode: Literal["constant", "reflect", "edge"] = "constant",
) -> Tensor:
    """The standard Pad."""
    return op.Pad(x, pads.reshape(2 * x.ndim), None if value is None else value.reshape(), mode=mode)


@rule("com.microsoft::Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor | None = None) -> Tensor:
    """The standard Range."""
    return op.Range(start.reshape(), limit.reshape(), 1 if delta is None else delta.reshape())


@rule("com.microsoft::Trilu")
def trilu(x: Annotated[Tensor, min_rank(2)], k: Tensor | None = None, *, upper: bool = True) -> Tensor:
    """The standard Trilu."""
    return op.Trilu(x, None if k is None else k.reshape(), upper=upper)


@rule("com.microsoft::UnfoldTensor")
def unfold_tensor(
    x: Annotated[Tensor, min_rank(1)], *, size: Positive, dim: int = -1, step: Positive = 1
) -> Tensor:
    """`unfold`."""
    windows: Tensor = unfold(x, dim, size, step)
    return windows


@rule("com.microsoft::Unique")
def unique(x: Vector) -> tuple[Tensor, Tensor, Tensor]:
    """The standard Unique, in the order of first appearance.

    Limits: the model fails on a NaN.
    """
    if x.is_floating:
        check(~op.IsNaN(x), "`Unique` must get no NaN, for which ONNX defines no result")
    values, _, inverse, counts = op.Unique(x, sorted=0, outputs=4)
    return values, inverse, counts
