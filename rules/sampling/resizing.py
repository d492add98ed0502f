"""Resizing, one axis after another."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from graphfix.language import Dim, Refusal, Tensor, arange, maximum, minimum, op, rule, surely, tensor, where

from ..dtypes import working_type
from ..pool_windows import Windows, take, weighted_sum
from .kernels import LINEAR, Kernel, cubic

_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "floor": lambda x: op.Floor(x),
    "ceil": lambda x: -op.Floor(-x),
    "round_prefer_ceil": lambda x: op.Floor(x + 0.5),
    "round_prefer_floor": lambda x: -op.Floor(0.5 - x),
}


@rule("Resize")
def standard_resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Sequence[float] = (),
    sizes: Sequence[Dim] = (),
    *,
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    coordinate_transformation_mode: Literal[
        "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"
    ] = "half_pixel",
    nearest_mode: Literal["floor", "ceil", "round_prefer_ceil", "round_prefer_floor"] = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    antialias: bool = False,
    exclude_outside: bool = False,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: Literal["stretch"] = "stretch",
    extrapolation_value: float = 0,
) -> Tensor:
    """Along each axis, a Gather of the taps and their weighted sum.

    Limits: it refuses crops, `half_pixel_symmetric`, a kept aspect ratio, scales that are known only at run
    time, and interpolating integers.
    """
    if mode != "nearest" and not x.is_floating:
        raise Refusal("only floats can be interpolated; cast to float first")
    y, dtype = x, working_type(x.dtype)
    for index, axis in enumerate(map(x.axis, axes or range(x.ndim))):
        length = tensor(x.shape[axis], dtype)
        count = sizes[index] if sizes else scaled(x.shape[axis], scales[index], np.float32)
        if surely(count == x.shape[axis]) and (sizes or scales[index] == 1):
            continue
        extent = tensor(count, dtype) if sizes else length * scales[index]
        step, places = length / extent, arange(count).to(dtype)
        if coordinate_transformation_mode == "align_corners":
            positions = places * ((length - 1) / maximum(tensor(count, dtype) - 1, 1))
        elif coordinate_transformation_mode == "asymmetric":
            positions = places * length / extent
        else:  # Rounding a nearest position must not move it off a tie.
            positions = (
                (places + 0.5) * length / extent if mode == "nearest" else (places + 0.5) * step
            ) - 0.5
        if coordinate_transformation_mode == "pytorch_half_pixel":
            positions = where(count > 1, positions, 0)
        if mode == "nearest":
            y = nearest(y, axis, _ROUNDINGS[nearest_mode](positions))
        else:
            kernel = LINEAR if mode == "linear" else cubic(cubic_coeff_a)
            y = filtered(y.to(dtype), axis, positions, kernel, step if antialias else None, exclude_outside)
    return y.to(x.dtype)


def scaled(length: Dim, scale: float, precision: type[np.floating] = np.float64) -> Dim:
    """The length times the scale, rounded down."""
    if scale.is_integer():
        return length * int(scale)
    count = (tensor(length, precision) * scale).to(np.int64)
    return int(count) if isinstance(length, int) else maximum(count, 0)


def nearest(x: Tensor, axis: int, pixels: Tensor) -> Tensor:
    """The pixels at these whole positions, or at the nearest end."""
    return take(x, minimum(maximum(pixels, 0), x.shape[axis] - 1).to(np.int64), axis)


def filtered(
    x: Tensor, axis: int, positions: Tensor, kernel: Kernel, step: Tensor | None, inside: bool
) -> Tensor:
    """The values at these positions. A `step` above 1 widens the kernel, against aliasing.

    Taps beyond an end repeat it, or with `inside` are left out.
    """
    last, stretch = x.shape[axis] - 1, tensor(1, positions.dtype) if step is None else maximum(step, 1)
    starts = op.Floor(positions - kernel.radius * stretch) + 1
    ends = op.Floor(positions + kernel.radius * stretch)
    if inside:
        starts, ends = maximum(starts, 0), minimum(ends, last)
    counts = (ends - starts + 1).to(np.int64)
    width = 2 * kernel.radius if step is None else (ends - starts + 1).amax().to(np.int64)
    windows = Windows(starts.to(np.int64), counts, width, 1, counts)
    weights = kernel(abs(windows.indices - positions[:, None]) / stretch)
    weights = (
        weights * (arange(width) < counts[:, None]) if x.dtype == np.uint8 else weights / windows.repeats
    )
    indices = windows.indices if inside else minimum(maximum(windows.indices, 0), last)
    weights = weights / weights.sum(1, keepdim=True)
    return (_fixed_point_sum if x.dtype == np.uint8 else weighted_sum)(x, indices, weights, axis)


def _fixed_point_sum(x: Tensor, indices: Tensor, weights: Tensor, axis: int) -> Tensor:
    """As PyTorch sums bytes: the weights get as many binary places as fit in int16, up to 22."""
    units = tensor(2.0 ** np.arange(23))
    unit = where(weights.amax() * units + 0.5 < 2**15, units, 1).amax()
    rounded = op.Sign(weights) * op.Floor(abs(weights) * unit + 0.5)
    total = weighted_sum(x.to(np.float64), indices, rounded, axis)
    return minimum(maximum(op.Floor(total / unit + 0.5), 0), 255).to(np.uint8)
