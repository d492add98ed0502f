"""PyTorch's old constructors, as `torch.FloatTensor(n, 4)`. The tracer takes their results for constants."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from ...trees import tensors
from ..shadows import shadow_of
from .graphs import C
from .numbers import is_scalar, kind_of

_TYPES = ["Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool"]


def _construct(kind: Any, *args: Any, **kwargs: Any) -> Any:
    return constructed(kind.dtype, args) if has_numbers(args) else kind(*args, **kwargs)


SHADOWS = {
    id(kind): shadow_of(kind, partial(_construct, kind))
    for kind in (getattr(torch, f"{name}Tensor") for name in _TYPES)
}
"""By the identity of the plain one."""


def following_tensor() -> AbstractContextManager[object]:
    """`Tensor` itself cannot be shadowed, so its result is replaced."""

    def initialise(x: Tensor, *args: Any, **_: Any) -> None:
        if type(x) is Tensor and has_numbers(args):
            x.data = constructed(x.dtype, args)

    return mock.patch.object(Tensor, "__init__", initialise)


def has_numbers(args: Sequence[Any]) -> bool:
    return bool(C._get_tracing_state()) and any(map(kind_of, tensors(args).values()))


def constructed(dtype: torch.dtype, args: Sequence[Any]) -> Tensor:
    """They take sizes, or else data."""
    are_sizes = is_scalar(args[0]) or isinstance(args[0], torch.Size)
    return torch.zeros(*args, dtype=dtype) if are_sizes else torch.tensor(args[0], dtype=dtype)
