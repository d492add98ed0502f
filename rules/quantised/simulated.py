"""Fake quantisation, as in quantisation-aware training: floats are rounded to a grid, and stay floats."""

import numpy as np

from graphfix.language import Tensor, maximum, minimum, op, rule, where

from .grids import Grid, spanning


@rule(
    "aten::fake_quantize_per_tensor_affine.default",
    "aten::fake_quantize_per_tensor_affine.tensor_qparams",
    "aten::fake_quantize_per_channel_affine.default",
)
def fake_quantize(
    x: Tensor, scale: Tensor, zero_point: Tensor, quant_min: int, quant_max: int, axis: int | None = None
) -> Tensor:
    """QuantizeLinear and DequantizeLinear. A weight is stored as integers."""
    zero = zero_point.to(np.int32) if axis is None else zero_point
    return Grid(scale, zero, quant_min, quant_max, axis).rounded(x)


@rule(
    "aten::fake_quantize_per_tensor_affine_cachemask.default",
    "aten::fake_quantize_per_channel_affine_cachemask.default",
    "aten::_fake_quantize_per_tensor_affine_cachemask_tensor_qparams.default",
)
def fake_quantize_with_mask(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    quant_min: int,
    quant_max: int,
    axis: int | None = None,
    fake_quant_enabled: bool = True,
) -> tuple[Tensor, Tensor]:
    """`fake_quantize`, and where it did not clip."""
    steps = Grid(scale, zero_point, quant_min, quant_max, axis).steps(x)
    y = fake_quantize(x, scale, zero_point, quant_min, quant_max, axis) if fake_quant_enabled else x
    return y, (steps >= quant_min) & (steps <= quant_max) | (not fake_quant_enabled)


@rule(
    "aten::_fake_quantize_learnable_per_tensor_affine.default",
    "aten::_fake_quantize_learnable_per_channel_affine.default",
)
def fake_quantize_learnable(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    quant_min: int,
    quant_max: int,
    axis: int | None = None,
    grad_factor: float = 1,
) -> Tensor:
    """`fake_quantize`, with the zero point rounded into the range."""
    zero = minimum(maximum(op.Round(zero_point), quant_min), quant_max).to(np.int32)
    return fake_quantize(x, scale, zero, quant_min, quant_max, axis)


@rule("aten::fused_moving_avg_obs_fake_quant.default")
def observe_and_fake_quantize(
    x: Tensor,
    observer_on: Tensor,
    fake_quant_on: Tensor,
    running_min: Tensor,
    running_max: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    averaging_const: float,
    quant_min: int,
    quant_max: int,
    ch_axis: int,
    per_row_fake_quant: bool = False,
    symmetric_quant: bool = False,
) -> Tensor:
    """`fake_quantize` on the grid that spans the observed range."""
    axis = x.axis(ch_axis) if per_row_fake_quant else None

    def moved(old: Tensor, new: Tensor) -> Tensor:
        return where(abs(old) < np.inf, old + averaging_const * (new - old), new)

    if observer_on:
        rows = x.reshape(1, -1) if axis is None else x.moveaxis(axis, 0).reshape(x.shape[axis], -1)
        running_min, running_max = moved(running_min, rows.amin(1)), moved(running_max, rows.amax(1))
    scale, zero_point = spanning(running_min, running_max, quant_min, quant_max, symmetric_quant)
    return fake_quantize(x, scale, zero_point, quant_min, quant_max, axis) if fake_quant_on else x
