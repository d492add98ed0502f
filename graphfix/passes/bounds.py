"""Pinning and bounding the inputs' axes, and the guard that holds a model to its bounds.

A bound belongs to the axis's symbol, so every pass may rely on it. The guard's name spells the bounds, from
which a later run learns them again.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx

from ..errors import GraphFixError
from ..graph.abstract import AbstractValue
from ..graph.bounds import (
    ANY_SIZE,
    Axis,
    InputShapes,
    condition,
    intersection,
    parse_shape,
    range_of,
    spelled,
)
from ..graph.formulas import axis_names
from ..graph.intervals import HUGE
from ..graph.ir import Graph, Node, Spec, Value
from ..graph.read import declared_aval
from ..graph.sizes import Expr, Size, symbol
from ..language import Tensor, op, tensor
from ..standard.guards import PASSING, guard_text
from ..tensors.guards import add_guard

_REASON = re.compile(r".* \(the bounds given as .*:([?0-9.,]+)\)")
_MAX_GUARD_NODES = 64


def shape_inputs(graph: Graph, shapes: InputShapes) -> list[Value]:
    """Give inputs these sizes and bounds, beside those that they have. Returns the inputs that changed."""
    guards = {}
    for guard, value, bounds in _stated_bounds(graph):
        guards[guard] = value
        _bound(value, bounds)
    positions = {value.name: index for index, value in enumerate(graph.inputs)}
    if unknown := [name for name in shapes if name not in positions]:
        known = ", ".join(value.name for value in graph.inputs if value.stored is None)
        raise GraphFixError(f"cannot pin the shape of {unknown[0]!r}: the model's inputs are {known}")
    changed = [graph.inputs[positions[name]] for name in shapes if _pin(graph, positions[name], shapes[name])]
    given = [value for value in graph.inputs if value.name in shapes]
    changed += [value for value in graph.inputs if value not in given and _bound_by_name(value, given)]
    for guard in (guard for guard, value in guards.items() if value in changed):  # A new one takes its place.
        graph.initializers.append(
            passing := Value("passing", AbstractValue.of(np.array(PASSING, np.int64)), generated=True)
        )
        guard.rewire([guard.call.inputs[0], passing])
    return changed


def guard_bounds(old: Graph, inputs: Sequence[Value]) -> None:
    """Guard the bounds of the current graph's inputs, but for those that the `old` one guards already."""
    guarded, names = {value.name for _, value, _ in _stated_bounds(old)}, axis_names(inputs)
    for value in (value for value in inputs if value.name not in guarded):
        shape = value.aval.shape or ()
        bounds = {axis: range_of(size) for axis, size in enumerate(shape) if _is_bounded(size)}
        if not bounds:
            continue
        sides = [(axis, 1, -sizes.start) for axis, sizes in bounds.items() if sizes.start]
        sides += [(axis, -1, sizes[-1]) for axis, sizes in bounds.items() if sizes.stop < HUGE]
        axes, signs, offsets = (tensor(list(column)) for column in zip(*sides, strict=True))
        margins = op.Gather(op.Shape(Tensor(value)), axes) * signs + offsets
        # As integers they would be known to be in order, and the guard would fold away.
        holds = margins.to(np.float32).amin() > -0.5
        domain = " and ".join(condition(names[shape[axis]], sizes) for axis, sizes in bounds.items())
        spelling = ",".join(
            spelled(bounds.get(axis, size if isinstance(size, int) else None))
            for axis, size in enumerate(shape)
        )
        add_guard(holds, domain, f"the bounds given as {value.name}:{spelling}")


def _stated_bounds(graph: Graph) -> Iterator[tuple[Node, Value, list[Axis]]]:
    """Each guard that `guard_bounds` made, with the input that it measures and the bounds."""
    for node in graph.nodes:
        stated = node.name.startswith("guard") and _REASON.fullmatch(guard_text(node.name) or "")
        if stated and node.call.op == "Reshape" and (value := _measured(node)) in graph.inputs:
            with suppress(ValueError):
                if value and len(bounds := parse_shape(stated[1])) == len(value.aval.shape or ()):
                    yield node, value, bounds


