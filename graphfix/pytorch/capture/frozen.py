"""Warning of each value that tracing has frozen, unless it is the same in every run."""

from collections.abc import Iterable
from dataclasses import replace

import onnx

from ...graph.ir import Graph, Value
from ...graph.read import read_graph
from ...graph.sizes import Size
from ...report import Report
from ...stages.normalise import normalise
from ...stages.rewrite import rewrite
from ...standard.evaluation import RANDOM
from .origins import Source
from .policy import Policy
from .readings import Reading

_CURES = {
    Source.SIZES: "Keep the size a tensor, script that part, or make the axis static.",
    Source.VALUES: "Compute it with tensor operations, or script that part.",
}


def varying(model: onnx.ModelProto, inputs: int, policy: Policy) -> list[bool]:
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


def warnings_for(readings: Iterable[Reading], branches: Iterable[tuple[Reading, str]]) -> list[str]:
    """One for each line of the user's."""
    messages: dict[str, str] = {}
    for reading, reason in branches:
        messages.setdefault(
            reading.place,
            f"a branch on a tensor's value is frozen at one side, because {reason}. "
            "Results are wrong for inputs that take the other. Use `torch.where`, or script that part.",
        )
    for reading in readings:
        source = "a dynamic size" if reading.origin.source == Source.SIZES else "a tensor's value"
        what = (
            f"a branch on {source}"
            if reading.outcome is not None
            else f"{reading.what}, taken from {source},"
        )
        messages.setdefault(
            reading.place,
            f"{what} is frozen as the example has it, so results are wrong where it differs. "
            f"{_CURES[reading.origin.source]}",
        )
    return [f"{place}: {message}" for place, message in messages.items()]
