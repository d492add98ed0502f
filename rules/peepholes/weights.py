"""A scale and a shift for each channel go into the weights of the layer before them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphfix.language import Refusal, Tensor, alone, constant, either, named, op, pattern, sizes

_Array = NDArray[Any]
_MAX_SCALED = 2**25  # Elements. A weight and its scaled copy must both be in memory.


def _layer(
    kind: Tensor, x: Tensor, w: Tensor, b: Tensor, mean: Tensor, var: Tensor, **rest: Tensor
) -> Tensor:
    """A shared weight is left alone, since a scaled copy would make the model larger."""
    weighted = (
        layer(x, alone(constant(w)), constant(b), **rest) for layer in (op.Conv, op.ConvTranspose, op.Gemm)
    )
    normalised = op.BatchNormalization(x, constant(w), constant(b), mean, var, training_mode=0, **rest)
    return alone(either(*weighted, op.MatMul(x, alone(constant(w))), normalised, operator=kind))


@pattern(
    lambda kind, x, w, b, mean, var, gamma, offset, centre, spread, floor, decay, **rest: (
        op.BatchNormalization(
            _layer(kind, x, w, b, mean, var, **rest),
            *map(constant, (gamma, offset, centre, spread)),
            epsilon=floor,
            momentum=decay,
        )
    )
)
def fold_batch_norm(
    gamma: Tensor, offset: Tensor, centre: Tensor, spread: Tensor, floor: float, decay: float, **layer: Any
) -> Tensor | None:
    """BatchNormalization goes into the Conv, ConvTranspose or Gemm before it."""
    if len({tuple(sizes(t)) for t in (gamma, offset, centre, spread)}) > 1 or gamma.ndim != 1:
        return None
    with np.errstate(all="ignore"):
        scale = _wide(gamma) / np.sqrt(_wide(spread) + floor)
        return _absorb(scale, _wide(offset) - _wide(centre) * scale, **layer)


def _arithmetic(how: Tensor, y: Tensor, k: Tensor) -> Tensor:
    return either(*(apply(y, constant(k)) for apply in (op.Add, op.Sub, op.Mul, op.Div)), operator=how)


@pattern(
    lambda kind, x, w, b, mean, var, how, y, k, **rest: _arithmetic(
        how, named(y, _layer(kind, x, w, b, mean, var, **rest)), k
    )
)
def fold_channel_arithmetic(how: str, y: Tensor, k: Tensor, **layer: Any) -> Tensor | None:
    """A constant for each channel goes into the Conv, ConvTranspose, Gemm or BatchNormalization before it."""
    if layer["kind"] == "MatMul" and how in ("Add", "Sub"):
        return None
    with np.errstate(all="ignore"):
        return _absorb(*_affine(how, y, k), **layer)


@pattern(
    lambda kind, x, w, b, mean, var, how, y, k, then, c, **rest: _arithmetic(
        then, alone(_arithmetic(how, named(y, _layer(kind, x, w, b, mean, var, **rest)), k)), c
    )
)
def fold_scale_and_shift(how: str, y: Tensor, k: Tensor, then: str, c: Tensor, **layer: Any) -> Tensor | None:
    """A factor that would lose the sign of a zero goes in together with a shift that hides it."""
    with np.errstate(all="ignore"):
        (scale, _), (_, shift) = _affine(how, y, k), _affine(then, y, c)
        return None if scale is None or shift is None else _absorb(scale, shift, **layer)


def _affine(how: str, y: Tensor, k: Tensor) -> tuple[_Array | None, _Array | None]:
    """The scale or the shift by which this arithmetic changes each channel of `y`."""
    shape = [1] * (y.ndim - k.ndim) + sizes(k)
    by_channel = 1 < len(shape) == y.ndim and all(size == 1 for size in (shape[0], *shape[2:]))
    if not by_channel or shape[1] not in (1, sizes(y)[1]):
        raise Refusal("the constant is not one number for each channel")
    c = _wide(k).reshape(-1)
    return {"Add": (None, c), "Sub": (None, -c), "Mul": (c, None), "Div": (1 / c, None)}[how]


def _linear(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return alone(alone(op.MatMul(x, alone(constant(w)))) + constant(b))


@pattern(lambda x, w, b, k: _linear(x, w, b) * constant(k))
def fold_linear_scale(x: Tensor, w: Tensor, b: Tensor, k: Tensor) -> Tensor | None:
    """A factor for each feature goes into the MatMul and the bias before it."""
    if w.ndim != 2 or w.dtype.kind != "f" or sizes(b) != sizes(w)[1:] or sizes(k) not in ([], [1], sizes(b)):
        return None
    with np.errstate(all="ignore"):
        bias = _finite(b.numpy() * k.numpy())
        _keep_signs(_wide(k), bias)
        return x @ _scaled(_contents(w), np.broadcast_to(_wide(k), (1, bias.size))) + bias


def _absorb(
    scale: _Array | None,
    shift: _Array | None,
    kind: str,
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    mean: Tensor | None = None,
    var: Tensor | None = None,
    **attributes: Any,
) -> Tensor | None:
    """The layer whose result is `layer * scale + shift`, along axis 1."""
    if w.dtype.kind != "f" or (kind == "MatMul" and (x.ndim, w.ndim) != (2, 2)):
        return None
    groups, axis = _channel_axis(kind, attributes)
    shape = [size for size in sizes(w) if isinstance(size, int)]
    if len(shape) <= axis or groups < 1 or shape[0] % groups:
        return None
    count = shape[axis] * groups
    if any(part is not None and part.size not in (1, count) for part in (scale, shift)):
        return None
    if b is not None and sizes(b) not in ([count], [1, count]):
        return None
    bias = None
    if b is not None or shift is not None:
        own = np.zeros(count) if b is None else _wide(b).reshape(-1) * attributes.get("beta", 1)
        exact = own * (1 if scale is None else scale) + (0 if shift is None else shift)
        bias = _finite(exact.astype(w.dtype if b is None else b.dtype))
        attributes.pop("beta", None)
    if scale is not None:
        _keep_signs(scale, np.zeros(1) if bias is None else bias, shift)
    weight: Tensor | _Array = w
    if scale is not None:
        grouped = _contents(w).reshape(groups, -1, *shape[1:])
        along = [groups] + [-1 if index == axis else 1 for index in range(len(shape))]
        weight = _scaled(grouped, np.broadcast_to(scale, count).reshape(along)).reshape(shape)
    operator = getattr(op, "Gemm" if kind == "MatMul" and bias is not None else kind)
    result: Tensor = operator(x, weight, *(t for t in (bias, mean, var) if t is not None), **attributes)
    return result


def _channel_axis(kind: str, attributes: dict[str, Any]) -> tuple[int, int]:
    """The number of groups along the weight's axis 0, and the axis that has each group's output channels."""
    if kind == "ConvTranspose":
        return attributes.get("group", 1), 1
    return 1, int(kind in ("Gemm", "MatMul") and not attributes.get("transB"))


def _scaled(weight: _Array, scale: _Array) -> _Array:
    """Refused where a channel leaves the range in which its type has full precision."""
    product = _finite(
        (weight * scale.astype(np.promote_types(weight.dtype, np.float32))).astype(weight.dtype, copy=False)
    )
    within = tuple(axis for axis, size in enumerate(scale.shape) if size == 1)
    before, after = (
        np.maximum(w.max(within, keepdims=True), -w.min(within, keepdims=True)) for w in (weight, product)
    )
    if ((after < np.finfo(weight.dtype).tiny) & (after < before) & (scale != 0)).any():
        raise Refusal("the scaled weights would underflow")
    return product


def _keep_signs(scale: _Array, bias: _Array, shift: _Array | None = None) -> None:
    """A negative factor makes -0.0 of a layer's 0.0, and negative weights do not. `+ 0.0` hides that."""
    if ((scale <= 0) & (bias == 0) & (shift is None or (shift == 0) & np.signbit(shift))).any():
        raise Refusal("a zero would lose its sign")


def _contents(weight: Tensor) -> _Array:
    if not isinstance(count := math.prod(sizes(weight)), int) or not 0 < count <= _MAX_SCALED:
        raise Refusal("the weight is empty, or too large to scale")
    return weight.numpy()


def _finite(array: _Array) -> _Array:
    if not np.isfinite(array).all():
        raise Refusal("the weights would not be finite")
    return array


def _wide(x: Tensor) -> _Array:
    return x.numpy().astype(np.float64)
