"""What PyTorch's quantised modules do beyond rounding to a grid that is known."""

from typing import Any

import numpy as np

from graphfix.language import Refusal, Tensor, arange, op, rule, where

from ..common.checks import check_indices
from ..layers.bags import embedding_bag
from .grids import as_floats, spanning
from .layers import Dequantised, Operands, dynamic_linear


@rule("graphfix::SpanningGrid")
def spanning_grid(x: Tensor, low: int, high: int) -> tuple[Tensor, Tensor]:
    """The scale and the zero point of dynamic quantisation."""
    return spanning(x.amin(), x.amax(), low, high)


@rule("graphfix::ShiftedGrid")
def shifted_grid(number: Tensor, scale: Tensor, zero: Tensor, low: int, high: int) -> tuple[Tensor, ...]:
    """For the sum with a number: that number in whole steps, and a grid that is stretched to hold 0 still."""
    scale = scale.to(np.float64)
    steps = op.Round(number.to(np.float64) / scale)
    moved = zero - steps
    span = where(moved < low, high - moved, where(moved > high, moved - low, high - low))
    zero = where(moved < low, low, where(moved > high, high, moved))
    return (steps * scale).to(np.float32), span / (high - low) * scale, zero.to(np.int64)


@rule("graphfix::ScaledGrid")
def scaled_grid(number: Tensor, scale: Tensor, zero: Tensor, low: int, high: int) -> tuple[Tensor, ...]:
    """For the product with a number: that number, and the grid that it turns this one into."""
    scale = where(number == 0, 1, scale.to(np.float64) * abs(number))
    return number.to(np.float32), scale, where(number < 0, low + high - zero, zero * (number != 0))


@rule("graphfix::QuantisedRows")
def quantised_rows(table: Tensor, scale: Tensor, zero: Tensor, indices: Tensor) -> Tensor:
    """The rows of an embedding. Only those that are taken become floats."""
    check_indices(indices, table.shape[0])
    rows, scale, zero = (x.take(indices, 0) for x in (table, scale, zero))
    return (as_floats(rows) - zero.unsqueeze(-1)) * scale.unsqueeze(-1)


@rule("graphfix::SumOfBags")
def sum_of_bags(rows: Tensor, offsets: Tensor, factors: Tensor | None, has_last_offset: bool) -> Tensor:
    """`embedding_bag` of rows that are taken already."""
    places = arange(rows.shape[0])
    return embedding_bag(
        rows, places, offsets, per_sample_weights=factors, include_last_offset=has_last_offset
    )


class DynamicWeight(Dequantised):
    """A weight of a recurrent layer. What it multiplies is quantised afresh, from 0 to `high`."""

    def __init__(self, weight: Dequantised, high: int) -> None:
        super().__init__(weight.operands, weight.channels, weight.span)
        self.high = high

    def linear(self, x: Tensor, bias: Tensor | None) -> Any:
        scale, zero = spanning_grid(x, 0, self.high)
        operands = Operands(op.QuantizeLinear(x, scale, zero := zero.to(np.uint8)), scale, zero)
        return dynamic_linear(Dequantised(operands, None, self.high), self, bias)


@rule("graphfix::DynamicWeight")
def dynamic_weight(weight: Tensor, high: int) -> Tensor:
    """The weight itself. A recurrent layer then quantises each of its factors from 0 to `high`."""
    if (plain := Dequantised.of(weight)) is None:
        raise Refusal("the weight must be quantised to bytes")
    return DynamicWeight(plain, high)
