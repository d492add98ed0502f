"""Operator signatures, and a call's arguments by name, whether an opset has them as inputs or attributes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, cast

import onnx
from onnx import AttributeProto, TensorProto, checker, defs, shape_inference

from ..graph.abstract import AbstractValue
from ..graph.ir import DEFAULT_DOMAINS, Call, Value, decode
from ..graph.sizes import Size

NEWEST_OPSET = defs.onnx_opset_version()
RULE_OPSET = min(28, NEWEST_OPSET)
"""The form in which rules write standard operators. It is fixed, so that a newer onnx changes no rule."""

_TENSOR_TYPES = {f"tensor({name.lower()})": code for name, code in TensorProto.DataType.items()}
_CODES = onnx.helper.get_all_tensor_dtypes()
_TYPE_ATTRIBUTES = {"to", "dtype", "output_datatype", "output_dtype", "stash_type", "softmax_precision"}
"""The attributes that name an element type."""
_T = TypeVar("_T")
_Option = defs.OpSchema.FormalParameterOption

ONNX_ERRORS = (shape_inference.InferenceError, checker.ValidationError, ValueError, IndexError, RuntimeError)
"""What ONNX's C++ raises. Ours would be bugs, so catch them around the call into ONNX alone."""


class NotKnown(Exception):
    """Something that an inference needs is known only at run time."""


class Malformed(Exception):
    """A call's operands or attributes make no sense. The message says why."""


def require(condition: object, need: str) -> None:
    if not condition:
        raise Malformed(need)


def known(fact: _T | None) -> _T:
    if fact is None:
        raise NotKnown
    return fact


@dataclass(frozen=True)
class Parameter:
    name: str
    dtypes: frozenset[int]
    variable: str | None
    """Parameters with the same type variable have the same type."""
    required: bool
    variadic: bool
    containers: frozenset[str]
    """Which of "seq", "opt" and "map" it may be."""

    def holds(self, aval: AbstractValue) -> bool:
        if aval.container is not None:
            return str(aval)[:3] in self.containers
        return not aval.dtype or aval.dtype in self.dtypes


class Schema:
    def __init__(self, schema: defs.OpSchema) -> None:
        self.source = schema
        self._accepted: set[object] = set()
        self._checked: set[object] = set()
        self.since: int = schema.since_version
        self.has_body: bool = schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
        self.inputs = [self._parameter(formal) for formal in schema.inputs]
        self.outputs = [self._parameter(formal) for formal in schema.outputs]
        self.positions = {parameter.name: index for index, parameter in enumerate(self.inputs)}
        attributes = schema.attributes.items()
        self.attributes = {name: int(a.type) for name, a in attributes}  # type: ignore[call-overload]
        self.required = {name for name, a in attributes if a.required}
        self.defaults = {name: decode(a.default_value) for name, a in attributes if a.default_value.type}

    @staticmethod
    def _parameter(formal: defs.OpSchema.FormalParameter) -> Parameter:
        dtypes = frozenset(_TENSOR_TYPES[name] for name in formal.types if name in _TENSOR_TYPES)
        variable = formal.type_str if formal.is_homogeneous else None
        optional, variadic = formal.option == _Option.Optional, formal.option == _Option.Variadic
        containers = frozenset(name[:3] for name in formal.types if name not in _TENSOR_TYPES)
        return Parameter(formal.name, dtypes, variable, not (optional or variadic), variadic, containers)

    def input(self, index: int) -> Parameter | None:
        if index < len(self.inputs):
            return self.inputs[index]
        return self.inputs[-1] if self.inputs and self.inputs[-1].variadic else None

    def operands(self, call: Call) -> Iterator[tuple[Parameter, Value]]:
        for index, value in enumerate(call.inputs):
            if not value.absent and (parameter := self.input(index)):
                yield parameter, value

    def why_illegal(self, call: Call) -> str | None:
        """Why this version of the operator does not take this call, if it does not."""
        if call.attrs and (mistyped := self._mistyped(call)):
            return mistyped
        types = tuple([value.aval.dtype if value.name else None for value in call.inputs])
        if (key := (types, tuple(call.attrs), call.arity)) in self._accepted:
            return None
        if (why := self._why_illegal(call)) is None:
            self._accepted.add(key)
        return why

    def malformation(self, call: Call) -> str | None:
        """An objection that holds whatever the types of the operands."""
        return self._mistyped(call) or self._misshapen(call)

    def check(self, call: Call) -> None:
        """Raise `Malformed` unless the call has the inputs, outputs and attributes that formulas read."""
        key: list[object] = [not value.name for value in call.inputs]
        for name, given in call.attrs.items():
            key.append((name, given.type, given.ref_attr_name, name in _TYPE_ATTRIBUTES and given.i))
        if (form := (call.arity, *key)) not in self._checked:
            if why := self.malformation(call):
                raise Malformed(f"it {why}")
            require(call.arity and (call.inputs or not self.source.min_input), "it lacks inputs or outputs")
            require(not any(a.ref_attr_name for a in call.attrs.values()), "an attribute has no value")
            self._checked.add(form)

    def _mistyped(self, call: Call) -> str | None:
        for name, given in call.attrs.items():
            kind = self.attributes.get(name, given.type)
            if given.type != kind and not given.ref_attr_name:
                wanted, found = map(AttributeProto.AttributeType.Name, (kind, given.type))
                return f"takes {name!r} as {wanted}, not as {found}"
            names_type = name in _TYPE_ATTRIBUTES and given.HasField("i")
            if names_type and given.i not in (*_CODES, self.defaults.get(name)):
                return f"does not know the element type {given.i} in {name!r}"
        return None

    def _misshapen(self, call: Call) -> str | None:
        if unknown := [name for name in call.attrs if name not in self.attributes and name[:2] != "__"]:
            return f"has no attribute {unknown[0]!r}"
        if call.inputs and self.input(len(call.inputs) - 1) is None:
            return f"does not take {len(call.inputs)} inputs"
        if call.arity > self.source.max_output:
            return f"does not have {call.arity} outputs"
        needed = {parameter.name for parameter in self.inputs if parameter.required} | self.required
        if missing := needed - {parameter.name for parameter, _ in self.operands(call)} - set(call.attrs):
            return f"needs {min(missing)!r}"
        return None

    def _why_illegal(self, call: Call) -> str | None:
        if misshapen := self._misshapen(call):
            return misshapen
        bound: dict[str, Value] = {}
        for parameter, value in self.operands(call):
            if not value.aval.dtype:
                continue
            if value.aval.dtype not in parameter.dtypes:
                return f"does not take {value.aval} as {parameter.name!r}"
            first = bound.setdefault(parameter.variable, value) if parameter.variable else value
            if first.aval.dtype != value.aval.dtype:
                return f"does not take {first.aval} together with {value.aval}"
        return None

    def gives(self, call: Call, results: Sequence[AbstractValue]) -> bool:
        """Whether this version has results of these types, and takes any sequences among the operands."""
        outputs = [self.outputs[min(index, len(self.outputs) - 1)] for index in range(len(results))]
        operands = (parameter.holds(value.aval) for parameter, value in self.operands(call))
        return all(map(Parameter.holds, outputs, results)) and all(operands)

    def output_dtype(self, call: Call, index: int) -> int:
        """An output's type as far as the signature alone fixes it."""
        output = self.outputs[min(index, len(self.outputs) - 1)]
        if len(output.dtypes) == 1:
            return min(output.dtypes)
        for parameter, value in self.operands(call) if output.variable else ():
            if parameter.variable == output.variable and value.aval.dtype:
                return value.aval.dtype
        return TensorProto.UNDEFINED


