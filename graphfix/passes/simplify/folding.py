"""Computing the model's own nodes on constants, as far as that does not bloat it."""

from collections import Counter

from ...engine.use_counts import UseCounts
from ...graph.abstract import Avals
from ...graph.ir import Graph, Node
from ...standard.evaluation import SMALL_CONSTANT, evaluate
from ...standard.work import WorkBudget

_TINY_CONSTANT = 256
"""A fold may always add so many bytes."""
_SMALL_CONSTANTS_BUDGET = _MEDIUM_CONSTANT = 2**18
_SHARE_OF_WEIGHTS = 0.01
"""What the small constants may come to beyond their budget, and the medium ones in all."""


class Folding:
    """The room is judged by the constants in the graph, whoever made them, so a second pass finds no more."""

    def __init__(self, root: Graph, uses: UseCounts, work: WorkBudget) -> None:
        self.uses, self.work = uses, work
        self.refused: dict[Node, int] = {}
        """The nodes that had no room, with the bytes of their results."""
        self.measure(root)

    def measure(self, root: Graph) -> None:
        held: Counter[int | None] = Counter()
        for size in (value.aval.nbytes or 0 for graph in root.graphs() for value in graph.initializers):
            held[_class_of(size)] += size
        share = int(held[None] * _SHARE_OF_WEIGHTS)
        self.room = {
            SMALL_CONSTANT: _SMALL_CONSTANTS_BUDGET + share - held[SMALL_CONSTANT],
            _MEDIUM_CONSTANT: share - held[_MEDIUM_CONSTANT],
        }

    def fold(self, node: Node, results: Avals) -> Avals | None:
        known = all(aval.data for aval in results)
        if not known and not all(value.aval.data or value.absent for value in node.call.inputs):
            return None
        size, freed = sum(aval.nbytes or 0 for aval in results), self._freed_by(node)
        if node.operator != "Constant" and not self._fits(size, freed):
            self.refused[node] = size
            return None
        constants = results if known else evaluate(node.call, results, size, self.work)
        if constants and (kind := _class_of(size)):
            self.room[kind] -= max(size - freed, 0)
        return constants

    def has_room_now(self) -> bool:
        """Whether a node that was refused would fit, after `measure`."""
        waiting = (node for node in self.refused if node in self.uses.live)
        return any(self._fits(self.refused[node], self._freed_by(node)) for node in waiting)

    def _fits(self, size: int, freed: int) -> bool:
        own = self.room.get(_class_of(size) or 0, 0)
        return size - freed <= max(own, min(self.room[SMALL_CONSTANT], SMALL_CONSTANT), _TINY_CONSTANT)

    def _freed_by(self, node: Node) -> int:
        """The bytes of the weights that only this node needs."""
        weights = Counter(value for value in node.call.inputs if value.aval.data and value.producer is None)
        return sum(value.aval.nbytes or 0 for value, n in weights.items() if self.uses.count(value) == n)


def _class_of(size: int) -> int | None:
    """The most bytes that a constant of its class has, or None for a weight."""
    if size > _MEDIUM_CONSTANT:
        return None
    return SMALL_CONSTANT if size <= SMALL_CONSTANT else _MEDIUM_CONSTANT
