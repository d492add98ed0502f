"""Bounds on the sizes and integers that follow from data, such as how many elements are not zero."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from onnx import TensorProto

from ..graph.abstract import AbstractValue, has_elements
from ..graph.intervals import HUGE
from ..graph.ir import Call
from ..graph.sizes import UNKNOWN, Size, interval, symbol
from .schemas import NotKnown
from .shapes import dims


def _along(call: Call) -> Size:
    """The length of the axis that it works along, or of all axes if it names none."""
    shape, axis = dims(call.inputs[0]), call.attribute("axis")
    return shape[axis] if axis is not None and -len(shape) <= axis < len(shape) else math.prod(shape)


_MOST: dict[str, Callable[[Call], Size]] = {
    "Compress": _along,
    "NonMaxSuppression": lambda call: math.prod(dims(call.inputs[1])),
    "NonZero": _along,
    "Unique": _along,
}
"""A bound on each size of the results that is not known."""
COUNTING = frozenset([*_MOST, "ReduceSum"])


def with_bounds(call: Call, results: list[AbstractValue]) -> list[AbstractValue]:
    """The results of a `COUNTING` operator, with new symbols for what is not known but is bounded."""
    with suppress(NotKnown):
        if call.op == "ReduceSum":
            return [_count_of_mask(call, results[0])]
        if (most := interval(_MOST[call.op](call))[1]) < HUGE:
            return [
                replace(
                    x,
                    shape=x.shape and tuple(symbol(bounds=(0, most)) if n is UNKNOWN else n for n in x.shape),
                )
                for x in results
            ]
    return results


def _count_of_mask(call: Call, result: AbstractValue) -> AbstractValue:
    cast = call.inputs[0].producer
    is_mask = cast and cast.operator == "Cast" and cast.call.inputs[0].aval.dtype == TensorProto.BOOL
    if not is_mask or result.shape != () or not has_elements(result.dtype, ()) or result.elements is not None:
        return result
    most = interval(math.prod(dims(call.inputs[0])))[1]
    return AbstractValue.of_elements(result.dtype, symbol(bounds=(0, most)))
