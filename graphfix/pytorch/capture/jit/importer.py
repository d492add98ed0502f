"""A TorchScript graph as a `Block`. All that is no tensor, and is known now, is worked out on the way."""

import re
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any

import torch
from onnx import TensorProto

from ....aten import overloads
from ....frontends.program.ir import ASSERT, ATEN_CODES, Block, Call, Operand, Variable, variables
from ...arrays import element_type
from ..operands import Weights, written
from ..trace import Program
from . import graphs
from .graphs import Graph, JitValue, Node

_NUMBERS = {"IntType": TensorProto.INT64, "FloatType": TensorProto.DOUBLE, "BoolType": TensorProto.BOOL}
_NUMBERS |= {"SymIntType": TensorProto.INT64, "NumberType": 0}
_PYTHON = {"Int": "int", "IntImplicit": "int", "Float": "float", "FloatImplicit": "float", "Bool": "bool"}
_PYTHON |= {"ScalarImplicit": "pos", "div": "truediv", "remainder": "mod", "is_nonzero": "bool"}
_PYTHON |= {"__and__": "and_", "__or__": "or_", "__xor__": "xor", "__not__": "not_"}
_UNCHANGED = ("prim::unchecked_cast", "aten::_unwrap_optional", "prim::NumToTensor", "aten::requires_grad_")
_NEVER = ("aten::is_autocast_enabled", "aten::is_grad_enabled", "prim::is_nested", "prim::requires_grad")

Symbolic = Callable[[Node, list[Any], list[Variable], str], tuple[list[Call], list[Operand]] | None]
"""What the user's own symbolic makes of a node, its operands, its results and its scope, if anything."""


def import_graph(graph: Graph, weights: Weights, symbolic: Symbolic) -> Program:
    importer = _Importer(weights, symbolic)
    inputs = list(map(importer.define, graph.inputs()))
    block = importer.block(graph)
    (outputs,) = block.outputs
    return Program(Block([*inputs, *weights.variables.values()], block.calls, list(outputs)), weights.used)


