"""The formulas of LayerNormalization and RMSNormalization become those operators, a step at a time."""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from graphfix.language import (
    Refusal,
    Tensor,
    alone,
    constant,
    either,
    filled,
    full,
    has_operator,
    is_native,
    named,
    op,
    operands_of,
    pattern,
    sizes,
    surely,
    tensor,
)

from ..common.dtypes import onnx_type
from ..common.terms import number
from ..layers.normalisation import standard_rms_norm

_LEAST_MOVED = 128
"""From so many channels on, a norm over them is faster between two transposes than as its formula."""
_MAX_WIDTH = 2**14
"""The operators need a weight, and one of ones should not bloat the model."""


def _mean_square(x: Tensor, axes: Tensor, eps: Tensor) -> Tensor:
    square = alone(either(op.Pow(x, 2), x * x))
    return alone(alone(op.ReduceMean(square, constant(axes), keepdims=1)) + constant(eps))


def _inverse_root(x: Tensor) -> Tensor:
    root = alone(op.Sqrt(x))
    return alone(either(op.Div(1, root), op.Reciprocal(root), op.Pow(x, -0.5)))


def _normalised(x: Tensor, axes: Tensor, eps: Tensor) -> Tensor:
    mean = _mean_square(x, axes, eps)
    return either(op.Div(x, alone(op.Sqrt(mean))), x * _inverse_root(mean))


def _mean(x: Tensor, axes: Tensor) -> Tensor:
    return alone(op.ReduceMean(x, constant(axes), keepdims=1))


@pattern(lambda x, over, axes, eps: _normalised(alone(x - _mean(x, over)), axes, eps))
def layer_norm_by_formula(x: Tensor, over: list[int], axes: list[int], eps: Tensor) -> Tensor | None:
    """x less its mean, over the root of its variance, is LayerNormalization."""
    if len(axes) == len(over) == 1 and (axis := x.axis(axes[0])) == x.axis(over[0]) < x.ndim - 1:
        pays = isinstance(width := sizes(x)[axis], int) and width >= _LEAST_MOVED
        y = _fused("LayerNormalization", x.moveaxis(axis, -1), [-1], eps) if pays else None
        return None if y is None else y.moveaxis(-1, axis)
    return _fused("LayerNormalization", x, axes, eps) if _first(x, over) == _first(x, axes) else None


def _like_batch_norm(x: Tensor, over: Tensor, axes: Tensor, eps: Tensor, w: Tensor, b: Tensor) -> Tensor:
    mean = _mean(x, over)
    factor = alone(_inverse_root(_mean_square(alone(x - mean), axes, eps)) * w)
    return alone(x * factor) + alone(b - alone(mean * factor))


@pattern(_like_batch_norm)
def layer_norm_by_moments(
    x: Tensor, over: list[int], axes: list[int], eps: Tensor, w: Tensor, b: Tensor
) -> Tensor | None:
    """TensorFlow's x * f + (bias - mean * f) is LayerNormalization."""
    y = layer_norm_by_formula(x, over, axes, eps)
    return None if y is None else y * w + b


@pattern(_normalised)
def rms_norm_by_formula(x: Tensor, axes: list[int], eps: Tensor) -> Tensor | None:
    """x over the root of its mean square is RMSNormalization."""
    return None if _is_centred(x) else _fused("RMSNormalization", x, axes, eps)


@pattern(lambda x, over, axes, eps, w: alone(_normalised(alone(x - _mean(x, over)), axes, eps)) * constant(w))
def layer_norm_of_open_width(
    x: Tensor, over: list[int], axes: list[int], eps: Tensor, w: Tensor
) -> Tensor | None:
    """Where the width is known only at run time, the weight tells it."""
    y = layer_norm_by_formula(_as_wide_as(x, w, axes), over, axes, eps)
    return None if y is None else y * w


@pattern(lambda x, axes, eps, w: alone(_normalised(x, axes, eps)) * constant(w))
def rms_norm_of_open_width(x: Tensor, axes: list[int], eps: Tensor, w: Tensor) -> Tensor | None:
    """Where the width is known only at run time, the weight tells it."""
    y = None if _is_centred(x) else rms_norm_by_formula(_as_wide_as(x, w, axes), axes, eps)
    return None if y is None else y * w


@pattern(lambda x, axes, eps, w: alone(x * _inverse_root(_mean_square(x, axes, eps))) * constant(w))
def rms_norm_by_division(x: Tensor, axes: list[int], eps: Tensor, w: Tensor) -> Tensor | None:
    """Without RMSNormalization, a division by the root is the spelling that onnxruntime fuses."""
    axis = _first(x, axes)
    if x.dtype != np.float32 or operands_of(x, "Cast") or _is_centred(x):
        return None
    if axis != -1 or sizes(w) != sizes(x)[axis:]:
        return None
    return standard_rms_norm(x, w, axis=axis, epsilon=_epsilon(eps, x))


