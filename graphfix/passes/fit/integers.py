"""Guards against the overflows of a runtime whose integers are narrower than the model's."""

import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce

from onnx import TensorProto

from ...engine.narrowing import IN_INT32, WIDE_INTEGERS, require_fit, require_of_result
from ...errors import Refusal
from ...graph.ir import Graph, Node, Value
from ...graph.sizes import Expr, Size, Symbol
from ...language import Tensor, check
from ...standard.guards import GUARD
from ..context import Context
from .editing import Editor
from .overflows import Overflow, Overflows, observed_in

_AXIS_BOUNDS = (16_000_000, 4_000_000, 1_000_000, 250_000, 40_000)
"""One guard on the inputs' axes stands in for several on what follows from them, by the first that does."""
_MAX_TRIED = 6


def guard_integers(context: Context, is_narrow: bool) -> None:
    root = context.graph
    find = partial(Overflows, root, context.target, observed_in(root) if is_narrow else None)
    found = find({})
    axes = _axis_bounds(lambda axes: len(find(axes)), _axes_behind(found, root)) if len(found) > 1 else {}
    if found:
        _IntegerGuards(context, find(axes) if axes else found, axes).run()


def _axis_bounds(count: Callable[[dict[Expr, int]], int], axes: list[Expr]) -> dict[Expr, int]:
    """The loosest that leave the fewest overflows, if that saves a guard."""
    fewest = count(dict.fromkeys(axes, _AXIS_BOUNDS[-1]))
    if fewest >= count({}) - 1:
        return {}
    for axis in axes[:_MAX_TRIED]:
        others = [other for other in axes if other != axis]
        axes = others if count(dict.fromkeys(others, _AXIS_BOUNDS[-1])) <= fewest else axes
    return next(x for x in (dict.fromkeys(axes, bound) for bound in _AXIS_BOUNDS) if count(x) <= fewest)


class _IntegerGuards(Editor):
    def __init__(self, context: Context, overflows: Sequence[Overflow], axes: dict[Expr, int]) -> None:
        super().__init__(context)
        self.axes, self.overflows = axes, defaultdict[Node | Graph, list[Overflow]](list)
        for overflow in overflows:
            self.overflows[overflow.place].append(overflow)
        self.earlier = [node.name for node in context.graph.all_nodes() if node.operator == GUARD]

    def enter(self, graph: Graph) -> None:
        places = {size: (x, axis) for x in graph.inputs[::-1] for axis, size in enumerate(x.aval.shape or ())}
        if graph is self.context.graph and self.axes:
            self.builder.name_prefix = "inputs"
            tests = (Tensor(places[size][0]).shape[places[size][1]] <= n for size, n in self.axes.items())
            check(reduce(operator.and_, tests), f"{self.profile.name} has too few bits for longer axes")

    def visit(self, node: Node) -> None:
        for graph in node.call.graphs.values():
            self.subgraph(graph)
        self.keep(node)
        for overflow in self.overflows.get(node, ()):
            self._guard(overflow)

    def outputs(self, graph: Graph) -> list[Value]:
        for overflow in self.overflows.get(graph, ()):
            self.builder.name_prefix = overflow.value.name
            self._guard(overflow)
        return graph.outputs

    def _guard(self, overflow: Overflow) -> None:
        place, value, bounds, room, is_result = overflow
        why = f"{self.profile.name} holds int64 in 32 bits"
        if isinstance(place, Node) and room is not IN_INT32:
            why = f"{self.profile.name} computes an integer {place.call.op} in float32"
        if value.aval.data:
            raise Refusal(f"{why}, but the model needs the number {max(bounds, key=abs)}")
        label = re.sub(r"_\d+$", "", self.builder.name_prefix)  # The writer numbers names that repeat.
        if any(
            f"({why}, at {name})" in text
            for text in self.earlier
            for name in (label, self.builder.name_prefix)
        ):
            return  # An earlier run for this target has made it.
        if isinstance(place, Node) and is_result:
            require_of_result(place.call, bounds, room, why)
        elif isinstance(place, Node) and place.operator in ("BitCast", "BitShift"):
            raise Refusal(f"{why}, and there is no guard for the result of {place.operator}")
        else:
            require_fit(value, bounds, room, why)


def _axes_behind(overflows: Iterable[Overflow], root: Graph) -> list[Expr]:
    """The inputs' axes whose lengths go into these integers."""
    pending, seen, sizes = [x.value for x in overflows], set[Value](), set[Expr]()
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            aval, node = value.aval, value.producer
            sizes.update(_atoms(*aval.shape or (), *(() if aval.elements is None else aval.elements.flat)))
            is_followed = aval.dtype in (*WIDE_INTEGERS, TensorProto.BOOL) and aval.elements is None
            pending += node.call.inputs if node and (is_followed or aval.static_shape is not None) else ()
    axes = (size for value in root.inputs for size in value.aval.shape or ())
    return [*dict.fromkeys(size for size in axes if isinstance(size, Expr) and size in sizes)]


def _atoms(*sizes: Size) -> Iterator[Expr]:
    pending, seen = [size for size in sizes if isinstance(size, Expr)], set[Symbol]()
    while pending:
        for symbol in set(pending.pop().symbols()) - seen:
            seen.add(symbol)
            pending += (x for x in symbol.definition[1:] if isinstance(x, Expr))
            yield Expr.of(symbol)
