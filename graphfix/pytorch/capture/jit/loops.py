"""Loops of run-time length. Each step is traced on new values, so that any one can be a Loop's body."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..control.bytecode import point_of
from ..control.environment import Change, Environment, Outline, Path, differences
from ..control.flow import Level, running_frames, site_of
from ..control.marks import Join, Reading, Row, Step
from ..control.plans import Ambition, LoopPlan
from ..reads import FIRST_STEP, INDEX
from .graphs import C, plainly, untraced
from .merging import MergingFlow
from .numbers import Number, as_number, compute, example_of, kind_of

Note = Callable[[str, Tensor], object]
_JOINS = (torch.stack, torch.cat, torch.concat, torch.concatenate)


@dataclass
class Series:
    """What a `for` runs through, with as many items as a stand-in says. To all else it is its plain form."""

    flow: MergingFlow
    note: Note
    count: Any
    item: Callable[[Any], Any]
    plain: Callable[[], Any]

    def __iter__(self) -> Iterator[Any]:
        plans, site = self.flow.plans, site_of(running_frames())
        plan = plans.loops.get(site) if plans.ambition >= Ambition.LOOPS else None
        steps = example_of(self.count) - bool(plan and plan.peels)
        if plan is None or type(self.count) is not Number or steps < 0:
            items: Iterable[Any] = self.plain()
            return iter(items)
        if plan.peels:
            self.note(FIRST_STEP, self.count > 0)
        count = compute(max, self.count - 1, 0) if plan.peels else self.count
        with untraced():
            contents = torch.tensor(steps)
        return self._steps(self.flow.reading(INDEX, self.flow.origins.of(count), contents, None), plan, count)

    def _steps(self, reading: Reading, plan: LoopPlan, count: Number) -> Iterator[Any]:
        first, steps = int(plan.peels), example_of(count)
        yield from map(self.item, range(first))
        loop = _Loop(self.flow, reading, plan)
        for index in range(steps):
            position = loop.advance(count, goes_on=True)
            yield self.item(first + index if position is None else position + first if first else position)
        loop.advance(count, goes_on=False)

    def __reversed__(self) -> "Series":
        def item(index: Any) -> Any:
            return self.item(self.count - 1 - index)

        return Series(self.flow, self.note, self.count, item, lambda: reversed(self.plain()))

    def __len__(self) -> int:
        return len(self.plain())

    def __getitem__(self, index: Any) -> Any:
        return self.plain()[index]


def follows_while(flow: MergingFlow, condition: Tensor, outcome: bool) -> bool:
    """Whether this test is that of a `while` which becomes a Loop. It then has been dealt with."""
    frames = running_frames()
    if not frames or flow.plans.ambition < Ambition.LOOPS or not flow.plans.loops:
        return False
    if (going_on := point_of(frames[0]).repeats_if) is None:
        return False
    loop, goes_on = flow.levels[-1].owner, outcome == going_on
    is_running = isinstance(loop, _Loop) and loop.frames == frames[:1] and loop.is_tested_at(frames[0])
    if not is_running and (plan := flow.plans.loops.get(site_of(frames))) is None:
        return False
    condition = as_number(condition.reshape(()).bool().clone())
    condition = condition if going_on else condition == 0
    if not (is_running and isinstance(loop, _Loop)):
        if plan is None or plan.peels:
            flow.plans.give_up(flow.reading(FIRST_STEP, flow.origins.of(condition), condition, None))
            return False
        reading = flow.reading(FIRST_STEP, flow.origins.of(condition), plainly(torch.tensor, goes_on), None)
        loop = _Loop(flow, reading, plan)
    loop.advance(condition, goes_on)
    return True


class _Loop:
    def __init__(self, flow: MergingFlow, reading: Reading, plan: LoopPlan) -> None:
        self.flow, self.reading, self.plan = flow, reading, plan
        self.frames, self.outer, self.lists = running_frames()[:1], flow.levels[-1], list[Rows]()
        self.steps, self.is_over, self.is_spoilt = 0, False, False
        self._before: Outline = {}
        self._given: dict[Path, tuple[Tensor, int]] = {}
        self._replace_lists(environment := flow.environment())
        here, outline = (len(reading.site) - 1,), environment.outline
        likely = {(*here, name) for name in reading.site[0].assigned_in_loop} & outline.keys()
        carried = flow.plans.paths(reading) | {path for path in likely if outline[path].is_traced}
        self.paths = tuple(
            path for path, leaf in environment.outline.items() if path in carried and leaf.kind
        )

    def advance(self, control: Tensor, goes_on: bool) -> Number | None:
        """End the step that is running, and start the next. Returns its index, unless the plan has failed."""
        flow = self.flow
        if self.is_spoilt:
            return None
        environment = flow.environment()
        if self.steps:
            while flow.levels.pop().owner is not self:
                self.give_up()
            self.is_spoilt = not self._learn(environment)
        values = [environment.values[path] for path in self.paths if not self.is_spoilt]
        if self.is_spoilt:  # This trace is of no use, but may show more.
            return None
        step = Step(self.reading, self.paths, is_last=not goes_on)
        position, *results = flow.mark(step, [control, *values], [self.steps, *values])
        flow.put(environment, dict(zip(self.paths, results, strict=True)))
        self._given = {path: (x, x._version) for path, x in zip(self.paths, results, strict=True)}
        self.steps, self.is_over = self.steps + goes_on, not goes_on
        if goes_on:
            self._before = flow.environment().outline
            flow.levels.append(Level(flow.plans.key(self.reading.key), self))
        else:
            flow.put(environment, {rows.path: rows.as_numbers() for rows in self.lists if rows.has_numbers})
        return position  # type: ignore[no-any-return]

    def is_tested_at(self, frame: FrameType) -> bool:
        return self.reading.what == FIRST_STEP and point_of(frame).is_copy_of(self.reading.site[0])

    def give_up(self) -> None:
        if self.flow.plans.loops[self.reading.site] is not None:
            self.flow.plans.give_up(self.reading)

    def _replace_lists(self, environment: Environment) -> None:
        for path in self.plan.lists:
            if type(items := environment.values.get(path)) is not list or environment.is_shared(path):
                self.give_up()
            else:
                self.lists.append(Rows(items, self, path))
                self.flow.put(environment, {path: self.lists[-1]})

    def _learn(self, environment: Environment) -> bool:
        """Returns whether the step has gone as planned."""
        plans, before, after = self.flow.plans, self._before, environment.outline
        grown = {path for path in Change(before, after).paths if _has_grown(path, before, environment)}
        change = Change(_without(grown, before), _without(grown, after))
        found = differences(Change(change.before, change.before), change, ())
        written = (path for path, (x, version) in self._given.items() if x._version != version)
        changing = [environment.values.get(path) for path in written]
        if any(rows.steps != self.steps or rows.ends_in(changing) for rows in self.lists):
            self.give_up()
        elif found is None and not self.plan.peels and self.steps == 1:
            self.plan.peels = True
            plans.revise(self.reading.site)
        elif found is not None and (
            grown - self.plan.lists or found - plans.paths(self.reading) - set(self.paths)
        ):
            self.plan.lists |= grown
            plans.add_paths(self.reading, found)
            plans.revise(self.reading.site)
        elif found is not None and not grown and found <= set(self.paths):
            return True
        else:
            self.give_up()
        return False


class Rows(list[Any]):
    """A list that gains an item in each step. Any use but `append`, `stack` and `cat` unrolls the loop.

    One of integers, or of tuples of them, is like that of a `tolist()` once the loop is over.
    """

    def __init__(self, items: Iterable[Any], loop: _Loop, path: Path) -> None:
        super().__init__(items)
        self.loop, self.path, self.start, self.steps = loop, path, super().__len__(), 0
        self.versions: list[tuple[Tensor, int]] = []
        """Of the steps' tensors. A Loop copies each, so none may be written to afterwards."""

    @property
    def has_numbers(self) -> bool:
        shapes = set(map(_shape_of_integers, list.copy(self)))
        return len(shapes) == 1 and None not in shapes

    def append(self, item: Any) -> None:
        loop, level = self.loop, self.loop.flow.levels[-1]
        if level.owner is loop:
            row = item if _shape_of_integers(item) is None else torch.tensor(item)
            if isinstance(row, Tensor) and type(row) is not Number:
                loop.flow.mark(Row(self.path), [row])
                self.versions.append((row, row._version))
            self.steps += 1
        elif not (loop.is_over and level is loop.outer):
            loop.give_up()
        super().append(item)

    def as_numbers(self) -> Any:
        earlier = [torch.tensor(item) for item in list.copy(self)[: self.start]]
        self.joined()
        return torch.stack([*earlier, *(x for x, _ in self.versions)]).tolist()

    def extend(self, items: Iterable[Any]) -> None:
        for item in items:
            self.append(item)

    def __iadd__(self, items: Iterable[Any]) -> "Rows":  # type: ignore[misc]
        self.extend(items)
        return self

    def ends_in(self, tensors: Sequence[object]) -> bool:
        """Whether its last item shares memory with one of these."""
        with untraced(), C.DisableTorchFunction():
            memory = {x.untyped_storage().data_ptr() for x, _ in self.versions[-1:]}
            return any(x.untyped_storage().data_ptr() in memory for x in tensors if isinstance(x, Tensor))

    def joined(self) -> list[Any]:
        is_whole = self.loop.is_over and len(self.versions) == self.steps
        if is_whole and all(x._version == version for x, version in self.versions):
            self.loop.flow.mark(
                Join(self.loop.reading, self.path, slice(self.start, self.start + self.steps)), []
            )
        else:
            self.loop.give_up()
        return list.copy(self)

    def __radd__(self, other: Any) -> Any:
        self.loop.give_up()
        return other + list.copy(self)


