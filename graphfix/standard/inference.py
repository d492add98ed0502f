"""The abstract values of a call's outputs: by our own formulas, or else by ONNX's inference."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, TypeProto, shape_inference

from ..graph.abstract import AbstractValue, has_elements
from ..graph.facts import NO_FACTS, Facts
from ..graph.ir import Call, Value
from ..graph.read import is_fixed
from ..graph.sizes import UNKNOWN, Size, least
from .control import is_control_flow, malformation, output_avals
from .counts import COUNTING, with_bounds
from .editing import with_attributes
from .elements import elements_of
from .schemas import (
    NEWEST_OPSET,
    ONNX_ERRORS,
    Malformed,
    NotKnown,
    Schema,
    as_proto,
    require,
    schema,
    schema_of,
)
from .shapes import SEVERAL_SHAPES, SHAPES

_CONSTANT_ATTRIBUTES = {"value_int": np.int64, "value_ints": np.int64, "value_string": object}
_CONSTANT_ATTRIBUTES |= {"value_float": np.float32, "value_floats": np.float32}
_NUMPY_BROADCASTING_SINCE = 7
_INTEGERS = (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)
_SIZED_BY_FLOATS = ("OneHot", "Range", "Resize", "Upsample")
_AUDITED_OPSET = 26
"""ONNX's inference for the operators of this opset has been compared with onnxruntime's results."""
_MAX_ANSWERS = 4096

_answers: dict[Hashable, list[AbstractValue]] = {}


def infer(call: Call, facts: Facts = NO_FACTS) -> list[AbstractValue]:
    """One for each output, with `UNKNOWN` for the sizes that cannot be told. Raises `Malformed`.

    The facts bear only on elements and on an If, so that a tensor's size has one formula on all paths.
    """
    signature = schema_of(call)
    if signature is None:
        return [AbstractValue()] * call.arity
    if call.op == "Constant" and (constant := _constant(call)):
        return [constant]
    if is_control_flow(call):
        if fault := malformation(call):
            raise Malformed(f"it {fault}")
        return output_avals(call, facts)
    if call.op == "Identity":
        require(len(call.inputs) == call.arity == 1, "it must have one input and one output")
        return [call.inputs[0].aval]
    results = _recalled(call, signature, facts)
    return with_bounds(call, results) if call.op in COUNTING else results


def _recalled(call: Call, signature: Schema, facts: Facts) -> list[AbstractValue]:
    if (key := _question(call)) is None:
        return _infer(call, signature, facts)
    if (answer := _answers.get(key)) is None:
        if len(_answers) >= _MAX_ANSWERS:
            _answers.clear()
        answer = _answers[key] = _infer(call.on([_as_asked(call, value) for value in call.inputs]), signature)
    return [*answer]


def _question(call: Call) -> Hashable:
    """All that the call's inference depends on, if that is likely to come again, as layers do."""
    key: list[Hashable] = [call.op, call.opset, call.arity]
    for value in call.inputs:
        aval = value.aval
        if aval.data:
            is_read = _is_argument(call, aval)
            key.append(aval.data.fingerprint if is_read else (aval.dtype, aval.shape, "weight"))
        elif aval.elements is None and aval.container is None:
            key.append((aval.dtype, aval.shape, *map(least, aval.shape or ())) if value.name else None)
        else:
            return None
    if call.attrs:
        key += [attribute.SerializeToString() for attribute in call.attrs.values()]
    return None if call.graphs or call.op == "NonZero" else tuple(key)  # That looks at its producer.


def _as_asked(call: Call, value: Value) -> Value:
    """The operand with no more than its question holds, so that no answer can depend on more."""
    aval = value.aval
    hidden = aval.data and not _is_argument(call, aval)
    return Value(value.name, AbstractValue(aval.dtype, aval.shape) if hidden else aval)


def _is_argument(call: Call, constant: AbstractValue) -> bool:
    """Whether a constant's contents may bear on the result's shape."""
    kind_matters = constant.dtype in _INTEGERS or call.op in _SIZED_BY_FLOATS
    return kind_matters and (constant.nbytes or 0) < 1024


def _infer(call: Call, signature: Schema, facts: Facts = NO_FACTS) -> list[AbstractValue]:
    signature.check(call)
    if call.opset < _NUMPY_BROADCASTING_SINCE or call.graphs:
        return _by_onnx(call, signature)
    results = _by_formula(call, signature) or _by_onnx(call, signature)
    first = results[0]
    if has_elements(first.dtype, first.shape):
        with suppress(NotKnown):
            results[0] = AbstractValue.of_elements(first.dtype, elements_of(call, first, facts))
    return results


