"""Finding a trace for each side that the tree lacks: by forcing it, or on an example that takes it."""

import dis
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import NamedTuple, Protocol

from ....frontends.program.ir import Variable
from ....text import gist
from ...arguments import Example
from ..reads import SQUEEZE
from ..trace import Trace
from .findings import Side
from .growth import Growth, Recipe
from .marks import Reading, Site, Source
from .tree import Branch, Loop, Scope, Test

MAX_TRACES = 32
"""That go into one model. Branches that merge share theirs, so this limits those that do not."""
_MAX_ATTEMPTS = 160
"""After so many traces in all, no more sides are sought."""
_MAX_SEARCH, _MAX_SEARCH_IF_OPTIONAL = 24, 3
_MAX_FAILURES_AT_A_SITE = 2


class Neighbours(Protocol):
    """Other examples, on which a trace's readings of these variables may come out otherwise."""

    def obvious(self, trace: Trace, conditions: Sequence[Variable]) -> Iterable[Example]:
        """The few that need no search, such as one with a length of 1."""

    def turns_at_zero(self, trace: Trace, condition: Variable) -> bool:
        """Whether it seems to ask if an axis is empty."""

    def empty(self, trace: Trace, condition: Variable) -> Iterable[Example]:
        """With such an axis empty."""

    def all(self, trace: Trace, reading: Reading, condition: Variable) -> Iterable[Example]:
        """The likeliest first."""


class _Gap(NamedTuple):
    scope: Scope
    test: Test
    outcome: bool
    way: Mapping[int, bool]
    """The outcomes that lead to it."""

    @property
    def side(self) -> Side:
        return self.test.reading.key, self.outcome


