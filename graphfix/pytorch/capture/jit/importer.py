"""A TorchScript graph as a `Block`. All that is no tensor, and is known now, is worked out on the way."""

import re
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
from onnx import TensorProto

from ....aten import overloads
from ....frontends.program.emitter import Emitter
from ....frontends.program.ir import (
    ATEN_CODES,
    Block,
    Call,
    Operand,
    Variable,
    aten_names,
    number,
    positional,
    variables,
)
from ....graph.data import numpy_dtype
from ...arrays import element_type
from ..control.marks import MARK
from ..operands import Weights, written
from ..packed import Unpacker, is_packed
from ..places import place_in
from ..trace import Program
from . import control, graphs
from .containers import METHODS, UNDECIDED, UNSET, Aliases, Maybe, Phi, RunTimeList, is_known
from .graphs import Graph, JitValue, Node

_NUMBERS: dict[str, int] = dict.fromkeys(("IntType", "SymIntType"), TensorProto.INT64)
_NUMBERS |= {"FloatType": TensorProto.DOUBLE, "BoolType": TensorProto.BOOL, "NumberType": 0}
_PYTHON = {"Int": "int", "IntImplicit": "int", "Float": "float", "FloatImplicit": "float", "Bool": "bool"}
_PYTHON |= {"ScalarImplicit": "pos", "is_nonzero": "bool", "div": "truediv", "remainder": "mod"}
_PYTHON |= {"__and__": "and_", "__or__": "or_", "__xor__": "xor", "__not__": "not_"}
_PYTHON |= {"__lshift__": "lshift", "__rshift__": "rshift"}
_PYTHON |= {"__range_length": "range_length", "__derive_index": "range_item"}
_OF_TEXT: dict[str, Callable[..., str]] = {"format": str.format, "add": str.__add__}
_OF_TEXT |= {"str": str, "lower": str.lower}
_MAY_RETURN_SELF = aten_names("contiguous to type_as cpu dropout flatten")
_UNCHANGED = ("unchecked_cast", "_unwrap_optional", "NumToTensor", "requires_grad_", "data")
_ANSWERS: dict[str, Any] = dict.fromkeys(("is_autocast_enabled", "is_grad_enabled", "requires_grad"), False)
_ANSWERS |= dict.fromkeys(("is_nested", "is_cuda", "is_sparse", "is_quantized", "is_meta", "is_mps"), False)
_ANSWERS |= {"is_cpu": True, "device": torch.device("cpu"), "layout": 0, "Uninitialized": UNSET}

Symbolic = Callable[[Node, list[Any], list[Variable], str], tuple[list[Call], list[Operand]] | None]
"""What the user's own symbolic makes of a node, its operands, its results and its scope, if anything."""


def import_graph(graph: Graph, weights: Weights, symbolic: Symbolic) -> Program:
    importer = Importer(weights, symbolic)
    importer.quantises = graph.findNode("aten::quantize_per_tensor") is not None
    inputs = list(map(_variable, graph.inputs()))
    importer.values.update(zip(graph.inputs(), inputs, strict=True))
    (outputs,) = importer.inline(graph)
    return Program(Block([*inputs, *weights.variables.values()], importer.calls, list(outputs)), weights.used)