class _Importer:
    def __init__(self, weights: Weights, symbolic: Symbolic) -> None:
        self.weights, self.symbolic = weights, symbolic
        self.values: dict[JitValue, Any] = {}
        self.calls: list[Call] = []

    def block(self, block: graphs.Block) -> Block:
        outer, self.calls = self.calls, []
        outputs = self.inline(block)
        calls, self.calls = self.calls, outer
        return Block([], calls, outputs)

    def inline(self, block: graphs.Block) -> list[Any]:
        for node in block.nodes():
            results = self.node(node, [self.values[x] for x in graphs.inputs_of(node)])
            self.values.update(zip(graphs.outputs_of(node), results, strict=True))
        return [self.values[x] for x in block.outputs()]

    def define(self, value: JitValue) -> Variable:
        self.values[value] = variable = _variable(value)
        return variable

    def node(self, node: Node, operands: list[Any]) -> Sequence[Any]:
        match kind := node.kind(), operands:
            case "prim::Constant", _:
                return [self.constant(node.output().toIValue())]
            case "prim::Uninitialized", _:
                return [None]
            case "prim::ListConstruct" | "prim::TupleConstruct", _:
                return [operands]
            case "prim::DictConstruct", _:
                return [dict(zip(operands[::2], operands[1::2], strict=True))]
            case "prim::ListUnpack" | "prim::TupleUnpack", [list() as items]:
                return items
            case "prim::TupleIndex" | "aten::__getitem__", [list() | dict() as items, int() | str() as key]:
                return [items[key]]
            case "aten::_set_item", [list() | dict() as items, int() | str() as key, item]:
                items[key] = item
                return [items][: node.outputsSize()]
            case "aten::append", [list() as items, item]:
                items.append(item)
                return [items]
            case "aten::len", [list() | dict() as items]:
                return [len(items)]
            case "aten::slice", [list() as items, *bounds] if not any(variables(bounds)):
                return [items[slice(*bounds)]]
            case "aten::__is__" | "aten::__isnot__", [a, b]:
                return [(a is b) == (kind == "aten::__is__")]
            case "aten::dim", [Variable(sizes=tuple() as sizes)]:
                return [len(sizes)]
            case "aten::size", [Variable(sizes=tuple() as sizes) as x]:
                return [[self.size(x, axis, node) for axis in range(len(sizes))]]
            case "prim::dtype", [Variable(dtype=dtype)] if dtype:
                return [ATEN_CODES[dtype]]
            case "prim::device" | "prim::layout" | "aten::warn" | "prim::Print", _:
                return [None] * node.outputsSize()
            case "prim::If", _:
                return self.branch(node, *operands)
            case "prim::Loop", _:
                return self.loop(node, *operands)
        if kind in _UNCHANGED:
            return operands[:1]
        return [False] if kind in _NEVER else self.call(node, operands)

    def constant(self, x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            return self.weights.variable(x)
        if isinstance(x, dict):
            return {key: self.constant(item) for key, item in x.items()}
        if isinstance(x, list | tuple):
            return list(map(self.constant, x))
        return str(x) if isinstance(x, torch.device) else None if isinstance(x, torch.Generator) else x

    def size(self, x: Variable, axis: int, node: Node) -> Variable:
        size = Variable(TensorProto.INT64, (), is_number=True)
        self.calls.append(Call("aten::size", {"self": x, "dim": axis}, [size], "int", _scope(node)))
        return size

    def call(self, node: Node, operands: list[Any]) -> Sequence[Any]:
        kind, schema, scope = node.kind(), graphs.schema_of(node), _scope(node)
        results = list(map(_result, graphs.outputs_of(node)))
        if own := self.symbolic(node, operands, list(variables(results)), scope):
            self.calls += own[0]
            return own[1]
        namespace, _, name = kind.partition("::")
        is_builtin, found = namespace in ("aten", "prim"), list(variables(operands))
        gives_tensors = any("Tensor" in str(x.type()) for x in graphs.outputs_of(node))
        if is_builtin and schema and not found and not gives_tensors:
            overload = getattr(
                getattr(getattr(torch.ops, namespace), name), schema.overload_name or "default"
            )
            returned = self.constant(overload(*operands))
            return returned if len(results) > 1 else [returned]
        names = [formal.name for formal in schema.arguments] if schema else map(str, range(len(operands)))
        arguments, overload = (
            dict(zip(names, operands, strict=True)),
            schema.overload_name or "default" if schema else "",
        )
        on_numbers = not gives_tensors and all(x.is_number for x in found) and overload not in overloads(kind)
        if is_builtin and ((name in _PYTHON and not gives_tensors) or on_numbers):
            kind = f"python::{_PYTHON.get(name, name)}"
        attributes = (
            {key: node.i(key) for key in node.attributeNames()} if kind == "prim::ConstantChunk" else {}
        )
        self.calls.append(
            Call(kind, arguments, results, overload, scope, written(schema) if schema else (), attributes)
        )
        return results

    def branch(self, node: Node, condition: Operand) -> Sequence[Any]:
        sides = graphs.blocks_of(node)
        raises = [side.findNode("prim::RaiseException", False) for side in sides]
        if isinstance(condition, Variable) and any(raises):
            if place := _users_place(raises[0] or raises[1]):
                self.demand(condition, not raises[0], f"{place}: the model raises otherwise")
            condition = not raises[0]
        if not isinstance(condition, Variable):
            return self.inline(sides[not condition])
        results = list(map(_variable, graphs.outputs_of(node)))
        then, otherwise = map(self.block, sides)
        arguments = {"condition": condition, "then": then, "otherwise": otherwise}
        self.calls.append(Call("prim::If", arguments, results, scope=_scope(node)))
        return results

    def demand(self, condition: Variable, outcome: bool, reason: str) -> None:
        if not outcome:
            self.calls.append(Call("python::not_", {"a": condition}, [condition := condition.like()]))
        self.calls.append(Call(ASSERT, {"condition": condition}, attributes={"reason": reason}))

    def loop(self, node: Node, count: Operand, condition: Operand, *state: Any) -> Sequence[Any]:
        (block,) = graphs.blocks_of(node)
        inputs = list(map(self.define, block.inputs()))
        body, results = self.block(block), list(map(_variable, graphs.outputs_of(node)))
        body.inputs = inputs
        arguments = {"count": count, "condition": condition, "state": state, "body": body}
        self.calls.append(Call("prim::Loop", arguments, results, scope=_scope(node)))
        return results


def _result(value: JitValue) -> Variable | list[Variable]:
    """A list whose items are taken apart has as many as that."""
    if value.type().kind() == "ListType":
        for use in value.uses():
            if use.user.kind() == "prim::ListUnpack":
                return list(map(_variable, graphs.outputs_of(use.user)))
    return _variable(value)


def _variable(value: JitValue) -> Variable:
    known = value.type()
    if (kind := known.kind()) in _NUMBERS:
        return Variable(_NUMBERS[kind], (), is_number=True)
    if kind != "TensorType" or (dtype := graphs.dtype_of(value)) is None:
        return Variable()
    sizes, strides = known.varyingSizes(), known.strides()
    return Variable(element_type(dtype), *(None if x is None else tuple(x) for x in (sizes, strides)))


def _scope(node: Node) -> str:
    """A script's nodes have no scope, but know their module."""
    found = re.findall(r"([^.()]+)\([^()]*\)", node.getModuleHierarchy())
    modules = [name for name in found if name not in ("SELF", "UNKNOWN_INSTANCE")]
    path = ".".join(modules) or node.scopeName()
    return f"/{path}" if path else ""


def _users_place(node: Node) -> str | None:
    """None within PyTorch's own layers, whose checks are left to the runtime's operators."""
    found = re.search(r'File "(.*)", line (\d+)', node.sourceRange())
    if found and "/torch/nn/" in PurePath(found[1]).as_posix():
        return None
    return f"{PurePath(found[1]).name}:{found[2]}" if found else "a script"
