"""Which tracer's capture becomes the model.

The JIT tracer is first: it converts more, and sooner. torch.export's is tried where it may do better.
"""

import linecache
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeAlias

from ...diagnostics import Diagnostics
from ...errors import GraphFixError, MismatchError, UnresolvedError
from ...passes.context import Fetch
from ...report import Problem
from ..trees import Path
from .trace import GivesWay, Restriction, Tracer, Untraceable

Judge: TypeAlias = Callable[[Collection[Path], Collection[Restriction]], None]
"""Is shown the outputs, and the guards that turn away inputs. It raises to stop the conversion."""
Convert: TypeAlias = Callable[[Tracer, Judge], Fetch]

_FOLLOWED = re.compile(r"\b(len|int|float|min|max|ceil|floor|round|trunc|tolist|item|numel)\(|an argument of")
"""What only torch.export's tracer keeps dynamic."""


_BUDGET = 8000
"""The calls that the second may record in all, for a model that the first has converted already."""


class _Lossy(Exception):
    def __init__(self, outputs: Collection[Path], losses: Collection[Restriction]) -> None:
        self.places, self.outputs = {loss.place for loss in losses}, list(outputs)

    def demand_better(self, outputs: Collection[Path], losses: Collection[Restriction]) -> None:
        if list(outputs) != self.outputs or not {loss.place for loss in losses} < self.places:
            raise self


def best(convert: Convert, first: Tracer, second: Callable[[], Tracer], diagnostics: Diagnostics) -> Fetch:
    """`second` is slow to import, so it is only made if it is needed."""
    try:
        try:
            return convert(first, _demand_no_needless_loss)
        except _Lossy as lossy:
            with suppress(Exception):  # Whatever goes wrong, there is the first.
                return convert(replace(second(), budget=_BUDGET), lossy.demand_better)
        return convert(first, accept)
    except Exception as error:
        if not _may_be_the_tracers(error, diagnostics.of(Problem)):
            raise
        failure, findings = error, list(diagnostics)
    try:
        return convert(second(), accept)
    except Exception as error:
        came_further = isinstance(error, GraphFixError) and not isinstance(error, Untraceable)
        if isinstance(failure, GivesWay) or (
            came_further and not isinstance(failure, UnresolvedError | MismatchError)
        ):
            raise
    diagnostics[:] = findings
    raise failure


def accept(outputs: Collection[Path], losses: Collection[Restriction]) -> None:
    """A judge that has no objection."""


def _demand_no_needless_loss(outputs: Collection[Path], losses: Collection[Restriction]) -> None:
    if any(map(_may_be_followed, losses)):
        raise _Lossy(outputs, losses)


def _may_be_followed(loss: Restriction) -> bool:
    """Both tracers freeze a plain branch, and a loop count. A line that cannot be read may be any."""
    file, _, number = loss.place.rpartition(":")
    if not number.isdecimal() or "a branch on a tensor's value" in loss.cause:
        return False
    line = linecache.getline(file, int(number))
    return not line or bool(_FOLLOWED.search(f"{loss.cause} {line}"))


def _may_be_the_tracers(error: Exception, problems: Sequence[Problem]) -> bool:
    """A custom operator without a rule has none in either capture, and a faulty rule is as faulty."""
    if isinstance(error, UnresolvedError):
        missing = (problem.operator for problem in problems if problem.kind == "missing")
        are_pytorchs = all(name.startswith(("aten::", "prim::")) for name in missing)
        return are_pytorchs and all(problem.kind != "failed" for problem in problems)
    is_unforeseen = not isinstance(error, GraphFixError | MemoryError | OSError)
    return is_unforeseen or isinstance(error, Untraceable | MismatchError)
