"""Computing integers in a narrower type than their own, with guards where they are not known to fit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from ..builder.builder import current
from ..errors import Refusal
from ..graph.abstract import AbstractValue, Avals
from ..graph.data import numpy_dtype
from ..graph.intervals import Interval
from ..graph.ir import Call, Value
from ..language import Tensor, check, is_native, op
from ..standard.families import COMPARISONS, EXTREMES, MOVES
from ..standard.holding import is_position, output_parameter
from ..standard.ranges import Ranges, is_within
from ..standard.schemas import argument, schema_of
from ..tensors.tensor import value_of

_T = TensorProto
WIDE_INTEGERS = (_T.INT32, _T.UINT32, _T.INT64, _T.UINT64)
SUMS = frozenset(["CumSum", "Einsum", "Gemm", "MatMul", "ReduceL1", "ReduceSum", "ReduceSumSquare"])
_ARITHMETIC = frozenset(["Abs", "Add", "CumProd", "Mul", "Neg", "Pow", "ReduceProd", "Sub", "Sum"])
_BY_SUMS = {"ReduceL2": "ReduceSumSquare", "ReduceMean": "ReduceSum"}
GROWING = SUMS | _ARITHMETIC | MOVES | {*_BY_SUMS, "Cast", "CastLike", "PRelu", "Shrink"}
"""Their results may be larger than their operands, and `in_floats` can tell by how much."""
_IN_FLOATS = (
    MOVES
    | EXTREMES
    | COMPARISONS
    | SUMS
    | _ARITHMETIC
    | {"ArgMax", "ArgMin", "Div", "NonZero", "Range", "Sign"}
)
"""These give the same for whole floats as for integers, once the result is truncated."""


class Room(NamedTuple):
    dtype: int
    holds: Interval
    limit: int
    """A guard keeps magnitudes below this."""


IN_INT32 = Room(_T.INT32, (-(2**31), 2**31 - 1), 2_100_000_000)
"""The margin is for the rounding of a guard, and lets a small offset go without a further one."""
IN_FLOAT32 = Room(_T.FLOAT, (-(2**24), 2**24), 2**24)


def require_fit(value: Value, bounds: Interval, room: Room, why: str) -> None:
    """Guard an operand with these bounds."""
    x, is_held = Tensor(value), max(map(abs, bounds)) <= IN_INT32.holds[1]
    # Of a runtime that computes in 32 bits, only a direct Cast to float sees all of an int64 input.
    x = x if is_held else x.to(np.float32)
    check((x if bounds[0] >= room.holds[0] else abs(x)) < room.limit, why)


def require_of_result(call: Call, bounds: Interval, room: Room, why: str) -> None:
    """Guard an integer result with these bounds. Once it has overflowed, it could not tell."""
    x = in_floats(call)
    x = x if bounds[0] >= room.holds[0] or call.op in SUMS else abs(x)
    check(~(x >= room.limit) if "Cast" in call.op else x < room.limit, why)  # A NaN has no integer anyway.


def in_floats(call: Call) -> Tensor:
    """A float32 tensor that is as large as the call's integer result, or as a sum on the way to it."""
    signature = schema_of(call)
    assert signature is not None
    if call.op in ("Cast", "CastLike"):
        return Tensor(call.inputs[0]).to(np.float32)
    is_sum = call.op in SUMS or call.op in _BY_SUMS or call.op in MOVES
    if call.op not in GROWING:
        raise Refusal(f"there is no guard for the result of {call.op}")
    inputs = list(call.inputs)
    for index, value in enumerate(inputs):
        if (parameter := signature.input(index)) and not is_position(parameter) and not value.absent:
            x = Tensor(value).to(np.float32)
            inputs[index] = value_of(abs(x) if is_sum else x)
    if call.op in _BY_SUMS:
        axes = argument(call, "axes")
        return Tensor(value_of(getattr(op, _BY_SUMS[call.op])(Tensor(inputs[0]), _operand(axes))))
    return Tensor(current().emit(call.on(inputs))[0])


def _operand(given: Any) -> Any:
    return Tensor(given) if isinstance(given, Value) else given


def narrowed(call: Call, results: Avals, may_guard: bool) -> Sequence[Tensor] | None:
    """For a target that lacks this one operator for int64, or for all integers."""
    builder, signature = current(), schema_of(call)
    profile, count = builder.target.profile, len(builder.graph.guards)
    if not profile or not signature or call.graphs or "Cast" in call.op or not all(x.dtype for x in results):
        return None
    for room in (IN_INT32, IN_FLOAT32) if call.op in _IN_FLOATS else (IN_INT32,):
        wide = [dtype for dtype in WIDE_INTEGERS if dtype != room.dtype]
        parameters = map(signature.input, range(len(call.inputs)))
        takes = [
            p and x.aval.dtype in wide and room.dtype in p.dtypes
            for p, x in zip(parameters, call.inputs, strict=True)
        ]
        places = [index for index, is_taken in enumerate(takes) if is_taken]
        if places and is_native(lambda: _emitted(call, places, room)):  # noqa: B023
            outputs = _guarded(call, results, places, room, profile.name)
            return outputs if may_guard or len(builder.graph.guards) == count else None
    return None


def _guarded(call: Call, results: Avals, places: Sequence[int], room: Room, name: str) -> list[Tensor]:
    signature, ranges = schema_of(call), Ranges()
    assert signature is not None
    why = f"{name} has {call.op} only in {numpy_dtype(room.dtype)}"
    for index in places:
        value, parameter = call.inputs[index], signature.input(index)
        is_clamped = call.op == "Slice" and value.aval.data and parameter and is_position(parameter)
        if not is_clamped and not is_within(bounds := ranges.of(value), room.holds):
            require_fit(value, bounds, room, why)
            ranges.assume(value, (-room.limit, room.limit))
    is_data = not any(is_position(p) for p in map(signature.input, places[:1]) if p)
    if is_data and results[0].dtype in WIDE_INTEGERS and not is_position(output_parameter(signature, 0)):
        bounds = ranges.result(call, 0, results[0])
        if not is_within(bounds, room.holds):
            require_of_result(call, bounds, room, why)
    values = _emitted(call, places, room)
    return [Tensor(x).to(numpy_dtype(aval.dtype)) for x, aval in zip(values, results, strict=True)]


def _emitted(call: Call, places: Sequence[int], room: Room) -> Sequence[Value]:
    inputs = [converted(x, room.dtype) if index in places else x for index, x in enumerate(call.inputs)]
    return current().emit(call.on(inputs))


def converted(value: Value, dtype: int) -> Value:
    """In this type. A constant of any size is converted at once, and int64 ones saturate."""
    if value.aval.data is None or value.aval.dtype == dtype:
        return value_of(Tensor(value).to(numpy_dtype(dtype)))
    array = value.aval.data.array()
    if (value.aval.dtype, dtype) == (_T.INT64, _T.INT32):
        array = np.asarray(array.clip(*IN_INT32.holds))
    with np.errstate(over="ignore"):
        return current().constant(AbstractValue.of(array.astype(numpy_dtype(dtype))), value.name)
