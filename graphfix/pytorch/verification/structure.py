"""What an example shows of an input's meaning: boxes, a mask, probabilities, indices. New values keep it."""

import torch
from torch import Tensor

_BOX_COLUMNS = range(4, 8)


def conformed(new: Tensor, old: Tensor, original: Tensor, is_alone: bool) -> Tensor:
    """Fresh floats in place of `old`, with the structure of the `original` that it is resized from.

    A model's only float input is its data, so it is not taken for a table of boundaries.
    """
    levels: Tensor = torch.unique(original)
    if len(levels) == 2 and 0 in levels and original.numel() > 2:
        return levels[(new > new.flatten().float().median()).long()]  # A mask, to multiply by or to add.
    if len(levels) < 2:
        return new
    if original.min() >= 0:
        for axis in reversed(range(original.ndim)):
            if original.shape[axis] > 1 and ((original.double().sum(axis) - 1).abs() < 1e-3).all():
                return new.abs() / new.abs().sum(axis, keepdim=True)
    if original.ndim == 1 and not is_alone and (original.diff() > 0).all():
        return new.sort().values
    return as_boxes(new, old) if has_boxes(original) else new


def has_boxes(x: Tensor) -> bool:
    return _first_corner(x) is not None


def as_boxes(new: Tensor, old: Tensor) -> Tensor:
    """If `old` has boxes, `new` with its corners in order, and with the old batch indices and scores."""
    if (start := _first_corner(old)) is None:
        return new
    corners = torch.unflatten(new[..., start : start + 4], -1, (2, 2)).sort(-2).values.flatten(-2)
    return torch.cat([old[..., :start], corners, old[..., start + 4 :]], -1)


def is_mask(x: Tensor) -> bool:
    return x.ndim > 1 and bool(((x == 0) | (x == 1)).all())


def within(x: Tensor, old: int, new: int) -> Tensor:
    """If it may hold indices or lengths for an axis of the `old` length, those for the shorter `new` one."""
    if _first_corner(x) == 1:
        return torch.cat(
            [within(x[..., :1].long().flatten(), old, new).view_as(x[..., :1]).to(x), x[..., 1:]], -1
        )
    if x.dtype not in (torch.int32, torch.int64) or not x.numel() or is_mask(x):
        return x
    if x.min() < -old or x.max() > old:
        return x
    return x.clamp(-new, new if x.max() == old else new - 1)


def _first_corner(x: Tensor) -> int | None:
    """The column of x1, if each row has x1, y1, x2, y2, perhaps after a batch index."""
    if not (x.is_floating_point() and x.ndim in (2, 3) and x.numel() and x.shape[-1] in _BOX_COLUMNS):
        return None
    has_index = x.shape[-1] > 4 and bool(((x[..., 0].frac() == 0) & (x[..., 0] >= 0)).all())
    for start in (1, 0) if has_index else (0,):
        sides = x[..., start + 2 : start + 4] - x[..., start : start + 2]
        if (sides >= 0).all() and (start or sides.any()):
            return start
    return None
