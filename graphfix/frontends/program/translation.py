"""A block as an ONNX graph in which each call is a placeholder."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from ... import __version__
from ...aten import overloads
from ...graph.read import nested_nodes
from ...graph.write import Names
from ...standard.target import COMPLEX_TYPES
from .ir import ASSERT, GUARDS, Block, Call, Operand, Variable, variables
from .memory.strides import without_strides
from .memory.writes import without_writes
from .quantised import in_floats

DEFAULT_OPSET, OLDEST_OPSET = 17, 10

_REAL: dict[int, int] = dict(zip(COMPLEX_TYPES, (TensorProto.FLOAT, TensorProto.DOUBLE), strict=True))
_DOMAINS = {"aten": "org.pytorch.aten", "onnx": ""}
_SPLITS = ("split", "chunk", "unbind")
"""Their rules are told how many pieces the capture had."""


def translate(block: Block, inputs: Sequence[str], outputs: Sequence[str] = ()) -> GraphProto:
    """With inputs and first outputs of these names, declared by type and rank. A complex one is a pair."""
    plain = without_writes(without_strides(in_floats(block)))
    return _Translation([*inputs, *outputs]).main(plain, inputs, outputs)


def model_of(graph: GraphProto, opset: int) -> onnx.ModelProto:
    model = helper.make_model_gen_version(
        graph,
        opset_imports=[helper.make_opsetid("", opset)],
        producer_name="graphfix",
        producer_version=__version__,
    )
    domains = {node.domain for node in nested_nodes(graph.node)} - {""}
    model.opset_import.extend(helper.make_opsetid(domain, 1) for domain in sorted(domains))
    return model


class _Translation:
    def __init__(self, reserved: Sequence[str]) -> None:
        self.value_names, self.node_names = Names(reserved), Names(())
        self.names: dict[Hashable, str] = {}
        """Of variables, and of constants by their contents."""
        self.constants: list[NodeProto] = []
        self.graph, self.scope = GraphProto(), ""

    def main(self, block: Block, inputs: Sequence[str], outputs: Sequence[str]) -> GraphProto:
        pairs = {x: _pairs(x) for x in (*block.inputs, *variables(block.outputs)) if x.dtype in _REAL}
        given = [pairs[x].like() if x in pairs else x for x in block.inputs]
        self.names.update(zip(given, inputs, strict=True))
        entering = ((x, z) for x, z in zip(given, block.inputs, strict=True) if z in pairs)
        leaving = dict.fromkeys(z for z in variables(block.outputs) if z in pairs)
        calls = [*(Call("aten::view_as_complex", {"self": x}, [z]) for x, z in entering), *block.calls]
        calls += (Call("aten::view_as_real", {"self": z}, [pairs[z]]) for z in leaving)
        results = [pairs.get(x, x) if isinstance(x, Variable) else x for x in block.outputs]
        graph = self._graph(Block(given, calls, results), "main", outputs)
        nodes = [*self.constants, *graph.node]
        return helper.make_graph(nodes, "main", graph.input, graph.output, value_info=graph.value_info)

    def _graph(self, block: Block, name: str, outputs: Sequence[str] = ()) -> GraphProto:
        outer, self.graph = self.graph, GraphProto(name=name)
        inputs = [self.names.get(x) or self._define(x, name) for x in block.inputs]
        self.graph.input.extend(map(_declaration, inputs, block.inputs))
        demands: list[str] = []
        for call in needed(block):
            self.scope = call.scope
            {"prim::If": self._if, "prim::Loop": self._loop}.get(call.operator, self._call)(call)
            demands += self.graph.node[-1].output[:1] if call.operator in GUARDS else ()
        for index, x in enumerate(block.outputs):
            output = outputs[index] if index < len(outputs) else self.value_names.unique(f"{name}_output")
            operands = [self._name(x), *(() if index else demands)]
            self.graph.node.append(helper.make_node("Output", operands, [output], domain="graphfix"))
            self.graph.output.append(_declaration(output, x if isinstance(x, Variable) else Variable()))
        graph, self.graph = self.graph, outer
        return graph

    def _call(self, call: Call) -> None:
        overload, given = overloads(call.operator).get(call.overload), dict(call.arguments)
        formals = overload.formals if overload else ()
        if len(given) == len(formals):  # Another release may have renamed one that is required.
            pairs = zip(formals, given.items(), strict=True)
            given = {f.name if f.is_required and f.name not in given else name: x for f, (name, x) in pairs}
        operands = [given.pop(f.name, None if f.is_required else f.default) for f in formals]
        complex_types = (x.dtype for x in variables(call.results) if x.dtype in _REAL)
        complex_type = next(complex_types, TensorProto.COMPLEX128)
        inputs = [self._name(x, complex_type) for x in (*operands, *given.values())]
        results = [x if isinstance(x, Variable) else Variable() for x in call.results] or [Variable()]
        operator, attributes, lists = call.operator, call.attributes, call.results
        if overload and any(word in operator for word in _SPLITS) and isinstance(call.results[0], list):
            results, attributes, lists = call.results[0], {"_outputs": len(call.results[0])}, []
        if _counts_by_release(call):
            attributes = {"_count": (results[0].sizes or [0])[0]}
        if operator.startswith("python::"):
            operator, attributes = "graphfix::Python", {"function": operator.removeprefix("python::")}
        node = self._node(operator, inputs, results, attributes)
        if call.operator in GUARDS:  # Its reason starts with the user's line, which makes a better name.
            node.name = attributes["reason"].partition(": ")[0]
        if overload:
            node.overload, node.doc_string = overload.name, call.place
        for whole, items in zip(node.output, lists, strict=False):
            if isinstance(items, list) and items:
                self._node("prim::ListUnpack", [whole], items)

    def _if(self, call: Call) -> None:
        named = zip(("then_branch", "else_branch"), call.blocks, strict=True)
        sides = {name: self._graph(block, name) for name, block in named}
        self.scope = call.scope
        condition = self._name(call.arguments["condition"])
        self._node("onnx::If", [condition], list(variables(call.results)), sides)

    def _loop(self, call: Call) -> None:
        (body,), given = call.blocks, call.arguments
        state: Any = given["state"]
        inputs = [body.inputs[0], Variable(TensorProto.BOOL, ()), *body.inputs[1:]]
        graph = self._graph(Block(inputs, body.calls, body.outputs), "body")
        self.scope = call.scope
        operands = list(map(self._name, [given["count"], given["condition"], *state]))
        self._node("onnx::Loop", operands, list(variables(call.results)), {"body": graph})

    def _node(
        self, operator: str, inputs: Sequence[str], results: Sequence[Variable], attributes: Any = None
    ) -> NodeProto:
        namespace, _, op = operator.rpartition("::")
        name = self.node_names.unique(f"{self.scope}/{op}")
        outputs = [self._define(x, f"{name}_output_{index}") for index, x in enumerate(results)]
        node = self.graph.node.add(op_type=op, domain=_DOMAINS.get(namespace, namespace), name=name)
        node.input.extend(inputs)
        node.output.extend(outputs)
        node.attribute.extend(
            x if isinstance(x, onnx.AttributeProto) else helper.make_attribute(key, x)
            for key, x in (attributes or {}).items()
        )
        typed = (pair for pair in zip(outputs, results, strict=True) if pair[1].dtype)
        self.graph.value_info.extend(_declaration(*pair) for pair in typed)
        return node

    def _define(self, x: Variable, wish: str) -> str:
        self.names[x] = name = self.value_names.unique(wish)
        return name

    def _name(self, x: Operand, complex_type: int = TensorProto.COMPLEX128) -> str:
        """Python's numbers are int64, float64 and bool, and a list of them is a vector."""
        if x is None:
            return ""
        if isinstance(x, Variable):
            return self.names[x] if x.data is None else self._constant(x, x.data)
        if isinstance(x, list | tuple) and not all(isinstance(item, int | float) for item in x):
            numbers = all(isinstance(i, int | float) or (isinstance(i, Variable) and i.is_number) for i in x)
            operator = "graphfix::Vector" if numbers else "prim::ListConstruct"
            return self._node(operator, list(map(self._name, x)), [Variable()]).output[0]
        dtype = helper.tensor_dtype_to_np_dtype(complex_type) if isinstance(x, complex) else None
        array = np.array(x, object if isinstance(x, str) else np.int64 if x in ([], ()) else dtype)
        return self._constant((array.dtype, repr(x)), array)

    def _constant(self, key: Hashable, array: Any) -> str:
        if key not in self.names:
            self.names[key] = name = self.value_names.unique("constant")
            value = numpy_helper.from_array(array)
            self.constants.append(helper.make_node("Constant", [], [name], value=value))
        return self.names[key]


