"""Range analysis: bounds on the elements of a tensor, from the nodes that compute it."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import combinations

import numpy as np
from onnx import TensorProto, numpy_helper

from ..graph.abstract import AbstractValue
from ..graph.data import Array, numpy_dtype
from ..graph.facts import NO_FACTS
from ..graph.intervals import EVERYTHING, Interval, of_function, product
from ..graph.ir import Call, Graph, Value
from ..graph.sizes import Expr, Size, Symbol, least
from .families import EXTREMES, MOVES
from .guards import condition_of
from .holding import is_position, output_parameter
from .schemas import NotKnown, argument, integers, schema_of

MAX_VOLUME = 2**30
"""A runtime that computes in 32 bits is taken to hold no tensor of more elements."""

_MAX_DEPTH = 24
_MAX_AXES = 6
_MAX_READ = 2**26
_UNIT = ("Cos", "Erf", "Sigmoid", "Sign", "Sin", "Softmax", "Tanh")
_SUMS = ("CumSum", "ReduceSum")


class Ranges:
    """A float's bounds are those of its elements that are not NaN."""

    def __init__(self) -> None:
        self._known: ChainMap[Value | Expr | Symbol, Interval] = ChainMap()
        self._shapes: ChainMap[object, None] = ChainMap()

    @staticmethod
    def within(root: Graph, axes: Mapping[Expr, int]) -> Ranges:
        """With what follows from the main graph's tensors and guards, and from these bounds on axes."""
        ranges, facts = Ranges(), NO_FACTS
        for condition in filter(None, map(condition_of, root.nodes)):
            facts = facts.given(condition) or facts
        for size in {size for value in root.inputs for size in value.aval.shape or ()}:
            if isinstance(size, Expr):
                ranges._narrow(size, (0, min(facts.greatest(size) or math.inf, axes.get(size, math.inf))))
        for value in root.defines():
            ranges.exists(value.aval)
        return ranges

    @contextmanager
    def in_subgraph(self) -> Iterator[None]:
        """What is learnt here does not hold outside."""
        outer = self._known, self._shapes
        self._known, self._shapes = self._known.new_child(), self._shapes.new_child()
        try:
            yield
        finally:
            self._known, self._shapes = outer

    def exists(self, aval: AbstractValue) -> None:
        """There is such a tensor, so each product of its run-time sizes is bounded."""
        shape = aval.shape or ()
        if aval.static_shape is not None or shape in self._shapes:
            return
        self._shapes[shape] = None
        varying = [size for size in shape if isinstance(size, Expr)][:_MAX_AXES]
        room = MAX_VOLUME // math.prod(max(size, 1) for size in shape if isinstance(size, int))
        for count in range(1, len(varying) + 1):
            for factors in combinations(varying, count):
                self._narrow(math.prod(factors), (0, room))

    def assume(self, value: Value, bounds: Interval) -> None:
        self._known[value] = bounds = _common(self.of(value), bounds)
        if (elements := value.aval.elements) is not None:
            for size in elements.flat:
                self._narrow(size, bounds)

    def of(self, value: Value, depth: int = _MAX_DEPTH) -> Interval:
        aval, node = value.aval, value.producer
        if value not in self._known:
            bounds = of_type(aval.dtype)
            if aval.data:
                bounds = _common(bounds, of_constant(aval))
            elif node and depth and aval.dtype and schema_of(node.call):
                found = self.result(node.call, node.results.index(value), aval, depth - 1)
                bounds = found if is_within(found, bounds) else bounds  # Beyond them, it wraps round.
            if aval.elements is not None and aval.elements.size == 1:
                self._narrow(aval.elements.item(), bounds)
            self._known[value] = bounds
        if aval.elements is None or aval.data:
            return self._known[value]
        return _common(self._known[value], hull(map(self._size, aval.elements.flat)))

    def result(self, call: Call, index: int, aval: AbstractValue, depth: int = _MAX_DEPTH) -> Interval:
        """Of a standard call's result, as if its type had no bounds."""
        signature, op = schema_of(call), call.op
        assert signature is not None
        if call.graphs:
            return EVERYTHING
        if aval.dtype == TensorProto.BOOL:  # A Cast makes 1 of a fraction too.
            return 0, 1
        if op != "Cast" and is_position(output_parameter(signature, index)):
            return self._position(call)
        if op == "ConstantOfShape":
            return _of_array(numpy_helper.to_array(call.attrs["value"].t)) if call.attrs else (0, 0)
        data = [x for p, x in signature.operands(call) if op == "Cast" or not is_position(p)]
        data = data[{"OneHot": 2, "Where": 1}.get(op, 0) :]
        bounds = [self.of(x, depth) for x in data]
        is_integer = bool(aval.dtype) and numpy_dtype(aval.dtype).kind in "iu"
        if op in _SUMS:
            return product(hull([bounds[0], (0, 0)]), (0, self._terms(call)))
        if op == "Range" and aval.shape:
            steps = product((0, self._size(aval.shape[0])[1] - 1), bounds[2])
            return _common(hull(bounds[:2]), _arithmetic("Add", [bounds[0], steps], is_integer))
        if op == "Clip":
            low, high = (
                self._argument(call, name, end, depth)
                for name, end in zip(("min", "max"), EVERYTHING, strict=True)
            )
            return _arithmetic("Min", [_arithmetic("Max", [bounds[0], low], is_integer), high], is_integer)
        if op in ("Max", "Min", "Relu") or op not in MOVES | EXTREMES:
            return _arithmetic(op, bounds, is_integer and not call.attribute("fmod"))
        if call.attribute("reduction", "none") in ("add", "mul"):
            return EVERYTHING
        return hull([*bounds, (call.attribute("value", 0),) * 2] if op in ("Pad", "Trilu") else bounds)

    def _argument(self, call: Call, name: str, default: float, depth: int) -> Interval:
        given = argument(call, name)
        return (
            self.of(given, depth) if isinstance(given, Value) else (default if given is None else given,) * 2
        )

    def _position(self, call: Call) -> Interval:
        """Of sizes or indices."""
        x = call.inputs[0].aval if call.inputs else AbstractValue()
        self.exists(x)
        if call.op in ("ArgMax", "ArgMin", "TopK") and x.shape:
            return 0, self._size(x.shape[argument(call, "axis")])[1] - 1
        if call.op in ("NonZero", "Shape") and x.shape is not None:
            return 0, hull(map(self._size, x.shape))[1] - (call.op == "NonZero")
        return 0, MAX_VOLUME

    def _terms(self, call: Call) -> float:
        """How many a sum has at most."""
        x = call.inputs[0].aval
        self.exists(x)
        if x.shape is None:
            return MAX_VOLUME
        try:
            axes = integers(call, "axis" if call.op == "CumSum" else "axes")
        except NotKnown:
            axes = None
        return min(
            self._size(math.prod(x.shape[axis] for axis in axes or range(len(x.shape))))[1], MAX_VOLUME
        )

    def _size(self, size: Size, depth: int = _MAX_DEPTH) -> Interval:
        if not isinstance(size, Expr):
            return size, size
        terms = (
            reduce(product, [(c, c), *(self._symbol(x, depth) for x in factors)])
            for factors, c in size.terms.items()
        )
        bounds = _common(_arithmetic("Sum", [*terms], is_integer=True), (least(size), math.inf))
        return _common(bounds, self._known.get(size, EVERYTHING))

    def _symbol(self, symbol: Symbol, depth: int) -> Interval:
        if symbol not in self._known:
            function, *operands = symbol.definition if depth and symbol.definition else (None,)
            found = (
                of_function(function, [self._size(x, depth - 1) for x in operands])
                if operands
                else EVERYTHING
            )
            self._known[symbol] = _common(found, symbol.bounds)
        return _common(self._known[symbol], self._known.get(Expr.of(symbol), EVERYTHING))

    def _narrow(self, size: Size, bounds: Interval) -> None:
        if isinstance(size, Expr):
            self._known[size] = _common(self._known.get(size, EVERYTHING), bounds)