def _shape_of_integers(item: object) -> tuple[int, ...] | None:
    parts = item if type(item) is tuple else (item,)
    is_whole = bool(parts) and all((kind_of(n) or type(n)) is int for n in parts)
    return None if not is_whole else (len(parts),) if parts is item else ()


def _unrolling(name: str, rows: Rows, *args: Any, **kwargs: Any) -> Any:
    rows.loop.give_up()
    return getattr(list, name)(rows, *args, **kwargs)


for _name in vars(list).keys() - vars(Rows).keys() - {"__new__", "__getattribute__", "__class_getitem__"}:
    if callable(vars(list)[_name]):
        setattr(Rows, _name, lambda *args, name=_name, **kwargs: _unrolling(name, *args, **kwargs))


class JoiningRows(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func in _JOINS and args and type(args[0]) is Rows:
            func, args = torch.stack if func is torch.stack else torch.cat, [args[0].joined(), *args[1:]]
        return func(*args, **(kwargs or {}))


def _without(lists: set[Path], outline: Outline) -> Outline:
    return {path: x for path, x in outline.items() if not any(path[: len(own)] == own for own in lists)}


def _has_grown(path: Path, before: Outline, environment: Environment) -> bool:
    """Whether it is a list with one more item, and the others as they were."""
    if type(items := environment.values[path]) is not list or not items or (*path, len(items) - 1) in before:
        return False
    earlier = ((*path, index) for index in range(len(items) - 1))
    return path in before and all(before.get(x) == environment.outline[x] for x in earlier)
