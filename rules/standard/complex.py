"""Standard operators that are linear in their first operand, which a scripted model may make complex."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from graphfix.language import Dim, Refusal, Tensor, linear, op, rule, surely, where

from ..common.floats import widened
from ..tensors.indexing import tril, triu

_LINEAR = ["Expand", "Flatten", "Gather", "Slice", "Squeeze", "Tile", "Transpose", "Unsqueeze"]


@rule("Reshape")
@linear("x")
def standard_reshape(x: Tensor, shape: Tensor, *, allowzero: bool = False) -> Tensor:
    """Of a complex value, or without `allowzero`: a size that is 0 is then left for Reshape to work out.

    Limits: below opset 14, the model fails when it runs if two sizes that are computed then are both 0.
    """
    if not allowzero:
        return op.Reshape(x, shape)
    sizes = [shape[axis] for axis in range(shape.shape[0])]
    if any(surely(size == 0) for size in sizes):
        return x.reshape(*sizes)
    own: dict[int, Dim] = {}
    with suppress(Refusal):  # The rank may not be known.
        own = dict(enumerate(x.shape))
    safe = [surely(n != 0) or surely(n == own.get(axis, -1)) for axis, n in enumerate(sizes)]
    return op.Reshape(x, [n if ok else where(n == 0, -1, n) for n, ok in zip(sizes, safe, strict=True)])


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
