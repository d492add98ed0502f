"""Standard operators that are linear in their first operand, which a scripted model may make complex."""

from collections.abc import Callable
from typing import Any

from graphfix.language import Tensor, linear, op, rule

_LINEAR = [
    *("Expand", "Flatten", "Reshape", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
    *("Gather", "Slice", "Trilu"),
]


def _lifted(name: str) -> Callable[..., Any]:
    @rule(name)
    @linear("x")
    def on_each_half(x: Tensor, *operands: Tensor | None, **attributes: Any) -> Tensor:
        """Of a complex value, on each half."""
        result: Tensor = getattr(op, name)(x, *operands, **attributes)
        return result

    return on_each_half


globals().update({name: _lifted(name) for name in _LINEAR})  # A pack's rules are found among its globals.
