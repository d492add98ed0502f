"""PyTorch's `interpolate`: the standard Resize where that samples the same points, else gathers."""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial, reduce
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from graphfix.language import (
    Dim,
    Refusal,
    Tensor,
    arange,
    check,
    cond,
    maximum,
    op,
    rule,
    surely,
    tensor,
    where,
)

from ..common.checks import check_if_known
from ..common.constraints import NaturalDim, rank
from ..common.dtypes import working_type
from ..layers.kernels import has_kernel, precise
from ..layers.pooling import adaptive_avg_pool
from .kernels import CUBIC, LANCZOS, LINEAR, Kernel, cubic
from .resizing import filtered, nearest, scaled


def _usable(scale: float | Tensor, name: str) -> None:
    check((scale >= 0) & (scale < np.inf), f"`{name}` must be finite, and not negative")


Images: TypeAlias = Annotated[Tensor, rank(3, 4, 5)]
Sizes: TypeAlias = Sequence[NaturalDim] | None
Scale: TypeAlias = Annotated[float | Tensor, _usable]
"""As in ATen, 0 stands for none."""
Scales: TypeAlias = Sequence[Scale] | None

_SMALL_IMAGE = 128  # Up to this height plus width, PyTorch's CPU has another kernel for `nearest`.


@dataclass(frozen=True)
class _Axis:
    index: int
    length: Dim
    count: Dim
    scale: float | Tensor | None
    """As given. The samples are then 1 / scale apart, however the count was rounded."""
    dtype: np.dtype[Any]
    is_scaled: bool
    """Whether the count comes from the scale."""

    @property
    def places(self) -> Tensor:
        return arange(self.count).to(self.dtype)

    @property
    def factor(self) -> float | None:
        """count / length, if that is known and the scale agrees."""
        if isinstance(self.scale, Tensor):
            return None
        if isinstance(self.length, int) and isinstance(self.count, int):
            return self.count / self.length if self.scale in (None, self.count / self.length) else None
        wholes = (1, 2, 3, 4, 8) if self.scale is None else [int(self.scale)] * self.scale.is_integer()
        return next((float(k) for k in wholes if surely(self.count == self.length * k)), None)

    @property
    def standard_scale(self) -> float | None:
        """The scale, if Resize gets the same count and the same step from it at every length."""
        scale = self.factor or (self.scale if self.is_scaled and isinstance(self.scale, float) else None)
        if not scale or not (scale * 64).is_integer():  # Its products with lengths are exact in float32.
            return None
        # PyTorch ignores a scale that leaves a length as it is, or doubles it.
        return scale if self.factor or scale < 1 or scale % 1 in (0, 0.5) else None

    def step(self, aligned: bool = False) -> Tensor:
        length, count = tensor(self.length, self.dtype), tensor(self.count, self.dtype)
        if aligned:
            return where(count > 1, (length - 1) / maximum(count - 1, 1), 0)
        return length / count if self.scale is None else tensor(1 / self.scale, self.dtype)

    def repeats_evenly(self, exact: bool) -> bool:
        """Whether `nearest` takes pixel floor(i / scale) at every length."""
        if (scale := self.standard_scale) is None or (exact and not scale.is_integer()):
            return False
        # PyTorch multiplies by the rounded reciprocal, which for a few scales falls short.
        return float(np.float32(1 / scale)) >= 1 / scale

    def misses(self, pixels: Tensor) -> Tensor:
        """How often Resize may take another pixel. On a pixel's edge, that depends on how it rounds."""
        if surely(self.length == 1):
            return tensor(0.0, np.float32)
        scale = tensor(self.count, np.float32) / tensor(self.length, np.float32)
        rounded = op.Floor(self.places / scale)
        precise = op.Div(arange(self.count) * self.length, tensor(self.count))
        return (abs(rounded - pixels) + abs(precise - pixels)).sum()

    def nearest(self, exact: bool) -> Tensor:
        return ((self.places + 0.5 if exact else self.places) * self.step()).to(np.float32)

    def nearest_in_small_image(self, exact: bool) -> Tensor:
        """That kernel computes in float32, and ignores the scale if the length stays or doubles."""
        positions = replace(self, dtype=np.dtype(np.float32)).nearest(exact)
        for factor in (1, 2) if self.scale is not None and not exact else ():
            positions = where(self.count == factor * self.length, self.places / factor, positions)
        return positions.to(np.float32)


