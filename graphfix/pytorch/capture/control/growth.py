"""The traces of one model, and the tree that is made of them."""

import logging
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ....errors import GraphFixError
from ...arguments import Example
from ...arrays import digest
from ...trees import Path
from ..statements import bare_call
from ..trace import PRINTED, Steering, Trace, Tracer, agrees
from .findings import Findings, Side
from .grafting import Tree
from .marks import END, Fork, Reading, Site, Step
from .parsing import Escape
from .plans import Ambition

_log = logging.getLogger("graphfix")


class Revised(Exception):
    """The plans have changed, so the traces do not fit together."""


class Recipe(NamedTuple):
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


class Growth:
    """At first it has one trace, in which all readings are plain."""

    def __init__(self, tracer: Tracer, first: Trace, findings: Findings) -> None:
        self.tracer, self.plans, self.first, self.findings = tracer, tracer.plans, first, findings
        self.recipes: list[Recipe] = []
        """Those that have served, which each new start traces first."""
        self.attempts = 0
        self._traces: dict[Hashable, Trace] = {}
        self._idle: dict[Site, bool] = {}
        self.restart()
        self.tree = self._planted(first)

    def restart(self) -> None:
        """Under the plans as they are now."""
        self.revision, self._forks = self.plans.revision, defaultdict[int, dict[object, Fork]](dict)
        self.tried: dict[object, set[Side]] = {}
        """By recipe, the sides that its example has taken itself, if it has failed."""
        kept = (
            {recipe.key for recipe in (Recipe(self.first.example, {}), *self.recipes)} if self._traces else ()
        )
        self._traces = {key: trace for key, trace in self._traces.items() if key in kept}

    def replay(self, expected: Mapping[Path, Any]) -> None:
        """All are traced before any is grafted, so that one start learns as much as it can."""
        main = self._trace(Recipe(self.first.example, {}))
        self.check_plans()
        if not agrees(main, expected):
            self._give_up_a_stand_in(main)
        traces = [main if main.error is None else self.first]
        for recipe in self.recipes:
            traces.append(
                self._trace(recipe, [trace for trace in traces if trace.example is recipe.example][:1])
            )
        self._reconcile(traces)
        self.tree = self._planted(traces[0])
        recipes, self.recipes = self.recipes, []
        for recipe, trace in zip(recipes, traces[1:], strict=True):
            self._graft(recipe, trace)

    def add(self, recipe: Recipe, bases: Sequence[Trace] = ()) -> Trace:
        trace = self._trace(recipe, bases)
        try:
            self._reconcile([trace])
        except Revised:
            self.recipes.append(recipe)
            raise
        self._graft(recipe, trace)
        return trace

    def check_plans(self) -> None:
        if self.plans.revision != self.revision:
            raise Revised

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

    def _planted(self, main: Trace) -> Tree:
        return Tree(main, self.tracer.opset, self.is_idle, self.findings.is_doubtful)

    def _give_up_a_stand_in(self, main: Trace) -> None:
        """The latest, as one of them has spoilt the example's own trace."""
        for mark in reversed(main.marks):
            if isinstance(mark, Step):
                self.plans.give_up(mark.reading)
            elif isinstance(mark, Fork) and mark.numbers:
                self.plans.stiffen(mark, mark.numbers)
            self.check_plans()
        if self.plans.ambition >= Ambition.MERGES:
            self.plans.lower(Ambition.SIZES)
            raise Revised

    def _trace(self, recipe: Recipe, bases: Sequence[Trace] = ()) -> Trace:
        """An earlier one serves again, if the plans have changed for nothing in it."""
        trace = self._traces.get(key := recipe.key)
        is_spoilt = trace and trace.error and recipe.forced  # Its bases may give it better values now.
        if trace is None or is_spoilt or not self.plans.is_current(trace.marks, trace.revision):
            _log.info("tracing")
            self.attempts += 1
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
        self.check_plans()

    def _graft(self, recipe: Recipe, trace: Trace) -> None:
        natural = (reading for reading in trace.readings if trace.error and not reading.is_turned)
        self.tried[recipe.key] = {(reading.key, bool(reading.outcome)) for reading in natural}
        version, is_alike = self.tree.version, True
        if trace.error is None:
            is_alike = self.tree.graft(trace)
        elif trace.imports:
            with suppress(GraphFixError):  # The sides that it has finished still serve.
                self.tree.graft(trace)
        self.recipes += [recipe] if version != self.tree.version else []
        # On the same example, only state that no environment shows can make it go on otherwise.
        latest = self.tree.latest if not is_alike and self.tree.has_diverged else None
        if latest and latest.reading.is_turned and latest.merge != END:
            raise Escape(latest.reading)
