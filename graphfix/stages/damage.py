"""Finding what the exporter has already broken: nodes that are standard, but not what the model does."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from ..graph.flow import downstream
from ..graph.ir import Graph, Node, Value
from ..graph.sizes import UNKNOWN, Size
from ..report import Report
from ..standard.schemas import NotKnown, argument, integers, schema_of
from ..standard.target import is_foreign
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
    if (report.problems or report.kept) and any(map(_is_invalid, graph.all_nodes())):
        return  # What follows takes standard nodes to have their operators' inputs and attributes.
    _warn_of_frozen_sizes(graph, opset, pinned, report)
    resizes = [node for node in graph.all_nodes() if node.operator in ("Resize", "Upsample")]
    if opset < 11 and (shifted := list(filter(_samples_other_points, resizes))):
        report.warnings.append(
            f"{_listed(shifted)} is a resize of opset {opset}, which samples other points than PyTorch's "
            "`interpolate` unless it enlarges by `nearest`, so results may be wrong. "
            "Export at opset 11 or later."
        )


def _is_invalid(node: Node) -> bool:
    return (signature := schema_of(node.call)) is not None and signature.objection(node.call) is not None


def _samples_other_points(resize: Node) -> bool:
    scales = argument(resize.call, "scales")
    if isinstance(scales, Value):
        scales = scales.facts.data.array().ravel().tolist() if scales.facts.data else [0]
    return bool(resize.call.attribute("mode") == "linear" or min(scales or (), default=1) < 1)


def possible_transposes(graph: Graph) -> set[Node]:
    """In a scripted model the exporter writes Identity for `t()` where a placeholder hides the rank.

    Its other Identity nodes copy a value into a subgraph's outputs, or into a second output.
    """
    hidden = downstream(graph, is_foreign)
    found = set()
    for inner in graph.graphs():
        local = hidden.intersection(value for node in inner.nodes for value in node.results) - set(
            inner.outputs
        )
        found |= {
            node
            for node in inner.nodes
            if node.operator == "Identity" and not local.isdisjoint(node.call.inputs)
        }
    return found


def lost_transpose(node: Node) -> str:
    return (
        f"{node.label} looks like a `t()` that the exporter dropped from a scripted model, so results are "
        "wrong. Write `transpose(0, 1)`, or trace the model, and export again."
    )


def _listed(nodes: Sequence[Node]) -> str:
    return nodes[0].label + (f" (and {count(len(nodes) - 1, 'more node')})" if len(nodes) > 1 else "")


def _warn_of_frozen_sizes(graph: Graph, opset: int, pinned: Collection[str], report: Report) -> None:
    dynamic = any(value.facts.static_shape is None for value in graph.inputs)
    after_pins = downstream(graph, lambda node: False, [v for v in graph.inputs if v.name in pinned])
    wrong: dict[tuple[str, str], list[Node]] = {}
    for frozen in _find(graph):
        traced = _is_as_traced(graph, frozen) if frozen.node.results[0] in after_pins else True
        if frozen.backwards:
            fault = (
                "on a negative axis, which the exporter unrolls with its axes mixed up, so results are wrong"
            )
        elif dynamic and not all(isinstance(length, int) for length in frozen.lengths):
            fault = "frozen by the exporter at the traced size, so results at other sizes are wrong"
        elif not frozen.fits or traced is False:
            fault = "frozen by the exporter at a size other than the one it now gets, so results are wrong"
        elif traced is None:
            fault = "frozen by the exporter, so results are wrong unless the pinned size is the traced one"
        else:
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
    if (
        not kernel
        or 0 in kernel
        or kernel != node.call.attribute("strides")
        or any(node.call.attribute("pads", []))
    ):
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


def _is_as_traced(graph: Graph, frozen: _Frozen) -> bool | None:
    """Whether pinned sizes are the traced ones, or None if nothing tells.

    The exporter declares outputs at their traced sizes, of which a batch or channels prove nothing. A pool
    that is flattened for a dense layer fails at any other size.
    """
    reached = downstream(graph, lambda node: node is frozen.node)
    sizes = [
        (axis, size, dim.dim_value)
        for value, port in zip(graph.outputs, graph.output_ports, strict=True)
        for axis, (size, dim) in enumerate(
            zip(value.facts.shape or (), port.info.type.tensor_type.shape.dim, strict=False)
        )
        if value in reached and axis and isinstance(size, int) and dim.HasField("dim_value")
    ]
    if any(size != declared for _, size, declared in sizes):
        return False
    flattened = (
        user.results[0]
        for user in frozen.node.results[0].consumers
        if user.operator in ("Flatten", "Reshape")
    )
    dense = any(user.operator in ("Gemm", "MatMul") for value in flattened for user in value.consumers)
    counted = frozen.operator == "unfold" and len(frozen.node.call.inputs) > 1  # Then `fits` has checked it.
    return True if counted or dense or any(axis > 1 and size > 1 for axis, size, _ in sizes) else None
