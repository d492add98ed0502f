"""Sampling grids."""

import numpy as np

from graphfix.language import Dim, Refusal, Tensor, arange, rule, tensor, where


@rule("aten::affine_grid_generator", "AffineGrid")
def affine_grid(theta: Tensor, size: Tensor, align_corners: bool = False) -> Tensor:
    """The offset, plus each axis's coordinates times its column of `theta`, by broadcasting."""
    rank = int(size.shape[0] - 2 if isinstance(size.shape[0], int) else theta.shape[1])
    if rank not in (2, 3) or theta.ndim != 3:
        raise Refusal("`size` must be N,C,H,W or N,C,D,H,W, and `theta` have three axes")
    columns = theta.unsqueeze(*range(1, rank + 1))
    grid = columns[..., rank]
    for axis in range(rank):
        coordinates = _coordinates(size[2 + axis], align_corners, theta.dtype == np.float64).to(theta.dtype)
        grid = grid + coordinates.unsqueeze(*range(1, rank - axis + 1)) * columns[..., rank - 1 - axis]
    return grid


def _coordinates(length: Dim, align_corners: bool, double: bool) -> Tensor:
    """The pixel centres within [-1, 1]. PyTorch puts a lone pixel at 0, with aligned corners too."""
    span = where(length > 1, length - 1, 1) if align_corners else tensor(length)
    return (2 * arange(length) - (length - 1)).to(np.float64 if double else np.float32) / span
