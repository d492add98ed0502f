"""Tracing each path through the model's branches on values, and telling what tracing has frozen."""

import dis
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice

from ...text import gist
from ..arguments import Example
from .readings import Reading
from .tracing import Trace, Tracer

MAX_PATHS = 32
_MAX_TRACES = 8 * MAX_PATHS
_MAX_RETRIES = 12


@dataclass
class Paths:
    traces: list[Trace]
    """The example's own comes first."""
    frozen: list[tuple[Reading, str]] = field(default_factory=list)
    """Each branch of which a side is missing, and why."""


def explore(tracer: Tracer, first: Trace, variations: Callable[[], Iterable[Example]]) -> Paths:
    """Turn each decision of each trace the other way, the earliest first."""
    paths, guards = Paths([first]), set[tuple[Hashable, bool | None]]()
    pending, attempts = deque(_turns(first, 0)), 0
    while pending:
        fork, forced = pending.popleft()
        if (fork.stack, fork.outcome) in guards:
            continue
        if len(paths.traces) == MAX_PATHS or (attempts := attempts + 1) > _MAX_TRACES:
            paths.frozen.append((fork, f"the model has more than {MAX_PATHS} paths"))
            continue
        trace = _first_success(tracer, forced, first.example, variations)
        if trace.error is None and (difference := _difference(first, trace)):
            paths.frozen.append((fork, f"its sides return {difference}"))
        elif trace.error is None:
            paths.traces.append(trace)
        elif not _only_raises(trace, fork):
            paths.frozen.append((fork, f"its other side fails on the example ({gist(trace.error)})"))
        elif len(trace.decisions) == len(forced):
            guards.add((fork.stack, fork.outcome))
        pending += _turns(trace, len(forced))
    return paths


def is_harmless(tracer: Tracer, trace: Trace, branch: Reading) -> bool:
    """Whether the other side of a branch on a size only raises, or computes the same."""
    other = tracer.trace(trace.example, {**trace.decisions, branch.origin.key: not branch.outcome})
    return other.keys == trace.keys if other.error is None else _only_raises(other, branch)


def _turns(trace: Trace, start: int) -> list[tuple[Reading, dict[int, bool]]]:
    decisions = list(trace.decisions.items())
    forks = [reading for reading in trace.readings if reading.is_fork]
    return [
        (fork, {**dict(decisions[:index]), fork.origin.key: not fork.outcome})
        for index, fork in enumerate(forks)
        if index >= start
    ]


def _first_success(
    tracer: Tracer, forced: Mapping[int, bool], example: Example, variations: Callable[[], Iterable[Example]]
) -> Trace:
    """A side may need values that suit it, such as a mask with a true element."""
    trace = tracer.trace(example, forced)
    if trace.error is None or _is_deliberate(trace.error):
        return trace
    others = (tracer.trace(varied, forced) for varied in islice(variations(), _MAX_RETRIES))
    return next((other for other in others if other.error is None), trace)


def _only_raises(trace: Trace, branch: Reading) -> bool:
    """A `raise` after a later test of sizes may be the example's fault, as it does not suit this side."""
    keys = [reading.origin.key for reading in trace.readings]
    later = trace.readings[keys.index(branch.origin.key) + 1 :] if branch.origin.key in keys else []
    tests = [reading for reading in later if reading.outcome is not None and not reading.is_fork]
    return (
        trace.error is not None
        and _is_deliberate(trace.error)
        and all(t.place == branch.place for t in tests)
    )


def _is_deliberate(error: Exception) -> bool:
    """Whether it comes from a `raise` or an `assert` of the model's, rather than from an operator."""
    if (entry := error.__traceback__) is None:
        return False
    while entry.tb_next is not None:
        entry = entry.tb_next
    frame = entry.tb_frame
    from_operator = frame.f_globals.get("__name__", "").startswith(("torch.nn.functional", "graphfix."))
    return dis.opname[frame.f_code.co_code[entry.tb_lasti]] == "RAISE_VARARGS" and not from_operator


def _difference(a: Trace, b: Trace) -> str | None:
    if set(a.outputs) != set(b.outputs):
        return "different sets of tensors"
    differ = any(x.dtype != b.outputs[path].dtype for path, x in a.outputs.items())
    return "tensors of different types" if differ else None