class Importer(Emitter):
    def __init__(self, weights: Weights, symbolic: Symbolic) -> None:
        super().__init__()
        self.weights, self.symbolic = weights, symbolic
        self.values: dict[JitValue, Any] = {}
        self.aliases, self.quantises = Aliases(), False

    def block(self, block: graphs.Block) -> Block:
        outer, scope, self.calls = self.calls, self.scope, []
        try:
            return Block([], self.calls, self.inline(block))
        finally:
            self.calls, self.scope = outer, scope

    def inline(self, block: graphs.Block) -> list[Any]:
        for node in block.nodes():
            if node.kind() == "prim::Constant":
                self.values[node.output()] = self._constant(node.output().toIValue())
                continue
            self.scope, outputs = _scope(node), graphs.outputs_of(node)
            results = self._node(node, [self.values[x] for x in graphs.inputs_of(node)])
            self.values.update(zip(outputs, results, strict=False))
        return [self.values[x] for x in block.outputs()]

    def require_type(self, x: Variable, dtype: int) -> None:
        same = self.python("eq", self._emit("prim::dtype", Variable(), x), ATEN_CODES[dtype])
        self.require(same, "a script: a tensor must have the type that it has on the example, on every path")

    def empty_list(self, dtype: int) -> Variable:
        return self._emit("prim::ListConstruct", Variable(dtype))

    def _node(self, node: Node, operands: list[Any]) -> Sequence[Any]:
        namespace, _, name = node.kind().partition("::")
        if namespace not in ("aten", "prim"):
            return self._operator(node, operands)
        if operands and (others := self.aliases.of(operands[0])) and graphs.is_mutating(node):
            self.values |= {key: UNDECIDED for key, x in self.values.items() if any(x is y for y in others)}
        match name, operands:
            case "If", _:
                return control.branch(self, node, *operands)
            case "Loop", _:
                return control.loop(self, node, *operands)
            case "RaiseException", _:
                raise control.Raised(node)
            case "Print", _ if node.hasAttribute("index"):
                results, index = list(map(_variable, graphs.outputs_of(node))), {"index": node.i("index")}
                self.calls.append(Call(MARK, positional(operands), results, attributes=index))
                return results
            case "warn" | "Print", _:
                return []
            case "ListConstruct" | "TupleConstruct", _:
                return [operands if name == "ListConstruct" else tuple(operands)]
            case "DictConstruct", _ if not any(variables(operands[::2])):
                return [dict(zip(operands[::2], operands[1::2], strict=True))]
            case "ListUnpack" | "TupleUnpack", [list() | tuple() as items]:
                return items
            case "__is__" | "__isnot__", [Maybe(is_none=flag), None] | [None, Maybe(is_none=flag)]:
                return [flag if name == "__is__" else self.python("not_", flag)]
            case "__is__" | "__isnot__", [Variable() as a, Variable() as b] if a is not b:
                return [UNDECIDED if _may_be_one(node, a, b) else name == "__isnot__"]
            case "__is__" | "__isnot__", [a, b] if UNDECIDED not in (a, b):
                return [(a is b) == (name == "__is__")]
            case "isinstance", _ if graphs.is_tensor(node.inputsAt(0)):
                return [any(kind.kind() == "TensorType" for kind in node.tys("types"))]
            case "__contains__", [dict() as items, int() | float() | str() as key]:
                return [key in items]
            case "__contains__", [list() | dict() as items, x] if any(variables([*items, x])):
                found = (self.python("eq", item, x) for item in self._operand(node, [*items]))
                return [reduce(partial(self.python, "or_"), found) if items else False]
            case "eq" | "ne", [list() as a, list() as b] if any(variables(operands)):
                return [self.python("bool" if name == "eq" else "not_", self._equal(a, b))]
            case "tensor" | "as_tensor", [data, dtype, *_] if "Tensor" not in str(node.inputsAt(0).type()):
                return [self._tensor(data, dtype, _variable(node.output()))]
            case "is_quantized", _ if self.quantises:
                return self._operator(node, operands)
            case "dim", [Variable(sizes=tuple()) as x]:
                return [self._rank(x)]
            case "size", [Variable(sizes=tuple()) as x]:
                return [[self._size(x, axis) for axis in range(self._rank(x))]]
            case "dtype" | "is_floating_point", [Variable(dtype=dtype) as x] if dtype in ATEN_CODES:
                self.require_type(x, dtype)
                return [ATEN_CODES[dtype] if name == "dtype" else "float" in numpy_dtype(dtype).name]
            case _, [x, *_] if name in _UNCHANGED:
                unwraps = isinstance(x, Maybe) and "Optional" not in node.output().type().kind()
                return [x.value if unwraps else x]
            case _, [list() | tuple() | dict(), *rest] if is_known(name, rest):
                return [METHODS[name](*operands)]
            case "append", [RunTimeList() as items, item]:
                items.contents = self._emit("graphfix::Append", Variable(), items.contents, item)
                return [items]
            case "insert", [RunTimeList() as items, position, item]:
                items.contents = self._emit("graphfix::Append", Variable(), items.contents, item, position)
                return []
            case "add_" | "extend", [RunTimeList() as items, list() as more]:
                for item in more:
                    items.contents = self._emit("graphfix::Append", Variable(), items.contents, item)
                return [items]
            case "_set_item", [RunTimeList() as items, position, item]:
                items.contents = self._emit("graphfix::Assign", Variable(), items.contents, position, item)
                return [items]
            case "_set_item", [list() as items, Variable() as position, Variable() as item]:
                control.assign(self, items, position, item)
                return [items]
            case "tolist", [x, 0 | 1 as rank, _]:
                return [RunTimeList(x) if rank else self.python("pos", x)]
            case "len", [RunTimeList(contents=items)]:
                return [self._emit("graphfix::Length", _variable(node.output()), items)]
            case "__getitem__", [list() | RunTimeList() as items, position]:
                whole = self._operand(node, items)
                return [self._emit("graphfix::Item", _variable(node.output()), whole, position)]
            case "slice", [RunTimeList(contents=items), *bounds]:
                return [RunTimeList(self._emit("graphfix::Part", Variable(), items, *bounds))]
            case "add", [list() | tuple() | RunTimeList(), _]:
                chained = self._emit("graphfix::Chain", Variable(), *self._operand(node, operands))
                return [RunTimeList(chained)]
            case "list" | "copy", [RunTimeList(contents=items)]:
                return [RunTimeList(items)]
            case "stack" | "cat", [RunTimeList(contents=items), int() as axis]:
                result, stacks = _variable(node.output()), int(name == "stack")
                return [self._emit("graphfix::Join", result, items, axis=axis, stacks=stacks)]
        if node.outputsSize() == 1 and node.output().type().kind() == "StringType":
            return [_text(name, operands)]
        if UNDECIDED in operands and [x.type().kind() in _NUMBERS for x in graphs.outputs_of(node)] == [True]:
            return [UNDECIDED]
        return [_ANSWERS[name]] if name in _ANSWERS else self._operator(node, operands)

    def _operator(self, node: Node, operands: list[Any]) -> Sequence[Any]:
        kind, schema = node.kind(), graphs.schema_of(node)
        namespace, _, name = kind.partition("::")
        overload, writes = (schema.overload_name or "default", written(schema)) if schema else ("", ())
        given, outputs = [self._operand(node, x) for x in operands], graphs.outputs_of(node)
        results, found = list(map(_result, outputs)), list(variables(given))
        if own := self.symbolic(node, given, list(variables(results)), self.scope):
            self.calls += own[0]
            return [tuple(own[1])] if isinstance(results[0], list) else own[1]
        if writes and schema.arguments[0].type.kind() in ("ListType", "DictType") and "foreach" not in name:
            raise control.undecided(node)
        if namespace in ("aten", "prim") and not any("Tensor" in str(x.type()) for x in outputs):
            if schema and not found:
                returned = getattr(getattr(getattr(torch.ops, namespace), name), overload)(*operands)
                return list(map(self._constant, returned if len(outputs) > 1 else [returned]))
            on_numbers = all(isinstance(x, int | float) or getattr(x, "is_number", False) for x in given)
            if name in ("min", "max", "sum") and isinstance(items := operands[0], list):
                return [reduce(partial(self.python, "add" if name == "sum" else name), items)]
            if name == "pow" and on_numbers and outputs[0].type().kind() == "FloatType":
                given[0] = self.python("float", given[0])  # Even of two integers.
            if name in _PYTHON or (on_numbers and overload not in overloads(kind)):
                kind = f"python::{_PYTHON.get(name, name)}"
        names = [formal.name for formal in schema.arguments] if schema else map(str, range(len(given)))
        attributes = {key: node.i(key) for key in node.attributeNames()} if name == "ConstantChunk" else {}
        arguments = dict(zip(names, given, strict=False))
        place = place_in(node.sourceRange())
        self.calls.append(Call(kind, arguments, results, overload, self.scope, writes, attributes, place))
        is_list = [x.type().kind() == "ListType" for x in outputs]
        return [
            RunTimeList(x) if listed and isinstance(x, Variable) else x
            for x, listed in zip(results, is_list, strict=True)
        ]

    def _operand(self, node: Node, x: Any) -> Any:
        if isinstance(x, list | tuple):
            return [self._operand(node, item) for item in x]
        if x is UNDECIDED or isinstance(x, Maybe | dict):
            raise control.undecided(node)
        if is_packed(x):
            return self._unpacker(node.kind()).unpacked(x)
        if isinstance(x, RunTimeList | torch.device):
            return x.contents if isinstance(x, RunTimeList) else str(x)
        return None if x is UNSET or isinstance(x, torch.Generator) else x

    def _constant(self, x: Any) -> Any:
        if isinstance(x, dict):
            return {key: self._constant(item) for key, item in x.items()}
        if isinstance(x, list | tuple):
            return (list if isinstance(x, list) else tuple)(map(self._constant, x))
        if isinstance(x, torch.Tensor) and x.is_quantized:
            return self._unpacker().quantised(self.weights.name(x), x)
        return self.weights.variable(x) if isinstance(x, torch.Tensor) else x

    def _unpacker(self, operator: str = "") -> Unpacker:
        return Unpacker(self.scope, self.calls, weights=self.weights, operator=operator)

    def _equal(self, a: list[Operand], b: list[Operand]) -> Operand:
        same = map(partial(self.python, "eq"), a, b)
        return len(a) == len(b) and reduce(partial(self.python, "and_"), same)

    def _rank(self, x: Variable) -> int:
        """The guard remains only if a branch may give another."""
        same = self.python("eq", self._emit("aten::dim", Variable(), x), rank := len(x.sizes or ()))
        self.require(same, "a script: a rank is taken to be the example's")
        return rank

    def _tensor(self, data: Any, dtype: Operand, result: Variable) -> Variable:
        if isinstance(data, list) and data and isinstance(data[0], list):
            rows = [self._tensor(row, dtype, Variable()) for row in data]
            return self._emit("aten::stack", result, rows, 0)
        data = data.contents if isinstance(data, RunTimeList) else data
        return self._emit("graphfix::Tensor", result, data, dtype)

    def _size(self, x: Variable, axis: int) -> Variable:
        return self.call("aten::size.int", {"self": x, "dim": axis}, number(TensorProto.INT64))

    def _emit(self, operator: str, result: Variable, *operands: Operand, **attributes: int) -> Variable:
        self.calls.append(Call(operator, positional(operands), [result], "", self.scope, (), attributes))
        return result


