"""Tracing until the tree has each side that a run may take, or a reason why it lacks one."""

import dis
import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, count, islice
from typing import Any, NamedTuple, Protocol, TypeAlias

from ....errors import GraphFixError
from ....frontends.program.ir import Variable
from ....frontends.program.memory.contents import DoubtfulWrite
from ....text import gist
from ...arguments import Example
from ...arrays import digest
from ...trees import Path
from ..statements import bare_call
from ..trace import PRINTED, Steering, Trace, Tracer, agrees
from .grafting import Tree
from .marks import END, Fork, Reading, Site, Source, Step
from .parsing import Escape
from .plans import Ambition, Plans
from .review import is_doubtful, review
from .tree import Branch, Loop, Scope, Test

MAX_TRACES = 32
"""That go into one model. Branches that merge share theirs, so this limits those that do not."""
_MAX_ATTEMPTS, _MAX_EPOCHS = 160, 32
"""After so many traces in all it seeks no more sides, and after so many new starts it tries for less."""
_MAX_SEARCH, _MAX_SEARCH_IF_OPTIONAL = 24, 3
_MAX_FAILURES_AT_A_SITE = 2

Side: TypeAlias = tuple[int, bool]
"""A branch's key and an outcome. A loop's body counts as its true side."""
Values: TypeAlias = Mapping[int, Any]
"""By key, what a reading gives in every run, or None if that may vary."""

_log = logging.getLogger("graphfix")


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


class _Revised(Exception):
    """The plans have changed, so the traces do not fit together."""


class _Recipe(NamedTuple):
    example: Example
    forced: Mapping[int, bool]
    selects: bool | None = None

    @property
    def key(self) -> Hashable:
        inputs = ((x.shape, digest(x)) for x in self.example.inputs.values())
        return *inputs, *sorted(self.forced.items()), self.selects

    def steering(self, bases: Sequence[Trace]) -> Steering:
        """`bases` has an earlier trace of the example, if there is one."""
        forks = (mark for base in bases for mark in base.marks if isinstance(mark, Fork))
        return Steering(self.forced, {fork.reading.key: fork for fork in forks}, selects=self.selects)


class _Gap(NamedTuple):
    scope: Scope
    test: Test
    outcome: bool
    way: Mapping[int, bool]
    """The outcomes that lead to it."""

    @property
    def side(self) -> Side:
        return self.test.reading.key, self.outcome


