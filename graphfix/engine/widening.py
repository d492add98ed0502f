"""Computing a call in a wider type, where the opset or the runtime lacks the operator for its own."""

from collections.abc import Hashable, Mapping, Sequence

from onnx import AttributeProto, TensorProto, helper, numpy_helper

from ..builder.builder import current
from ..graph.abstract import AbstractValue, Avals
from ..graph.data import numpy_dtype
from ..graph.ir import Call, Value
from ..language import Tensor
from ..standard.inference import infer
from ..standard.schemas import schema_of
from ..tensors.regions import Operand
from ..tensors.tensor import aval_of, value_of

_T = TensorProto
FLOATS: list[dict[int, int]] = [dict.fromkeys((_T.FLOAT16, _T.BFLOAT16), _T.FLOAT)]
_SMALL = (_T.BOOL, _T.INT8, _T.UINT8, _T.INT16, _T.UINT16)
INTEGERS: list[dict[int, int]] = [
    dict.fromkeys(_SMALL, _T.INT32),
    dict.fromkeys((*_SMALL, _T.INT32, _T.UINT32), _T.INT64),
]
"""Sums and products wrap round alike in any of them."""
_CARRIED_SINCE = 16
_BOUND_TO_ITS_TYPE = ("Cast", "Bit", "Quantize", "Integer", "Sequence", "Optional")


def widened(call: Call, results: Avals, options: Sequence[Mapping[int, int]]) -> Sequence[Tensor] | None:
    """By the first of these changes of type that makes it one node that the target runs."""
    builder, signature = current(), schema_of(call)
    is_bound = any(word.lower() in call.op.lower() for word in _BOUND_TO_ITS_TYPE)
    if signature is None or call.graphs or is_bound or not all(aval.dtype for aval in results):
        return None
    for wider in options:
        types = {
            value: wide
            for parameter, value in signature.operands(call)
            if (wide := wider.get(value.aval.dtype)) in parameter.dtypes
        }
        attrs = _attributes(call, wider)
        trial = call._replace(attrs=attrs).on([_retyped(value, types.get(value)) for value in call.inputs])
        if (not types and attrs == call.attrs) or signature.why_illegal(trial):
            continue
        legal = builder.target.legal_form(trial, wide_results := infer(trial))
        if legal and builder.target.has_kernel(legal, wide_results):
            inputs = [_wide(x, types[x]) if x in types else x for x in call.inputs]
            outputs = builder.emit(trial.on(inputs))
            if call.op == "ReduceMax" and results[0].dtype == _T.BOOL:  # That of no integers is negative.
                return [Tensor(outputs[0]) > 0]
            return list(map(_narrow, outputs, results))
    return None


class Carrier:
    """Takes bfloat16 into or out of a subgraph as float32, where the opset's If and Loop do not take it."""

    def __init__(self) -> None:
        self._places: set[int] = set()

    def widen(self, operands: Sequence[Operand]) -> list[Operand]:
        if current().opset < _CARRIED_SINCE:
            tensors = ((i, aval_of(x)) for i, x in enumerate(operands) if isinstance(x, Tensor))
            self._places = {i for i, aval in tensors if aval.dtype == _T.BFLOAT16 and not aval.container}
        return self._cast(operands, _T.FLOAT)

    def restore(self, operands: Sequence[Operand]) -> list[Operand]:
        return self._cast(operands, _T.BFLOAT16)

    def _cast(self, operands: Sequence[Operand], dtype: int) -> list[Operand]:
        return [x.to(numpy_dtype(dtype)) if i in self._places else x for i, x in enumerate(operands)]


def _wide(value: Value, dtype: int) -> Value:
    """The steps of one rule pass floats on unrounded, as those of one kernel of PyTorch's do."""
    unrounded = current().built(_unrounded_key(value))
    return unrounded if isinstance(unrounded, Value) else value_of(Tensor(value).to(numpy_dtype(dtype)))


def _narrow(value: Value, result: AbstractValue) -> Tensor:
    narrow = Tensor(value).to(numpy_dtype(result.dtype))
    if value.aval.dtype == _T.FLOAT != result.dtype and value.aval.data is None:
        current().once(_unrounded_key(value_of(narrow)), lambda: value)
    return narrow


def _unrounded_key(value: Value) -> Hashable:
    return "unrounded", current().name_prefix, value


def _retyped(value: Value, dtype: int | None) -> Value:
    if dtype is None:
        return value
    if value.aval.data and value.aval.shape == ():  # An older opset may need it as an attribute.
        return Value(value.name, AbstractValue.of(value.aval.data.array().astype(numpy_dtype(dtype))))
    return Value(value.name, AbstractValue(dtype, value.aval.shape))


def _attributes(call: Call, wider: Mapping[int, int]) -> Mapping[str, AttributeProto]:
    """An operator without data operands has its type in an attribute."""
    attrs = dict(call.attrs)
    if "dtype" in attrs and attrs["dtype"].i in wider:
        attrs["dtype"] = helper.make_attribute("dtype", wider[attrs["dtype"].i])
    if "value" in attrs and (fill := attrs["value"].t).data_type in wider:
        array = numpy_helper.to_array(fill).astype(numpy_dtype(wider[fill.data_type]))
        attrs["value"] = helper.make_attribute("value", numpy_helper.from_array(array))
    return attrs
