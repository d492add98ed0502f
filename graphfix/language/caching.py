"""`@cached`: building a table once for all the nodes that need it."""

import functools
from collections.abc import Callable, Hashable
from typing import ParamSpec, TypeVar

from ..builder.builder import current
from ..tensors.tensor import Tensor, value_of

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def cached(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Reuse the result for the same tensors and equal other arguments, wherever it is in scope.

    Equal nodes are merged anyway. This also shares a `cond` or a `loop`, and saves the time to build them.
    """

    @functools.wraps(function)
    def lookup(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        key = function, *map(_key, args), *((name, _key(value)) for name, value in kwargs.items())
        return current().once(key, lambda: function(*args, **kwargs))

    return lookup


def _key(argument: object) -> Hashable:
    return value_of(argument) if isinstance(argument, Tensor) else (type(argument), argument)
