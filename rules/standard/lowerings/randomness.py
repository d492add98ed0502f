"""The random operators by uniform draws. They keep the distribution, but not a seed's numbers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from graphfix.language import Tensor, full, lowering, minimum, op

from ...common.constraints import Matrix, Natural, Positive
from ...common.dtypes import onnx_type


@lowering("Multinomial")
def multinomial(
    x: Matrix, *, sample_size: Positive = 1, dtype: int = TensorProto.INT32, seed: float | None = None
) -> Tensor:
    """How many of the running sums of the probabilities lie below a uniform draw."""
    sums = op.CumSum(op.Softmax(x.to(np.float32), axis=1), 1)[:, None]
    draws = op.RandomUniformLike(full([x.shape[0], sample_size, 1], 0.0), seed=seed)
    # The share is above 0 and at most 1, so no class without a chance is drawn.
    return (sums < (1 - draws) * sums[..., -1:]).to(np.float32).sum(2).to(onnx_type(dtype))


@lowering("RandomUniform")
def uniform_by_like(*, shape: Sequence[Natural], dtype: int = TensorProto.FLOAT, **attributes: Any) -> Tensor:
    """RandomUniformLike."""
    drawn: Tensor = op.RandomUniformLike(full(shape, 0, onnx_type(dtype)), **attributes)
    return drawn


@lowering("RandomNormal")
def normal_by_like(*, shape: Sequence[Natural], dtype: int = TensorProto.FLOAT, **attributes: Any) -> Tensor:
    """RandomNormalLike."""
    drawn: Tensor = op.RandomNormalLike(full(shape, 0, onnx_type(dtype)), **attributes)
    return drawn


@lowering("RandomUniformLike")
def uniform_of_shape(x: Tensor, *, dtype: int | None = None, **attributes: Any) -> Tensor:
    """For static sizes, RandomUniform."""
    drawn: Tensor = op.RandomUniform(shape=list(map(int, x.shape)), **attributes)
    return drawn.to(onnx_type(dtype) if dtype else x.dtype)


@lowering("RandomUniformLike", cost=4)
def uniform_by_normal(
    x: Tensor, *, dtype: int | None = None, low: float = 0, high: float = 1, seed: float | None = None
) -> Tensor:
    """The normal distribution's own function of a normal draw."""
    normal = op.RandomNormalLike(full(x.shape, 0.0), seed=seed)
    share = minimum((op.Erf(normal * math.sqrt(0.5)) + 1) * 0.5, 1 - 2.0**-24)
    return (share * (high - low) + low).to(onnx_type(dtype) if dtype else x.dtype)


@lowering("RandomNormalLike", cost=4)
def normal_by_uniform(
    x: Tensor, *, dtype: int | None = None, mean: float = 0, scale: float = 1, seed: float | None = None
) -> Tensor:
    """By Box and Muller's transform of two uniform draws."""
    first, second = op.RandomUniformLike(full([2, *x.shape], 0.0), seed=seed)
    radius = op.Sqrt(-2 * op.Log(1 - minimum(first, 1 - 2.0**-24)))
    return (radius * op.Cos(second * (2 * math.pi)) * scale + mean).to(onnx_type(dtype) if dtype else x.dtype)
