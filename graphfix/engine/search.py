"""Finding the cheapest chain of lowerings that ends inside the target, by recursive best-first search.

A method shows what it needs only by running, so each is tried, and undone if it fails. A chain costs the sum
of its methods' costs, along its dearest path. A try is broken off once it costs more than the next method.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

from ..builder.builder import current
from ..errors import GraphFixError, Refusal

Result = TypeVar("Result")


class Method(NamedTuple, Generic[Result]):
    name: Hashable
    cost: int
    build: Callable[[], Result | None]
    """It declines by None or by a `Refusal`."""


class NoMethod(Exception):
    def __init__(self, causes: Sequence[Refusal]) -> None:
        self.causes = causes
        """In the order of the methods."""


class _TooDear(GraphFixError):
    """It is no `Refusal`, so that a rule does not take it for a limit of the target's."""

    def __init__(self, cost: float) -> None:
        super().__init__("a cheaper lowering is tried first")
        self.cost = cost


class Search:
    """For one call of the model, and all that its lowerings emit."""

    def __init__(self) -> None:
        self._allowance = math.inf
        self._bounds: dict[Hashable, float] = {}
        """What each method is known to cost at least for a goal. Every broken-off try raises one."""
        self._failures: dict[Hashable, NoMethod] = {}

    def solve(self, goal: Hashable, tiers: Sequence[Sequence[Method[Result]]]) -> Result:
        """By the cheapest method of the first tier that has one. Raises `NoMethod`."""
        if failure := self._failures.get(goal):
            raise NoMethod(failure.causes)
        earlier, causes = dict(self._failures), dict[Hashable, Refusal]()
        try:
            for tier in tiers:
                if (result := self._cheapest(goal, tier, causes)) is not None:
                    self._failures = earlier  # Those within may have failed only for want of this goal.
                    return result
        except _TooDear:
            self._failures = earlier
            raise
        names = (method.name for tier in tiers for method in tier)
        failure = self._failures[goal] = NoMethod([causes[name] for name in names if name in causes])
        raise failure

    def _cheapest(
        self, goal: Hashable, methods: Sequence[Method[Result]], causes: dict[Hashable, Refusal]
    ) -> Result | None:
        def bound(method: Method[Result]) -> float:
            return self._bounds.get((goal, method.name), method.cost)

        left, allowance = list(methods), self._allowance
        while left:
            best, *others = sorted(left, key=bound)
            if bound(best) > allowance:
                raise _TooDear(bound(best))
            self._allowance = min([allowance, *map(bound, others)]) - best.cost
            try:
                with current().tentatively():
                    if (result := best.build()) is None:
                        raise NoMethod(())
                return result
            except _TooDear as excess:
                self._bounds[goal, best.name] = best.cost + excess.cost
                continue
            except Refusal as cause:
                causes[best.name] = cause
            except NoMethod:
                pass
            finally:
                self._allowance = allowance
            left.remove(best)
        return None