@dataclass
class Exploration:
    """Until it is run, it has the first trace alone, with all its readings frozen."""

    tracer: Tracer
    first: Trace
    values: dict[int, Any] = field(default_factory=dict)
    raising: set[Side] = field(default_factory=set)
    """The sides on which the model only raises."""
    missing: dict[Side, str] = field(default_factory=dict)
    """Those that could not be traced, and why."""
    if_empty: set[Side] = field(default_factory=set)
    """Those that only an empty input takes."""

    def __post_init__(self) -> None:
        self._unforceable = defaultdict[tuple[Site, bool], dict[int, str]](dict)
        self._recipes: list[_Recipe] = []
        """The traces that have served, which each new start makes first."""
        self._traces: dict[Hashable, Trace] = {}
        self._attempts = 0
        self._idle: dict[Site, bool] = {}
        self.tree = self._planted(self.first)

    @property
    def plans(self) -> Plans:
        return self.tracer.plans

    def run(
        self, expected: Mapping[Path, Any], probe: Callable[[Tree], Values], neighbours: Neighbours
    ) -> None:
        """`probe` tells which of a tree's readings may vary."""
        self._neighbours = neighbours
        for epoch in count(1):
            self._revision, self._forks = self.plans.revision, defaultdict[int, dict[object, Fork]](dict)
            self._tried: dict[object, set[Side]] = {}
            try:
                if epoch == 2:
                    self._recipes += (_Recipe(example, {}) for example in self._obvious())
                if epoch > 1:
                    self._replay(expected)
                self._complete(probe)
                return
            except Escape as escape:
                self.plans.follow(escape.cause) if escape.cause else None
                self.plans.give_up(escape.reading) if self.plans.revision == self._revision else None
            except _Revised:
                pass
            if epoch == 1:
                self.plans.constant = {reading.site for reading in self.first.readings} - self.plans.varying
            kept = {recipe.key for recipe in (_Recipe(self.first.example, {}), *self._recipes)}
            self._traces = {key: trace for key, trace in self._traces.items() if key in kept}
            if epoch % _MAX_EPOCHS == 0:
                self._retreat(Ambition(max(self.plans.ambition - 1, 0)))

    def _planted(self, main: Trace) -> Tree:
        return Tree(main, self.tracer.opset, self.is_idle, lambda side: is_doubtful(side, self.values))

    def is_idle(self, trace: Trace, reading: Reading) -> bool:
        """Whether it is the text of a number that changes nothing, being only printed, say."""
        # Garbling shows that a text is found in a table, but not that another one would be.
        if reading.what != PRINTED or not (self.tracer.runner.stores or bare_call(reading.place)):
            return False
        if reading.site not in self._idle:
            other = self.tracer.trace(trace.example, trace.steering._replace(garbles=True))
            is_alike = (other.keys, other.outcomes) == (trace.keys, trace.outcomes)
            texts = (r for r in trace.readings if r.what == PRINTED)
            self._idle |= {r.site: is_alike and other.error is None for r in texts}
        return self._idle[reading.site]

    def _complete(self, probe: Callable[[Tree], Values]) -> None:
        """What has been probed is filled in first, since a new side may show more to probe."""
        probed = None
        while True:
            if gaps := list(self._gaps(self.tree.root, {})):
                self._fill(gaps)
            elif probed == self.tree.version:
                return
            else:
                probed = self.tree.version
                self.values |= self._probed(probe)
                self._note_empty_sides()
                review(self)
                self._check_plans()

    def _probed(self, probe: Callable[[Tree], Values]) -> Values:
        try:
            return probe(self.tree)
        except DoubtfulWrite as error:  # The result of a branch may be another tensor, or may not.
            for _, test in self.tree.root.tests():
                if not error.tensors.isdisjoint(test.results.values()):
                    raise Escape(test.reading) from error
            raise

    def _note_empty_sides(self) -> None:
        """The probe takes no axis to be empty. A side for one that is, is traced if an example takes it."""
        for scope, test in self.tree.root.tests():
            reading, value = test.reading, self.values[test.reading.key]
            if value is None or reading.outcome is None or reading.is_check:
                continue
            has_other = (not value) in test.outcomes and not any(
                x.fork.reading.is_turned for x in test.scopes if x.fork
            )
            if has_other or self._neighbours.turns_at_zero(scope.trace, test.witness):
                self.values[reading.key] = None
                self.if_empty.add((reading.key, not value))

    def _obvious(self) -> Iterable[Example]:
        tests = (test for _, test in self.tree.root.tests() if test.reading.site in self.plans.varying)
        return self._neighbours.obvious(self.first, [test.witness for test in tests])

    def _replay(self, expected: Mapping[Path, Any]) -> None:
        """All are traced before any is grafted, so that one start learns as much as it can."""
        main = self._trace(_Recipe(self.first.example, {}))
        self._check_plans()
        if not agrees(main, expected):
            self._give_up_a_stand_in(main)
        traces = [main if main.error is None else self.first]
        for recipe in self._recipes:
            traces.append(
                self._trace(recipe, [trace for trace in traces if trace.example is recipe.example][:1])
            )
        self._reconcile(traces)
        self.tree = self._planted(traces[0])
        recipes, self._recipes = self._recipes, []
        for recipe, trace in zip(recipes, traces[1:], strict=True):
            self._graft(recipe, trace)

    def _give_up_a_stand_in(self, main: Trace) -> None:
        """The latest, as one of them has spoilt the example's own trace."""
        for mark in reversed(main.marks):
            if isinstance(mark, Step):
                self.plans.give_up(mark.reading)
            elif isinstance(mark, Fork) and mark.numbers:
                self.plans.stiffen(mark, mark.numbers)
            self._check_plans()
        if self.plans.ambition >= Ambition.MERGES:
            self._retreat(Ambition.SIZES)
            raise _Revised

    def _retreat(self, ambition: Ambition) -> None:
        self.plans.ambition = ambition
        self.plans.revise()

    def _trace(self, recipe: _Recipe, bases: Sequence[Trace] = ()) -> Trace:
        """An earlier one serves again, if the plans have changed for nothing in it."""
        trace = self._traces.get(key := recipe.key)
        is_spoilt = trace and trace.error and recipe.forced  # Its bases may give it better values now.
        if trace is None or is_spoilt or not self.plans.is_current(trace.marks, trace.revision):
            _log.info("tracing")
            self._attempts += 1
            trace = self._traces[key] = self.tracer.trace(recipe.example, recipe.steering(bases))
        return trace

    def _reconcile(self, traces: Sequence[Trace]) -> None:
        for trace in traces:
            time = 0
            for index, fork in enumerate(trace.marks):
                if not isinstance(fork, Fork) or index < time or (fork.merge == END and trace.error):
                    continue
                known = self._forks[fork.reading.key]
                for other in list(known.values()):
                    if (point := self.plans.reconcile(other, fork)) != fork.merge:
                        time = fork.times.get(point, END)  # Until then, the sides' environments differ.
                known.setdefault(fork.reading.outcome, fork)
        self._check_plans()

    def _check_plans(self) -> None:
        if self.plans.revision != self._revision:
            raise _Revised

    def wanted(self, test: Test) -> list[bool]:
        """The outcomes that a run may have there."""
        reading, value = test.reading, self.values.get(test.reading.key)
        if value is not None:
            return [bool(value)]
        may_vary = reading.key in self.values or reading.source == Source.VALUES
        return [True, False] if may_vary else [bool(reading.outcome)]

    def _gaps(self, scope: Scope, way: Mapping[int, bool]) -> Iterator[_Gap]:
        for test in scope.items:
            if isinstance(test, Loop) and test.body:
                yield from self._gaps(test.body, way)
            elif isinstance(test, Loop) and (test.reading.key, True) not in self.missing:
                yield _Gap(scope, test, True, way)
            elif isinstance(test, Branch):
                for outcome in self.wanted(test):
                    gap, side = _Gap(scope, test, outcome, way), test.sides.get(outcome)
                    if gap.side not in self.raising and gap.side not in self.missing and self._is_open(gap):
                        yield gap
                    elif side:
                        yield from self._gaps(side, {**way, test.reading.key: outcome})

    def _fill(self, gaps: list[_Gap]) -> None:
        gap = gaps[0]
        self.if_empty.update(other.side for other in gaps if self._has_emptied(other.scope.trace.example))
        if len(self.tree.traces) >= MAX_TRACES or self._attempts >= _MAX_ATTEMPTS:
            why = f"the model has more than {MAX_TRACES} paths, or takes over {_MAX_ATTEMPTS} traces"
            self.missing |= {gap.side: why for gap in gaps}
        elif self._may_force(gap):
            self._force([other for other in gaps if self._may_force(other)])
        else:
            self._search(gap)

    def _has_emptied(self, example: Example) -> bool:
        """Whether it is empty where the first example is not. An empty past is an ordinary input."""
        first, past = self.first.example.inputs, {path for path, _ in example.state.grown}
        return any(
            first[path].numel() and not x.numel() and path not in past for path, x in example.inputs.items()
        )

    def _may_force(self, gap: _Gap) -> bool:
        is_new = isinstance(gap.test, Branch) and gap.outcome not in gap.test.sides
        return is_new and gap.side not in self.if_empty and not self._why_unforceable(gap)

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
        raised = len(self.raising)
        trace = self._try(_Recipe(base.example, self._avoiding() | forced, base.steering.selects), [base])
        if trace.error is not None and _is_deliberate(trace.error):
            self._blame(trace, gaps)
        if raised < len(self.raising):
            return
        failure = f"its other side fails on the example ({gist(trace.error)})" if trace.error else None
        inside = [other for test in trace.tests for other in gaps if other.side == (test.key, test.outcome)]
        failed = inside[-1] if failure and inside else gap
        if failure and failed.test.reading.source == Source.COUNTS:
            self._steer_masks(failed)
        if self._is_open(failed):
            why = self.tree.unfit.get(failed.side, failure)
            why = why or "only an input that changes another frozen value gets past it"
            self._unforceable[failed.test.reading.site, failed.outcome][failed.test.reading.key] = why
            self.missing |= {failed.side: why} if failed.side in self.tree.unfit else {}

    def _steer_masks(self, gap: _Gap) -> None:
        """A side for no boxes may only run if there are really none, and one for some if there are some."""
        forced = self._avoiding() | dict((*gap.way.items(), gap.side))
        for selects in (False, True):
            if self._is_open(gap):
                self._try(_Recipe(gap.scope.trace.example, forced, selects))

    def _search(self, gap: _Gap) -> None:
        """For an example that takes the side itself, or on which it works."""
        base, reading = gap.scope.trace, gap.test.reading
        on_values = {x.reading.key for _, x in self.tree.root.tests() if x.reading.source >= Source.COUNTS}
        forced = {key: side for key, side in (*gap.way.items(), gap.side) if key in on_values}
        is_optional = gap.outcome in gap.test.outcomes or gap.side in self.if_empty
        limit = _MAX_SEARCH_IF_OPTIONAL if is_optional else _MAX_SEARCH
        served, failures = [recipe.example for recipe in self._recipes if forced], list[Example]()
        # Resizing an input may spoil its values, as it does the count of the tokens that stand for an image.
        checks = (r for r in base.readings if r.is_check and r.source >= Source.COUNTS > reading.source)
        forced |= {r.key: bool(r.outcome) for r in checks}
        # An outer branch may rule the side out without a proof. It then works on that one's other examples.
        strays = (x for x in self.tree.traces if any(gap.way.get(k, side) != side for k, side in x.outcomes))
        for other in [] if is_optional else [x for x in strays if x.example is not base.example][:2]:
            self._try(_Recipe(other.example, dict(gap.way)))
            if not self._is_open(gap):
                return
        empty = self._neighbours.empty(base, gap.test.witness) if gap.side in self.if_empty else ()
        others = chain(empty, self._neighbours.all(base, reading, gap.test.witness))
        for example in chain(served, islice(others, limit)):
            if (recipe := _Recipe(example, forced)).key not in self._tried:
                self._try(recipe)
            if not self._is_open(gap):
                return
            failures += [example] if gap.side in self._tried[recipe.key] else []
        # Nothing is lost with the empty inputs that the model does not take either.
        if failures and all(any(not x.numel() for x in example.inputs.values()) for example in failures):
            self.raising.add(gap.side)
        else:
            self.missing[gap.side] = self._why_unforceable(gap) or "no input was found that gets there"

    def _try(self, recipe: _Recipe, bases: Sequence[Trace] = ()) -> Trace:
        trace = self._trace(recipe, bases)
        try:
            self._reconcile([trace])
        except _Revised:
            self._recipes.append(recipe)
            raise
        self._graft(recipe, trace)
        return trace

    def _graft(self, recipe: _Recipe, trace: Trace) -> None:
        """`_tried` gets the sides that the example has taken itself, if it has failed."""
        natural = (reading for reading in trace.readings if trace.error and not reading.is_turned)
        self._tried[recipe.key] = {(reading.key, bool(reading.outcome)) for reading in natural}
        version, is_alike = self.tree.version, True
        if trace.error is None:
            is_alike = self.tree.graft(trace)
        elif trace.imports:
            with suppress(GraphFixError):  # The sides that it has finished still serve.
                self.tree.graft(trace)
        self._recipes += [recipe] if version != self.tree.version else []
        # On the same example, only state that no environment shows can make it go on otherwise.
        latest = self.tree.latest if not is_alike and self.tree.has_diverged else None
        if latest and latest.reading.is_turned and latest.merge != END:
            raise Escape(latest.reading)

    def _is_open(self, gap: _Gap) -> bool:
        if isinstance(gap.test, Branch):
            return (side := gap.test.sides.get(gap.outcome)) is None or self.tree.is_doubtful(side)
        return not gap.test.scopes

    def _avoiding(self) -> dict[int, bool]:
        return {key: not outcome for key, outcome in self.raising}

    def _blame(self, trace: Trace, gaps: list[_Gap]) -> None:
        """The last test that could have gone otherwise. The same one in other layers raises too."""
        known = {(t.reading.key, o) for _, t in self.tree.root.tests() for o in t.outcomes}
        for reading in reversed(trace.tests):
            if (side := (reading.key, bool(reading.outcome))) in known:
                return
            self.raising.add(side)
            for own in (gap for gap in gaps if gap.side == side):
                alike = (g for g in gaps if (g.scope, g.test.reading.site) == (own.scope, reading.site))
                self.raising.update(gap.side for gap in alike if gap.outcome == own.outcome)
            is_fixed = reading.is_check or (reading.site in self.plans.constant and not reading.is_turned)
            if not is_fixed and (reading.key, not reading.outcome) not in self.raising:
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
