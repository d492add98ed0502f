"""The guard that holds a model to bounds on an input's axes, and finding it again in a file.

A bound belongs to the axis's symbol, so a comparison of that size would fold away. The guard compares floats,
which inference does not follow. The name of its Cast spells the bounds.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ...builder.builder import current
from ...graph.bounds import Bounds, condition, parse_shape, spelled
from ...graph.formulas import axis_names
from ...graph.intervals import HUGE
from ...graph.ir import Graph, Node, Value
from ...language import Tensor, op, tensor
from ...standard.guards import is_guard
from ...tensors.guards import add_guard
from ...tensors.tensor import value_of

_NAME = re.compile(r"bounds\[([?0-9.,]+)\]")
_MAX_SEARCHED = 64


class Stated(NamedTuple):
    guard: Node
    value: Value
    bounds: Bounds


def guard_bounds(value: Value, bounds: Bounds, reason: str) -> None:
    """Have the model fail unless the input's dynamic axes lie within these."""
    builder, x, shape = current(), Tensor(value), value.aval.shape or ()
    bounds = {axis: sizes for axis, sizes in sorted(bounds.items()) if not isinstance(shape[axis], int)}
    sides = [(axis, 1, -sizes.start) for axis, sizes in bounds.items() if sizes.start]
    sides += [(axis, -1, sizes[-1]) for axis, sizes in bounds.items() if sizes.stop < HUGE]
    if not sides:
        return
    if len(sides) == 1:
        ((axis, sign, offset),) = sides
        margins = tensor(x.shape[axis] + offset if sign > 0 else offset - x.shape[axis])
    else:
        axes, signs, offsets = (tensor(list(column)) for column in zip(*sides, strict=True))
        margins = op.Gather(op.Shape(x), axes) * signs + offsets
    margins = margins.to(np.float32)  # Any rounding keeps their signs.
    if cast := value_of(margins).producer:
        cast.name = f"bounds[{','.join(spelled(bounds.get(axis)) for axis in range(len(shape)))}]"
    names = axis_names(builder.root.inputs, value)
    domain = " and ".join(condition(names[axis], sizes) for axis, sizes in bounds.items())
    add_guard((margins.amin() if margins.ndim else margins) > -0.5, domain, reason)


def stated_bounds(graph: Graph) -> Iterator[Stated]:
    """An input is told by the edges, since its name may be another's by now, as when models are joined."""
    for guard in (node for node in graph.nodes if node.name.startswith("guard") and is_guard(node)):
        nodes = _upstream(guard)
        named = next(
            filter(None, (_NAME.match(node.name) for node in nodes if node.operator == "Cast")), None
        )
        measured = {value for node in nodes if node.operator == "Shape" for value in node.call.inputs}
        if named and len(measured) == 1 and (value := measured.pop()) in graph.inputs:
            with suppress(ValueError):
                if len(shape := parse_shape(named[1])) == len(value.aval.shape or ()):
                    yield Stated(guard, value, {i: x for i, x in enumerate(shape) if isinstance(x, range)})


def _upstream(guard: Node) -> list[Node]:
    """As far as the shapes that it reads."""
    nodes = [guard]
    for node in nodes:
        if node.operator != "Shape" and len(nodes) < _MAX_SEARCHED:
            nodes += [x.producer for x in node.call.inputs if x.producer and x.producer not in nodes]
    return nodes
