"""Tracing until the tree has each side that a run may take, or a reason why it lacks one."""

from collections.abc import Callable, Mapping
from itertools import count
from typing import Any, TypeAlias

from ....frontends.program.memory.contents import DoubtfulWrite
from ...trees import Path
from .grafting import Tree
from .growth import Growth, Recipe, Revised
from .parsing import Escape
from .plans import Ambition
from .review import review
from .search import Neighbours, Search

Probe: TypeAlias = Callable[[Tree], Mapping[int, Any]]
"""By key, what each of a tree's readings gives in every run, or None if that may vary."""

_MAX_STARTS = 32
"""After so many, it tries for less."""


def explore(growth: Growth, expected: Mapping[Path, Any], probe: Probe, neighbours: Neighbours) -> None:
    """Each change of the plans is a new start."""
    plans, search = growth.plans, Search(growth, neighbours)
    for start in count():
        try:
            if start:
                growth.replay(expected)
            _complete(search, probe)
            return
        except Escape as escape:
            if escape.cause:
                plans.follow(escape.cause)
            if plans.revision == growth.revision:
                plans.give_up(escape.reading)
        except Revised:
            pass
        if not start:
            plans.constant = {reading.site for reading in growth.first.readings} - plans.varying
            varying = [
                test.witness for _, test in growth.tree.root.tests() if test.reading.site in plans.varying
            ]
            growth.recipes += (Recipe(example, {}) for example in neighbours.obvious(growth.first, varying))
        elif start % _MAX_STARTS == 0:
            plans.lower(Ambition(max(plans.ambition - 1, 0)))
        growth.restart()


def _complete(search: Search, probe: Probe) -> None:
    """What has been probed is filled in first, since a new side may show more to probe."""
    growth, probed = search.growth, None
    while True:
        while search.advance():
            pass
        if probed == growth.tree.version:
            return
        probed = growth.tree.version
        growth.findings.values |= _probed(growth.tree, probe)
        _note_empty_sides(growth, search.neighbours)
        review(growth)
        growth.check_plans()


def _probed(tree: Tree, probe: Probe) -> Mapping[int, Any]:
    try:
        return probe(tree)
    except DoubtfulWrite as error:  # The result of a branch may be another tensor, or may not.
        for _, test in tree.root.tests():
            if not error.tensors.isdisjoint(test.results.values()):
                raise Escape(test.reading) from error
        raise


def _note_empty_sides(growth: Growth, neighbours: Neighbours) -> None:
    """The probe takes no axis to be empty. A side for one that is, is traced if an example takes it."""
    findings = growth.findings
    are_full = all(x.numel() for trace in growth.tree.traces for x in trace.example.inputs.values())
    for scope, test in growth.tree.root.tests():
        reading, value = test.reading, findings.values[test.reading.key]
        if value is None and are_full:  # An earlier probe may have seen only a part of the model.
            findings.reopen(reading.key)
        if value is None or reading.outcome is None or reading.is_check:
            continue
        is_forced = any(side.fork and side.fork.reading.is_turned for side in test.scopes)
        if ((not value) in test.outcomes and not is_forced) or neighbours.turns_at_zero(
            scope.trace, test.witness
        ):
            findings.values[reading.key] = None
            findings.if_empty.add((reading.key, not value))
