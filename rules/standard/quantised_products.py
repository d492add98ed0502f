"""Products of bytes, by float32 operators. No sum passes 2**24 there, so the integers are exact."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from graphfix.language import Dim, Refusal, Tensor, check, derived, maximum, op, rule, surely, tensor

from ..common.constraints import min_rank
from ..quantised.packing import numbers
from ..tensors.shapes import volume
from .quantised import by_channel, is_single

_EXACT = 2**24
"""float32 has every integer up to this."""
_SPAN = 255
"""The difference between the largest and the least byte."""
_TERMS = 256
"""So many products of any bytes have an exact sum."""

_Operand = Annotated[Tensor, min_rank(1)]
_Images = Annotated[Tensor, min_rank(3)]


@rule("MatMulInteger")
def matmul_integer(
    a: _Operand, b: _Operand, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    """One float MatMul if the weights keep every sum exact, and else one for each 256 terms."""
    b_zero = None if b_zero is None else by_column(b_zero)
    x, w = _less(a, None if a_zero is None else by_row(a_zero, a)), _less(b, b_zero)
    if surely(_reach(b, b_zero, [max(b.ndim - 2, 0)]) * _SPAN <= _EXACT):
        return (x @ w).to(np.int32)
    x, w = x.unsqueeze(0) if a.ndim == 1 else x, w.unsqueeze(1) if b.ndim == 1 else w
    length = w.shape[-2]
    count = maximum((length + _TERMS - 1) // _TERMS, 1)
    size = (length + count - 1) // count if isinstance(length, int) else _TERMS
    x, w = (
        y.pad(axis, 0, count * size - length).unflatten(axis, count, size) for y, axis in ((x, -1), (w, -2))
    )
    sums = (x.transpose(-3, -2) @ w).to(np.int32).sum(-3)
    return sums.squeeze(*[-2] * (a.ndim == 1), *[-1] * (b.ndim == 1))


@rule("ConvInteger")
def conv_integer(
    x: _Images, w: _Images, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **attributes: Any
) -> Tensor:
    """One float Conv if the weights keep every sum exact, and else one for each digit of the input.

    Limits: the kernel's size must be known, or its window is guarded to 4,112 elements.
    """
    w_zero = None if w_zero is None else by_channel(w_zero, w, 0)
    weight = _less(w, w_zero)

    def convolved(digits: Tensor) -> Tensor:
        # A runtime may convolve by a transform, and be off by a fraction.
        return op.Round(op.Conv(digits, weight, **attributes)).to(np.int32)

    steps = _less(x, None if x_zero is None else x_zero.reshape())
    return _by_digits(convolved, steps, _reach(w, w_zero, range(1, w.ndim)))


@rule("QLinearMatMul")
def qlinear_matmul(
    a: _Operand,
    a_scale: Tensor,
    a_zero: Tensor,
    b: _Operand,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    """MatMulInteger, scaled and rounded. 8-bit floats are multiplied as float32."""
    a_scale, b_scale, y_scale = (scale.to(np.float32) for scale in (a_scale, b_scale, y_scale))
    if a.dtype.kind in "iu" and b.dtype.kind in "iu":
        sums = op.MatMulInteger(a, b, a_zero, b_zero)
    else:
        sums = _less(a, by_row(a_zero, a)) @ _less(b, by_column(b_zero))
    return requantised(sums, by_row(a_scale, a) * by_column(b_scale) / y_scale.reshape(), y_zero)


@rule("QLinearConv")
def qlinear_conv(
    x: _Images,
    x_scale: Tensor,
    x_zero: Tensor,
    w: _Images,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    """The exact sums of ConvInteger's rule, with the bias, scaled and rounded."""
    sums = conv_integer(x, w, x_zero, w_zero, **attributes)
    sums = sums if bias is None else sums + by_channel(bias, sums, 1)
    factor = x_scale.reshape() * by_channel(w_scale, sums, 1) / y_scale.reshape()
    return requantised(sums, factor, y_zero)


def requantised(sums: Tensor, factor: Tensor, zero: Tensor) -> Tensor:
    """round(sums * factor) + zero, in the order of onnxruntime's kernels, so that ties fall the same way."""
    return op.QuantizeLinear(sums.to(np.float32) * factor, tensor(1.0), zero.reshape())


def by_row(parameter: Tensor, a: Tensor) -> Tensor:
    """A scale or a zero point of a left operand, to broadcast against it."""
    return by_channel(parameter, a, -2) if parameter.ndim == 1 < a.ndim else by_column(parameter)


def by_column(parameter: Tensor) -> Tensor:
    return parameter.reshape() if is_single(parameter) else parameter


def _less(q: Tensor, zero: Tensor | None) -> Tensor:
    steps = numbers(q, np.float32)
    if zero is None:
        return steps
    point = numbers(zero, np.float32)
    shifted = steps - point  # This refuses a shape that does not fit.
    return steps if surely(point == 0) else shifted


def _reach(w: Tensor, zero: Tensor | None, axes: Sequence[int]) -> Dim:
    """A bound on every partial sum over these axes, for factors in a range of width 1 that holds 0."""

    def measured(w: NDArray[Any], zero: NDArray[Any]) -> NDArray[Any]:
        # A difference may wrap round in int8, but it fits a byte. So no copy is wider than the weight.
        sides = (np.maximum(a, b) - b for a, b in ((w, zero), (zero, w)))
        sums = (side.view(np.uint8).sum(tuple(axes), np.int64) for side in sides)
        return np.array(max(np.max(side, initial=0) for side in sums))

    known = derived(measured, w, tensor(0, w.dtype) if zero is None else zero)
    return volume([w.shape[axis] for axis in axes]) * _SPAN if known is None else int(known)


def _by_digits(product: Callable[[Tensor], Tensor], steps: Tensor, reach: Dim) -> Tensor:
    """A linear function of bytes, from its values on digits that are small enough for `reach`."""
    if surely(reach * _SPAN <= _EXACT):
        return product(steps)
    if isinstance(reach, Tensor):
        check(reach * 16 <= _EXACT, "a kernel whose size is not known may have at most 4,112 elements")
    bits = next((n for n in (4, 3, 2, 1) if isinstance(reach, Tensor) or reach * 2**n <= _EXACT), None)
    if bits is None:
        raise Refusal("its sums may overflow int32")
    parts = []
    for _ in range(bits, 8, bits):
        rest = op.Floor(steps / 2**bits)
        parts.append(product(steps - rest * 2**bits))
        steps = rest
    total = product(steps)
    for part in reversed(parts):
        total = total * 2**bits + part
    return total
