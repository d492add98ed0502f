"""A scatter that adds, written as `x + scatter(zeros, ...)`, which keeps only one update to each place."""

from collections.abc import Collection, Iterator

import numpy as np

from ....graph.data import Data
from ....graph.ir import Graph, Node, Value
from ....language import check, op, tensor
from ....standard.scatters import has_distinct_points
from ....standard.schemas import argument
from .evidence import AvalOf, Evidence
from .suspect import Repair, Suspect, constant, producer, well_formed

_SCATTERS = ("ScatterND", "ScatterElements", "Scatter")


class IndexPut(Suspect):
    """With `accumulate`. Without it, the zeros are an operand, and so come before the call's other nodes."""

    kind = "scatter"

    def is_harmless(self, aval: AvalOf) -> bool:
        return has_distinct_points(*map(aval, self.node.call.inputs[:2]))

    def mend(self, evidence: Evidence) -> Repair:
        zeros, points, updates = map(evidence.tensor, self.node.call.inputs)
        depth = points.shape[-1]
        return Repair("index_put", [zeros, [points[..., n] for n in range(depth)], updates, tensor(True)])


class ScatterAdd(Suspect):
    """Also `index_add`. `x + zeros_like(x).scatter(...)` gives the very same nodes, so there is no repair."""

    kind = "scatter"

    def is_harmless(self, aval: AvalOf) -> bool:
        indices, axis = aval(self.node.call.inputs[1]), argument(self.node.call, "axis")
        shape = indices.shape or ()
        return -len(shape) <= axis < len(shape) and shape[axis] in (0, 1)

    def mend(self, evidence: Evidence) -> None:
        zeros, indices, _ = map(evidence.tensor, self.node.call.inputs)
        blank, ones = (op.Expand(tensor(n, np.int64), op.Shape(x)) for n, x in enumerate((zeros, indices)))
        hits = op.ScatterElements(blank, indices, ones, axis=argument(self.node.call, "axis"))
        check(
            hits.sum() == op.Size(indices),
            "no index may repeat, as the exporter's `scatter_add` and `index_add` lose updates; "
            + self.advice("both", "the model means to overwrite"),
        )


def find(root: Graph, hidden: Collection[Value]) -> Iterator[Suspect]:
    for graph in root.graphs():
        found = [*filter(_is_added_zeros, well_formed(graph.nodes, *_SCATTERS))]
        places = {node: place for place, node in enumerate(graph.nodes)} if found else {}
        for node in found:
            zeros, *others = (places.get(value.producer, -1) for value in node.call.inputs)  # type: ignore[arg-type]
            if zeros > max(others):
                yield IndexPut(node) if node.operator == "ScatterND" else ScatterAdd(node)


def _is_added_zeros(scatter: Node) -> bool:
    zeros, (result,) = scatter.call.inputs[0], scatter.results
    is_added = [(user.operator, [*user.call.inputs[1:]]) for user in result.consumers] == [("Add", [result])]
    if not is_added or "reduction" in scatter.call.attrs:
        return False
    if filled := producer(zeros, "ConstantOfShape"):
        value = filled.call.attribute("value")
        return value is None or not Data(value).array().any()
    # For `index_put` the exporter never folds the zeros.
    array = constant(zeros) if scatter.operator != "ScatterND" else None
    return array is not None and not array.any()
