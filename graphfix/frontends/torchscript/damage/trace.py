"""Recovering the sizes that a model was traced at.

Behind a placeholder the exporter declares outputs at their traced sizes, and a dense layer takes only one
size. Each is an equation that the traced inputs solve.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np

from ....graph.abstract import Avals
from ....graph.data import Array
from ....graph.ir import Graph, Spec
from ....graph.sizes import Expr, Size, Symbol

_LONGEST = 2**20
_CHUNK = 2**16

_FUNCTIONS: dict[object, Callable[..., Any]] = {
    "//": lambda a, b: a // np.where(b == 0, 1, b),
    "max": np.maximum,
    "min": np.minimum,
    "or": lambda a, b: np.where(a == 0, b, a),
    "broadcast": lambda *sizes: reduce(_broadcast, sizes),
}


class Trace:
    def __init__(self, graph: Graph, outputs: Avals, specs: Sequence[Spec]) -> None:
        declared = [*_declared(outputs, specs)]
        self.is_contradicted = any(axis and isinstance(a, int) and a != b for axis, a, b in declared)
        """Whether an output, apart from its batch, cannot have its declared size."""
        pairs = [*((a, b) for _, a, b in declared), *_contracted(graph)]
        self.equations = {(a, b) for a, b in pairs if isinstance(a, Expr) and isinstance(b, int)}
        self._unknowns: dict[Symbol, frozenset[Symbol]] = {}
        self._solutions = cache(self._solve)

    def value(self, size: Size) -> int | None:
        """What the size was in the trace, if the file admits only one answer."""
        if isinstance(size, int):
            return size
        if len(unknowns := self._unknowns_of(size)) != 1:
            return None
        (unknown,) = unknowns
        values = np.unique(_evaluate(size, {unknown: self._solutions(unknown)}))
        return int(values[0]) if len(values) == 1 else None

    def shows_one(self, size: Size) -> bool:
        """Whether the size, such as an area, was 1, since a multiple of it was no more than the factor."""
        return any(left == size * right for left, right in self.equations if right > 0)

    def _solve(self, unknown: Symbol) -> Array:
        """By trying every length: the formulas are nested roundings, which have no inverse."""
        equations = [pair for pair in self.equations if self._unknowns_of(pair[0]) == {unknown}]
        found = np.arange(0)
        for start in range(1, _LONGEST, _CHUNK) if equations else ():
            lengths = np.arange(start, start + _CHUNK)
            for left, right in equations:
                lengths = lengths[_evaluate(left, {unknown: lengths}) == right]
            found = np.concatenate([found, lengths])
        return found[:0] if _LONGEST in found else found

    def _unknowns_of(self, *sizes: Size) -> frozenset[Symbol]:
        """A symbol is an unknown itself, unless it is a known function of just one other."""
        symbols = {symbol for size in sizes if isinstance(size, Expr) for symbol in size.symbols()}
        for symbol in symbols - self._unknowns.keys():
            function, *operands = symbol.definition or (None,)
            inner = self._unknowns_of(*operands) if function in _FUNCTIONS else frozenset()
            self._unknowns[symbol] = inner if len(inner) == 1 else frozenset([symbol])
        return frozenset().union(*map(self._unknowns.__getitem__, symbols))


def _declared(outputs: Avals, specs: Sequence[Spec]) -> Iterator[tuple[int, Size, int]]:
    for aval, spec in zip(outputs, specs, strict=True):
        dims = spec.info.type.tensor_type.shape.dim
        if aval.shape is not None and len(aval.shape) == len(dims):
            pairs = enumerate(zip(aval.shape, dims, strict=True))
            yield from ((axis, size, dim.dim_value) for axis, (size, dim) in pairs if dim.dim_value > 0)


def _contracted(graph: Graph) -> Iterator[tuple[Size, Size]]:
    for node in graph.nodes:
        shapes = [value.aval.shape or () for value in node.call.inputs[:2]]
        if node.operator in ("Gemm", "MatMul") and len(shapes) == 2 and min(map(len, shapes)) > 1:
            left, right = (bool(node.call.attribute(name)) for name in ("transA", "transB"))
            yield shapes[0][-1 - left], shapes[1][-2 + right]


def _evaluate(size: Size, values: dict[Symbol, Array]) -> Any:
    if isinstance(size, int):
        return size
    for symbol in size.symbols():
        if symbol not in values:
            function, *operands = symbol.definition
            values[symbol] = _FUNCTIONS[function](*(_evaluate(operand, values) for operand in operands))
    return sum(factor * math.prod(values[symbol] for symbol in term) for term, factor in size.terms.items())


def _broadcast(a: Array, b: Array) -> Array:
    """Lengths that do not broadcast give -1, which solves nothing."""
    return np.where(a == 1, b, np.where((b == 1) | (a == b), a, -1))
