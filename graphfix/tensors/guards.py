"""`check`: a condition that is decided now if it can be, and else becomes a guard."""

import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from ..builder.builder import current
from ..errors import Refusal
from ..graph.abstract import AbstractValue
from ..graph.formulas import formula
from ..graph.ir import Call, Value
from ..graph.sizes import UNKNOWN
from ..standard.guards import FAILING, GUARD, PASSING, guard_name
from ..text import printable
from .functions import cat, where
from .tensor import Tensor, tensor

_WIDELY_RUN = tuple(map(np.dtype, (np.float16, np.float32, np.float64, np.int32, np.int64)))


def check(condition: bool | Tensor, message: str) -> None:
    """The result is right only if this holds, in every element. `message` says what is needed.

    If it is known to be false, the node is refused. If it is not known, the model fails on any input that
    makes it false.
    """
    builder, test = current(), tensor(condition, bool)
    aval = builder.decided(test._value).aval
    known = aval.data.array() if aval.data else aval.elements
    if known is not None and (known == 0).any():
        raise Refusal(message)
    if aval.data or 0 in (aval.shape or ()):
        return
    if builder.is_simplifying:
        raise Refusal(f"it is not known that this holds: {message}")
    is_lone = aval.static_shape is not None and math.prod(aval.static_shape) == 1
    domain = formula(test._value, builder.root.inputs, builder.sides, is_lone=is_lone)
    # Runtimes disagree on the minimum of nothing.
    test = test.reshape() if is_lone else (~test).to(np.float32).sum() < 0.5
    if (key := (test._value.aval.symbol or test._value, message)) not in builder.graph.guards:
        builder.graph.guards[key] = _guard(test, printable(guard_name(domain, located(message))))
    builder.assume(aval.condition)


def located(message: str) -> str:
    """With the node and the user's line that it comes from."""
    node, line = current().name_prefix, current().place and f"{current().place}: "
    return message if message.partition(": ")[0] == node else f"{line}{message}, at {node}"


def add_guard(test: Tensor, domain: str, reason: str) -> None:
    """Have the model fail unless this scalar is true. `domain` states the same to the user."""
    if test._value not in (guards := current().graph.guards):
        guards[test._value] = _guard(test, printable(guard_name(domain, reason)))


def add_guard_node(shape: Tensor, name: str) -> None:
    """A guard that exists already, in a new place. It fails unless the shape is `PASSING`."""
    if (guards := current().graph.guards).get(key := (shape._value, name)) is None:
        guards[key] = _reshape(shape, name)


def guarded(outputs: Sequence[Value]) -> list[Value]:
    """The outputs of the current graph, made to depend on its guards."""
    builder = current()
    if not builder.graph.guards:
        return list(outputs)
    zero = guards_zero()
    if not any(map(_holds_numbers, outputs)):
        raise Refusal("the model needs a guard, but has no output of a known numeric type to carry it")
    return [_less(Tensor(value), zero)._value if _holds_numbers(value) else value for value in outputs]


def guards_zero() -> Tensor:
    """A scalar that depends on the guards of the current graph. It falls to the caller to have it read."""
    builder = current()
    builder.name_prefix, guards = "guards", list(map(Tensor, builder.graph.guards.values()))
    builder.graph.guards.clear()
    if not builder.target.has(
        "ReduceMax"
    ):  # Its lowerings may need guards. Two Reshapes in a row would merge.
        return sum(((zero + zero).reshape() for zero in guards), tensor(0.0))
    return cat(guards).amax() if guards else tensor(0.0)


def _guard(test: Tensor, name: str) -> Value:
    return _reshape(where(test, tensor(PASSING), tensor(FAILING)), name)


def _reshape(shape: Tensor, name: str) -> Value:
    builder, operands = current(), [tensor([[0.0]])._value, shape._value]
    aval = AbstractValue(TensorProto.FLOAT, (UNKNOWN,) * 2).refined()
    (zero,) = builder.add(Call("Reshape", builder.opset, operands), [aval])
    assert zero.producer is not None
    zero.producer.name, zero.producer.operator = name, GUARD
    return zero


def _holds_numbers(value: Value) -> bool:
    return bool(value.aval.dtype) and Tensor(value).dtype.kind not in "Oc"


def _less(x: Tensor, zero: Tensor) -> Tensor:
    """Unlike a sum this keeps -0.0, and unlike a product it cannot be worked out for a constant 0."""
    if x.dtype == bool:
        return x ^ zero.to(bool)
    wide = x.dtype if x.dtype in _WIDELY_RUN else np.float32 if x.is_floating else np.int64
    return (x.to(wide) - zero.to(wide)).to(x.dtype)
