"""A bound on the work for one node, since a count in a model file can ask a rule for any amount."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from ..errors import Refusal
from ..limits import MAX_OPERATIONS


@dataclass
class _Account:
    spent: int = 0


_account: ContextVar[_Account | None] = ContextVar("account", default=None)


@contextmanager
def budget() -> Iterator[None]:
    """The rules that lower what a rule emits share its budget."""
    token = _account.set(_account.get() or _Account())
    try:
        yield
    finally:
        _account.reset(token)


def spend(operations: int = 1) -> None:
    """Those that are folded or reused count too, since they take time."""
    if account := _account.get():
        account.spent += operations
        if account.spent > MAX_OPERATIONS:
            raise Refusal(
                f"rewriting it takes more than {MAX_OPERATIONS:,} operations, the limit for one node; "
                "a count or a length among its arguments is too large"
            )