def infer_or_unknown(call: Call, facts: Facts = NO_FACTS) -> list[AbstractValue]:
    """A malformed node of the model may stand in a branch that is never taken. If not, validation tells."""
    try:
        return infer(call, facts)
    except Malformed:
        return [AbstractValue()] * call.arity


def _constant(call: Call) -> AbstractValue | None:
    require(len(call.attrs) == call.arity == 1, "it must have one attribute and one output")
    ((name, attribute),) = call.attrs.items()
    if name == "value" and attribute.type == onnx.AttributeProto.TENSOR:
        return AbstractValue.of(call.weight or attribute.t)
    if name in _CONSTANT_ATTRIBUTES and (newest := schema("Constant", NEWEST_OPSET)):
        newest.check(call)
        return AbstractValue.of(np.array(call.attribute(name), _CONSTANT_ATTRIBUTES[name]))
    return None


def _by_formula(call: Call, signature: Schema) -> list[AbstractValue] | None:
    if call.op not in SHAPES and call.op not in SEVERAL_SHAPES:
        return None
    try:
        shapes = (
            SEVERAL_SHAPES[call.op](call)
            if call.op in SEVERAL_SHAPES
            else [SHAPES[call.op](call)] * call.arity
        )
    except NotKnown:
        return None
    if any(isinstance(dim, int) and not 0 <= dim < 2**63 for shape in shapes for dim in shape or ()):
        raise Malformed("the result would have a negative size, or one beyond 64 bits")
    given = [None if shape is None else tuple(shape) for shape in shapes]
    return [AbstractValue(_dtype(call, signature, index), given[index]) for index in range(call.arity)]


def _dtype(call: Call, signature: Schema, index: int) -> int:
    if call.op == "Cast":
        return call.attrs["to"].i  # Or 0, where an early opset spells the type out.
    if call.op == "ConstantOfShape":
        return call.attrs["value"].t.data_type if "value" in call.attrs else TensorProto.FLOAT
    return signature.output_dtype(call, index)


def _by_onnx(call: Call, signature: Schema) -> list[AbstractValue]:
    operands = {f"i{index}": value.aval for index, value in enumerate(call.inputs) if not value.absent}
    if call.graphs or not all(aval.dtype or aval.container for aval in operands.values()):
        return [AbstractValue(_dtype(call, signature, index)) for index in range(call.arity)]
    if call.op == "STFT":  # The inference of onnx 1.21 has the wrong default.
        call = with_attributes(call, onesided=call.attribute("onesided", 1))
    names: dict[Size, str] = {}
    # A container's type outlives this call, so the names in it must mean the same in the next one.
    types = {name: f.type_proto(lambda n: names.setdefault(n, f"s{hash(n)}")) for name, f in operands.items()}
    small = {name: f.data.proto() for name, f in operands.items() if f.data and _is_argument(call, f)}
    node, opsets = as_proto(call), [onnx.helper.make_opsetid("", call.opset)]
    try:
        inferred = shape_inference.infer_node_outputs(signature.source, node, types, small, None, opsets)
    except ONNX_ERRORS as error:
        raise Malformed(str(error)) from error
    symbols = {name: size for size, name in names.items()}
    outputs = enumerate(inferred.get(name, TypeProto()) for name in node.output)
    results = [_aval(output, symbols, _dtype(call, signature, index)) for index, output in outputs]
    if names and call.opset > _AUDITED_OPSET and schema(call.op, _AUDITED_OPSET) is None:
        return [replace(aval, shape=aval.shape and (UNKNOWN,) * len(aval.shape)) for aval in results]
    return results


def _aval(inferred: TypeProto, symbols: dict[str, Size], dtype: int) -> AbstractValue:
    if inferred.WhichOneof("value") not in ("tensor_type", None):
        return AbstractValue(container=inferred)
    tensor, dims = inferred.tensor_type, inferred.tensor_type.shape.dim
    shape = tuple(dim.dim_value if is_fixed(dim) else symbols.get(dim.dim_param, UNKNOWN) for dim in dims)
    return AbstractValue(tensor.elem_type or dtype, shape if tensor.HasField("shape") else None)
