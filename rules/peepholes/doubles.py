"""Python's float arithmetic on sizes, in integers, for a target that has no float64 to do it in."""

import math
from fractions import Fraction

import numpy as np
from onnx import TensorProto

from graphfix.language import Tensor, constant, either, op, pattern, surely, tensor, widest_float

_MAX_DENOMINATOR = 1000
_DIGITS = 53
_BITS = 31


def _scaled(n: Tensor, factor: Tensor) -> Tensor:
    product = op.Cast(n, to=TensorProto.DOUBLE) * constant(factor)
    return op.Cast(either(product, op.Floor(product)), to=TensorProto.INT64)


@pattern(lambda n, factor: _scaled(n, factor))
def scale_in_integers(n: Tensor, factor: Tensor) -> Tensor | None:
    """`int(n * 0.7)` is `n * 7 // 10`, less 1 where float64's product falls short of a whole result."""
    if (
        widest_float() == np.float64
        or n.dtype != np.int64
        or factor.ndim > n.ndim
        or factor.numpy().size != 1
    ):
        return None
    if not 0 < (number := factor.numpy().item()) < _MAX_DENOMINATOR or not surely(n >= 0):
        return None
    ratio = Fraction(number).limit_denominator(_MAX_DENOMINATOR)
    if float(ratio) != number:
        return None
    scaled, shortfall = n * ratio.numerator, 1 - Fraction(number) / ratio
    whole = scaled // ratio.denominator
    if shortfall <= 0:
        return whole
    # Between two powers of 2, the product rounds to the whole number until it is short by half a last place.
    ends = 2 ** np.arange(_BITS)
    starts = np.array(
        [min(math.floor(Fraction(int(end), 2 ** (_DIGITS + 1)) / shortfall), end) for end in ends]
    )
    is_short = (whole[..., None] > tensor(np.maximum(starts, ends // 2))) & (whole[..., None] <= tensor(ends))
    return whole - (is_short.to(np.int64).amax(-1) * (scaled % ratio.denominator == 0))
