"""Ending the side of a branch where it meets the other, and giving what it has changed new values.

A trace function of Python's sees each statement begin, and swaps the tensors in the running frames.
"""

import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor

from ...snapshot import Snapshot
from ..control.environment import Change, Environment, Globals, Outline, Path, differences, globals_of
from ..control.flow import Flow, running_frames
from ..control.marks import END, Fork, Merge, Site, merge_points
from ..control.plans import Ambition, Plans
from ..trace import Trace
from .graphs import C, untraced
from .marking import write_mark
from .numbers import Number, example_of
from .origins import Origins


@dataclass(eq=False)
class _Watch:
    """Over the merge points of one fork."""

    fork: Fork
    condition: Tensor
    frames: list[FrameType]
    before: Outline
    flag: Tensor | None
    """The stand-in that was tested, if it is a bool."""
    next: int = 0


class MergingFlow(Flow):
    def __init__(
        self, trace: Trace, plans: Plans, origins: Origins, modules: Snapshot, arguments: Any
    ) -> None:
        super().__init__(trace, plans)
        self.origins, self.modules = origins, modules
        self._roots: dict[Hashable, Any] = {**modules.changed, "arguments": arguments}
        self._watches: list[_Watch] = []
        self._sites: set[Site] = set()
        self._numbers: dict[object, tuple[Environment, Path]] = {}
        self._globals: Globals = {}
        self._routines: set[CodeType] = set()
        self.tested: Tensor | None = None
        """The stand-in whose truth Python is asking for."""
        self._now: Environment | None = None
        """That at the statement which is beginning, for all watches."""
        self._former, self.is_running = sys.gettrace(), True

    @contextmanager
    def active(self) -> Iterator[None]:
        try:
            yield
        finally:
            sys.settrace(self._former)
            for watch in self._watches:
                watch.fork.has_seen_all = sys.exception() is None
            self._watches, self.is_running = [], False
            self.end()
            for environment, path in self._numbers.values():  # Its holder may outlive the run.
                if type(x := environment.current(path)) is Number:
                    environment.put(path, example_of(x))

    def write(self, index: int, operands: Sequence[Any], like: Sequence[Any]) -> list[Any]:
        return write_mark(self.origins, index, operands, like)

    def environment(self) -> Environment:
        frames = running_frames()
        self._globals |= globals_of([frame for frame in frames if frame.f_code not in self._routines])
        self._routines.update(frame.f_code for frame in frames)
        with untraced(), C.DisableTorchFunction():
            return Environment(frames, self._roots, self.modules.containers, self._globals)

    def put(self, environment: Environment, values: Mapping[Path, Any]) -> None:
        with C.DisableTorchFunction():
            for path, x in values.items():
                if type(environment.values[path]) in (int, float, bool):
                    self._numbers[id(environment.values[path[:-1]]), path[-1]] = environment, path
                environment.put(path, x)

    def opened(self, fork: Fork, condition: Any) -> None:
        site, frames = fork.reading.site, running_frames()
        if self.plans.ambition < Ambition.MERGES or self.plans.first_merge(site) == END:
            return
        is_new = site in self.plans.varying and site not in self.plans.compared and site not in self._sites
        fork.looks_ahead = is_new or fork.reading.key in self.plans.searching
        self._sites.add(site)
        self._watches.append(_Watch(fork, condition, frames, self.environment().outline, self.tested))
        for frame in frames:
            frame.f_trace = self._event
        sys.settrace(_ignore)

    def _event(self, frame: FrameType, event: str, _: Any) -> Any:
        self._now = None
        for watch in self._watches[::-1] if event == "line" else ():
            depth = next((depth for depth, own in enumerate(watch.frames) if own is frame), -1)
            point = merge_points(watch.fork.reading.site).get((depth, frame.f_lasti), -1)
            if point >= watch.next and C._get_tracing_state():
                watch.next = point + 1
                self._arrive(watch, point)
        if not self._watches:
            sys.settrace(self._former)
        return self._event if self._watches else None

    def _arrive(self, watch: _Watch, point: int) -> None:
        fork = watch.fork
        if point < self.plans.first_merge(fork.reading.site):
            return
        may_merge = self.levels[-1].owner is fork
        if may_merge or fork.merge != END:
            environment = self._now = self._settled(watch, self._now or self.environment())
            fork.changes[point] = Change(watch.before, environment.outline)
            fork.times[point] = len(self.trace.marks)
        if may_merge:
            self._merge(watch, point, environment)
            self._now = None if fork.paths else environment
            if not fork.looks_ahead:
                self._watches.remove(watch)

    def _settled(self, watch: _Watch, environment: Environment) -> Environment:
        """`n > 1 and flag` may give its first operand. On this side that is as good as Python's own bool."""
        values, outcome = environment.values, watch.fork.reading.outcome
        own = [
            path
            for path in values
            if values[path] is watch.flag and len(path) == 2 and watch.flag is not None
        ]
        new = [path for path in own if watch.before.get(path) != environment.outline[path]]
        if not new or watch.fork.merge != END:
            return environment
        self.put(environment, dict.fromkeys(new, outcome))
        return self.environment()

    def _merge(self, watch: _Watch, point: int, environment: Environment) -> None:
        """A turned side goes on with what the example's own side has left, as the example needs that."""
        fork, outline = watch.fork, environment.outline
        reading, change = fork.reading, fork.changes[point]
        # The other side is likely to change the locals that it assigns.
        depth, offset = list(merge_points(reading.site))[point]
        likely = {
            (len(reading.site) - 1 - depth, name) for name in reading.site[depth].assigned_before(offset)
        }
        wanted = {path for path in change.paths | (likely & outline.keys()) if outline[path].is_traced}
        wanted |= self.plans.paths(reading, point)
        natural = self.trace.steering.natural.get(reading.key) if reading.is_turned else None
        contents = natural.values if natural and natural.merge == point else {}
        if natural and contents:
            wanted |= differences(natural.changes[point], change, self.plans.rigid[reading.site]) or set()
        fork.merge = point
        fork.paths = tuple(path for path, leaf in outline.items() if path in wanted and leaf.kind is not None)
        if not reading.is_turned and (reading.site in self.plans.varying or fork.paths):
            fork.values = {
                path: environment.values[path] for path, x in outline.items() if x.kind is not None
            }
        values, like = [environment.values[path] for path in fork.paths], []
        for path, x in zip(fork.paths, values, strict=True):
            is_replaced = natural and path in contents and _is_replaced(path, natural.changes[point], change)
            like.append(_copy(contents[path]) if is_replaced else x)
        self.levels.pop()
        results = self.mark(Merge(fork), [watch.condition, *values], [watch.condition, *like])
        self.put(environment, dict(zip(fork.paths, results[1:], strict=True)))


def _is_replaced(path: Path, *changes: Change) -> bool:
    """Whether either side has put something else there, and both something of one kind."""
    is_new = any(path not in before or before[path].value != after[path].value for before, after in changes)
    return is_new and len({after[path].kind for _, after in changes}) == 1


def _copy(x: Any) -> Any:
    with untraced(), C.DisableTorchFunction():
        return x.clone() if isinstance(x, torch.Tensor) and type(x) is not Number else x


def _ignore(*_: Any) -> None:
    """A frame's own trace function is called only while there is a global one."""
