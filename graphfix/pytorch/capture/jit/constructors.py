"""PyTorch's old constructors, as `torch.FloatTensor(n, 4)`. The tracer takes their results for constants."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from ...trees import tensors
from ..shadows import placed, shadow_of
from .graphs import C
from .numbers import is_scalar, kind_of

_TYPES = ["Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool"]


@contextmanager
def following_constructors() -> Iterator[None]:
    def construct(kind: Any, *args: Any, **kwargs: Any) -> Any:
        return constructed(kind.dtype, args) if has_numbers(args) else kind(*args, **kwargs)

    def initialise(x: Tensor, *args: Any, **_: Any) -> None:
        """`Tensor` itself cannot be shadowed, so its result is replaced."""
        if type(x) is Tensor and has_numbers(args):
            x.data = constructed(x.dtype, args)

    kinds = {f"{name}Tensor": getattr(torch, f"{name}Tensor") for name in _TYPES}
    shadows = {name: shadow_of(kind, partial(construct, kind)) for name, kind in kinds.items()}
    with placed([(vars(torch), shadows)]), mock.patch.object(Tensor, "__init__", initialise):
        yield


def has_numbers(args: Sequence[Any]) -> bool:
    return bool(C._get_tracing_state()) and any(map(kind_of, tensors(args).values()))


def constructed(dtype: torch.dtype, args: Sequence[Any]) -> Tensor:
    """They take sizes, or else data."""
    are_sizes = is_scalar(args[0]) or isinstance(args[0], torch.Size)
    return torch.zeros(*args, dtype=dtype) if are_sizes else torch.tensor(*args, dtype=dtype)
