"""Making grids, and sampling images on them."""

from typing import Annotated, Literal, TypeAlias, get_args

import numpy as np

from graphfix.language import Dim, Tensor, arange, check, op, rule, tensor, where

from ..common.checks import check_shape
from ..common.constraints import rank
from ..common.dtypes import working_type
from .kernels import CUBIC, LINEAR
from .sampler import Padding, Sampler

Mode: TypeAlias = Literal["linear", "nearest", "cubic"]

_FAR = 8  # From here on, no kernel reaches back into an image of any size.


@rule("aten::grid_sampler.default", "aten::grid_sampler_2d.default", "aten::grid_sampler_3d.default")
@rule("aten::_grid_sampler_2d_cpu_fallback.default", "aten::cudnn_grid_sampler.default")
@rule("mmcv::grid_sampler", "mmdeploy::grid_sampler")
def grid_sampler(
    x: Tensor,
    grid: Tensor,
    interpolation_mode: Literal[0, 1, 2] = 0,
    padding_mode: Literal[0, 1, 2] = 0,
    align_corners: bool = True,
) -> Tensor:
    """GridSample where the opset has it for this rank, else a gather for each tap.

    Limits: PyTorch leaves open the value at a coordinate that is NaN, or infinite without `border` padding.
    Here it is zero or one from the image's edge.
    """
    mode, padding = get_args(Mode)[interpolation_mode], get_args(Padding)[padding_mode]
    if x.dtype == np.float64:  # onnxruntime has no such kernel before opset 20.
        return grid_sample(x, grid, mode=mode, padding_mode=padding, align_corners=align_corners)
    if padding != "reflection":  # onnxruntime takes a huge coordinate for one inside the image.
        grid = op.Clip(grid, -_FAR, _FAR)
    return op.GridSample(x, grid, mode=mode, padding_mode=padding, align_corners=align_corners)


@rule("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: Mode | Literal["bilinear", "bicubic"] = "linear",
    padding_mode: Padding = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """A gather for each tap, from a copy of the image with a margin.

    Limits: an image of integers is refused.
    """
    check(x.is_floating, "the image `x` must be of floats")
    check(grid.ndim == x.ndim >= 3, "`x` and `grid` must have the same rank, of 3 or more")
    n, dtype = x.ndim - 2, np.promote_types(working_type(x.dtype), working_type(grid.dtype))
    check_shape([grid.shape[0], grid.shape[-1]], [x.shape[0], n], "each image must have one grid of points")
    kernel = {"nearest": None, "linear": LINEAR, "cubic": CUBIC}[mode.removeprefix("bi")]
    points = grid.to(dtype).flatten(1, -2).transpose(1, 2) + 1
    positions = []
    for axis, size in enumerate(x.shape[2:]):
        along, length = points.narrow(1, n - 1 - axis, 1), tensor(size, dtype)
        positions.append(along * ((length - 1) / 2) if align_corners else along * (length / 2) - 0.5)
    sampler = Sampler(x.to(dtype), [kernel] * n, padding_mode, align_corners)
    return sampler(*positions).reshape(*x.shape[:2], *grid.shape[1:-1]).to(x.dtype)


@rule("aten::affine_grid_generator.default", "AffineGrid")
def affine_grid(
    theta: Annotated[Tensor, rank(3)], size: Annotated[Tensor, rank(1)], align_corners: bool = False
) -> Tensor:
    """The offset, plus each axis's coordinates times its column of `theta`, by broadcasting.

    Limits: with aligned corners ONNX leaves open where a lone pixel lies. It is at 0, as in PyTorch.
    """
    n = int(size.shape[0] - 2 if isinstance(size.shape[0], int) else theta.shape[1])
    check(n in (2, 3), "`size` must be N,C,H,W or N,C,D,H,W")
    check_shape(theta.shape, [size[0], n, n + 1], "`theta` must have one affine map for each image")
    columns = theta.unsqueeze(*range(1, n + 1))
    grid = columns[..., n]
    for axis in range(n):
        coordinates = _coordinates(size[2 + axis], align_corners, theta.dtype == np.float64).to(theta.dtype)
        grid = grid + coordinates.unsqueeze(*range(1, n - axis + 1)) * columns[..., n - 1 - axis]
    return grid


def _coordinates(length: Dim, align_corners: bool, double: bool) -> Tensor:
    """The pixel centres within [-1, 1]. PyTorch puts a lone pixel at 0, with aligned corners too."""
    span = where(length > 1, length - 1, 1) if align_corners else tensor(length)
    return (2 * arange(length) - (length - 1)).to(np.float64 if double else np.float32) / span
