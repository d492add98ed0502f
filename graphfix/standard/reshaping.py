"""What Reshape makes of its operand. Without `allowzero` a 0 copies the input's size, also a computed 0."""

import math
from collections.abc import Sequence

from ..graph.abstract import Shape
from ..graph.sizes import (
    UNKNOWN,
    Expr,
    Size,
    at_least,
    derived,
    is_natural,
    is_positive,
    is_zero_if,
    operands_of,
    unless_zero,
)
from .schemas import require


def is_literal(source: Shape | None, axis: int, size: Size) -> bool:
    """Whether this size means the same with and without `allowzero`."""
    own = source or ()
    if size == -1 or is_positive(size) or any(size == dim and is_positive(dim) for dim in own):
        return True
    return axis < len(own) and is_zero_if(size, own[axis])


def reshaped(source: Shape | None, wanted: Sequence[Size], allowzero: bool) -> list[Size]:
    """The result's shape, wherever the node runs."""
    shape = [_size(source, wanted, axis, allowzero) for axis in range(len(wanted))]
    given = [size for size in shape if size is not UNKNOWN]
    if source is None or len(given) != len(shape) - 1 or 0 in given:
        return shape
    axis, (rest, cancels) = shape.index(UNKNOWN), _ratio(source, given)
    if is_positive(*given) or (wanted[axis] == -1 and not allowzero):  # That fails beside a 0.
        shape[axis] = rest
    elif wanted[axis] == -1:  # The specification forbids a 0 here, but onnxruntime divides the other sizes.
        guess = derived("beside 0", *source, -1, *given, natural=True)
        shape[axis] = unless_zero(rest, guess) if cancels else guess
    elif wanted[axis] == rest:  # So it is not -1.
        shape[axis] = _size(source, [*wanted[:axis], at_least(rest, 0), *wanted[axis + 1 :]], axis, allowzero)
    return shape


def _size(source: Shape | None, wanted: Sequence[Size], axis: int, allowzero: bool) -> Size:
    """One size of the result, or `UNKNOWN` for what may be -1."""
    size, others = wanted[axis], [*wanted[:axis], *wanted[axis + 1 :]]
    match operands_of(size, "or"):
        case (Expr() as meant, -1) if -1 in others or is_zero_if(meant, *source or ()):
            return Expr(meant.terms, 0)  # The way to say 0 without `allowzero`.
    if -1 in others:  # Only one may be.
        size = at_least(size, 0)
    if not is_natural(size):
        return UNKNOWN
    if allowzero or is_literal(source, axis, size):
        return next((dim for dim in source or () if dim == size and is_positive(dim)), size)
    if source is None:
        return UNKNOWN
    if axis >= len(source):
        require(size != 0, "a 0 in the shape has no size to copy")
        return size
    if size != 0 and is_positive(*others) and is_zero_if(size, *source):  # No other size could make it empty.
        return size
    return unless_zero(size, source[axis])


def _ratio(shape: Shape, divisors: Sequence[Size]) -> tuple[Size, bool]:
    """The quotient of the products, and whether each run-time divisor cancelled a size."""
    factors, rest = list(shape), list[Size]()
    for divisor in divisors:
        if divisor in factors:
            factors.remove(divisor)
        else:
            rest.append(divisor)
    return math.prod(factors) // math.prod(rest), all(isinstance(divisor, int) for divisor in rest)
