"""`len`, `int`, `float`, `min` and `max` that keep a symbolic number symbolic."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch

from ..shadows import shadow_of, with_type


def _convert(kind: type, *args: Any, **kwargs: Any) -> Any:
    x = args[0] if len(args) == 1 and not kwargs else None
    if isinstance(x, torch.Tensor) and not x.is_complex():
        x = x.to(torch.int64 if kind is int else torch.float64).item()
    if isinstance(x, torch.SymInt | torch.SymFloat):
        return torch.sym_int(x) if kind is int else torch.sym_float(x)  # type: ignore[no-untyped-call]
    return kind(*args, **kwargs) if x is None else kind(x)


def _len(x: Any) -> Any:
    return x.shape[0] if isinstance(x, torch.Tensor) and x.ndim else len(x)


def _extreme(plain: Callable[..., Any], symbolic: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    items = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
    # Among integers and floats, Python gives the winner's own type, which only a branch can.
    for kinds in (int | torch.SymInt, float | torch.SymFloat):
        if not kwargs and len(items) > 1 and all(isinstance(x, kinds) for x in items):
            return reduce(symbolic, items)
    return plain(*args, **kwargs)


BUILT_INS = with_type(
    {
        "len": _len,
        "int": shadow_of(int, partial(_convert, int), torch.SymInt),
        "float": shadow_of(float, partial(_convert, float), torch.SymFloat),
        "min": partial(_extreme, min, torch.sym_min),
        "max": partial(_extreme, max, torch.sym_max),
    }
)
