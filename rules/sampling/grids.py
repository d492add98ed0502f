"""Making grids, and sampling images on them."""

from typing import Literal, TypeAlias, get_args

import numpy as np

from graphfix.language import Dim, Refusal, Tensor, arange, op, rule, tensor, where

from ..common.checks import check_shape
from ..common.dtypes import working_type
from .kernels import CUBIC, LINEAR
from .sampler import Padding, Sampler

Mode: TypeAlias = Literal["linear", "nearest", "cubic"]

_FAR = 8  # From here on, no kernel reaches back into an image of any size.


@rule("aten::grid_sampler", "aten::grid_sampler_2d", "aten::grid_sampler_3d")
@rule("aten::_grid_sampler_2d_cpu_fallback", "aten::cudnn_grid_sampler")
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
    rank, dtype = x.ndim - 2, working_type(np.promote_types(x.dtype, grid.dtype))
    if not x.is_floating or grid.ndim != x.ndim:
        raise Refusal("the image must be of floats, and the grid have as many axes")
    check_shape(
        [grid.shape[0], grid.shape[-1]], [x.shape[0], rank], "each image must have one grid of points"
    )
    kernel = {"nearest": None, "linear": LINEAR, "cubic": CUBIC}[mode.removeprefix("bi")]
    points = grid.to(dtype).flatten(1, -2).transpose(1, 2) + 1
    positions = []
    for axis, size in enumerate(x.shape[2:]):
        along, length = points.narrow(1, rank - 1 - axis, 1), tensor(size, dtype)
        positions.append(along * ((length - 1) / 2) if align_corners else along * (length / 2) - 0.5)
    sampler = Sampler(x.to(dtype), [kernel] * rank, padding_mode, align_corners)
    return sampler(*positions).reshape(*x.shape[:2], *grid.shape[1:-1]).to(x.dtype)


@rule("aten::affine_grid_generator", "AffineGrid")
def affine_grid(theta: Tensor, size: Tensor, align_corners: bool = False) -> Tensor:
    """The offset, plus each axis's coordinates times its column of `theta`, by broadcasting.

    Limits: with aligned corners ONNX leaves open where a lone pixel lies. It is at 0, as in PyTorch.
    """
    rank = int(size.shape[0] - 2 if isinstance(size.shape[0], int) else theta.shape[1])
    if rank not in (2, 3) or theta.ndim != 3:
        raise Refusal("`size` must be N,C,H,W or N,C,D,H,W, and `theta` have three axes")
    check_shape(theta.shape, [size[0], rank, rank + 1], "`theta` must have one affine map for each image")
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
