"""Writing a call in another opset's form, where that changes nothing but its spelling."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, TensorProto

from ..graph.abstract import Avals
from ..graph.ir import Call, Value, decode
from .editing import constant, contents, in_order, with_attributes
from .history import CHANGES, Adapter
from .schemas import NEWEST_OPSET, Parameter, Schema, make_attribute, schema, schema_of

ATTRIBUTE_NAMES = {"constant_value": "value"}
_INPUT_NAMES = {attribute: name for name, attribute in ATTRIBUTE_NAMES.items()}
_FORMER_NAMES = {"ScatterElements": "Scatter"}
FIRST_FULL_OPSET = 10
"""The first that has what every rule takes for granted, such as a Slice with run-time bounds."""
NEGATIVE_SINCE = 11
"""The opset from which axes and indices may count from the back."""
_LISTS = (AttributeProto.INTS, AttributeProto.FLOATS)


class _Step(NamedTuple):
    source: Schema
    goal: Schema
    adapter: Adapter | None


def convert_version(call: Call, opset: int) -> Call | None:
    """The same call in the form of `opset`, or None if that opset's operator cannot express it."""
    steps, signature = _steps(call.op, call.opset, opset), _version(call.op, opset)
    if steps is None or signature is None or not call.in_default_domain:
        return None
    for source, goal, adapter in steps:
        call = call._replace(opset=source.since)
        prepared = adapter(call) if adapter else call
        if prepared is None or (moved := _adapt(prepared, source, goal)) is None:
            return None
        call = moved
    call = call._replace(op=signature.source.name, opset=opset)
    return None if signature.why_illegal(call) else with_positive_axes(call)


def least_opset(call: Call, results: Avals, above: int) -> int | None:
    for opset in range(above + 1, NEWEST_OPSET + 1):
        converted = convert_version(call, opset)
        if converted and (signature := schema_of(converted)) and signature.gives(converted, results):
            return opset
    return None


@cache
def changes_meaning(op: str, a: int, b: int) -> bool:
    """Whether the same spelling of this operator may compute something else in the other opset."""
    versions = [n for n in range(max(min(a, b), 7) + 1, max(a, b) + 1) if _is_revision(op, n)]
    return any((op, version) not in CHANGES or CHANGES[op, version].alters for version in versions)


def with_positive_axes(call: Call) -> Call:
    """Opset 10 has no negative axes. PyTorch writes them anyway, and ONNX then infers wrong shapes."""
    name = "axes" if "axes" in call.attrs else "axis"
    if call.opset >= NEGATIVE_SINCE or name not in call.attrs or not call.inputs:
        return call
    attribute, shape = call.attrs[name], call.inputs[0].aval.shape
    axes = list(attribute.ints) if attribute.type == AttributeProto.INTS else [attribute.i]
    if shape is None or call.op == "OneHot" or min(axes, default=0) >= 0:
        return call
    rank = len(shape) + (len(axes) if call.op == "Unsqueeze" else 0)
    axes = [axis + rank if axis < 0 else axis for axis in axes]
    return with_attributes(call, **{name: axes if attribute.type == AttributeProto.INTS else axes[0]})


def _version(op: str, opset: int) -> Schema | None:
    return schema(op, opset) or schema(_FORMER_NAMES.get(op, op), opset)


def _is_revision(op: str, opset: int) -> bool:
    signature = schema(op, opset)
    return signature is not None and signature.since == opset and _version(op, opset - 1) is not None


@cache
def _steps(op: str, start: int, end: int) -> list[_Step] | None:
    """The changes of version on the way that need any work. None if one of them has not been reviewed."""
    steps = []
    for opset in range(min(start, end) + 1, max(start, end) + 1):
        older, newer = _version(op, opset - 1), _version(op, opset)
        if older is None or newer is None:
            return None
        if older.since == newer.since:
            continue
        if (change := CHANGES.get((op, opset))) is None:
            return None
        step = _Step(older, newer, change.up) if start < end else _Step(newer, older, change.down)
        if step.adapter or _arguments(older) != _arguments(newer):
            steps.append(step)
    return steps if start < end else steps[::-1]


def _arguments(signature: Schema) -> object:
    return signature.positions, signature.attributes, signature.defaults


def _adapt(call: Call, source: Schema, goal: Schema) -> Call | None:
    """Turn constant inputs into attributes or the reverse, and drop the defaults that `goal` lacks."""
    attrs, inputs = {}, dict[int, Value]()
    for index, value in enumerate(call.inputs):
        if value.absent:
            continue
        if (parameter := source.input(index)) is None:
            return None
        name = ATTRIBUTE_NAMES.get(parameter.name, parameter.name)
        if name not in goal.attributes:
            position = index if parameter.variadic else goal.positions.get(parameter.name, index)
            if goal.input(position) is None or position in inputs:
                return None
            inputs[position] = value
        elif (attribute := _as_attribute(name, value, goal.attributes[name])) is not None:
            attrs[name] = attribute
        else:
            return None
    for name, attribute in call.attrs.items():
        if name in goal.attributes or name.startswith("__"):
            attrs[name] = attribute
        elif (place := goal.positions.get(_INPUT_NAMES.get(name, name))) is not None:
            if not (dtype := _input_type(goal.inputs[place], attribute, goal, call)):
                return None
            if decode(attribute) != [] or goal.inputs[place].required:
                inputs[place] = constant(decode(attribute), dtype)
        elif decode(attribute) != source.defaults.get(name):
            return None
    return call._replace(inputs=in_order(inputs), attrs=attrs)


def _as_attribute(name: str, value: Value, kind: int) -> AttributeProto | None:
    if (array := contents(value)) is None or (kind not in _LISTS and array.size != 1):
        return None
    items: Any = array.ravel().tolist()
    if kind not in _LISTS:
        (items,) = items
        with np.errstate(over="ignore"):
            if isinstance(items, float) and float(np.float32(items)) != items:  # An attribute has 32 bits.
                return None
    return make_attribute(name, items, kind)


def _input_type(parameter: Parameter, attribute: AttributeProto, goal: Schema, call: Call) -> int:
    if parameter.variable == goal.inputs[0].variable:
        return call.inputs[0].aval.dtype
    integral = attribute.type in (AttributeProto.INT, AttributeProto.INTS)
    return TensorProto.INT64 if integral else TensorProto.FLOAT
