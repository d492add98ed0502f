"""A `roll`, written as two slices that clamp. So a shift beyond the length moves nothing."""

import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from ....graph.ir import Graph, Value
from ....graph.sizes import least
from ....language import tensor
from .evidence import AvalOf, Evidence
from .suspect import Repair, Suspect, constant, producer, well_formed


@dataclass(frozen=True)
class Roll(Suspect):
    kind = "roll"
    source: Value
    shift: int
    axis: int

    def is_harmless(self, aval: AvalOf) -> bool:
        shape = aval(self.source).shape or ()
        length = least(shape[self.axis]) if -len(shape) <= self.axis < len(shape) else 0
        return abs(self.shift) <= max(length, 1)

    def mend(self, evidence: Evidence) -> Repair:
        return Repair("roll", [evidence.tensor(self.source), tensor([self.shift]), tensor([self.axis])])


def find(root: Graph, hidden: Collection[Value]) -> Iterator[Suspect]:
    for node in well_formed(root.all_nodes(), "Concat"):
        axis = node.call.attribute("axis")
        match list(map(_slice, node.call.inputs)):
            case [(x, [start], [sys.maxsize], axes), (same, [0], [end], same_axes)]:
                if x is same and start == end and axes == same_axes == [axis]:
                    yield Roll(node, x, -start, axis)


def _slice(value: Value) -> tuple[Value, list[int], list[int], list[int]] | None:
    """Its operand, starts, ends and axes. A slice that the model itself takes is written with steps too."""
    node = producer(value, "Slice")
    if node is None or len(node.call.inputs) != 4:
        return None
    starts, ends, axes = (
        [] if (array := constant(x)) is None else array.ravel().tolist() for x in node.call.inputs[1:]
    )
    return node.call.inputs[0], starts, ends, axes
