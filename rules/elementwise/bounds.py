"""`clamp` on one side."""

from graphfix.language import Tensor, rule

from .arithmetic import clamp


@rule("aten::clamp_min")
def clamp_min(x: Tensor, least: Tensor | int | float) -> Tensor:
    """A maximum."""
    return clamp(x, least)


@rule("aten::clamp_max")
def clamp_max(x: Tensor, most: Tensor | int | float) -> Tensor:
    """A minimum."""
    return clamp(x, None, most)
