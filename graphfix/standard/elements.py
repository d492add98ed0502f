"""Shape arithmetic: following the elements of small integer tensors through the operators that move them."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from ..graph.abstract import AbstractValue
from ..graph.data import Array
from ..graph.facts import IS_ZERO, Facts
from ..graph.ir import Call, Value
from ..graph.piecewise import equal, joined, less, maximum, minimum, select
from ..graph.sizes import Expr, Size, at_least, derived, is_natural, operands_of, unless_zero
from .schemas import NotKnown, argument, known, require
from .shapes import dims, indices, slices

_MAX_OPERANDS = 31  # Of a function of NumPy's.


def elements_of(call: Call, result: AbstractValue, facts: Facts) -> Any:
    """The elements of a small result whose type and shape are known. Raises `NotKnown` or `Malformed`."""
    if call.op == "Shape":
        return dims(call.inputs[0])[call.attribute("start") : call.attribute("end")]
    if call.op == "Size":
        return reduce(operator.mul, dims(call.inputs[0]), 1)
    if call.op in ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten"):
        array, shape = _elements(call.inputs[0]), result.static_shape or ()
        require(array.size == math.prod(shape), "the result would have another number of elements")
        return array.reshape(shape)
    if call.op == "Cast" and result.dtype in (TensorProto.INT64, call.inputs[0].aval.dtype):
        return _elements(call.inputs[0])
    if call.op in _ELEMENTWISE and len(call.inputs) <= _MAX_OPERANDS and not call.attribute("fmod"):
        function = partial(_element, _ELEMENTWISE[call.op], facts)
        return np.frompyfunc(function, len(call.inputs), 1)(*map(_elements, call.inputs))
    if call.op in _MOVES:
        return _MOVES[call.op](call, result)
    raise NotKnown


def _elements(value: Value) -> Array:
    return known(value.aval.elements)


def _gather(call: Call, result: AbstractValue) -> Any:
    places = known(call.inputs[1].aval.data).array()
    array, axis = _elements(call.inputs[0]), argument(call, "axis")
    require(places.dtype.kind == "i", "the indices must be integers")
    length = array.shape[axis]
    require(all(-length <= place < length for place in places.flat), "an index is out of range")
    return np.take(array, places, axis)


def _concat(call: Call, result: AbstractValue) -> Array:
    parts, axis = list(map(_elements, call.inputs)), call.attribute("axis")
    others = {(x.ndim, x.shape[:axis], x.shape[axis:][1:]) for x in parts}
    require(len(others) == 1, "the operands differ in their other sizes")
    return np.concatenate(parts, axis)


def _slice(call: Call, result: AbstractValue) -> Array:
    array = _elements(call.inputs[0])
    for axis, start, end, step in slices(call):
        if isinstance(start, Expr) or isinstance(end, Expr):
            raise NotKnown
        array = np.take(array, np.array(indices(array.shape[axis], start, end, step), np.int64), axis)
    return array


def _reduced(function: Callable[[Size, Size], Size], call: Call, result: AbstractValue) -> Array:
    sizes = [*_elements(call.inputs[0]).flat] or [1] * (call.op == "ReduceProd")
    if math.prod(result.static_shape or ()) != 1 or not sizes:
        raise NotKnown
    return np.full(result.static_shape or (), reduce(function, sizes), object)


def _fill(call: Call, result: AbstractValue) -> Array:
    fill = _elements(Value("", AbstractValue.of(call.attribute("value"))))
    require(fill.size == 1, "the value must be one number")
    return np.full(result.static_shape or (), fill.item(), object)


_MOVES: dict[str, Callable[[Call, AbstractValue], Any]] = {
    "Concat": _concat,
    "ConstantOfShape": _fill,
    "Expand": lambda call, result: np.broadcast_to(_elements(call.inputs[0]), result.static_shape or ()),
    "Gather": _gather,
    "ReduceMax": partial(_reduced, maximum),
    "ReduceMin": partial(_reduced, minimum),
    "ReduceProd": partial(_reduced, operator.mul),
    "Slice": _slice,
    "Transpose": lambda call, _: _elements(call.inputs[0]).transpose(call.attribute("perm")),
}


def _element(function: Callable[..., Size], facts: Facts, *operands: Size) -> Size:
    """With its sign, by which rules choose cheaper forms."""
    size = function(facts, *operands)
    return at_least(size, 0) if facts.is_natural(size) else size


def _divide(facts: Facts, a: Size, b: Size) -> Size:
    """ONNX rounds towards zero."""
    if b == 0:
        raise NotKnown
    if (facts.is_natural(a) and facts.is_natural(b)) or a % b == 0:
        return a // b
    if isinstance(a, int) and isinstance(b, int):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    return derived("Div", a, b, natural=False)


def _modulo(_: Facts, a: Size, b: Size) -> Size:
    if b == 0:
        raise NotKnown
    return a % b


def _where(facts: Facts, condition: Size, a: Size, b: Size) -> Size:
    if operands_of(condition, IS_ZERO) and is_natural(b) and condition == equal(b, 0):
        return unless_zero(b, a)
    return select(condition, a, b, facts)


def _clip(facts: Facts, x: Size, *limits: Size) -> Size:
    x = maximum(x, limits[0], facts) if limits else x
    return minimum(x, limits[1], facts) if limits[1:] else x


_ELEMENTWISE: dict[str, Callable[..., Size]] = {
    "Add": lambda _, a, b: a + b,
    "Sub": lambda _, a, b: a - b,
    "Mul": lambda _, a, b: a * b,
    "Neg": lambda _, a: -a,
    "Abs": lambda facts, a: at_least(maximum(a, -a, facts), 0) if isinstance(a, Expr) else abs(a),
    "Div": _divide,
    "Mod": _modulo,
    "Max": lambda facts, *sizes: reduce(partial(maximum, facts=facts), sizes),
    "Min": lambda facts, *sizes: reduce(partial(minimum, facts=facts), sizes),
    "Clip": _clip,
    "Less": lambda facts, a, b: less(a, b, facts),
    "Greater": lambda facts, a, b: less(b, a, facts),
    "LessOrEqual": lambda facts, a, b: 1 - less(b, a, facts),
    "GreaterOrEqual": lambda facts, a, b: 1 - less(a, b, facts),
    "Equal": lambda facts, a, b: equal(a, b, facts),
    "Cast": lambda facts, a: 1 - equal(a, 0, facts),
    "Not": lambda facts, a: facts.decided(1 - a),
    "And": lambda facts, a, b: joined(a * b, facts),
    "Or": lambda facts, a, b: joined(a + b - a * b, facts),
    "Xor": lambda facts, a, b: joined(a + b - 2 * a * b, facts),
    "Where": _where,
}
