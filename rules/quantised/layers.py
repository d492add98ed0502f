"""A layer between dequantised operands, in the form that runtimes turn into a right integer kernel."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Literal, NamedTuple

import numpy as np

from graphfix.language import Fusible, Tensor, derived, op, operands_of, surely, tensor

from ..common.constraints import Positive
from ..common.positions import along
from ..layers.convolution import convolution
from ..linalg.products import linear_

_SEVEN_BITS = 127
_MOVES = "Reshape", "Flatten", "Transpose", "MaxPool", "Squeeze", "Unsqueeze", "Relu"
"""A runtime looks through these for a DequantizeLinear."""


class Operands(NamedTuple):
    """Those of DequantizeLinear."""

    integers: Tensor
    scale: Tensor
    zero: Tensor


class Dequantised(Fusible):
    """`span` is the difference between the largest and the least integer that it is meant to have."""

    def __init__(self, operands: Operands, axis: int | None, span: int) -> None:
        super().__init__(op.DequantizeLinear(*operands, axis=axis))
        self.operands, self.channels, self.span = operands, axis, span

    def fusion(self, operator: str, position: int) -> Callable[..., Tensor | None] | None:
        return _LAYERS.get(operator) if position == 1 else None


def _quantised(layer: Callable[..., Any]) -> Callable[..., Tensor | None]:
    @wraps(layer)
    def fused(x: Tensor, weight: Dequantised, bias: Tensor | None, *options: Any) -> Any:
        if (source := _source(x)) is None:
            return None
        if (
            layer is linear_
            and not _is_static(source)
            and source is Dequantised.of(x)
            and source.channels is None
        ):
            return dynamic_linear(source, weight, bias)
        weight = _without_overflow(source, weight)
        if bias is None or not operands_of(weight, "DequantizeLinear") or not _is_static(source):
            return layer(x, weight, bias, *options)
        if (steps := _integer_bias(bias, source, weight)) is not None:
            return layer(x, weight, steps, *options)
        y = layer(x, weight, None, *options)  # onnxruntime would round the bias itself, and wrap it around.
        return y + along(bias, y, 1 - weight.ndim)

    return fused


def dynamic_linear(x: Dequantised, weight: Dequantised, bias: Tensor | None) -> Any:
    """The scale of `x` comes last. Otherwise onnxruntime quantises `x` once more, or computes in floats."""
    weight = _without_overflow(x, weight)
    integers = derived(np.transpose, weight.operands.integers)
    if integers is None or weight.ndim != 2:
        return linear_(x, weight, bias)
    channels = None if weight.channels is None else 1 - weight.axis(weight.channels)
    columns = op.DequantizeLinear(*weight.operands._replace(integers=integers), axis=channels)
    y = op.DequantizeLinear(*x.operands._replace(scale=tensor(1.0))) @ columns * x.operands.scale
    return y if bias is None else y + bias


def _source(x: Tensor) -> Dequantised | None:
    before = next((found[0] for name in _MOVES if (found := operands_of(x, name))), None)
    return Dequantised.of(x) if before is None else _source(before)


def _is_static(x: Dequantised) -> bool:
    return x.channels is None and surely(x.operands.scale > 0)


def _without_overflow(x: Dequantised, weight: Dequantised) -> Dequantised:
    """As uint8, if need be. Many x86 CPUs add two products of a whole byte and an int8 weight in 16 bits."""
    integers, scale, zero = weight.operands
    if integers.dtype != np.int8 or min(x.span, weight.span) <= _SEVEN_BITS:
        return weight
    q, shifted = (derived(lambda x: (x.astype(np.int16) + 128).astype(np.uint8), y) for y in (integers, zero))
    if q is None or shifted is None:
        return weight
    return Dequantised(Operands(q, scale, shifted), weight.channels, weight.span)


def _integer_bias(bias: Tensor, x: Dequantised, weight: Dequantised) -> Tensor | None:
    """In steps of the products, unless those are too coarse for it, or too fine for int32."""
    scale = x.operands.scale * weight.operands.scale
    fits = weight.channels in (None, 0) and surely(abs(bias) < scale * 2**30)
    if not fits or min(x.span, weight.span) < _SEVEN_BITS:
        return None
    steps = derived(lambda b, step: np.rint(b.astype(np.float64) / step).astype(np.int32), bias, scale)
    return None if steps is None else op.DequantizeLinear(steps, scale, axis=weight.channels)


def _plain_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[Positive],
    padding: Literal["same", "valid"] | Sequence[int],
    dilation: Sequence[Positive],
    groups: Positive,
) -> Any:
    return convolution(x, weight, bias, stride, padding, dilation, groups=groups)


_LAYERS = {
    "aten::linear": _quantised(linear_),
    **dict.fromkeys(("aten::convolution", "aten::_convolution"), _quantised(convolution)),
    **dict.fromkeys((f"aten::conv{rank}d" for rank in (1, 2, 3)), _quantised(_plain_convolution)),
}
