"""Copies of a standard call with other arguments."""

from typing import Any

import numpy as np
from onnx import AttributeProto

from ..graph.abstract import AbstractValue
from ..graph.data import Array, numpy_dtype
from ..graph.ir import Call, Value
from .schemas import make_attribute, schema_of

_KINDS = {
    str: AttributeProto.STRING,
    int: AttributeProto.INT,
    list: AttributeProto.INTS,
    np.ndarray: AttributeProto.FLOATS,
}


def with_attributes(call: Call, **values: Any) -> Call:
    """A list holds integers, and an array floats."""
    attrs = {name: make_attribute(name, value, _KINDS[type(value)]) for name, value in values.items()}
    return call._replace(attrs={**call.attrs, **attrs})


def without_attributes(call: Call, *names: str) -> Call:
    return call._replace(attrs={key: attribute for key, attribute in call.attrs.items() if key not in names})


def with_inputs(call: Call, **values: Value | None) -> Call:
    """None leaves an input out."""
    signature, inputs = schema_of(call), dict(enumerate(call.inputs))
    assert signature is not None
    inputs |= {signature.positions[name]: value or Value("") for name, value in values.items()}
    return call.on(in_order(inputs))


def in_order(inputs: dict[int, Value]) -> list[Value]:
    last = max((index for index, value in inputs.items() if not value.absent), default=-1)
    return [inputs.get(index) or Value("") for index in range(last + 1)]


def constant(data: Any, dtype: int) -> Value:
    """A value that is in no graph yet. `Builder.adopt` gives it one."""
    with np.errstate(over="ignore"):
        return Value("constant", AbstractValue.of(np.array(data).astype(numpy_dtype(dtype))), generated=True)


def contents(value: Value | None) -> Array | None:
    return value.aval.data.array() if value is not None and value.aval.data else None
