"""A bound on the work for one node, since a count in a model file can ask a rule for any amount."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import Refusal
from ..limits import MAX_OPERATIONS


class OperationBudget:
    def __init__(self) -> None:
        self._spent: int | None = None

    @contextmanager
    def for_one_node(self) -> Iterator[None]:
        """The rules that lower what a rule emits share its budget."""
        outer, self._spent = self._spent, self._spent or 0
        try:
            yield
        finally:
            self._spent = None if outer is None else self._spent

    def spend(self, operations: int = 1) -> None:
        """Those that are folded or reused count too, since they take time."""
        if self._spent is not None:
            self._spent += operations
            if self._spent > MAX_OPERATIONS:
                raise Refusal(
                    f"rewriting it takes more than {MAX_OPERATIONS:,} operations, the limit for one node; "
                    "a count or a length among its arguments is too large"
                )
