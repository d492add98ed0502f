"""`@rule` and `@pattern`. They only mark a function, so that rules can call one another."""

from collections.abc import Callable
from typing import Any, TypeVar

from ..tensors.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

OPERATORS = "__graphfix_operators__"
PATTERNS = "__graphfix_patterns__"


def rule(*operators: str) -> Callable[[Function], Function]:
    """Rewrite the illegal nodes of these operators: "aten::unfold", "acme::Frobnicate" or "Twiddle"."""
    if not operators or not all(isinstance(name, str) for name in operators):
        raise TypeError('name the operator, as in @rule("aten::unfold")')
    return _marker(OPERATORS, operators)


def pattern(target: Callable[..., Tensor]) -> Callable[[Function], Function]:
    """Replace whatever matches `target`. The function takes the target's variables, and may return None."""
    return _marker(PATTERNS, (target,))


def _marker(mark: str, entries: tuple[object, ...]) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        setattr(function, mark, (*entries, *getattr(function, mark, ())))
        return function

    return decorate
