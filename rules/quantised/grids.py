"""Going between floats and the integers that stand for them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphfix.language import Tensor, derived, maximum, minimum, op, surely, tensor, where

from ..common.positions import along
from .layers import Dequantised, Operands

_BYTES = np.dtype(np.uint8), np.dtype(np.int8)
"""The integers that ONNX quantises to at every opset."""
_LEAST_SCALE = 6.1e-5
"""PyTorch chooses none below this, the least normal float16."""


@dataclass(frozen=True)
class Grid:
    """The floats (q - zero) * scale, for q from `low` to `high`. With an axis, each channel has its own."""

    scale: Tensor
    zero: Tensor
    low: int
    high: int
    axis: int | None = None

    def quantised(self, x: Tensor, dtype: np.dtype[Any]) -> Tensor:
        """A weight becomes integers at once."""
        x, scale, zero = x.to(np.float32), *self._against(x)

        def rounded(x: Any, scale: Any, zero: Any) -> Any:
            return np.clip(np.rint(x * (1 / scale)) + zero, self.low, self.high).astype(dtype)

        if (weight := derived(rounded, x, scale, zero)) is not None:
            return weight
        if not self._is_standard(dtype):
            return minimum(maximum(self.steps(x), self.low), self.high).to(dtype)
        least, most = (self.low - zero) * scale, (self.high - zero) * scale
        x = x if self.low == np.iinfo(dtype).min else maximum(x, least)
        x = x if self.high == np.iinfo(dtype).max else minimum(x, most)
        return op.QuantizeLinear(x, *self._operands(dtype), axis=self.axis)

    def dequantised(self, q: Tensor) -> Tensor:
        if self._is_standard(q.dtype) or (q.dtype == np.int32 and surely(self.zero == 0)):
            return Dequantised(Operands(q, *self._operands(q.dtype)), self.axis, self.high - self.low)
        scale, zero = self._against(q)
        return (as_floats(q) - zero) * scale

    def rounded(self, x: Tensor) -> Tensor:
        """The nearest float on the grid."""
        fitting = (t for t in _BYTES if np.iinfo(t).min <= self.low and self.high <= np.iinfo(t).max)
        return self.dequantised(self.quantised(x, next(fitting, np.dtype(np.int32)))).to(x.dtype)

    def steps(self, x: Tensor) -> Tensor:
        """The nearest q, however far outside the bounds, as a float."""
        scale, zero = self._against(x)
        ratio = x.to(np.float32) / scale
        return op.Round(ratio + zero) if self.zero.is_floating else op.Round(ratio) + zero

    def _is_standard(self, dtype: np.dtype[Any]) -> bool:
        return dtype in _BYTES and not self.zero.is_floating

    def _operands(self, dtype: np.dtype[Any]) -> tuple[Tensor, Tensor]:
        shape = () if self.axis is None else (-1,)
        return self.scale.to(np.float32).reshape(*shape), self.zero.to(dtype).reshape(*shape)

    def _against(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The scale and the zero point as floats that broadcast against `x`."""
        scale, zero = self._operands(np.dtype(np.float32))
        return (scale, zero) if self.axis is None else (along(scale, x, self.axis), along(zero, x, self.axis))


def as_floats(q: Tensor) -> Tensor:
    """A Cast of a weight would be folded, and the file would hold floats."""
    return op.DequantizeLinear(q, tensor(1.0), tensor(0, q.dtype)) if q.dtype in _BYTES else q.to(np.float32)


def spanning(
    least: Tensor, most: Tensor, low: int, high: int, symmetric: bool = False
) -> tuple[Tensor, Tensor]:
    """The scale and the zero point that PyTorch's kernels choose for this range. It is widened to hold 0."""
    least, most = minimum(least, 0), maximum(most, 0)
    two_sided = (least < 0) & (most > 0)
    if symmetric:
        below, above = (high - low) // 2 + 1, (high - low) // 2
        step = maximum(-least / below, most / above)
        least, most = where(two_sided, step * -below, least), where(two_sided, step * above, most)
    scale = (most - least) / (high - low)
    scale = where(scale > 0, scale, 0.1)
    zero = op.Round(low - least / scale)
    if symmetric:
        zero = where(two_sided, float(round((low + high) / 2)), zero)
    return maximum(scale, _LEAST_SCALE), zero.to(np.int32)