def _may_be_one(test: Node, a: Variable, b: Variable) -> bool:
    """Whether two variables may name one tensor. PyTorch's attention asks that only to save work."""
    producers = [x.node() for x in graphs.inputs_of(test)]
    may_be_self = any(node.kind() in _MAY_RETURN_SELF or graphs.is_mutating(node) for node in producers)
    return (may_be_self or isinstance(a, Phi) or isinstance(b, Phi)) and not control.is_pytorchs(test)


def _text(function: str, operands: list[Any]) -> Any:
    """Nearly always a message, which nothing reads."""
    if function == "type":  # Of a device.
        return "cpu"
    is_known = all(isinstance(x, str | int) and not isinstance(x, bool) for x in operands)
    return _OF_TEXT[function](*operands) if is_known and function in _OF_TEXT else UNDECIDED


def _result(value: JitValue) -> Variable | list[Variable]:
    """A list whose items are taken apart has as many as that."""
    if value.type().kind() in ("ListType", "TupleType"):
        for use in value.uses():
            if use.user.kind() in ("prim::ListUnpack", "prim::TupleUnpack"):
                return list(map(_variable, graphs.outputs_of(use.user)))
    return _variable(value)


def _variable(value: JitValue) -> Variable:
    known = value.type()
    if (kind := known.kind()) in _NUMBERS:
        return number(_NUMBERS[kind])
    if kind != "TensorType" or (dtype := graphs.dtype_of(value)) is None:
        return Variable()
    sizes, strides = (None if x is None else tuple(x) for x in (known.varyingSizes(), known.strides()))
    return Variable(element_type(dtype), sizes, strides)


def _scope(node: Node) -> str:
    """A script's nodes have no scope, but know their module."""
    found = re.findall(r"([^.()]+)\([^()]*\)", node.getModuleHierarchy())
    modules = [name for name in found if name not in ("SELF", "UNKNOWN_INSTANCE")]
    path = ".".join(modules) or node.scopeName()
    return f"/{path}" if path else ""
