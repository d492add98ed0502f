"""The ways in which Python reads a tensor, which are the same under either tracer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

BRANCH = "a branch"
INDEX = "a loop count, length or index"
PIECES = "a loop count or number of pieces"
FIRST_STEP = "whether a loop has a step"
FAILURE = "the failure of a call that the model catches"
LAYOUT = "the layout in memory"
SQUEEZE = "whether `squeeze` drops an axis"

GARBLE = 1_000_003
"""It is added to a number that becomes text, to show whether the text matters."""

MAX_ITEMS = 256
"""`tolist()` of more is not followed, as each element would be a node."""

PREDICATES: dict[str, Any] = {
    "equal": lambda a, b: a == b if a.shape == b.shape else torch.tensor(False),
    "allclose": torch.isclose,
    "is_nonzero": Tensor.bool,
}
"""For each function that gives Python a bool, one that gives a tensor to be true throughout."""


def squeezable_axes(x: Tensor, dim: int | Sequence[int] | None) -> list[int]:
    """Those that `squeeze` looks at, from the last."""
    axes = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    return sorted((axis % x.ndim for axis in axes if x.ndim), reverse=True)


def step_and_axis(name: str, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
    """From the arguments of `split` or `unbind` that follow the tensor."""
    if name == "unbind":
        return 1, kwargs.get("dim", [*args, 0][0])
    return [*args, *kwargs.values()][0], kwargs.get("dim", [*args[1:], 0][0])
