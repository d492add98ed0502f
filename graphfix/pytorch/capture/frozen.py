"""What each trace has assumed. All that may be otherwise in another run becomes a guard."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import onnx
import torch

from ...diagnostics import Diagnostics
from ...errors import GraphFixError
from ...frontends.program import Captured
from ...frontends.program.translation import model_of
from ...graph.sizes import Size
from ...passes.context import Context, Settings
from ...passes.legalise import legalise
from ...passes.read import read
from ...standard.evaluation import RANDOM
from ...standard.guards import UNSTATED
from ...standard.target import TargetOptions
from ...text import shorten
from .paths import Paths, Side, other_side
from .statements import bare_call
from .trace import PRINTED, Origin, Reading, Restriction, Source, Trace, Tracer

RAISES = "the model raises otherwise"

_MAX_FROZEN_VALUES = 256
"""A guard on more would put the example's data in a model that runs on nothing else."""
_ROUNDINGS = 16
"""By how many units in the last place a runtime may compute a frozen float otherwise."""
_WORDING = {
    Source.SIZES: ("a dynamic size", "Keep the size a tensor, script that part, or make the axis static."),
    Source.COUNTS: (
        "a size that depends on values",
        "Keep it a tensor, as `x.shape[0]` is, or script that part.",
    ),
    Source.VALUES: ("a tensor's value", "Compute it with tensor operations, or script that part."),
}


@dataclass(frozen=True)
class Assumption:
    """That a reading gives in every run what it gave in the trace."""

    reading: Reading
    cause: str
    cure: str | None = None

    @property
    def restriction(self) -> Restriction:
        return Restriction(self.reading.place, self.cause, self.cure)

    @property
    def value(self) -> torch.Tensor:
        return self.reading.witness if self.reading.outcome is None else torch.tensor(self.reading.outcome)

    @property
    def rounding(self) -> float:
        dtype, is_size = self.value.real.dtype, self.reading.origin.source < Source.VALUES
        share = torch.finfo(dtype).eps * (2 if is_size else _ROUNDINGS) if dtype.is_floating_point else 0
        return min(share, 0.002)


class Audit:
    def __init__(self, tracer: Tracer, paths: Paths) -> None:
        self.tracer, self.paths = tracer, paths
        self._varies: dict[Origin, bool] = {}
        self._sides: dict[object, Side] = {}

    def examine(self, trace: Trace, graph: Callable[[], onnx.GraphProto], inputs: int) -> None:
        """Learn which readings are constant. `graph` gives the trace's, with weights after so many inputs."""
        if any(r.origin.source < Source.VALUES and r.origin not in self._varies for r in trace.readings):
            model = model_of(graph(), self.tracer.opset)
            varies = _varying(model, inputs, self.tracer.settings)[len(trace.outputs) :]
            self._varies.update((r.origin, v) for r, v in zip(trace.readings, varies, strict=False))

    def is_possible(self, trace: Trace) -> bool:
        """It is not if it was forced past a test of a size that never changes."""
        return all(
            self._may_vary(r) or r.outcome is None or r.outcome == bool(r.witness) for r in trace.readings
        )

    def assumptions(self, trace: Trace, joined: Sequence[Trace]) -> Iterator[Assumption]:
        """`joined` are all the traces in the model. A fork with both sides among them assumes nothing."""
        idle = set(self._idle(trace))
        for reading in trace.readings:
            if reading in idle or (reading.is_fork and _parts_at(trace, reading, joined)):
                continue
            source, cure = _WORDING[reading.origin.source]
            if reading.is_fork and (why := self.paths.frozen.get(reading.origin)):
                cause = f"a branch on {source} is frozen, as {why}"
                cure = "Use `torch.where`, or script that part."
            elif reading.outcome is None:
                cause = f"{reading.what}, taken from {source}, is frozen"
            elif reading.is_fork or (self._may_vary(reading) and self._side(trace, reading) is Side.RAISES):
                yield Assumption(reading, RAISES)
                continue
            else:
                cause = f"a branch on {source} is frozen"
            if reading.origin.source == Source.VALUES and reading.witness.numel() > _MAX_FROZEN_VALUES:
                raise GraphFixError(
                    f"{reading.place}: {cause}, with {reading.witness.numel():,} elements, so the model "
                    f"would run on the example alone; nothing was written\n{cure}"
                )
            yield Assumption(reading, cause, cure if self._may_vary(reading) else None)

    def _may_vary(self, reading: Reading) -> bool:
        return self._varies.get(reading.origin, True)

    def _side(self, trace: Trace, branch: Reading) -> Side:
        """One test of a size stands for the same test in other layers and on other paths."""
        if (key := _test(branch)) not in self._sides:
            alike = [r for r in trace.readings if _test(r) == key and self._may_vary(r) and not r.is_fork]
            self._sides[key] = self._other_side(trace, alike)
        return self._sides[key]

    def _idle(self, trace: Trace) -> list[Reading]:
        """The readings that change nothing, even all together: they only choose what is printed, say."""
        varying = [r for r in trace.readings if self._may_vary(r) and not r.is_fork]
        tests = [r for r in varying if r.outcome is not None and self._side(trace, r) is Side.SAME]
        # Garbling shows that a text is found in a table, but not that another one would be.
        is_cached = self.tracer.runner.stores
        texts = [r for r in varying if r.what == PRINTED and (is_cached or bare_call(r.place) is not None)]
        groups = (group for group in (tests, texts) if group)
        return [r for group in groups if self._other_side(trace, group) is Side.SAME for r in group]

    def _other_side(self, trace: Trace, readings: Sequence[Reading]) -> Side:
        if (key := frozenset(readings)) not in self._sides:
            self._sides[key] = other_side(self.tracer, trace, readings)
        return self._sides[key]


