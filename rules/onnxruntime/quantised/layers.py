"""Layers on quantised values: the float operator, between DequantizeLinear and QuantizeLinear."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

from graphfix.language import Tensor, cat, check, op, rule, tensor, where

from ...common.checks import check_lengths
from ...common.constraints import Positive, min_rank
from ...standard.quantised import is_single
from ...standard.quantised_products import requantised
from ...standard.windows import AutoPad
from ..attributes import WINDOW, only

_Images = Annotated[Tensor, min_rank(3)]


@rule("com.microsoft::QuantizeLinear")
def quantize_linear(x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1) -> Tensor:
    """The standard QuantizeLinear.

    Limits: a 4-bit result needs opset 21.
    """
    return op.QuantizeLinear(x, scale, zero, axis=None if is_single(scale) else axis)


@rule("com.microsoft::DequantizeLinear")
def dequantize_linear(x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1) -> Tensor:
    """The standard DequantizeLinear."""
    return op.DequantizeLinear(x, scale, zero, axis=None if is_single(scale) else axis)


def _binary(name: str) -> Callable[..., Tensor]:
    @rule(f"com.microsoft::QLinear{name}")
    def binary(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor | None,
        y_scale: Tensor,
        y_zero: Tensor | None = None,
    ) -> Tensor:
        """The float operator, on the dequantised operands."""
        y = getattr(op, name)(_floats(a, a_scale, a_zero), _floats(b, b_scale, b_zero))
        return _integers(y, y_scale, y_zero, a)

    return binary


qlinear_add, qlinear_mul = _binary("Add"), _binary("Mul")


@rule("com.microsoft::QLinearSigmoid")
def qlinear_sigmoid(
    x: Tensor, x_scale: Tensor, x_zero: Tensor | None, y_scale: Tensor, y_zero: Tensor | None = None
) -> Tensor:
    """Sigmoid, on the dequantised input."""
    return _integers(op.Sigmoid(_floats(x, x_scale, x_zero)), y_scale, y_zero, x)


@rule("com.microsoft::QLinearLeakyRelu")
def qlinear_leaky_relu(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    """LeakyRelu, on the dequantised input."""
    return _integers(op.LeakyRelu(_floats(x, x_scale, x_zero), alpha=alpha), y_scale, y_zero, x)


@rule("com.microsoft::QLinearSoftmax")
def qlinear_softmax(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    """Softmax as the node's `opset` defines it, times the whole number of steps in 1."""
    floats = _floats(x, x_scale, x_zero)
    shares = (
        op.Softmax(floats, axis=axis) if opset >= 13 else op.Softmax(floats.flatten(axis)).reshape(*x.shape)
    )
    return requantised(shares, op.Floor(1 / y_scale.reshape()), y_zero)


@rule("com.microsoft::QLinearWhere")
def qlinear_where(
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    """Where, on the dequantised operands."""
    y = where(condition, _floats(a, a_scale, a_zero), _floats(b, b_scale, b_zero))
    return _integers(y, y_scale, y_zero, a)


@rule("com.microsoft::QLinearConcat")
def qlinear_concat(y_scale: Tensor, y_zero: Tensor, *operands: Tensor, axis: int) -> Tensor:
    """Concat, on the dequantised operands."""
    check(len(operands) > 0 == len(operands) % 3, "each operand must come with its scale and zero point")
    parts = list(map(_floats, operands[::3], operands[1::3], operands[2::3]))
    return _integers(cat(parts, axis), y_scale, y_zero, y_zero)


@rule("com.microsoft::QLinearGlobalAveragePool")
def qlinear_global_average_pool(
    x: _Images,
    x_scale: Tensor,
    x_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    *,
    channels_last: bool = False,
) -> Tensor:
    """GlobalAveragePool, on the dequantised input."""
    y = op.GlobalAveragePool(_floats(channels_first(x, channels_last), x_scale, x_zero))
    return restored(_integers(y, y_scale, y_zero, x), channels_last)


@rule("com.microsoft::QLinearAveragePool")
def qlinear_average_pool(
    x: _Images,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    channels_last: bool = False,
    kernel_shape: Sequence[Positive],
    strides: Sequence[Positive] = (),
    pads: Sequence[int] = (),
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Tensor:
    """AveragePool, on the dequantised input."""
    rank = x.ndim - 2
    strides, pads = strides or [1] * rank, pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
    check_lengths(rank, kernel_shape=kernel_shape, strides=strides)
    check_lengths(2 * rank, pads=pads)
    window: dict[str, Any] = {"auto_pad": auto_pad}
    if not auto_pad.startswith("SAME"):
        window = {"pads": pads, "ceil_mode": int(ceil_mode)}
        if ceil_mode and count_include_pad:  # Unlike AveragePool, it counts what overhangs the padding too.
            ends = zip(pads[rank:], strides, kernel_shape, strict=True)
            window = {"pads": [*pads[:rank], *(min(end + stride, size) - 1 for end, stride, size in ends)]}
    floats = _floats(channels_first(x, channels_last), x_scale, x_zero)
    y = op.AveragePool(
        floats, kernel_shape=kernel_shape, strides=strides, count_include_pad=int(count_include_pad), **window
    )
    return restored(_integers(y, y_scale, y_zero, x), channels_last)


@rule("com.microsoft::NhwcMaxPool")
def nhwc_max_pool(x: _Images, **window: Any) -> Tensor:
    """MaxPool, between transposes."""
    return restored(op.MaxPool(channels_first(x, True), **only(window, WINDOW | {"ceil_mode"})), True)


def channels_first(x: Tensor, channels_last: bool) -> Tensor:
    return x.moveaxis(-1, 1) if channels_last else x


def restored(y: Tensor, channels_last: bool) -> Tensor:
    return y.moveaxis(1, -1) if channels_last else y


def _floats(q: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return op.DequantizeLinear(q, scale.reshape(), _zero(zero, q))


def _integers(y: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    return op.QuantizeLinear(y, scale.reshape(), _zero(zero, like))


def _zero(zero: Tensor | None, like: Tensor) -> Tensor:
    return tensor(0, like.dtype) if zero is None else zero.reshape()
