"""Checks of the arguments of layers, which add no guard."""

from collections.abc import Sequence

from graphfix.language import Tensor, check


def check_if_known(condition: bool | Tensor, message: str) -> None:
    check(isinstance(condition, Tensor) or condition, message)


def check_lengths(count: int, **lists: Sequence[object]) -> None:
    for name, items in lists.items():
        check(len(items) == count, f"`{name}` must have length {count}, but has length {len(items)}")
