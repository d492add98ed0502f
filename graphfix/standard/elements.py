"""Shape arithmetic: following the elements of small integer tensors through the operators that move them."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from ..graph.abstract import AbstractValue
from ..graph.data import Array
from ..graph.ir import Call, Value
from ..graph.sizes import Expr, Size, derived, is_natural, maximum, minimum, operands_of, reaches, unless_zero
from .schemas import NotKnown, argument, known, require
from .shapes import dims, indices, slices

_MAX_OPERANDS = 31  # Of a function of NumPy's.


def elements_of(call: Call, result: AbstractValue) -> Any:
    """The elements of a small result whose type and shape are known. Raises `NotKnown` or `Malformed`."""
    if call.op == "Shape":
        return dims(call.inputs[0])[call.attribute("start") : call.attribute("end")]
    if call.op == "Size":
        return reduce(operator.mul, dims(call.inputs[0]), 1)
    if call.op in ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten"):
        array, shape = _elements(call.inputs[0]), result.static_shape or ()
        require(array.size == math.prod(shape), "the result would have another number of elements")
        return array.reshape(shape)
    if call.op == "Cast" and result.dtype == TensorProto.INT64:
        return _elements(call.inputs[0])
    if call.op in _ELEMENTWISE and len(call.inputs) <= _MAX_OPERANDS and not call.attribute("fmod"):
        return np.frompyfunc(_ELEMENTWISE[call.op], len(call.inputs), 1)(*map(_elements, call.inputs))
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


def _product(call: Call, result: AbstractValue) -> Array:
    if math.prod(result.static_shape or ()) != 1:
        raise NotKnown
    return np.full(result.static_shape or (), reduce(operator.mul, _elements(call.inputs[0]).flat, 1), object)


def _fill(call: Call, result: AbstractValue) -> Array:
    fill = _elements(Value("", AbstractValue.of(call.attribute("value"))))
    require(fill.size == 1, "the value must be one number")
    return np.full(result.static_shape or (), fill.item(), object)


_MOVES: dict[str, Callable[[Call, AbstractValue], Any]] = {
    "Concat": _concat,
    "ConstantOfShape": _fill,
    "Expand": lambda call, result: np.broadcast_to(_elements(call.inputs[0]), result.static_shape or ()),
    "Gather": _gather,
    "ReduceProd": _product,
    "Slice": _slice,
    "Transpose": lambda call, _: _elements(call.inputs[0]).transpose(call.attribute("perm")),
}


def _divide(a: Size, b: Size) -> Size:
    """ONNX rounds towards zero."""
    if b == 0:
        raise NotKnown
    if is_natural(a, b) or a % b == 0:
        return a // b
    if isinstance(a, int) and isinstance(b, int):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    return derived("Div", a, b, natural=False)


def _modulo(a: Size, b: Size) -> Size:
    if b == 0:
        raise NotKnown
    return a % b


def _less(a: Size, b: Size) -> Size:
    if is_natural(b - (a + 1)):
        return 1
    return 0 if reaches(a, b) else derived("<", a, b, natural=True)


def _equal(a: Size, b: Size) -> Size:
    if a == b:
        return 1
    return 0 if 1 in (_less(a, b), _less(b, a)) else derived("==", a, b, natural=True)


def _where(condition: Size, a: Size, b: Size) -> Size:
    if isinstance(condition, int) or a == b:
        return b if condition == 0 else a
    if operands_of(condition, "==") == (b, 0) and is_natural(b):
        return unless_zero(b, a)
    return derived("where", condition, a, b, natural=is_natural(a, b))


_ELEMENTWISE: dict[str, Callable[..., Size]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Div": _divide,
    "Mod": _modulo,
    "Max": lambda *sizes: reduce(maximum, sizes),
    "Min": lambda *sizes: reduce(minimum, sizes),
    "Less": _less,
    "Greater": lambda a, b: _less(b, a),
    "LessOrEqual": lambda a, b: 1 - _less(b, a),
    "GreaterOrEqual": lambda a, b: 1 - _less(a, b),
    "Equal": _equal,
    "Not": lambda a: 1 - a,
    "And": operator.mul,
    "Or": lambda a, b: a + b - a * b,
    "Where": _where,
}
