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

_MAX_BREAKS = 100
"""Lowerings that need one another raise each other's bounds without end. From then on, any chain will do."""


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


class _Failure(NamedTuple):
    causes: Sequence[Refusal]
    blockers: set[Hashable]
    """The forms further up the chain that it ran into. Only below those is it sure to fail again."""


class Search:
    """For one call of the model, and all that its lowerings emit."""

    def __init__(self) -> None:
        self.chain: dict[Hashable, set[Hashable]] = {}
        """The forms that are being lowered, each with the blockers that it has met so far."""
        self._allowance, self._patience = math.inf, _MAX_BREAKS
        self._bounds: dict[Hashable, float] = {}
        """What each method has been found to cost at least for a goal."""
        self._failures: dict[Hashable, _Failure] = {}

    def solve(self, form: Hashable, operands: Hashable, tiers: Sequence[Sequence[Method[Result]]]) -> Result:
        """By the cheapest method of the first tier that has one. Raises `NoMethod`."""
        failure = self._failures.get(goal := (form, operands))
        if failure is None or not failure.blockers <= self.chain.keys():
            causes = dict[Hashable, Refusal]()
            self.chain[form] = blockers = set[Hashable]()
            try:
                for tier in tiers:
                    if (result := self._cheapest(goal, tier, causes)) is not None:
                        return result
            finally:
                del self.chain[form]
            names = (method.name for tier in tiers for method in tier)
            self._failures[goal] = failure = _Failure([causes[x] for x in names if x in causes], blockers)
            for _, others in self._failures.values():  # What failed for want of it fails wherever it does.
                if form in others:
                    others |= blockers
                    others.remove(form)
        self.blocked_by(*failure.blockers)
        raise NoMethod(failure.causes)

    def blocked_by(self, *forms: Hashable) -> None:
        """The current try needs these, which are being lowered already."""
        if self.chain:
            next(reversed(self.chain.values())).update(forms)

    def _cheapest(
        self, goal: Hashable, methods: Sequence[Method[Result]], causes: dict[Hashable, Refusal]
    ) -> Result | None:
        def bound(method: Method[Result]) -> float:
            return self._bounds.get((goal, method.name), method.cost)

        left, allowance = list(methods), self._allowance
        while left:
            best, *others = sorted(left, key=bound)
            if bound(best) > allowance and self._patience:
                self._patience -= 1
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