def _measured(guard: Node) -> Value | None:
    """The value whose shape it reads. Its name may be another's by now, as when models are joined."""
    nodes = [guard]
    for node in nodes:
        if node.call.op == "Shape" and node.call.inputs:
            return node.call.inputs[0]
        if len(nodes) < _MAX_GUARD_NODES:
            nodes += [value.producer for value in node.call.inputs if value.producer]
    return None


def _pin(graph: Graph, index: int, given: Sequence[Axis]) -> bool:
    """Whether that tells more of the input."""
    value, spec = graph.inputs[index], graph.input_specs[index]
    was, wanted = value.aval, [_sizes(value.name, axis) for axis in given]
    own = [ANY_SIZE] * len(wanted) if was.shape is None else list(map(range_of, was.shape))
    both = list(map(intersection, own, wanted))
    if len(own) != len(wanted) or was.container is not None or not all(both):
        raise GraphFixError(_misfit(value, given))
    info = onnx.ValueInfoProto.FromString(spec.info.SerializeToString())
    dims = info.type.tensor_type.shape.dim
    dims.extend(onnx.TensorShapeProto.Dimension() for _ in wanted[len(dims) :])
    for dim, sizes in zip(dims, both, strict=True):
        if len(sizes) == 1:
            dim.dim_value = sizes.start
    if is_pinned := info != spec.info:
        graph.input_specs[index], value.aval = Spec(info, stale=False), declared_aval(info.type)
    return _bound(value, both) or is_pinned


def _misfit(value: Value, given: Sequence[Axis]) -> str:
    shape, advice = value.aval.shape or (), "Give a size for every axis, and change only the dynamic ones."
    bounded = [
        condition(size.label or f"axis {axis}", range_of(size))
        for axis, size in enumerate(shape)
        if isinstance(size, Expr) and _is_bounded(size)
    ]
    start = f"cannot pin {value.name!r} to {list(given)}"
    if any(isinstance(axis, range) for axis in given):
        start = f"cannot bound {value.name!r} to {','.join(map(spelled, given))}"
    if bounded and len(shape) == len(given):
        return (
            f"{start}: the model has it as {value.aval}, and only holds for {' and '.join(bounded)}. "
            "Give sizes that fit those, or convert the original model again."
        )
    return f"{start}: the model has it as {value.aval}. {advice}"


def _sizes(name: str, axis: Axis) -> range:
    """Those that the user allows. None are, for what is no size."""
    if isinstance(axis, range):
        if axis.step != 1 or not 0 <= axis.start < min(axis.stop, HUGE):
            raise GraphFixError(
                f"cannot bound an axis of {name!r} by {axis}: it must be range(least, greatest + 1), "
                "with 0 <= least <= greatest and no step"
            )
        return axis
    if axis is None or axis == -1:
        return ANY_SIZE
    return range(axis, axis + 1) if hasattr(axis, "__index__") else range(0)


def _bound(value: Value, bounds: Sequence[Axis]) -> bool:
    """Narrow the dynamic axes to these ranges. Returns whether any was wider."""

    def narrowed(size: Size, axis: Axis) -> Size:
        if isinstance(size, int) or not isinstance(axis, range):
            return size
        if not (sizes := intersection(range_of(size), axis)) or sizes == range_of(size):
            return size
        high = sizes[-1] if sizes.stop < HUGE else HUGE
        return symbol(label=size.label, follows_input=True, bounds=(sizes.start, high))

    if (was := value.aval.shape) is None:
        return False
    value.aval = replace(value.aval, shape=tuple(map(narrowed, was, bounds)))
    return value.aval.shape != was


def _bound_by_name(value: Value, others: Sequence[Value]) -> bool:
    """Axes of one name are meant to be equal, as an image's and its mask's are, so they share bounds."""
    named = {name: size for other in others for name, size in _named_axes(other).items() if _is_bounded(size)}
    own = {size: range_of(named[name]) for name, size in _named_axes(value).items() if name in named}
    return bool(own) and _bound(value, list(map(own.get, value.aval.shape or ())))


def _named_axes(value: Value) -> dict[str, Size]:
    """A name that several of its axes have, such as `dynamic`, is just a filler."""
    axes = [size for size in value.aval.shape or () if isinstance(size, Expr) and size.label not in "?-1"]
    counts = Counter(size.label for size in axes)
    return {size.label: size for size in axes if counts[size.label] == 1}


def _is_bounded(size: Size) -> bool:
    return isinstance(size, Expr) and range_of(size) != ANY_SIZE
