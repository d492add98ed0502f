"""Which tracer's capture becomes the model.

The JIT tracer is first: it converts more, and sooner. torch.export's is tried where that fails.
"""

from collections.abc import Callable, Sequence

from ...diagnostics import Diagnostics
from ...errors import GraphFixError, MismatchError, UnresolvedError
from ...passes.context import Fetch
from ...report import Problem
from .trace import GivesWay, Tracer, Untraceable


def best(
    convert: Callable[[Tracer], Fetch], first: Tracer, second: Callable[[], Tracer], diagnostics: Diagnostics
) -> Fetch:
    """`second` is slow to import, so it is only made if it is needed."""
    try:
        return convert(first)
    except Exception as error:
        if not _may_be_the_tracers(error, diagnostics.of(Problem)):
            raise
        failure, findings = error, list(diagnostics)
    try:
        return convert(second())
    except Exception as error:
        came_further = isinstance(error, GraphFixError) and not isinstance(error, Untraceable)
        if isinstance(failure, GivesWay) or (
            came_further and not isinstance(failure, UnresolvedError | MismatchError)
        ):
            raise
    diagnostics[:] = findings
    raise failure


def _may_be_the_tracers(error: Exception, problems: Sequence[Problem]) -> bool:
    """A custom operator without a rule has none in either capture, and a faulty rule is as faulty."""
    if isinstance(error, UnresolvedError):
        missing = (problem.operator for problem in problems if problem.kind == "missing")
        are_pytorchs = all(name.startswith(("aten::", "prim::")) for name in missing)
        return are_pytorchs and all(problem.kind != "failed" for problem in problems)
    is_unforeseen = not isinstance(error, GraphFixError | MemoryError | OSError)
    return is_unforeseen or isinstance(error, Untraceable | MismatchError)