def of_type(dtype: int) -> Interval:
    if dtype == TensorProto.BOOL:
        return 0, 1
    if not dtype or numpy_dtype(dtype).kind not in "iu":
        return EVERYTHING
    limits = np.iinfo(numpy_dtype(dtype))
    return limits.min, limits.max


def of_constant(aval: AbstractValue) -> Interval:
    """A large weight of floats is not read."""
    is_read = aval.data and numpy_dtype(aval.dtype).kind in (
        "iu" if (aval.nbytes or 0) > _MAX_READ else "biuf"
    )
    return _of_array(aval.data.array()) if is_read and aval.data else EVERYTHING


def hull(bounds: Iterable[Interval]) -> Interval:
    lows, highs = [*zip(*bounds, strict=True)] or [(0,), (0,)]
    return min(lows), max(highs)


def is_within(inner: Interval, outer: Interval) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def _common(a: Interval, b: Interval) -> Interval:
    return max(a[0], b[0]), min(a[1], b[1])


def _of_array(array: Array) -> Interval:
    array = array[array == array].astype(float if array.dtype.kind not in "iu" else array.dtype)
    return (array.min().item(), array.max().item()) if array.size else (0, 0)


def _arithmetic(op: str, bounds: Sequence[Interval], is_integer: bool) -> Interval:
    """The rounding of floats is left out. Those who rely on a float's bounds leave room for it."""
    if not bounds:
        return EVERYTHING
    lows, highs = zip(*bounds, strict=True)
    (low, high), magnitude = bounds[0], max(map(abs, bounds[0]))
    match op:
        case "Add" | "Sum":
            found = sum(lows), sum(highs)
        case "Sub":
            found = low - highs[1], high - lows[1]
        case "Mul":
            found = reduce(product, bounds)
        case "Div" if lows[1] > 0 or (is_integer and lows[1] == 0):  # An integer division by 0 has failed.
            divisors = max(lows[1], 1) if is_integer else lows[1], max(highs[1], is_integer)
            found = hull([(0, 0), product(bounds[0], (1 / divisors[1], 1 / divisors[0]))])
        case "Div" if is_integer:
            found = -magnitude, magnitude
        case "Mod":
            divisor = max(map(abs, bounds[1]))
            is_natural = lows[1] >= 0 and (is_integer or low >= 0)
            found = (0, min(divisor, high) if low >= 0 else divisor) if is_natural else (-divisor, divisor)
        case "Neg":
            found = -high, -low
        case "Abs":
            found = 0, magnitude
        case "Sqrt":
            found = 0, math.sqrt(max(high, 0))
        case "Max" | "Relu":
            found = (max(lows), max(highs)) if op == "Max" else (max(low, 0), max(high, 0))
        case "Min":
            found = min(lows), min(highs)
        case "Cast" | "CastLike" | "ReduceMean":
            found = hull([bounds[0], (0, 0)]) if is_integer else bounds[0]
        case "Ceil" | "Floor" | "Round":
            found = float(np.floor(low)), float(np.ceil(high))
        case "BitwiseAnd" if max(lows) >= 0:
            found = 0, min(high for low, high in bounds if low >= 0)
        case "BitwiseAnd" | "BitwiseNot" | "BitwiseOr" | "BitwiseXor":
            bits = int(max(-min(lows) - 1, *highs)).bit_length()
            found = -(2**bits) if min(lows) < 0 or op == "BitwiseNot" else 0, 2**bits - 1
        case _:
            found = (-1, 1) if op in _UNIT else EVERYTHING
    return EVERYTHING if any(map(math.isnan, found)) else found
