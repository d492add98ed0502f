"""`op.Name(...)`: any standard operator."""

from collections.abc import Iterator
from typing import Any, overload

import numpy as np
from onnx import AttributeProto, numpy_helper

from ..builder.builder import current
from ..errors import Refusal
from ..graph.data import numpy_dtype
from ..graph.ir import Call, Value
from ..standard.schemas import RULE_OPSET, Parameter, Schema, make_attribute, schema
from ..text import shorten
from .tensor import Tensor, tensor

OTHER_ATTRIBUTES = "**"
"""The keyword under which a pattern's `**attributes` reach an operator."""


class Variable(Tensor):
    """A pattern's variable. It stands for an operand or an attribute, or starred for a run of operands."""

    def __iter__(self) -> Iterator[Tensor]:
        return iter([Variable(Value(f"*{self._value.name}"))])


class Operator:
    def __init__(self, name: str, signature: Schema) -> None:
        self._name = name
        self._schema = signature

    @overload
    def __call__(self, *inputs: Any, outputs: int, **arguments: Any) -> tuple[Tensor, ...]: ...
    @overload
    def __call__(self, *inputs: Any, **arguments: Any) -> Tensor: ...
    def __call__(
        self, *inputs: Any, outputs: int | None = None, **arguments: Any
    ) -> Tensor | tuple[Tensor, ...]:
        """Keywords name inputs or attributes, and None leaves one out. `outputs=n` gives a tuple."""
        current().budget.spend()
        given, attrs = dict(enumerate(inputs)), {}
        for name, argument in arguments.items():
            if name in self._schema.positions:
                given[self._schema.positions[name]] = argument
            elif name == OTHER_ATTRIBUTES:
                attrs[name] = AttributeProto(name=name)
            elif name not in self._schema.attributes:
                raise Refusal(f"{self._name} has no input or attribute {name!r}")
            elif argument is not None:
                attrs[name] = _attribute(name, argument, self._schema.attributes[name])
        arity = outputs or self._schema.source.min_output
        values = current().emit(Call(self._name, RULE_OPSET, self._operands(given), attrs, arity))
        return Tensor(values[0]) if outputs is None and arity == 1 else tuple(map(Tensor, values))

    def _operands(self, given: dict[int, Any]) -> list[Value]:
        operands = {index: (self._parameter(index), x) for index, x in given.items() if x is not None}
        bound = {p.variable: x._value.aval.dtype for p, x in operands.values() if isinstance(x, Tensor)}
        values = [Value("") for _ in range(max(operands, default=-1) + 1)]
        for index, (parameter, operand) in operands.items():
            code = min(parameter.dtypes) if len(parameter.dtypes) == 1 else bound.get(parameter.variable)
            typed = isinstance(operand, Tensor | np.ndarray)
            values[index] = tensor(operand, numpy_dtype(code) if code and not typed else None)._value
        return values

    def _parameter(self, index: int) -> Parameter:
        if (parameter := self._schema.input(index)) is None:
            raise Refusal(f"{self._name} takes at most {len(self._schema.inputs)} inputs")
        return parameter


class _Operators:
    """Standard operators in their opset-28 form. The engine makes them legal for the model's opset."""

    def __getattr__(self, name: str) -> Operator:
        if (signature := schema(name, RULE_OPSET)) is None:
            raise AttributeError(f"ONNX has no operator {name!r}")
        return Operator(name, signature)


op = _Operators()


def _attribute(name: str, value: Any, kind: int) -> AttributeProto:
    if isinstance(value, Variable):
        return AttributeProto(name=name, ref_attr_name=value._value.name)
    if kind == AttributeProto.TENSOR:
        value = numpy_helper.from_array(tensor(value).numpy())
    try:
        return make_attribute(name, value, kind)
    except (TypeError, ValueError, AttributeError) as error:
        raise Refusal(f"the attribute {name!r} cannot be {shorten(repr(value), 40)}") from error