class Search:
    def __init__(self, growth: Growth, neighbours: Neighbours) -> None:
        self.growth, self.findings, self.neighbours = growth, growth.findings, neighbours
        self._unforceable = defaultdict[tuple[Site, bool], dict[int, str]](dict)

    def advance(self) -> bool:
        """Fill a gap in the tree, or find why it cannot be. Returns whether there was one."""
        if gaps := list(self._gaps(self.growth.tree.root, {})):
            self._fill(gaps)
        return bool(gaps)

    def _gaps(self, scope: Scope, way: Mapping[int, bool]) -> Iterator[_Gap]:
        for test in scope.items:
            if isinstance(test, Loop) and test.body:
                yield from self._gaps(test.body, way)
            elif isinstance(test, Loop) and (test.reading.key, True) not in self.findings.missing:
                yield _Gap(scope, test, True, way)
            elif isinstance(test, Branch):
                for outcome in self.findings.wanted(test):
                    gap, side = _Gap(scope, test, outcome, way), test.sides.get(outcome)
                    if (
                        gap.side not in self.findings.raising
                        and gap.side not in self.findings.missing
                        and self._is_open(gap)
                    ):
                        yield gap
                    elif side:
                        yield from self._gaps(side, {**way, test.reading.key: outcome})

    def _fill(self, gaps: list[_Gap]) -> None:
        gap = gaps[0]
        self.findings.if_empty.update(
            other.side for other in gaps if not self.findings.if_empty.isdisjoint(other.way.items())
        )
        if len(self.growth.tree.traces) >= MAX_TRACES or self.growth.attempts >= _MAX_ATTEMPTS:
            why = f"the model has more than {MAX_TRACES} paths, or takes over {_MAX_ATTEMPTS} traces"
            self.findings.missing |= {gap.side: why for gap in gaps}
        elif self._may_force(gap):
            self._force([other for other in gaps if self._may_force(other)])
        else:
            self._search(gap)

    def _may_force(self, gap: _Gap) -> bool:
        is_new = isinstance(gap.test, Branch) and gap.outcome not in gap.test.sides
        return is_new and gap.side not in self.findings.if_empty and not self._why_unforceable(gap)

    def _why_unforceable(self, gap: _Gap) -> str | None:
        failures = self._unforceable[gap.test.reading.site, gap.outcome]
        is_common = len(failures) >= _MAX_FAILURES_AT_A_SITE
        return next(iter(failures.values())) if is_common else failures.get(gap.test.reading.key)

    def _force(self, gaps: list[_Gap]) -> None:
        """The first gap's example, with as many branches turned as one run can take."""
        gap, base, forced = gaps[0], gaps[0].scope.trace, dict[int, bool]()
        for other in (other for other in gaps if other.scope.trace.example is base.example):
            wish = {**other.way, other.test.reading.key: other.outcome}
            forced |= (
                wish if all(forced.get(key, outcome) == outcome for key, outcome in wish.items()) else {}
            )
        raised = len(self.findings.raising)
        trace = self.growth.add(
            Recipe(base.example, self._avoiding() | forced, base.steering.selects), [base]
        )
        if trace.error is not None and _is_deliberate(trace.error):
            self._blame(trace, gaps)
        if raised < len(self.findings.raising):
            return
        failure = f"its other side fails on the example ({gist(trace.error)})" if trace.error else None
        inside = [other for test in trace.tests for other in gaps if other.side == (test.key, test.outcome)]
        failed = inside[-1] if failure and inside else gap
        if failure and failed.test.reading.source == Source.COUNTS:
            self._steer_masks(failed)
        if self._is_open(failed):
            why = self.growth.tree.unfit.get(failed.side, failure)
            why = why or "only an input that changes another frozen value gets past it"
            self._unforceable[failed.test.reading.site, failed.outcome][failed.test.reading.key] = why
            self.findings.missing |= {failed.side: why} if failed.side in self.growth.tree.unfit else {}

    def _steer_masks(self, gap: _Gap) -> None:
        """A side for no boxes may only run if there are really none, and one for some if there are some."""
        forced = self._avoiding() | dict((*gap.way.items(), gap.side))
        for selects in (False, True):
            if self._is_open(gap):
                self.growth.add(Recipe(gap.scope.trace.example, forced, selects))

    def _search(self, gap: _Gap) -> None:
        """For an example that takes the side itself, or on which it works."""
        base, reading = gap.scope.trace, gap.test.reading
        on_values = {
            x.reading.key for _, x in self.growth.tree.root.tests() if x.reading.source >= Source.COUNTS
        }
        forced = {key: side for key, side in (*gap.way.items(), gap.side) if key in on_values}
        is_optional = gap.outcome in gap.test.outcomes or gap.side in self.findings.if_empty
        limit = _MAX_SEARCH_IF_OPTIONAL if is_optional else _MAX_SEARCH
        served, failures = [recipe.example for recipe in self.growth.recipes if forced], list[Example]()
        # Resizing an input may spoil its values, as it does the count of the tokens that stand for an image.
        checks = (r for r in base.readings if r.is_check and r.source >= Source.COUNTS > reading.source)
        forced |= {r.key: bool(r.outcome) for r in checks}
        # An outer branch may rule the side out without a proof. It then works on that one's other examples.
        strays = (
            x for x in self.growth.tree.traces if any(gap.way.get(k, side) != side for k, side in x.outcomes)
        )
        for other in [] if is_optional else [x for x in strays if x.example is not base.example][:2]:
            self.growth.add(Recipe(other.example, dict(gap.way)))
            if not self._is_open(gap):
                return
        empty = self.neighbours.empty(base, gap.test.witness) if gap.side in self.findings.if_empty else ()
        others = chain(empty, self.neighbours.all(base, reading, gap.test.witness))
        for example in chain(served, islice(others, limit)):
            if (recipe := Recipe(example, forced)).key not in self.growth.tried:
                self.growth.add(recipe)
            if not self._is_open(gap):
                return
            failures += [example] if gap.side in self.growth.tried[recipe.key] else []
            if failures and reading.what == SQUEEZE:
                break
        # Nothing is lost with the empty inputs, or the axes of 1, that the model does not take either.
        are_empty = all(any(not x.numel() for x in example.inputs.values()) for example in failures)
        if failures and (are_empty or (reading.what == SQUEEZE and gap.outcome)):
            self.findings.raising.add(gap.side)
        else:
            self.findings.missing[gap.side] = (
                self._why_unforceable(gap) or "no input was found that gets there"
            )

    def _is_open(self, gap: _Gap) -> bool:
        if isinstance(gap.test, Branch):
            return (side := gap.test.sides.get(gap.outcome)) is None or self.growth.tree.is_doubtful(side)
        return not gap.test.scopes

    def _avoiding(self) -> dict[int, bool]:
        return {key: not outcome for key, outcome in self.findings.raising}

    def _blame(self, trace: Trace, gaps: list[_Gap]) -> None:
        """The last test that could have gone otherwise. The same one in other layers raises too."""
        known = {(t.reading.key, o) for _, t in self.growth.tree.root.tests() for o in t.outcomes}
        for reading in reversed(trace.tests):
            if (side := (reading.key, bool(reading.outcome))) in known:
                return
            self.findings.raising.add(side)
            for own in (gap for gap in gaps if gap.side == side):
                alike = (g for g in gaps if (g.scope, g.test.reading.site) == (own.scope, reading.site))
                self.findings.raising.update(gap.side for gap in alike if gap.outcome == own.outcome)
            is_fixed = reading.is_check or (
                reading.site in self.growth.plans.constant and not reading.is_turned
            )
            if not is_fixed and (reading.key, not reading.outcome) not in self.findings.raising:
                return


def _is_deliberate(error: Exception) -> bool:
    """Whether it comes from a `raise` or an `assert` of the model's, rather than from an operator."""
    if (entry := error.__traceback__) is None or isinstance(error.__cause__, SystemExit):
        return entry is not None
    while entry.tb_next is not None:
        entry = entry.tb_next
    frame = entry.tb_frame
    module = frame.f_globals.get("__name__", "")
    from_operator = module.startswith(("torch.", "graphfix.")) and not module.startswith(
        "torch.distributions"
    )
    return dis.opname[frame.f_code.co_code[entry.tb_lasti]] == "RAISE_VARARGS" and not from_operator
