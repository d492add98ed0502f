"""What a layer needs of sizes that may come from a shape. Known ones are checked, and no guard is added."""

from collections.abc import Sequence
from typing import Annotated, TypeAlias

from graphfix.language import Dim, Tensor, check

from ..common.constraints import Constraint


def check_if_known(condition: bool | Tensor, message: str) -> None:
    check(isinstance(condition, Tensor) or condition, message)


def check_lengths(count: int, **lists: Sequence[object]) -> None:
    for name, items in lists.items():
        check(len(items) == count, f"`{name}` must have length {count}, but has length {len(items)}")


def _known_at_least(least: int) -> Constraint:
    def constraint(size: Dim, name: str) -> None:
        check(isinstance(size, Tensor) or size >= least, f"`{name}` must be at least {least}")

    return constraint


Count: TypeAlias = Annotated[Dim, _known_at_least(1)]
Width: TypeAlias = Annotated[Dim, _known_at_least(0)]
