"""Standard operators that are linear in their first operand, which a scripted model may make complex."""

from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

from graphfix.language import (
    Dim,
    Refusal,
    Size,
    Tensor,
    arange,
    integers,
    linear,
    op,
    rule,
    sizes,
    tensor,
    where,
)

from ..common.constraints import min_rank
from ..common.floats import widened

_LINEAR = [
    "Expand",
    "Flatten",
    "Gather",
    "ReverseSequence",
    "Slice",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
]


@rule("Reshape")
@linear("x")
def standard_reshape(x: Tensor, shape: Tensor, *, allowzero: bool = False) -> Tensor:
    """Of a complex value, or without `allowzero`: a size that is 0 is then left for Reshape to work out.

    Limits: below opset 14, the model may fail when it runs if a computed size is 0 beside another 0 or a -1.
    """
    if not allowzero:
        return op.Reshape(x, shape)
    wanted, own = integers(shape), list[Size]()
    dims = [size if isinstance(size, int) else shape[axis] for axis, size in enumerate(wanted)]
    if 0 in wanted:
        return x.reshape(*dims)
    with suppress(Refusal):  # The rank may not be known.
        own = sizes(x)
    doubtful = [axis for axis, n in enumerate(wanted) if _may_be_zero(n) and own[axis : axis + 1] != [n]]
    # Only one size may be -1. But where the input may be 0 in the same places, a 0 can also be copied.
    may_copy = sum(map(_may_be_zero, wanted)) > 1 and -1 not in wanted and len(own) == len(wanted)
    may_copy = may_copy and all(_may_be_zero(own[axis]) for axis in doubtful)
    if len(doubtful) == 1:  # In a Concat, onnxruntime's optimiser would always make -1 of that size.
        return op.Reshape(
            x, where(shape == tensor([0 if a in doubtful else -2 for a in range(len(dims))]), -1, shape)
        )
    for axis in doubtful:
        inferred = where(dims[axis] == 0, -1, dims[axis])
        dims[axis] = where(x.shape[axis] == 0, dims[axis], inferred) if may_copy else inferred
    return op.Reshape(x, dims)


@rule("Sum")
@linear("terms")
def standard_sum(*terms: Tensor) -> Tensor:
    """A chain of Adds."""
    return sum(terms[1:], terms[0])


def _may_be_zero(size: Size) -> bool:
    return size == 0 if isinstance(size, int) else size.least <= 0


@rule("Trilu")
@linear("x")
def trilu(x: Annotated[Tensor, min_rank(2)], k: Dim = 0, *, upper: bool = True) -> Tensor:
    """A Where that clears the other diagonals."""
    diagonals = arange(x.shape[-1]) - arange(x.shape[-2])[:, None]
    return where(diagonals < k if upper else diagonals > k, 0, widened(x)).to(x.dtype)


def _lifted(name: str) -> Callable[..., Any]:
    @rule(name)
    @linear("x")
    def on_each_half(x: Tensor, *operands: Tensor | None, **attributes: Any) -> Tensor:
        """Of a complex value, on each half."""
        result: Tensor = getattr(op, name)(x, *operands, **attributes)
        return result

    return on_each_half


globals().update({name: _lifted(name) for name in _LINEAR})  # A pack's rules are found among its globals.
