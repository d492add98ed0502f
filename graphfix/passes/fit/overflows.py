"""Where an integer may overflow in a runtime that holds int64 in 32 bits, or takes integers through float32.

Sums, products and moves are right modulo 2**32 whatever overflows, and a valid index or size is small. So an
int64 must fit only if it is *observed*: compared, divided, converted or given out, or leads to one that is.
A constant beyond 32 bits is held saturated, which serves as long as it is only moved and compared.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from ...engine.narrowing import GROWING, IN_FLOAT32, IN_INT32, WIDE_INTEGERS, Room
from ...graph.intervals import Interval
from ...graph.ir import Graph, Node, Value
from ...graph.sizes import Expr
from ...standard.control import is_control_flow
from ...standard.families import COMPARISONS, EXTREMES, MOVES
from ...standard.guards import GUARD
from ...standard.holding import is_position
from ...standard.ranges import MAX_VOLUME, Ranges, is_within
from ...standard.schemas import schema_of
from ...standard.target import Target

_INT64 = TensorProto.INT64
_MODULAR = MOVES | {"Add", "CumSum", "Mul", "Neg", "ReduceProd", "ReduceSum", "Sub", "Sum"}
_CLAMPING = ("Loop", "NonMaxSuppression", "Slice", "Trilu")
"""They take a bound or a count of any size."""
_ORDERING = COMPARISONS | {"ArgMax", "ArgMin", "TopK"}
_MAX_HUGE = 8


class Overflow(NamedTuple):
    place: Node | Graph
    value: Value
    bounds: Interval
    room: Room
    is_result: bool = False
    """The node that computes it may overflow, so the value itself cannot tell."""


class Overflows(list[Overflow]):
    """Each is taken to be guarded from there on. `axes` are further bounds on the inputs' sizes."""

    def __init__(
        self, root: Graph, target: Target, observed: set[Value] | None, axes: Mapping[Expr, int]
    ) -> None:
        """`observed` is None for a runtime that has all 64 bits."""
        assert target.profile is not None
        self._target, self._rounding = target, target.profile.rounds_integers
        self._is_narrow, self._observed = observed is not None, observed or set()
        self._ranges = Ranges.within(root, axes)
        self._huge: dict[Value, frozenset[int]] = {}
        """The constants beyond 32 bits that each value may hold."""
        for value in filter(self._observed.__contains__, root.inputs):
            self._require(root, value, IN_INT32)
        self._graph(root)

    def _graph(self, graph: Graph) -> None:
        for node in graph.nodes:
            if node.call.graphs or any(
                x.aval.dtype in WIDE_INTEGERS for x in (*node.call.inputs, *node.results)
            ):
                self._node(node)
        for value in graph.outputs if self._is_narrow else ():
            if self._huge_in(value):
                self._require(graph, value, IN_INT32)

    def _node(self, node: Node) -> None:
        is_kept = self._target.keeps(node.operator)
        if self._is_narrow and not is_kept and node.operator != "Constant":
            self._pass_on_huge(node)
        for graph in node.call.graphs.values():
            with self._ranges.in_subgraph():
                for index, value in enumerate(graph.inputs if self._is_narrow else ()):
                    if value.aval.dtype == _INT64:  # What it is given has been observed.
                        is_count = index == 0 and node.operator == "Loop"
                        self._ranges.assume(value, (0, MAX_VOLUME) if is_count else IN_INT32.holds)
                self._graph(graph)
        if (
            node.operator in self._rounding
            and not is_kept
            and node.call.inputs[0].aval.dtype in WIDE_INTEGERS
        ):
            for index, value in enumerate(node.call.inputs):
                if value.aval.dtype in WIDE_INTEGERS and not _is_position(node, index):
                    self._require(node, value, IN_FLOAT32)
            if node.results[0].aval.dtype in WIDE_INTEGERS:
                self._require_of_result(node, node.results[0], IN_FLOAT32)
        for value in node.results:
            if value in self._observed and not value.aval.data and value not in self._huge:
                if is_kept or not schema_of(node.call) or node.operator in ("BitCast", "BitShift"):
                    self._require(node, value, IN_INT32)
                elif node.operator in GROWING and not is_control_flow(node.call):
                    self._require_of_result(node, value, IN_INT32)
                else:
                    self._ranges.assume(value, IN_INT32.holds)
            if value.aval.dtype in WIDE_INTEGERS:
                self._ranges.of(value)  # In order, so that no later question goes deep.

    def _require(self, place: Node | Graph, value: Value, room: Room) -> None:
        if not is_within(bounds := self._ranges.of(value), room.holds):
            self.append(Overflow(place, value, bounds, room))
            self._ranges.assume(value, (-room.limit, room.limit))

    def _require_of_result(self, node: Node, value: Value, room: Room) -> None:
        bounds = self._ranges.result(node.call, node.results.index(value), value.aval)
        if not is_within(bounds, room.holds) and not is_within(self._ranges.of(value), room.holds):
            self.append(Overflow(node, value, bounds, room, is_result=True))
            self._ranges.assume(value, (-room.limit, room.limit))

    def _pass_on_huge(self, node: Node) -> None:
        op, inputs = node.operator, node.call.inputs
        data = [value for index, value in enumerate(inputs) if not _is_position(node, index)]
        huge = frozenset[int]().union(*map(self._huge_in, data))
        if op == "ConstantOfShape" and node.results[0].aval.dtype == _INT64:
            huge = frozenset({int(self._ranges.of(node.results[0])[0])})
        is_ambiguous = op in _ORDERING and len({number > 0 for number in huge}) < len(huge)
        is_move = op in MOVES and node.call.attribute("reduction") not in ("add", "mul")
        passes = is_move or op in EXTREMES | _ORDERING or op in ("ConstantOfShape", "Shape", "Size")
        for value in inputs:
            if self._huge_in(value) and (
                is_ambiguous or not passes if value in data else op not in _CLAMPING
            ):
                self._require(node, value, IN_INT32)
        for value in node.results if huge and passes else ():
            if value.aval.dtype == _INT64 and not is_within(self._ranges.of(value), IN_INT32.holds):
                self._huge[value] = huge

    def _huge_in(self, value: Value) -> frozenset[int]:
        if value.aval.data and value.aval.dtype == _INT64 and value not in self._huge:
            array, (low, high) = value.aval.data.array(), IN_INT32.holds
            self._huge[value] = frozenset(
                np.unique(array[(array < low) | (array > high)])[:_MAX_HUGE].tolist()
            )
        return self._huge.get(value, frozenset())


