"""Resizing, one axis after another."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np

from graphfix.language import (
    Dim,
    Refusal,
    Tensor,
    arange,
    check,
    maximum,
    minimum,
    op,
    rule,
    surely,
    tensor,
    where,
)

from ..common.constraints import NaturalDim
from ..common.dtypes import working_type
from ..common.positions import along
from ..layers.pool_windows import Windows, take, weighted_sum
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
    roi: Sequence[Tensor] = (),
    scales: Sequence[Tensor] = (),
    sizes: Sequence[NaturalDim] = (),
    *,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    antialias: bool = False,
    exclude_outside: bool = False,
    extrapolation_value: float = 0,
) -> Tensor:
    """A Resize of all axes if the opset has the rest, else along each a Gather of the taps and their sum.

    Limits: the latter does not interpolate integers.
    """
    options: dict[str, Any] = {
        "mode": mode,
        "coordinate_transformation_mode": coordinate_transformation_mode,
        "nearest_mode": nearest_mode,
        "cubic_coeff_a": cubic_coeff_a,
        "antialias": antialias,
        "exclude_outside": exclude_outside,
        "extrapolation_value": extrapolation_value,
    }
    places = resized_axes(x, axes, len(sizes or scales))
    stretches = keep_aspect_ratio_policy == "stretch" or not sizes
    if stretches and axes:
        with suppress(Refusal):
            return _of_all_axes(x, places, roi, scales, sizes, options)
    dtype, is_crop = working_type(x.dtype), coordinate_transformation_mode == "tf_crop_and_resize"
    check(not is_crop or len(roi) == 2 * len(places), "`roi` must have two elements for each axis")
    lengths = [tensor(x.shape[axis], dtype) for axis in places]
    if not sizes:
        factors = list(map(_number, scales))
        sizes = [scaled(x.shape[a], k, np.float32) for a, k in zip(places, factors, strict=True)]
        extents = [length * k for length, k in zip(lengths, factors, strict=True)]
    elif stretches:
        extents = [tensor(size, dtype) for size in sizes]
    else:
        choose = op.Min if keep_aspect_ratio_policy == "not_larger" else op.Max
        scale = choose(*(size / length for size, length in zip(sizes, lengths, strict=True)))
        extents = [length * scale for length in lengths]
        sizes = [maximum((extent + 0.5).to(np.int64), 0) for extent in extents]
    y = x
    for index, (axis, length, count, extent) in enumerate(zip(places, lengths, sizes, extents, strict=True)):
        box = [tensor(end, dtype) for end in roi[index :: len(places)]] if is_crop else []
        is_same = surely(extent == length) or (stretches and not scales and surely(count == x.shape[axis]))
        if not is_same or (box and not surely((box[0] == 0) & (box[1] == 1))):
            y = _resized(y, axis, count, extent, box, **options)
    return y.to(x.dtype)


@rule("Resize-11")
def resize_11(
    x: Tensor, roi: Tensor | None, scales: Tensor | None, sizes: Tensor | None = None, **options: Any
) -> Tensor:
    """The later Resize, or Gathers for `tf_half_pixel_for_nn`, which that has dropped."""
    roi, scales, sizes = (None if v is None or surely(v.shape[0] == 0) else v for v in (roi, scales, sizes))
    if options.get("coordinate_transformation_mode") != "tf_half_pixel_for_nn":
        y: Tensor = op.Resize(x, roi, scales, sizes, **options)
        return y
    factors, lengths = ([] if v is None else list(v) for v in (scales, sizes))
    return standard_resize(x, (), factors, lengths, **options)


def _number(x: Tensor) -> float | Tensor:
    with suppress(Refusal):
        return float(x)
    return x


def _of_all_axes(
    x: Tensor,
    axes: list[int],
    roi: Sequence[Tensor],
    scales: Sequence[Tensor],
    sizes: Sequence[Dim],
    options: dict[str, Any],
) -> Tensor:
    def spread(given: Sequence[Dim], others: Sequence[Any]) -> list[Any]:
        return [*(dict(enumerate(others)) | dict(zip(axes, given, strict=True))).values()]

    check(len(roi) in (0, 2 * len(axes)), "`roi` must have two elements for each axis")
    box = roi and [*spread(roi[: len(axes)], [0.0] * x.ndim), *spread(roi[len(axes) :], [1.0] * x.ndim)]
    amounts = {"sizes": spread(sizes, x.shape)} if sizes else {"scales": spread(scales, [1.0] * x.ndim)}
    return op.Resize(x, box or None, **amounts, **options)


def _resized(
    x: Tensor,
    axis: int,
    count: Dim,
    extent: Tensor,
    box: Sequence[Tensor],
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float,
    antialias: bool,
    exclude_outside: bool,
    extrapolation_value: float,
) -> Tensor:
    """`extent` is the new length before it was rounded to `count`, and `box` the ends of a crop."""
    length, places = tensor(x.shape[axis], extent.dtype), arange(count).to(extent.dtype)
    step = length / extent
    # Rounding a nearest position must not move it off a tie.
    centres = ((places + 0.5) * length / extent if mode == "nearest" else (places + 0.5) * step) - 0.5
    match coordinate_transformation_mode:
        case "align_corners":
            positions = places * ((length - 1) / maximum(tensor(count, extent.dtype) - 1, 1))
        case "asymmetric":
            positions = places * length / extent
        case "half_pixel":
            positions = centres
        case "half_pixel_symmetric":
            positions = centres + length / 2 * (1 - count / extent)
        case "pytorch_half_pixel":
            positions = where(count > 1, centres, 0)
        case "tf_half_pixel_for_nn":
            positions = (places + 0.5) * length / extent
        case "tf_crop_and_resize":
            (start, end), last = box, length - 1
            spaced = start * last + places * (end - start) * last / maximum(
                tensor(count, extent.dtype) - 1, 1
            )
            positions = where(count > 1, spaced, (start + end) * last / 2)
        case _:
            raise Refusal(f"ONNX has no transformation {coordinate_transformation_mode!r}")
    inner = minimum(maximum(positions, 0), length - 1) if box else positions
    if mode == "nearest" and nearest_mode in _ROUNDINGS:
        y = nearest(x, axis, _ROUNDINGS[nearest_mode](inner))
    elif mode not in ("linear", "cubic"):
        raise Refusal(f"ONNX has no mode {mode!r} with the rounding {nearest_mode!r}")
    elif not x.is_floating:
        raise Refusal("only floats can be interpolated; cast to float first")
    else:
        kernel = LINEAR if mode == "linear" else cubic(cubic_coeff_a)
        y = filtered(x.to(extent.dtype), axis, inner, kernel, step if antialias else None, exclude_outside)
    return where(along(inner == positions, y, axis), y, tensor(extrapolation_value, y.dtype)) if box else y


def resized_axes(x: Tensor, axes: Sequence[int], count: int) -> list[int]:
    """The axes that a Resize's `count` scales or sizes are for."""
    places = [*map(x.axis, axes or range(x.ndim))]
    if count != len(places):
        raise Refusal("`scales` or `sizes` must have an element for each axis")
    return places


def scaled(length: Dim, scale: float | Tensor, precision: type[np.floating] = np.float64) -> Dim:
    """The length times the scale, rounded down."""
    check((scale > 0) & (scale < np.inf), "`scales` must be positive and finite")
    if not isinstance(scale, Tensor) and scale.is_integer():
        return length * int(scale)
    count = (tensor(length, precision) * scale).to(np.int64)
    return maximum(count, 0) if isinstance(length, Tensor) or isinstance(scale, Tensor) else int(count)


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
