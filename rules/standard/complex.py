"""Standard operators that are linear in their first operand, which a scripted model may make complex."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from graphfix.language import Dim, Refusal, Size, Tensor, integers, linear, op, rule, sizes, where

from ..common.floats import widened
from ..tensors.indexing import tril, triu

_LINEAR = ["Expand", "Flatten", "Gather", "Slice", "Squeeze", "Tile", "Transpose", "Unsqueeze"]


@rule("Reshape")
@linear("x")
def standard_reshape(x: Tensor, shape: Tensor, *, allowzero: bool = False) -> Tensor:
    """Of a complex value, or without `allowzero`: a size that is 0 is then left for Reshape to work out.

    Limits: below opset 14, the model fails when it runs if a computed size is 0 beside another 0 or a -1.
    """
    if not allowzero:
        return op.Reshape(x, shape)
    wanted, own = integers(shape), list[Size]()
    dims = [size if isinstance(size, int) else shape[axis] for axis, size in enumerate(wanted)]
    if 0 in wanted:
        return x.reshape(*dims)
    with suppress(Refusal):  # The rank may not be known.
        own = sizes(x)
    safe = (isinstance(n, int) or n.least > 0 or own[axis : axis + 1] == [n] for axis, n in enumerate(wanted))
    return op.Reshape(x, [n if ok else where(n == 0, -1, n) for n, ok in zip(dims, safe, strict=True)])


@rule("Trilu")
@linear("x")
def trilu(x: Tensor, k: Dim = 0, *, upper: bool = True) -> Tensor:
    """A Where that clears the other diagonals."""
    kept: Tensor = (triu if upper else tril)(widened(x), k)
    return kept.to(x.dtype)


def _lifted(name: str) -> Callable[..., Any]:
    @rule(name)
    @linear("x")
    def on_each_half(x: Tensor, *operands: Tensor | None, **attributes: Any) -> Tensor:
        """Of a complex value, on each half."""
        result: Tensor = getattr(op, name)(x, *operands, **attributes)
        return result

    return on_each_half


globals().update({name: _lifted(name) for name in _LINEAR})  # A pack's rules are found among its globals.