def needed(block: Block) -> list[Call]:
    """The calls that an output or an assert depends on."""
    live, calls = set(variables(block.outputs)), []
    for call in reversed(block.calls):
        is_read = not live.isdisjoint(variables(call.results))
        if call.blocks and not is_read and _has_guards(call):
            call, holds = _with_flag(call)
            reason = {"reason": "an assert in a branch or a loop"}
            calls.append(Call(ASSERT, {"condition": holds}, attributes=reason))
        if is_read or _has_guards(call):
            inner = list(call.all_calls())
            calls.append(call)
            live.update(x for c in inner for x in c.inputs)
            live.update(x for c in inner for body in c.blocks for x in variables(body.outputs))
    return calls[::-1]


def _with_flag(call: Call) -> tuple[Call, Variable]:
    """A branch or a loop with a further result that is true. The guards inside need one that is read."""
    flag, arguments = Variable(TensorProto.BOOL, ()), dict[str, Any](call.arguments)
    if call.operator == "prim::Loop":
        body, carried = arguments["body"], flag.like()
        arguments["state"] = [*arguments["state"], True]
        arguments["body"] = Block([*body.inputs, carried], body.calls, [*body.outputs, carried])
    else:
        for side in ("then", "otherwise"):
            arguments[side] = replace(arguments[side], outputs=[*arguments[side].outputs, True])
    return replace(call, arguments=arguments, results=[*call.results, flag]), flag


def _counts_by_release(call: Call) -> bool:
    """An int64 `arange` between constant fractions. The example tells how this PyTorch counts."""
    if call.operator != "aten::arange" or any(variables(operands := [*call.arguments.values()])):
        return False
    (result,) = variables(call.results)
    return result.dtype == TensorProto.INT64 and bool(result.sizes) and float in map(type, operands)


def _has_guards(call: Call) -> bool:
    return any(inner.operator in GUARDS for inner in call.all_calls())


def _pairs(z: Variable) -> Variable:
    return Variable(_REAL[z.dtype], None if z.sizes is None else (*z.sizes, 2))


def _declaration(name: str, x: Variable) -> onnx.ValueInfoProto:
    """The sizes are only the example's."""
    if not x.dtype or x.dtype in COMPLEX_TYPES:
        return onnx.ValueInfoProto(name=name)
    return helper.make_tensor_value_info(name, x.dtype, None if x.sizes is None else [None] * len(x.sizes))
