"""`clamp` on one side."""

from graphfix.language import Tensor, rule

from .arithmetic import clamp


@rule("aten::clamp_min.Tensor", "aten::clamp_min.default")
def clamp_min(x: Tensor, min_: Tensor | int | float) -> Tensor:
    """A maximum."""
    return clamp(x, min_)


@rule("aten::clamp_max.Tensor", "aten::clamp_max.default")
def clamp_max(x: Tensor, max_: Tensor | int | float) -> Tensor:
    """A minimum."""
    return clamp(x, None, max_)
