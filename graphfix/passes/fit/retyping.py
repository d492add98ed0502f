"""Holding the values of a type that the target lacks in one that it has."""

from collections.abc import Mapping

import numpy as np
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from ...diagnostics import Adjusted
from ...engine.narrowing import converted
from ...graph.abstract import AbstractValue
from ...graph.data import numpy_dtype
from ...graph.ir import Graph, Node, Value
from ...language import Tensor, where
from ...standard.control import is_control_flow
from ...standard.families import EXTREMES, MOVES
from ...standard.holding import SMALL_INTEGERS, held_as, output_parameter
from ...standard.profile import type_name
from ...standard.schemas import Schema, schema_of
from ...tensors.tensor import value_of
from ..context import Context
from .editing import Editor

_EXACT = MOVES | EXTREMES | {"ConstantOfShape", "EyeLike", "If", "Loop", "Scan", "Sign", "Unique"}
_EXACT_OF_FLOATS = ("Abs", "Ceil", "Floor", "Neg", "Round")
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)
_TYPE_ATTRIBUTES = ("dtype", "output_datatype", "output_dtype", "to")


class Retyping(Editor):
    """The model's inputs and outputs keep their types, as do the operands and results whose type ONNX fixes.

    A Cast stands between each of those and the rest. A result in a wider type is rounded as its own would be.
    """

    def __init__(self, context: Context, held: Mapping[int, int]) -> None:
        super().__init__(context)
        self.held = held
        self.was: dict[Value, int] = {}
        """The type of each value before it was changed."""
        self.successors: dict[Value, Value] = {}
        """What to read in a value's place. Readers go by the type that the value itself had."""
        self.flowing: set[Graph] = set()
        """The subgraphs whose inputs and outputs are held too."""
        self.final = set(context.graph.outputs)

    def visit(self, node: Node) -> None:
        if node.operator == "Constant" and node.results[0].aval.data:  # Its readers convert it.
            self.keep(node)
            return
        signature = None if self.target.keeps(node.operator) else schema_of(node.call)
        if signature and node.call.graphs and not is_control_flow(node.call):
            signature = None
        for graph in node.call.graphs.values():
            if signature:
                self.flowing.add(graph)
                for value in graph.inputs[node.operator == "Loop" :]:
                    self._change(value, self.held.get(value.aval.dtype, value.aval.dtype))
            self.subgraph(graph)
        if node.operator == "Cast" and signature:
            self._cast(node)
        elif not self.held.keys().isdisjoint(map(self._type, (*node.call.inputs, *node.results))):
            self._retype(node, signature)
        else:
            self.keep(node)

    def outputs(self, graph: Graph) -> list[Value]:
        types = map(self._type, graph.outputs)
        wanted = [self.held.get(x, x) for x in types] if graph in self.flowing else [*types]
        if graph is self.context.graph:
            self.builder.name_prefix = "outputs"
        return [*map(self._in_type, graph.outputs, wanted)]

    def _type(self, value: Value) -> int:
        return self.was.get(value, value.aval.dtype)

    def _change(self, value: Value, dtype: int) -> None:
        if dtype != value.aval.dtype:
            self.was[value], value.aval = value.aval.dtype, AbstractValue(dtype, value.aval.shape)

    def _in_type(self, value: Value, dtype: int) -> Value:
        value = self.successors.get(value, value)
        if value.aval.dtype == dtype:
            return value
        has_floats = TensorProto.FLOAT in (self.profile.dtypes or _FLOATS)
        if has_floats and not value.aval.data and TensorProto.UINT8 in (value.aval.dtype, dtype):
            value = converted(value, TensorProto.FLOAT)  # TensorRT casts uint8 only to and from floats.
        return converted(value, dtype)

    def _retype(self, node: Node, signature: Schema | None) -> None:
        call, before = node.call, [value.aval.dtype for value in node.results]
        inputs = []
        for index, value in enumerate(call.inputs):
            parameter, own = signature and signature.input(index), self._type(value)
            inputs.append(
                self._in_type(value, held_as(call.op, parameter, own, self.held) if parameter else own)
            )
        node.rewire(inputs)
        self.keep(node)
        for index, value in enumerate(node.results if signature else ()):
            assert signature is not None
            self._change(
                value, held_as(call.op, output_parameter(signature, index), before[index], self.held)
            )
        if changed := [value for value in node.results if value in self.was]:
            attrs = {name: self._attribute(attribute) for name, attribute in call.attrs.items()}
            node.call = node.call._replace(attrs=attrs)
            self.note(node, self._why(self.was[changed[0]]))
        self.context.diagnostics.append(Adjusted())
        is_exact = call.op in _EXACT and call.attribute("reduction", "none") not in ("add", "mul")
        for value in () if is_exact else changed:
            if self.was[value] != TensorProto.BFLOAT16 or call.op not in _EXACT_OF_FLOATS:
                self._round(value)

    def _cast(self, node: Node) -> None:
        """One at the border of the model stays, and is all the Cast that is needed there."""
        (x,), (y,) = node.call.inputs, node.results
        source, goal = self._type(x), y.aval.dtype
        to, x = self.held.get(goal, goal), self.successors.get(x, x)
        if x.aval.dtype in self.held and (x.aval.data or to not in _FLOATS):
            x = self._in_type(x, self.held[x.aval.dtype])
        node.rewire([x])
        self.keep(node)
        is_last = y in self.final and not y.consumers and goal not in SMALL_INTEGERS
        if is_last or self.held.keys().isdisjoint((source, goal)):
            return
        self.note(node, self._why(source if source in self.held else goal))
        self._change(y, to)
        node.call = node.call._replace(attrs={**node.call.attrs, "to": helper.make_attribute("to", to)})
        if x.aval.dtype == to and goal in self.held:
            self.successors[y] = x
        if not (source and np.can_cast(numpy_dtype(source), numpy_dtype(goal))):
            self._round(y)

    def _round(self, value: Value) -> None:
        dtype, x = self.was.get(value), Tensor(self.successors.get(value, value))
        if dtype in SMALL_INTEGERS:
            self.successors[value] = value_of(_wrapped(x, np.iinfo(numpy_dtype(dtype))))
        elif dtype == TensorProto.BFLOAT16 and (value.consumers or value not in self.final):
            self.successors[value] = value_of(_as_bfloat16(x))  # The Cast at an output rounds by itself.

    def _why(self, dtype: int) -> str:
        if dtype in self.profile.computes_in:
            return f"{self.profile.name} computes {type_name(dtype)} in {type_name(self.held[dtype])}"
        return f"{self.profile.name} has no {type_name(dtype)}"

    def _attribute(self, attribute: AttributeProto) -> AttributeProto:
        if attribute.name in _TYPE_ATTRIBUTES and attribute.i in self.held:
            return helper.make_attribute(attribute.name, self.held[attribute.i])
        if attribute.type == AttributeProto.TENSOR and attribute.t.data_type in self.held:
            fill = converted(Value("fill", AbstractValue.of(attribute.t)), self.held[attribute.t.data_type])
            return helper.make_attribute(attribute.name, numpy_helper.from_array(Tensor(fill).numpy()))
        return attribute


def _as_bfloat16(x: Tensor) -> Tensor:
    """To the nearest with 8 bits, and ties to even, by Veltkamp's splitting. Subnormals keep more bits."""
    magnitude = abs(x)
    scale = where(magnitude > 2.0**100, 2.0**-32, 1.0)
    scaled = x * scale
    split = scaled * (2.0**16 + 1)
    return where(magnitude < np.inf, (split - (split - scaled)) / scale, x)


def _wrapped(x: Tensor, limits: "np.iinfo[np.integer]") -> Tensor:
    count: int = 2**limits.bits
    return (x - limits.min) % count + limits.min if limits.min else x % count