def observed_in(root: Graph) -> set[Value]:
    pending = [value for graph in root.graphs() for value in graph.outputs]
    for node in root.all_nodes():
        op, result = node.operator, node.results[0].aval.dtype if node.results else 0
        is_direct = op == "Cast" and result == TensorProto.FLOAT and node.call.inputs[0] in root.inputs
        for index, value in enumerate(
            () if is_direct or op in ("Shape", "Size", GUARD) else node.call.inputs
        ):
            if value.aval.dtype == _INT64 and (
                op in _CLAMPING if _is_position(node, index) else not _carries(node, index)
            ):
                pending.append(value)
    observed = set()
    while pending:
        if (value := pending.pop()).aval.dtype == _INT64 and value not in observed:
            observed.add(value)
            if source := value.producer:
                pending += (x for index, x in enumerate(source.call.inputs) if _carries(source, index))
    return observed


def _is_position(node: Node, index: int) -> bool:
    signature = schema_of(node.call)
    return bool(signature and (parameter := signature.input(index)) and is_position(parameter))


def _carries(node: Node, index: int) -> bool:
    """Whether the operand only goes into the result, in a way that wrapping round does not disturb."""
    is_data = not _is_position(node, index) and not (node.operator == "OneHot" and index < 2)
    return node.operator in _MODULAR and is_data and node.call.attribute("reduction") not in ("max", "min")
