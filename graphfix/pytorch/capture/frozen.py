"""Warning of each value that tracing has frozen, unless it is the same in every run."""

from dataclasses import replace

import onnx

from ...graph.ir import Graph, Value
from ...graph.read import read_graph
from ...graph.sizes import Size
from ...report import Report
from ...stages.normalise import normalise
from ...stages.rewrite import rewrite
from ...standard.evaluation import RANDOM
from .origins import Origin, Source
from .paths import Paths, is_harmless
from .policy import Policy
from .readings import Reading
from .tracing import Trace, Tracer

_WORDING = {
    Source.SIZES: ("a dynamic size", "Keep the size a tensor, script that part, or make the axis static."),
    Source.COUNTS: (
        "a size that depends on values",
        "Keep it a tensor, as `x.shape[0]` is, or script that part.",
    ),
    Source.VALUES: ("a tensor's value", "Compute it with tensor operations, or script that part."),
}


class Audit:
    def __init__(self, tracer: Tracer, paths: Paths, policy: Policy) -> None:
        self.tracer, self.paths, self.policy = tracer, paths, policy
        self.readings: list[Reading] = []
        """Those that differ between runs, and matter."""
        self._judged: set[tuple[int, str]] = set()
        self._constant: set[Origin] = set()

    def examine(self, trace: Trace, model: onnx.ModelProto, inputs: int) -> None:
        """`model` is the trace's translation, and takes weights after so many inputs."""
        one_sided = {fork.origin for fork, _ in self.paths.frozen}
        fresh = [r for r in trace.readings if (r.origin.key, r.place) not in self._judged]
        fresh = [reading for reading in fresh if not reading.is_fork or reading.origin in one_sided]
        self._judged.update((reading.origin.key, reading.place) for reading in fresh)
        if any(reading.origin.source < Source.VALUES for reading in fresh):
            varies = _varying(model, inputs, self.policy)[len(trace.outputs) :]
            self._constant.update(r.origin for r, v in zip(trace.readings, varies, strict=True) if not v)
        by_code: dict[object, Reading] = {}  # One test of a size stands for the same test in other layers.
        for reading in (r for r in fresh if not r.is_fork and r.origin not in self._constant):
            by_code.setdefault((reading.place, reading.stack[:1], reading.outcome), reading)
        self.readings += (
            r for r in by_code.values() if r.outcome is None or not is_harmless(self.tracer, trace, r)
        )

    def warnings(self) -> list[str]:
        """One for each line of the user's."""
        messages: dict[str, str] = {}
        for reading in self.readings:
            messages.setdefault(reading.place, _of_a_reading(reading))
        for fork, reason in self.paths.frozen:
            if fork.origin not in self._constant:
                messages.setdefault(fork.place, _of_a_fork(reason))
        return [f"{place}: {message}" for place, message in messages.items()]


def _varying(model: onnx.ModelProto, inputs: int, policy: Policy) -> list[bool]:
    """For each output, whether it may change with the first so many inputs. The rest are weights."""
    graph = read_graph(model.graph, policy.opset)
    named: dict[str, Size] = {}  # For a warning, the user's word will do that axes of one name are equal.
    for value in graph.inputs[:inputs]:
        sizes = (n if isinstance(n, int) else named.setdefault(n.label, n) for n in value.facts.shape or ())
        value.facts = replace(value.facts, shape=tuple(sizes))
    normalise(graph, (), {})
    graph = rewrite(
        graph, {}, policy.target, policy.rules, Report(), fold=True, stale=True, from_pytorch=False
    )
    changing = _changing(graph, set(graph.inputs[:inputs]))
    return [value in changing for value in graph.outputs]


def _changing(graph: Graph, changing: set[Value]) -> set[Value]:
    for node in graph.nodes:
        if node.operator in RANDOM or not changing.isdisjoint(node.reads()):
            changing.update(value for value in node.results if value.facts.data is None and not value.absent)
    return changing


def _of_a_fork(reason: str) -> str:
    return (
        f"a branch on a tensor's value is frozen at one side, because {reason}. "
        "Results are wrong for inputs that take the other. Use `torch.where`, or script that part."
    )


def _of_a_reading(reading: Reading) -> str:
    source, cure = _WORDING[reading.origin.source]
    what = f"{reading.what}, taken from {source}," if reading.outcome is None else f"a branch on {source}"
    return f"{what} is frozen as the example has it, so results are wrong where it differs. {cure}"