@cache
def schema(op: str, opset: int, domain: str = "") -> Schema | None:
    try:
        found = defs.get_schema(op, opset, domain)
    except (defs.SchemaError, TypeError):  # It takes only opsets of 32 bits.
        return None
    return None if found.deprecated else Schema(found)


def schema_of(call: Call) -> Schema | None:
    return schema(call.op, call.opset) if call.domain in DEFAULT_DOMAINS else None


def is_malformed(call: Call) -> bool:
    """Whether a standard node has neither its own opset's form nor the one that rules take."""
    own = schema_of(call)
    return own is not None and all(s.malformation(call) for s in (own, schema(call.op, RULE_OPSET) or own))


def is_commutative(op: str) -> bool:
    return op in ("Add", "Mul", "And", "Or", "Xor", "Equal", "Max", "Min")


def argument(call: Call, name: str, signature: Schema | None = None) -> Any:
    """The input (a `Value`) or the attribute of this name, else its default, else None."""
    if name in call.attrs:
        return decode(call.attrs[name])
    if (signature := signature or schema_of(call)) is None:
        return None
    index = signature.positions.get(name, len(call.inputs))
    if index < len(call.inputs) and not call.inputs[index].absent:
        return call.inputs[index]
    return signature.defaults.get(name)


def sizes(call: Call, name: str) -> list[Size] | None:
    """An argument that is a list of integers, symbolic ones included. None if it is left out."""
    found = argument(call, name)
    if not isinstance(found, Value):
        return None if found is None else list(found)
    if found.aval.elements is not None:
        return list(found.aval.elements.flat)
    if found.aval.data is not None and found.aval.dtype == TensorProto.INT32:
        return list(map(int, found.aval.data.array().ravel()))
    raise NotKnown


def integers(call: Call, name: str) -> list[int] | None:
    """An argument that is a list of constant integers. None if it is left out."""
    found = sizes(call, name)
    if found and not all(isinstance(size, int) for size in found):
        raise NotKnown
    return cast("list[int] | None", found)


def make_attribute(name: str, value: Any, kind: Any) -> AttributeProto:
    if kind == AttributeProto.FLOAT:
        value = float(value)
    elif kind == AttributeProto.FLOATS:
        value = list(map(float, value))
    elif kind == AttributeProto.INT:
        value = value.__index__()
    elif kind == AttributeProto.INTS:
        value = [item.__index__() for item in value]
    return onnx.helper.make_attribute(name, value, attr_type=kind)


def as_proto(call: Call) -> onnx.NodeProto:
    """The call as a lone node, with inputs i0, i1, ... and outputs o0, o1, ..."""
    inputs = ["" if value.absent else f"i{index}" for index, value in enumerate(call.inputs)]
    outputs = [f"o{index}" for index in range(call.arity)]
    return onnx.NodeProto(op_type=call.op, input=inputs, output=outputs, attribute=call.attrs.values())
