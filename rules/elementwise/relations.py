"""Comparisons of order, the larger and the smaller of two, and logic."""

from graphfix.language import Tensor, maximum, minimum, promote, rule

from ..common.floats import Real, widened
from .arithmetic import ne
from .complex import AnyTensor


@rule("aten::lt.Tensor", "aten::lt.Scalar", "aten::less.Tensor", "aten::less.Scalar")
def lt(x: Real, other: Real) -> Tensor:
    """One Less."""
    a, b = _ordered(x, other)
    return a < b


@rule("aten::le.Tensor", "aten::le.Scalar", "aten::less_equal.Tensor", "aten::less_equal.Scalar")
def le(x: Real, other: Real) -> Tensor:
    """One LessOrEqual."""
    a, b = _ordered(x, other)
    return a <= b


@rule("aten::gt.Tensor", "aten::gt.Scalar", "aten::greater.Tensor", "aten::greater.Scalar")
def gt(x: Real, other: Real) -> Tensor:
    """One Greater."""
    a, b = _ordered(x, other)
    return a > b


@rule("aten::ge.Tensor", "aten::ge.Scalar", "aten::greater_equal.Tensor", "aten::greater_equal.Scalar")
def ge(x: Real, other: Real) -> Tensor:
    """One GreaterOrEqual."""
    a, b = _ordered(x, other)
    return a >= b


@rule("aten::maximum.default", "aten::max.other")
def larger(x: Tensor, other: Tensor) -> Tensor:
    """One Max, or an Or."""
    a, b = promote(x, other)
    return a | b if a.dtype == bool else maximum(*_ordered(a, b)).to(a.dtype)


@rule("aten::minimum.default", "aten::min.other")
def smaller(x: Tensor, other: Tensor) -> Tensor:
    """One Min, or an And."""
    a, b = promote(x, other)
    return a & b if a.dtype == bool else minimum(*_ordered(a, b)).to(a.dtype)


@rule("aten::logical_and.default")
def logical_and(x: AnyTensor, other: AnyTensor) -> Tensor:
    """One And."""
    return is_nonzero(x) & is_nonzero(other)


@rule("aten::logical_or.default")
def logical_or(x: AnyTensor, other: AnyTensor) -> Tensor:
    """One Or."""
    return is_nonzero(x) | is_nonzero(other)


@rule("aten::logical_xor.default")
def logical_xor(x: AnyTensor, other: AnyTensor) -> Tensor:
    """One Xor."""
    return is_nonzero(x) ^ is_nonzero(other)


@rule("aten::logical_not.default")
def logical_not(x: AnyTensor) -> Tensor:
    """One Not."""
    return ~is_nonzero(x)


def is_nonzero(x: AnyTensor) -> Tensor:
    return x.to(bool) if isinstance(x, Tensor) else ne(x, 0)


def _ordered(a: Real, b: Real) -> tuple[Tensor, Tensor]:
    """In a type that ONNX can compare."""
    a, b = promote(a, b)
    return (a, b) if a.is_floating else (widened(a), widened(b))
