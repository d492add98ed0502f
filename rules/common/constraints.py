"""What a rule's annotation can demand of an argument, as in `Annotated[Tensor, rank(4)]`."""

from collections.abc import Callable, Collection, Sequence
from typing import Annotated, Any, TypeAlias

from graphfix.language import Complex, Dim, Refusal, Tensor, check, surely

Constraint: TypeAlias = Callable[[Any, str], None]


def rank(*ranks: int) -> Constraint:
    return _on_rank(ranks.__contains__, _either(ranks))


def min_rank(least: int) -> Constraint:
    return _on_rank(least.__le__, f"{least} or more")


def _on_rank(fits: Callable[[int], bool], wanted: str) -> Constraint:
    def constraint(x: Tensor | Complex, name: str) -> None:
        try:
            known = x.ndim
        except Refusal:  # The rule may well do without it.
            return
        check(fits(known), f"`{name}` must have rank {wanted}, but has rank {known}")

    return constraint


def length(*lengths: int) -> Constraint:
    def constraint(items: Sequence[object], name: str) -> None:
        check(
            len(items) in lengths,
            f"`{name}` must have length {_either(lengths)}, but has length {len(items)}",
        )

    return constraint


def not_empty(items: Sequence[object], name: str) -> None:
    check(len(items) > 0, f"`{name}` must not be empty")


def at_least(least: float) -> Constraint:
    """On a `Dim` that is known only at run time, it is a guard."""

    def constraint(number: Dim | float, name: str) -> None:
        check(number >= least, f"`{name}` must be at least {least}")

    return constraint


def at_most(most: int) -> Constraint:
    def constraint(number: int, name: str) -> None:
        check(number <= most, f"`{name}` must be at most {most}")

    return constraint


def if_known_at_least(least: int) -> Constraint:
    """Never a guard: for a `Dim` on which the rule's nodes fail by themselves at run time."""

    def constraint(number: Dim, name: str) -> None:
        check(not surely(number < least), f"`{name}` must be at least {least}")

    return constraint


def _either(numbers: Collection[int]) -> str:
    return " or ".join(map(str, numbers))


Vector: TypeAlias = Annotated[Tensor, rank(1)]
Matrix: TypeAlias = Annotated[Tensor, rank(2)]
Positive: TypeAlias = Annotated[int, at_least(1)]
Natural: TypeAlias = Annotated[int, at_least(0)]
PositiveDim: TypeAlias = Annotated[Dim, if_known_at_least(1)]
NaturalDim: TypeAlias = Annotated[Dim, if_known_at_least(0)]