def _overloads(*names: str) -> list[str]:
    """`vec` has the list `scale_factors`, and `default` an argument for each axis."""
    return [f"{name}.{overload}" for name in names for overload in ("default", "vec")]


def _nearest(stem: str, exact: bool) -> Callable[..., Tensor]:
    @rule(*_overloads(f"{stem}1d", f"{stem}2d", f"{stem}3d"))
    def upsample_nearest(
        x: Images,
        output_size: Sizes,
        scale_factors: Scales = None,
        scales: Scale = 0,
        scales_d: Scale = 0,
        scales_h: Scale = 0,
        scales_w: Scale = 0,
    ) -> Tensor:
        """Resize where it takes the same pixels, else a Gather along each axis.

        Limits: the exporter rounds a `scale_factor` to float32, so it is read as the simplest fraction
        that rounds the same. Exactly between two pixels, PyTorch's own kernels can differ.
        """
        scale_factors = scale_factors or (
            [scales] if x.ndim == 3 else [scales_d, scales_h, scales_w][2 - x.ndim :]
        )
        axes = _axes(x, output_size, scale_factors)
        is_resizable = has_kernel(x) or x.dtype == np.uint8
        resize = partial(_resized, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
        if is_resizable and all(axis.repeats_evenly(exact) for axis in axes):
            return resize(x, axes, by_scales=True)
        pixels = [op.Floor(axis.nearest(exact)) for axis in axes]
        if len(axes) == 2 and any(axis.scale is not None or axis.dtype != np.float32 for axis in axes):
            small = axes[0].count + axes[1].count <= _SMALL_IMAGE
            others = (op.Floor(axis.nearest_in_small_image(exact)) for axis in axes)
            pixels = [where(small, other, own) for other, own in zip(others, pixels, strict=True)]

        def gathered(y: Tensor) -> Tensor:
            for axis, taken in reversed(list(zip(axes, pixels, strict=True))):
                y = nearest(y, axis.index, taken)
            return y

        if exact or not is_resizable:
            return gathered(x)
        misses = reduce(operator.add, map(_Axis.misses, axes, pixels))
        wide = precise(x)  # An old opset's If gives no bfloat16.
        return cond(misses < 1, lambda: resize(wide, axes), lambda: gathered(wide), shortcut=True).to(x.dtype)

    return upsample_nearest


def _smooth(kernel: Kernel, *names: str, antialias: bool = False) -> Callable[..., Tensor]:
    @rule(*_overloads(*names))
    def upsample(
        x: Images,
        output_size: Sizes,
        align_corners: bool,
        scale_factors: Scales = None,
        scales: Scale = 0,
        scales_d: Scale = 0,
        scales_h: Scale = 0,
        scales_w: Scale = 0,
    ) -> Tensor:
        """Resize where that is exact, else a Gather of the taps and their weighted sum along each axis.

        Limits: uint8 is refused without `antialias`. The exporter rounds a `scale_factor` to float32, so it
        is read as the simplest fraction that rounds the same.
        """
        is_bytes = x.dtype == np.uint8
        if not (x.is_floating or (is_bytes and antialias)):
            raise Refusal("it takes floats, or uint8 with `antialias`; cast to float first")
        scale_factors = scale_factors or (
            [scales] if x.ndim == 3 else [scales_d, scales_h, scales_w][2 - x.ndim :]
        )
        axes = _axes(x, output_size, scale_factors, np.dtype(np.float64) if is_bytes else None)
        by_scales = all(axis.standard_scale and (axis.factor or not align_corners) for axis in axes)
        by_counts = align_corners or all(axis.scale is None or axis.factor for axis in axes)
        if (by_scales or by_counts) and not antialias and x.dtype != np.float64:
            mode = "linear" if kernel is LINEAR else "cubic"
            points = "align_corners" if align_corners else "half_pixel"
            return _resized(x, axes, by_scales, mode=mode, coordinate_transformation_mode=points)
        y = x if is_bytes else x.to(working_type(x.dtype))
        for axis in axes[::-1] if is_bytes else axes:  # Rounding after each pass makes the order count.
            step = axis.step(align_corners)
            if kernel is not CUBIC:  # The others copy an axis that keeps its length, whatever the scale.
                if surely(axis.count == axis.length):
                    continue
                step = where(axis.count == axis.length, 1, step)
            corners = align_corners and not antialias  # With `antialias`, they change only the step.
            positions = axis.places * step if corners else (axis.places + 0.5) * step - 0.5
            y = filtered(y, axis.index, positions, kernel, step if antialias else None, inside=antialias)
        return y.to(x.dtype)

    return upsample


upsample_nearest = _nearest("aten::upsample_nearest", exact=False)
upsample_nearest_exact = _nearest("aten::_upsample_nearest_exact", exact=True)
upsample_linear = _smooth(
    LINEAR, "aten::upsample_linear1d", "aten::upsample_bilinear2d", "aten::upsample_trilinear3d"
)
upsample_cubic = _smooth(CUBIC, "aten::upsample_bicubic2d")
antialiased_linear = _smooth(LINEAR, "aten::_upsample_bilinear2d_aa", antialias=True)
antialiased_cubic = _smooth(cubic(-0.5), "aten::_upsample_bicubic2d_aa", antialias=True)
antialiased_lanczos = _smooth(LANCZOS, "aten::_upsample_lanczos2d_aa", antialias=True)


@rule("aten::__interpolate__")
def interpolate(
    x: Images,
    size: Sizes = None,
    scale_factor: Scales = None,
    mode: Literal[
        "nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear", "bicubic"
    ] = "nearest",
    align_corners: bool = False,
    recompute_scale_factor: bool = False,
    antialias: bool = False,
) -> Tensor:
    """A scripted `interpolate`, by the rule for its mode."""
    if recompute_scale_factor or mode == "area":
        size, scale_factor = [axis.count for axis in _axes(x, size, scale_factor)], None
    if mode == "area":
        return adaptive_avg_pool(x, size or ())
    if mode.startswith("nearest"):
        return (upsample_nearest if mode == "nearest" else upsample_nearest_exact)(x, size, scale_factor)
    plain, smoothed = (
        (upsample_cubic, antialiased_cubic) if mode == "bicubic" else (upsample_linear, antialiased_linear)
    )
    return (smoothed if antialias else plain)(x, size, align_corners, scale_factor)


def _axes(x: Tensor, sizes: Sizes, scales: Scales, dtype: np.dtype[Any] | None = None) -> list[_Axis]:
    """A lone size or scale stands for all axes."""
    spatial, dtype = x.ndim - 2, working_type(dtype or x.dtype)
    counts: list[Any] = [*sizes] if sizes else [None]
    factors = [*map(_as_written, scales or [0])]
    counts, factors = counts * (spatial // len(counts)), factors * (spatial // len(factors))
    has_scales = all(scale is not None for scale in factors)
    if len(counts) != spatial or len(factors) != spatial or not (sizes or has_scales):
        raise Refusal(f"it needs a size or a scale for each of the last {spatial} axes of {x}")
    check(0 not in (n for n in x.shape[2:] if isinstance(n, int)), "the images in `x` must not be empty")
    axes = [
        _Axis(
            index,
            length,
            n if n is not None or scale is None else scaled(length, scale),
            scale,
            dtype,
            n is None,
        )
        for index, (length, n, scale) in enumerate(zip(x.shape[2:], counts, factors, strict=True), 2)
    ]
    for axis in axes:
        may_shrink = isinstance(axis.scale, Tensor) or (axis.scale and axis.scale < 1)
        if may_shrink:  # Resize would give an empty image.
            (check_if_known if axis.standard_scale else check)(
                axis.count > 0, "a scaled image must keep at least one pixel"
            )
    return axes


def _resized(x: Tensor, axes: list[_Axis], by_scales: bool = False, **options: str) -> Tensor:
    if by_scales:
        return op.Resize(x, scales=[1, 1, *(axis.standard_scale for axis in axes)], **options)
    return op.Resize(x, sizes=[*x.shape[:2], *(axis.count for axis in axes)], **options)


def _as_written(scale: float | Tensor) -> float | Tensor | None:
    """Undo the exporter's rounding to float32, by which 10 · 0.7 would give 6 pixels."""
    with suppress(Refusal):  # A file holds a constant scale as a tensor.
        scale = float(scale)
    if isinstance(scale, Tensor):
        return scale.to(np.float64)
    if not scale:
        return None
    fractions = (float(Fraction(scale).limit_denominator(2**bits)) for bits in range(16))
    return next((fraction for fraction in fractions if float(np.float32(fraction)) == scale), scale)
