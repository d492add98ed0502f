"""Finding what the exporter has already broken: nodes that are standard, but not what the model does."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from ..graph.flow import downstream
from ..graph.ir import Graph, Node, Value
from ..graph.sizes import UNKNOWN, Size
from ..report import Report
from ..standard.schemas import NotKnown, argument, integers
from ..text import count

# The exporter gives a pool that the model asked for more attributes than these.
_ADAPTIVE_POOLS = {
    "AveragePool": ("adaptive_avg_pool", {"kernel_shape", "strides"}),
    "MaxPool": ("adaptive_max_pool", {"kernel_shape", "strides", "pads"}),
}


@dataclass(frozen=True)
class _Frozen:
    node: Node
    operator: str
    lengths: Sequence[Size]
    """The lengths that the exporter took for constant."""
    fits: bool
    """False if those lengths are known, and cannot be the traced ones."""
    backwards: bool = False


def warn_of_damage(graph: Graph, opset: int, pinned: Collection[str], report: Report) -> None:
    _warn_of_frozen_sizes(graph, opset, pinned, report)
    resizes = [node for node in graph.all_nodes() if node.operator in ("Resize", "Upsample")]
    if opset < 11 and (linear := [node for node in resizes if node.call.attribute("mode") == "linear"]):
        report.warnings.append(
            f"{_listed(linear)} is a linear resize of opset {opset}, which samples other points than "
            "PyTorch's `interpolate`, so results differ. Export again at opset 11 or later."
        )


def _listed(nodes: Sequence[Node]) -> str:
    return nodes[0].label + (f" (and {count(len(nodes) - 1, 'more node')})" if len(nodes) > 1 else "")


def _warn_of_frozen_sizes(graph: Graph, opset: int, pinned: Collection[str], report: Report) -> None:
    dynamic = any(value.facts.static_shape is None for value in graph.inputs)
    after_pins = downstream(graph, lambda node: False, [v for v in graph.inputs if v.name in pinned])
    wrong: dict[tuple[str, str], list[Node]] = {}
    for frozen in _find(graph):
        repinned = frozen.node.results[0] in after_pins
        if frozen.backwards:
            fault = "on a negative axis, which the exporter unrolls with its axes in the wrong order"
        elif dynamic and not all(isinstance(length, int) for length in frozen.lengths):
            fault = "frozen by the exporter at the traced size, so results at other sizes are wrong"
        elif not frozen.fits or (repinned and _differs_from_trace(graph, frozen.node)):
            fault = "frozen by the exporter at a size other than the one it now gets, so results are wrong"
        else:
            if repinned:
                report.not_checked.append(
                    f"that --input-shape is the size at which {frozen.node.label} was traced"
                )
            continue
        wrong.setdefault((frozen.operator, fault), []).append(frozen.node)
    for (operator, fault), nodes in wrong.items():
        other_cure = (
            "use a positive axis" if "negative" in fault else "pin the traced size with --input-shape"
        )
        report.warnings.append(
            f"{_listed(nodes)} looks like an {operator} {fault}. Export again after "
            f'`torch.onnx.register_custom_op_symbolic("aten::{operator}", lambda g, *args: None, {opset})`, '
            f"or {other_cure}."
        )


def _find(graph: Graph) -> Iterator[_Frozen]:
    for node in graph.all_nodes():
        if node.source is not None and (frozen := _adaptive_pool(node) or _unrolled_unfold(node)):
            yield frozen


def _adaptive_pool(node: Node) -> _Frozen | None:
    name, attributes = _ADAPTIVE_POOLS.get(node.operator, ("", None))
    kernel = node.call.attribute("kernel_shape") if set(node.call.attrs) == attributes else None
    if not kernel or kernel != node.call.attribute("strides") or any(node.call.attribute("pads", [])):
        return None
    lengths = _lengths(node.call.inputs[0], range(-len(kernel), 0))
    fits = not any(isinstance(n, int) and n % size for n, size in zip(lengths, kernel, strict=True))
    return _Frozen(node, f"{name}{len(kernel)}d", lengths, fits)


def _unrolled_unfold(node: Node) -> _Frozen | None:
    """Concat of Unsqueeze of (Transpose of) Slice, for equal and evenly spaced windows from 0."""
    if node.operator != "Concat" or node.source is None:
        return None
    try:
        windows = [window for value in node.call.inputs if (window := _window(value))]
    except NotKnown:
        return None
    if len(windows) < max(len(node.call.inputs), 1):
        return None
    x, axis, _, size = windows[0]
    step = windows[1][2] if len(windows) > 1 else size
    written_axis = next(attribute.i for attribute in node.source.attribute if attribute.name == "axis")
    expected = [(x, axis, index * step, index * step + size) for index in range(len(windows))]
    if step <= 0 or axis != written_axis or windows != expected:
        return None
    (length,) = _lengths(x, [axis])
    fits = not isinstance(length, int) or len(windows) == 1 or (length - size) // step + 1 == len(windows)
    return _Frozen(node, "unfold", [length], fits, backwards=axis < 0)


def _window(value: Value) -> tuple[Value, int, int, int] | None:
    """The tensor, axis, start and end of one unrolled window."""
    node = value.producer
    if node is None or node.operator != "Unsqueeze":
        return None
    node = node.call.inputs[0].producer
    moved = node.call.attribute("perm") if node and node.operator == "Transpose" else None
    node = node.call.inputs[0].producer if node and moved else node
    # Indexing gives its Slice steps, and `chunk` computes its bounds.
    if node is None or node.operator != "Slice" or argument(node.call, "steps") is not None:
        return None
    if any(bound.producer and bound.producer.operator != "Constant" for bound in node.call.inputs[1:]):
        return None
    bounds = [size for name in ("axes", "starts", "ends") for size in integers(node.call, name) or []]
    x = node.call.inputs[0]
    rank = len(moved or x.facts.shape or ())
    if len(bounds) != 3 or (rank and (moved or range(rank))[-1] != bounds[0] % rank):
        return None
    return x, bounds[0], bounds[1], bounds[2]


def _lengths(value: Value, axes: Sequence[int]) -> list[Size]:
    shape = value.facts.shape or ()
    return [shape[axis] if -len(shape) <= axis < len(shape) else UNKNOWN for axis in axes]


def _differs_from_trace(graph: Graph, node: Node) -> bool:
    """The exporter declares outputs at their traced sizes. The first axis, a batch, proves nothing."""
    reached = downstream(graph, lambda other: other is node)
    return any(
        isinstance(size, int) and dim.HasField("dim_value") and dim.dim_value != size
        for value, port in zip(graph.outputs, graph.output_ports, strict=True)
        if value in reached
        for size, dim in zip(
            (value.facts.shape or ())[1:], port.info.type.tensor_type.shape.dim[1:], strict=False
        )
    )
