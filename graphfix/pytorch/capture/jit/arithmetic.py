"""Python's arithmetic on the tensors that stand in for numbers: a bool counts, and a float has 64 bits."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_SMOOTH = {"add", "sub", "rsub", "mul", "div", "rdiv", "truediv", "rtruediv", "pow", "rpow", "neg", "abs"}
_STEPPED = {"floordiv", "rfloordiv", "mod", "rmod", "remainder", "eq", "ne", "lt", "le", "gt", "ge", "invert"}
_LOGIC = {"and", "or", "xor", "rand", "ror", "rxor"}


class Arithmetic:
    """A float stays float32, so as to widen no tensor. Its float64 twin is read where that would show."""

    def __init__(self) -> None:
        self._twins: dict[int, tuple[Tensor, Tensor]] = {}
        """By identity, each stand-in and its twin."""

    def admit(self, x: Tensor, twin: Tensor | None = None) -> Tensor:
        self._twins[id(x)] = x, x if twin is None else twin
        return x

    def call(self, func: Callable[..., Any], name: str, args: Sequence[Any]) -> Any:
        """Of one of Python's operators."""
        if not all(isinstance(x, int | float) or id(x) in self._twins for x in args):
            is_double = any(isinstance(x, Tensor) and x.dtype == torch.float64 for x in args)
            return func(*(self._twin(x) if is_double and _is_float(x) else x for x in args))
        if name not in _LOGIC:
            args = [x.long() if isinstance(x, Tensor) and x.dtype == torch.bool else x for x in args]
        result = func(*args)
        if not (_is_float(result) or any(map(_is_float, args))):
            return self.admit(result)
        twin = func(*(self._twin(x).double() if isinstance(x, Tensor) else x for x in args))
        return self.admit(twin.to(result.dtype) if name in _STEPPED else result, twin)

    def _twin(self, x: Any) -> Any:
        return self._twins[id(x)][1] if id(x) in self._twins else x


def operator_name(function: str) -> str | None:
    """The operator that this method of a tensor serves, if any."""
    name = function.strip("_") if function.startswith("__") else function
    is_operator = name in _SMOOTH | _STEPPED or (name in _LOGIC and name != function)
    return name if is_operator else None


def _is_float(x: Any) -> bool:
    return x.is_floating_point() if isinstance(x, Tensor) else isinstance(x, float)