def warnings(restrictions: Sequence[Restriction], domain: Sequence[str]) -> dict[Restriction, str]:
    """One for each line of the user's whose guard turns away inputs that the model takes."""
    messages: dict[Restriction, str] = {}
    for restriction in (r for r in restrictions if r.cure and all(r.place != m.place for m in messages)):
        ending = f" ({restriction.reason})"
        found = (text.partition(ending)[0] for text in domain if ending in text)
        if conditions := list(dict.fromkeys(text.removeprefix("holds for ") for text in found)):
            stated = shorten(
                " and ".join(conditions).replace(UNSTATED, "inputs that read as the example does"), 300
            )
            effect = f"so the model only holds for {stated}, and fails on others"
            messages[restriction] = f"{restriction.place}: {restriction.cause}, {effect}. {restriction.cure}"
    return messages


def _test(branch: Reading) -> object:
    return branch.place, branch.stack[:1], branch.outcome


def _parts_at(trace: Trace, fork: Reading, others: Sequence[Trace]) -> bool:
    """Whether another trace comes the same way to this fork, and takes its other side."""
    depth = list(trace.decisions).index(fork.origin.key)
    turned = [*list(trace.decisions.values())[:depth], not fork.outcome]
    return any(list(other.decisions.values())[: depth + 1] == turned for other in others)


def _varying(model: onnx.ModelProto, inputs: int, given: Settings) -> list[bool]:
    """For each output, whether it may change with the first so many inputs. The rest are weights."""

    def tie_axes(context: Context) -> None:
        named: dict[str, Size] = {}  # Axes of one name are expected to be equal. A guard still makes sure.
        for value in context.graph.inputs[:inputs]:
            sizes = (
                n if isinstance(n, int) else named.setdefault(n.label, n) for n in value.aval.shape or ()
            )
            value.aval = replace(value.aval, shape=tuple(sizes))

    settings = Settings(rules=given.rules, target=TargetOptions(keep=given.target.keep), keep_unresolved=True)
    with Context.open(Captured(model), settings, Diagnostics()) as context:
        graph = context.run(read, tie_axes, legalise).graph
    changing = set(graph.inputs[:inputs])
    for node in graph.nodes:
        if node.operator in RANDOM or not changing.isdisjoint(node.reads()):
            changing.update(value for value in node.results if value.aval.data is None and not value.absent)
    return [value in changing for value in graph.outputs]
