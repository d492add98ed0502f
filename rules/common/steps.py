"""Repeating a step, and working on all at once instead, for targets with and without control flow."""

from collections.abc import Callable
from typing import TypeVar

from graphfix.language import Dim, check, greatest, has_control_flow, loop

State = TypeVar("State")

_MOST_BITS = 24
"""Some runtimes divide integers as floats, which hold no more."""
_MOST_ELEMENTS = 2**29


def bounded(count: Dim, most: int, what: str) -> Dim:
    """The count of a `loop`, which a target without a Loop writes out. Unless it has a bound, it gets one."""
    if not has_control_flow() and greatest(count) is None:
        check(count <= most, f"without a Loop, {what} must be at most {most:,}")
    return count


def check_fits(elements: Dim, what: str) -> None:
    """For a form that holds at once what a Loop would take in turn."""
    check(elements <= _MOST_ELEMENTS, f"without a Loop, {what} must be at most {_MOST_ELEMENTS:,} numbers")


def for_each_bit(number: Dim, step: Callable[[State], State], state: State, what: str) -> State:
    """A step for each binary digit of the number. Further steps must change nothing.

    They are so few that a Loop pays only if the number has no bound.
    """
    most = greatest(number)
    if not isinstance(number, int) and (most is None or most >> _MOST_BITS):
        if has_control_flow():
            start: tuple[Dim, State] = number, state
            return loop(63, lambda _, old: (old[0] // 2, step(old[1])), start, until=lambda x: x[0] < 1)[1]
        most = most or 2**_MOST_BITS - 1
        check(number <= most, f"without a Loop, {what} needs a bound if it is so large")
    for _ in range(max(most or 0, 0).bit_length()):
        state = step(state)
    return state
