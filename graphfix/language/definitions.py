"""`@rule`, `@lowering` and `@pattern`. They only mark a function, so that rules can call one another."""

from collections.abc import Callable, Collection
from typing import Annotated, Any, TypeAlias, TypeVar

from ..standard.schemas import RULE_OPSET, schema
from ..tensors.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

Unread: TypeAlias = Annotated[Collection[int], "unread"]
"""For a rule's keyword-only parameter: the positions of the node's outputs that nothing reads."""

OPERATORS = "__graphfix_operators__"
REFERENCES = "__graphfix_references__"
PATTERNS = "__graphfix_patterns__"
LOWERINGS = "__graphfix_lowerings__"
RULE_COST = 2
"""What a standard operator's own rule counts as, among its lowerings."""


def rule(*operators: str, reference: Callable[..., Any] | None = None) -> Callable[[Function], Function]:
    """Rewrite the illegal nodes of these operators: "aten::unfold", "acme::Frobnicate" or "Twiddle".

    A `reference` computes the same in NumPy, from arrays and the node's attributes. `--verify` and
    `graphfix.testing.check_rule` compare the rule with it.
    """
    if not operators or not all(isinstance(name, str) for name in operators):
        raise TypeError('name the operator, as in @rule("aten::unfold")')
    if reference is not None and not callable(reference):
        raise TypeError(f"`reference` must be a function, not {type(reference).__name__}")
    references = tuple((name, reference) for name in operators if reference is not None)
    return lambda function: _marker(REFERENCES, references)(_marker(OPERATORS, operators)(function))


def lowering(*operators: str, cost: int = RULE_COST) -> Callable[[Function], Function]:
    """One more way to build these standard operators for a target that lacks them. It may return None.

    `cost` is roughly how many times the operator's own work it takes. The cheapest chain is chosen.
    """
    if not operators or not all(isinstance(name, str) and schema(name, RULE_OPSET) for name in operators):
        raise TypeError('name a standard operator, as in @lowering("Sqrt")')
    if type(cost) is not int or cost < 1:
        raise TypeError(f"`cost` must be a positive integer, not {cost!r}")
    return _marker(LOWERINGS, tuple((name, cost) for name in operators))


def pattern(target: Callable[..., Tensor]) -> Callable[[Function], Function]:
    """Replace whatever matches `target`. The function takes the target's variables, and may return None."""
    return _marker(PATTERNS, (target,))


def _marker(mark: str, entries: tuple[object, ...]) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        setattr(function, mark, (*entries, *getattr(function, mark, ())))
        return function

    return decorate
