"""How often each value is read while a graph is being edited, and what has taken each value's place."""

from collections.abc import Sequence

from ..graph.ir import Graph, Node, Value


class UseCounts:
    """Only `live` nodes count, which are those that an output needs. An output of a graph is read once."""

    def __init__(self, root: Graph) -> None:
        self.counts: dict[Value, int] = {}
        self.live: set[Node] = set()
        self.replacements: dict[Value, Value] = {}
        self._change(root.outputs, 1)

    def count(self, value: Value) -> int:
        return self.counts.get(value, 0)

    def latest(self, value: Value) -> Value:
        while value in self.replacements:
            value = self.replacements[value]
        return value

    def replace(self, was: Value, now: Value) -> None:
        """Whatever reads `was` is to read `now`."""
        if was is now:
            return
        if self.latest(now) is was:  # Two patterns that undo each other lead back to where they began.
            del self.replacements[now]
        count = self.count(was)
        self._change([now], count)
        self._change([was], -count)
        self.replacements[was] = self.latest(now)

    def _change(self, values: Sequence[Value], by: int) -> None:
        counts, live, replacements = self.counts, self.live, self.replacements
        pending = [(values, by)]
        while pending:
            values, by = pending.pop()
            for value in values:
                if value in replacements:
                    value = self.latest(value)
                counts[value] = counts.get(value, 0) + by
                if (node := value.producer) is None:
                    continue
                if by > 0 and node not in live:
                    live.add(node)
                    pending.append((_reads(node), 1))
                elif by < 0 and node in live and all(counts.get(result, 0) <= 0 for result in node.results):
                    live.remove(node)
                    pending.append((_reads(node), -1))


def _reads(node: Node) -> Sequence[Value]:
    call = node.call
    if not call.graphs:
        return call.inputs
    return [*call.inputs, *(value for graph in call.graphs.values() for value in graph.outputs)]
