"""Work that both sides of an `If` do goes before it or behind it."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from onnx import TensorProto

from ....builder.builder import call_key
from ....graph.abstract import AbstractValue
from ....graph.ir import Node, Value
from ....standard.evaluation import is_pure
from ....standard.guards import GUARD
from ....standard.inference import infer_or_unknown
from .branch import Branch, Pair, Side, copy

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")


class _Step(NamedTuple):
    """An operation of both sides."""

    node: Node
    operands: list[Pair]
    results: list[Pair]


def hoist(branch: Branch) -> bool:
    """One of the sides always runs, so what both compute from outer values can be computed first."""
    then, otherwise, start = branch.then, branch.otherwise, len(branch.before)
    waiting: dict[Hashable, list[Node]] = {}
    for node in filter(_is_movable, otherwise.work()):
        waiting.setdefault(_kind(node), []).append(node)
    for node in filter(_is_movable, then.work()):
        if not then.own.isdisjoint(operands := then.operands(node)):
            continue
        alike = waiting.get(_kind(node), [])
        if twin := next((x for x in alike if _names(otherwise.operands(x)) == _names(operands)), None):
            alike.remove(twin)
            branch.before.append(moved := _moved(node, operands, _hoisted_avals(node, twin, operands)))
            _read_from(then, node, moved)
            _read_from(otherwise, twin, moved)
    return len(branch.before) > start


def _hoisted_avals(node: Node, twin: Node, operands: list[Value]) -> list[AbstractValue]:
    """What was known in a side may rest on the condition."""
    rows = zip(infer_or_unknown(node.call.on(operands)), node.results, twin.results, strict=True)
    return [aval.refined(a.aval.common(b.aval)) for aval, a, b in rows]


def _read_from(side: Side, old: Node, new: Node) -> None:
    pairs = ((was, now) for was, now in zip(old.results, new.results, strict=True) if not was.absent)
    place = side.graph.nodes.index(old)
    copies = [copy(now, was) for was, now in pairs]
    side.graph.nodes[place : place + 1] = copies


def sink(branch: Branch) -> bool:
    """As much of the sides' equal endings as leaves the If no more results, each of one shape."""
    steps, outputs = list[_Step](), branch.pairs()
    count, ends = 0, set[Pair]()
    for step, pending in _endings(branch, set(outputs.values())):
        steps.append(step)
        fresh = pending.difference(outputs.values())
        if len(pending) <= len(outputs) and all(map(_are_alike, fresh)):
            count, ends = len(steps), fresh
    if not count:
        return False
    values = {pair: result for result, pair in outputs.items()}
    nodes = []
    for node, operands, results in reversed(steps[:count]):
        for pair in (pair for pair in operands if pair in ends and pair not in values):
            values[pair] = branch.add_result(pair)
        inputs = [pair[0] if _is_shared(pair) else values[pair] for pair in operands]
        nodes.append(moved := _moved(node, inputs, list(map(branch.either, results))))
        values.update(zip(results, moved.results, strict=True))
    sunk = {result: values[pair] for result, pair in outputs.items() if values[pair].producer in nodes}
    branch.after[:0] = [*nodes, *branch.replace(sunk)]
    return True


def _endings(branch: Branch, pending: set[Pair]) -> Iterator[tuple[_Step, set[Pair]]]:
    """From the last, each step that nothing else in its sides reads, and what the If must give without it."""
    then, otherwise = branch.sides
    readings = [side.readings() for side in branch.sides]
    for counts, side in zip(readings, branch.sides, strict=True):
        counts.subtract(map(side.source, side.graph.outputs))
    for node in filter(_is_movable, reversed(then.work())):
        wanted = {pair for pair in pending if pair[0] in node.results}
        twin = next((otherwise.producer(b) for _, b in wanted), None)
        if twin is None or not _is_movable(twin) or _kind(twin) != _kind(node):
            continue
        operands = list(zip(then.operands(node), otherwise.operands(twin), strict=True))
        results = list(zip(node.results, twin.results, strict=True))
        wanted |= {pair for pair in pending if pair[1] in twin.results}
        is_read = any(readings[0][a] or readings[1][b] for a, b in results)
        if is_read or not wanted.issubset(results) or not all(_can_vary(node, pair) for pair in operands):
            continue
        for counts, values in zip(readings, zip(*operands, strict=True), strict=False):
            counts.subtract(values)
        pending = (pending - wanted) | {pair for pair in operands if not _is_shared(pair)}
        yield _Step(node, operands, results), pending


def _can_vary(node: Node, pair: Pair) -> bool:
    """A runtime may need a weight or an argument to be constant, or do better for it."""
    if _is_shared(pair) or not any(value.aval.data or value.absent for value in pair):
        return True
    return node.operator in _ARITHMETIC and all(value.aval.shape == () for value in pair)


def _is_shared(pair: Pair) -> bool:
    return pair[0] is pair[1] or (pair[0].absent and pair[1].absent)


def _are_alike(pair: Pair) -> bool:
    a, b = (value.aval for value in pair)
    is_carried = TensorProto.FLOAT <= a.dtype <= TensorProto.UINT64  # By the If of any opset.
    return is_carried and a.shape is not None and (a.dtype, a.shape) == (b.dtype, b.shape)


def _is_movable(node: Node) -> bool:
    are_tensors = all(
        value.aval.container is None and value.aval.dtype for value in node.results if value.name
    )
    return are_tensors and node.operator != GUARD and is_pure(node.call)


def _kind(node: Node) -> Hashable:
    return call_key(node.call.on([])), len(node.call.inputs), *(value.absent for value in node.results)


def _names(operands: list[Value]) -> list[Value | None]:
    return [None if value.absent else value for value in operands]


def _moved(node: Node, operands: list[Value], avals: list[AbstractValue]) -> Node:
    results = [Value(old.name, aval, generated=True) for old, aval in zip(node.results, avals, strict=True)]
    return Node(node.call.on(operands), results, node.name, node.source)
