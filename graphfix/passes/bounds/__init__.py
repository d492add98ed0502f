"""Pinning and bounding the inputs' axes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx

from ...errors import GraphFixError
from ...graph.abstract import AbstractValue
from ...graph.bounds import ANY_SIZE, Axis, Bounds, InputShapes, allowed, intersection, range_of, spelled
from ...graph.ir import Graph, Spec, Value
from ...graph.read import declared_aval
from ...graph.sizes import Expr, Size, symbol
from ...standard.guards import PASSING, guard_text
from .guards import Stated, stated_bounds


def shape_inputs(graph: Graph, shapes: InputShapes) -> dict[Value, Bounds]:
    """Give inputs these sizes and bounds, beside those that the graph's guards state.

    Returns the inputs that have changed, with the bounds that are still to be guarded.
    """
    inputs, stated = {value.name: value for value in graph.inputs}, list(stated_bounds(graph))
    if unknown := [name for name in shapes if name not in inputs]:
        known = ", ".join(value.name for value in graph.inputs if value.stored is None)
        raise GraphFixError(f"cannot pin the shape of {unknown[0]!r}: the model's inputs are {known}")
    given = {inputs[name]: _checked(inputs[name], shape, stated) for name, shape in shapes.items()}
    repinned = {value for value, bounds in given.items() if _pin(graph, value, bounds)}
    for _, value, bounds in stated:
        narrow(value, bounds)
    given = {value: _by_name(value, given) for value in graph.inputs} | given
    changed = {value: narrow(value, bounds) for value, bounds in given.items()}
    for guard, value, bounds in stated:
        shape = value.aval.shape or ()
        if any(axis in changed[value] or isinstance(shape[axis], int) for axis in bounds):
            changed[value] |= {axis: range_of(shape[axis]) for axis in bounds}  # A new guard takes its place.
            passing = Value("passing", AbstractValue.of(np.array(PASSING, np.int64)), generated=True)
            graph.initializers.append(passing)
            guard.rewire([guard.call.inputs[0], passing, *guard.call.inputs[2:]])
    return {value: bounds for value, bounds in changed.items() if bounds or value in repinned}


def narrow(value: Value, bounds: Bounds) -> dict[int, range]:
    """Bound an input's dynamic axes, before anything is inferred. Returns those that were wider."""
    shape, changed = list[Size](value.aval.shape or ()), {}
    for axis, wanted in bounds.items():
        size = shape[axis]
        if (
            isinstance(size, Expr)
            and (sizes := intersection(range_of(size), wanted))
            and sizes != range_of(size)
        ):
            high = sizes[-1] if sizes.stop < ANY_SIZE.stop else sizes.stop
            shape[axis] = symbol(label=size.label, follows_input=True, bounds=(sizes.start, high))
            changed[axis] = sizes
    if changed:
        value.aval = replace(value.aval, shape=tuple(shape))
    return changed


def _checked(value: Value, shape: Sequence[Axis], stated: Sequence[Stated]) -> Bounds:
    """The sizes that both the user and the model allow, for each axis. Raises if there are none."""
    own, wanted = value.aval.shape, [allowed(value.name, axis) for axis in shape]
    start = f"cannot pin {value.name!r} to {[None if axis == -1 else axis for axis in shape]}"
    if any(isinstance(axis, range) for axis in shape):
        start = f"cannot bound {value.name!r} to {','.join(map(spelled, shape))}"
    both = dict(enumerate(map(intersection, wanted, map(range_of, own)) if own is not None else wanted))
    if (own is not None and len(own) != len(wanted)) or value.aval.container or not all(both.values()):
        raise GraphFixError(
            f"{start}: the model has it as {value.aval}. Give a size for every axis, and change only the "
            "dynamic ones."
        )
    for guard, _, bounds in (x for x in stated if x.value is value):
        if not all(intersection(both[axis], sizes) for axis, sizes in bounds.items()):
            raise GraphFixError(
                f"{start}: the model only {guard_text(guard.name)}\n"
                "Give sizes for which it holds, or convert the original again with the bounds that you need."
            )
    return both


def _pin(graph: Graph, value: Value, bounds: Bounds) -> bool:
    """Declare its rank, and the axes that have one size. Returns whether that is new."""
    index = graph.inputs.index(value)
    info = onnx.ValueInfoProto.FromString((old := graph.input_specs[index].info).SerializeToString())
    dims = info.type.tensor_type.shape.dim
    dims.extend(onnx.TensorShapeProto.Dimension() for _ in range(len(bounds) - len(dims)))
    for dim, sizes in zip(dims, bounds.values(), strict=True):
        if len(sizes) == 1:
            dim.dim_value = sizes.start
    if info != old:
        graph.input_specs[index], value.aval = Spec(info, stale=False), declared_aval(info.type)
    return info != old


def _by_name(value: Value, given: Mapping[Value, Bounds]) -> Bounds:
    """Axes of one name are meant to be equal, as an image's and its mask's are, so they share bounds."""
    named = {
        name: bounds[axis] for other, bounds in given.items() for name, axis in _named_axes(other).items()
    }
    return {axis: named[name] for name, axis in _named_axes(value).items() if name in named}


def _named_axes(value: Value) -> dict[str, int]:
    """A name that several of its axes have, such as `dynamic`, is just a filler."""
    labels = [size.label if isinstance(size, Expr) else "" for size in value.aval.shape or ()]
    counts = Counter(labels)
    return {x: axis for axis, x in enumerate(labels) if counts[x] == 1 and x not in ("", "?", "-1", "None")}
