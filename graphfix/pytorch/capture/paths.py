"""Tracing each path through the model's branches on values, and trying the other side of other branches."""

import dis
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import dropwhile, islice

from ...standard.control import IF_SHAPES_MAY_DIFFER_SINCE
from ...text import gist
from ..arguments import Example
from .trace import PRINTED, Origin, Reading, Trace, Tracer

MAX_PATHS = 32
_MAX_TRACES = 8 * MAX_PATHS
_MAX_RETRIES = 12


@dataclass
class Paths:
    traces: list[Trace]
    """The example's own comes first."""
    frozen: dict[Origin, str] = field(default_factory=dict)
    """Each condition of which a side is missing although it does not just raise, and why."""


class Side(Enum):
    """What the model does if a reading comes out otherwise."""

    SAME = auto()
    RAISES = auto()
    DIFFERS = auto()


def explore(tracer: Tracer, first: Trace, variations: Callable[[], Iterable[Example]]) -> Paths:
    """Turn each decision of each trace the other way, the earliest first."""
    paths, pending, attempts = Paths([first]), deque(_turns(first, 0)), 0
    while pending:
        fork, forced, depth = pending.popleft()
        if len(paths.traces) == MAX_PATHS or (attempts := attempts + 1) > _MAX_TRACES:
            paths.frozen[fork.origin] = f"the model has more than {MAX_PATHS} paths"
            continue
        trace = _other_side(tracer, fork, forced, first.example, variations)
        if fork.origin.key not in [*trace.decisions][depth - 1 : depth] and trace.error is None:
            paths.frozen[fork.origin] = "only an input that changes another frozen value gets past it"
            continue
        if trace.error is None and (difference := _difference(first, trace, tracer.opset)):
            paths.frozen[fork.origin] = f"its sides return {difference}"
        elif trace.error is None:
            paths.traces.append(trace)
        elif not _is_deliberate(trace.error):
            paths.frozen[fork.origin] = f"its other side fails on the example ({gist(trace.error)})"
        pending += _turns(trace, depth)
    return paths


def other_side(tracer: Tracer, trace: Trace, readings: Sequence[Reading]) -> Side:
    """With these branches on sizes turned and these texts garbled, whatever the model goes on to test."""
    known, sides = {reading.origin.key for reading in trace.readings}, set()
    turned = {r.origin.key: not r.outcome for r in readings if r.outcome is not None}
    pending = [{**trace.forced, **trace.decisions, **turned}]
    for forced in islice(pending, _MAX_RETRIES):
        other = tracer.trace(trace.example, forced, garbles=len(turned) < len(readings))
        new = [r for r in other.readings if r.origin.key not in {*known, *forced}]
        if other.error is not None:
            sides.add(Side.RAISES if _is_deliberate(other.error) else Side.DIFFERS)
        else:  # A value that only this side freezes may be the same by chance.
            freezes = any(r.outcome is None and r.what != PRINTED for r in new)
            is_alike = (other.keys, other.decisions) == (trace.keys, trace.decisions)
            sides.add(Side.SAME if is_alike and not freezes else Side.DIFFERS)
        if len(sides) > 1 or Side.DIFFERS in sides:
            return Side.DIFFERS
        pending += [{**forced, r.origin.key: not r.outcome} for r in new if r.outcome is not None]
    return sides.pop() if len(pending) <= _MAX_RETRIES else Side.DIFFERS


def _turns(trace: Trace, start: int) -> list[tuple[Reading, dict[int, bool], int]]:
    """Each later fork, the outcomes that lead to its other side, and how many forks those decide."""
    decisions = list(trace.decisions.items())
    forks = list(enumerate(reading for reading in trace.readings if reading.is_fork))
    return [
        (fork, {**trace.forced, **dict(decisions[:index]), fork.origin.key: not fork.outcome}, index + 1)
        for index, fork in forks[start:]
    ]


def _other_side(
    tracer: Tracer,
    fork: Reading,
    forced: Mapping[int, bool],
    example: Example,
    variations: Callable[[], Iterable[Example]],
) -> Trace:
    """The example may not suit a side. That may need a mask with a true element, or test for another size."""
    trace = tracer.trace(example, forced)
    if trace.error is not None and not _is_deliberate(trace.error):
        others = (tracer.trace(varied, forced) for varied in islice(variations(), _MAX_RETRIES))
        return next((other for other in others if other.error is None), trace)
    later = dropwhile(lambda reading: reading.origin != fork.origin, trace.readings)
    tests = [r for r in later if r.outcome is not None and not r.is_fork and r.origin.key not in forced]
    if trace.error is None or not tests or len(forced) > len(trace.decisions) + _MAX_RETRIES:
        return trace
    passing = {**forced, tests[-1].origin.key: not tests[-1].outcome}
    return _other_side(tracer, fork, passing, example, variations)


def _is_deliberate(error: Exception) -> bool:
    """Whether it comes from a `raise` or an `assert` of the model's, rather than from an operator."""
    if (entry := error.__traceback__) is None or isinstance(error.__cause__, SystemExit):
        return entry is not None
    while entry.tb_next is not None:
        entry = entry.tb_next
    frame = entry.tb_frame
    from_operator = frame.f_globals.get("__name__", "").startswith(("torch.nn.functional", "graphfix."))
    return dis.opname[frame.f_code.co_code[entry.tb_lasti]] == "RAISE_VARARGS" and not from_operator


def _difference(a: Trace, b: Trace, opset: int) -> str | None:
    if set(a.outputs) != set(b.outputs):
        return "different sets of tensors"
    pairs = [(x, b.outputs[path]) for path, x in a.outputs.items()]
    if opset < IF_SHAPES_MAY_DIFFER_SINCE and any(x.ndim != y.ndim for x, y in pairs):
        return f"different ranks, which needs opset {IF_SHAPES_MAY_DIFFER_SINCE}"
    return "tensors of different types" if any(x.dtype != y.dtype for x, y in pairs) else None