def _plain(kind: Tensor, x: Tensor, **rest: Tensor) -> Tensor:
    norms = (norm(x, filled(1), **rest) for norm in (op.LayerNormalization, op.RMSNormalization))
    return alone(either(*norms, operator=kind))


@pattern(lambda kind, x, w, **rest: _plain(kind, x, **rest) * w)
def weight_in_norm(kind: str, x: Tensor, w: Tensor, **rest: Any) -> Tensor:
    """A norm without a weight takes in the factor after it."""
    norm: Callable[..., Tensor] = getattr(op, kind)
    return norm(x, _parameter(w, x, rest), **rest)


@pattern(lambda x, w, b, **rest: alone(op.LayerNormalization(x, w, **rest)) + b)
def bias_in_norm(x: Tensor, w: Tensor, b: Tensor, **rest: Any) -> Tensor:
    """A LayerNormalization without a bias takes in the term after it."""
    return cast(Tensor, op.LayerNormalization(x, w, _parameter(b, x, rest), **rest))


def _moved_back(y: Tensor, x: Tensor, w: Tensor, order: Tensor, **rest: Tensor) -> Tensor:
    return alone(op.Transpose(alone(named(y, op.LayerNormalization(x, w, **rest))), perm=order))


@pattern(
    lambda how, y, x, w, order, k, **rest: either(
        *(apply(_moved_back(y, x, w, order, **rest), constant(k)) for apply in (op.Mul, op.Add)), operator=how
    )
)
def parameters_before_transpose(how: str, y: Tensor, w: Tensor, order: list[int], k: Tensor) -> Tensor | None:
    """A norm of channels that come first takes in its weight and bias across the transpose."""
    if k.ndim > y.ndim or sorted(order) != [*range(y.ndim)] or (how == "Mul" and not surely(w == 1)):
        return None
    k = k.unsqueeze(*range(y.ndim - k.ndim)).permute(*map(order.index, range(y.ndim)))
    if sizes(k) != [1] * (y.ndim - 1) + sizes(w):
        return None
    return (y * k if how == "Mul" else y + k).permute(*order)


@pattern(lambda kind, x, to, **rest: op.Cast(_plain(kind, op.Cast(x, to=1), **rest), to=to))
def casts_in_norm(kind: str, x: Tensor, to: int, **rest: Any) -> Tensor | None:
    """A norm of float16 computes in float32 by itself."""
    shape = sizes(x)[x.axis(rest.get("axis", -1)) :]
    if x.dtype != np.float16 or onnx_type(to) != x.dtype or not all(isinstance(n, int) for n in shape):
        return None
    norm: Callable[..., Tensor] = getattr(op, kind)
    return norm(x, full(x.shape[-len(shape) :], 1, x.dtype), **rest)


def _fused(kind: str, x: Tensor, axes: list[int], eps: Tensor) -> Tensor | None:
    """Not of float64, which the operators would round to float32, nor where the kernel may get nothing."""
    if not has_operator(kind) or x.dtype not in (np.float32, np.float16):
        return None
    axis, epsilon = _first(x, axes), _epsilon(eps, x)
    shape = [size for size in sizes(x)[axis:] if isinstance(size, int) and size]
    if len(shape) < -axis or math.prod(shape) > _MAX_WIDTH:
        return None

    def build() -> Tensor:
        return cast(Tensor, getattr(op, kind)(x, tensor(np.ones(shape, x.dtype)), axis=axis, epsilon=epsilon))

    return build() if is_native(build) else None


def _is_centred(x: Tensor) -> bool:
    """Then it is a layer norm that had to stay, and runtimes may still know it as one."""
    return any(operands_of(mean, "ReduceMean") for mean in operands_of(x, "Sub")[1:])


def _first(x: Tensor, axes: list[int]) -> int:
    """The first of the axes, counted from the end."""
    if not axes or sorted(map(x.axis, axes)) != [*range(x.ndim - len(axes), x.ndim)]:
        raise Refusal("the axes are not the last ones")
    return -len(axes)


def _epsilon(eps: Tensor, x: Tensor) -> float:
    if (value := number(eps)) is None or eps.ndim > x.ndim or not 0 <= value < math.inf:
        raise Refusal("the term is no epsilon")
    return value


def _as_wide_as(x: Tensor, w: Tensor, axes: list[int]) -> Tensor:
    """If `x` has a width of 1, the weight broadcasts it. The norm of copies is copies of the norm."""
    if _first(x, axes) != -1 or w.ndim != 1 or isinstance(sizes(x)[-1], int) or sizes(w) == [1]:
        raise Refusal("the weight tells nothing")
    return x.expand(*w.shape)


def _parameter(w: Tensor, x: Tensor, attributes: dict[str, Any]) -> Tensor:
    """In the shape of the normalised axes."""
    shape = sizes(x)[x.axis(attributes.get("axis", -1)) :]
    spare = w.ndim - len(shape)
    if w.dtype != x.dtype or not 0 <= spare <= x.ndim - len(shape) or sizes(w) != [1] * spare + shape:
        raise Refusal("it is not one number for each normalised element")
    return w.squeeze(*range(spare))
