"""An FX graph as a `Block`, call for call. `higher_order.lowered` is to follow."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import onnx
import torch
from torch import fx
from torch._ops import HigherOrderOperator, OpOverload

from ....errors import GraphFixError
from ....frontends.program.ir import Block, Call, Operand, Variable, number, positional
from ....frontends.program.naming import function_name, scope
from ...arrays import element_type, entries, is_sparse
from ..operands import constant, written

GUARDS = "_guards_fn"
"""The submodule by which a program's `module()` checks its inputs."""

_NUMBERS = {
    (bool, torch.SymBool): onnx.TensorProto.BOOL,
    (int, torch.SymInt): onnx.TensorProto.INT64,
    (float, torch.SymFloat): onnx.TensorProto.DOUBLE,
}


def import_graph(module: fx.GraphModule, weights: Mapping[str, Variable] | None = None) -> Block:
    """It has an input for each placeholder, a constant one too.

    `weights` stand for the module's tensors of those names. Any other that the graph reads is a constant.
    """
    values: dict[fx.Node, Any] = {}
    block = Block([], [], [])

    def operand(x: Any) -> Any:
        if isinstance(x, list | tuple):
            return [operand(item) for item in x]
        return values[x] if isinstance(x, fx.Node) else _literal(x)

    for node in module.graph.nodes:
        example = node.meta.get("val")
        if node.op == "placeholder":
            block.inputs.append(variable(example))
            values[node] = block.inputs[-1]
        elif node.op == "get_attr" and is_sparse(x := operator.attrgetter(node.target)(module)):
            indices, elements = map(_literal, entries(x))
            given = {"indices": indices, "values": elements, "size": _literal(x.shape)}
            values[node] = variable(x)
            block.calls.append(Call("aten::sparse_coo_tensor", given, [values[node]], "indices_size"))
        elif node.op == "get_attr":
            known = (weights or {}).get(node.target)
            values[node] = known or _literal(operator.attrgetter(node.target)(module))
        elif node.op == "output":
            outputs = operand(node.args[0])
            block.outputs = outputs if isinstance(outputs, list) else [outputs]
        elif node.target is operator.getitem and isinstance(values[node.args[0]], list):
            values[node] = values[node.args[0]][node.args[1]]
        elif node.op == "call_function":
            call = _call(node, operand(node.args), {name: operand(x) for name, x in node.kwargs.items()})
            block.calls.append(call)
            values[node] = _results(node, call)
        elif node.target != GUARDS:
            raise GraphFixError(
                f"the graph calls {node.target!r}, which is no operator. Pass it through torch.export first."
            )
    return block


def variable(example: object) -> Variable:
    if isinstance(example, torch.Tensor):
        strides = tuple(map(hint, example.stride())) if example.layout == torch.strided else None
        return Variable(element_type(example.dtype), tuple(map(hint, example.shape)), strides)
    for types, dtype in _NUMBERS.items():
        if isinstance(example, types):
            return number(dtype)
    return Variable()


def hint(size: int | torch.SymInt) -> int | None:
    """What it was on the example. That is not known if it depends on values."""
    found = size.node.hint if isinstance(size, torch.SymInt) else size
    return None if found is None else int(found)


def _call(node: fx.Node, args: list[Operand], kwargs: dict[str, Operand]) -> Call:
    target: Any = node.target
    place = scope(path for path, _ in node.meta.get("nn_module_stack", {}).values())
    if isinstance(target, OpOverload):
        given = dict(zip(_formals(target), args, strict=False)) | kwargs
        names = [name for name in _formals(target) if name in given or target.namespace != "aten"]
        arguments = {name: given.get(name, _formals(target)[name]) for name in names}
        return Call(target._schema.name, arguments, (), target._overloadname, place, _written(target))
    arguments = positional(args) | kwargs
    if not isinstance(target, HigherOrderOperator):
        return Call(function_name(target.__module__ or "torch", target.__name__), arguments, scope=place)
    wrapped = [x for x in node.args if isinstance(x, OpOverload)]
    schema = {"formals": _formals(wrapped[0]), "writes": _written(wrapped[0])} if wrapped else {}
    return Call(f"higher_order::{target.__name__}", arguments, scope=place, attributes=schema)


def _results(node: fx.Node, call: Call) -> Any:
    """Gives the call its results, and returns what the node stands for."""
    # A program's `module()` writes its mutations back by calls that have no example.
    described: Any = node.args[0] if node.target is torch.ops.aten.copy_.default else node
    example = described.meta.get("val")
    returns = len(node.target._schema.returns) if isinstance(node.target, OpOverload) else None
    if returns == 0:
        return None
    value = _nested(variable, example)
    call.results = value if returns != 1 and isinstance(value, list) else [value]
    return value


def _nested(function: Callable[[Any], Variable], x: Any) -> Any:
    return [_nested(function, item) for item in x] if isinstance(x, list | tuple) else function(x)


def _literal(x: object) -> Operand:
    if isinstance(x, bool | int | float | complex | str):
        return x
    if isinstance(x, list | tuple):
        return [_literal(item) for item in x]
    if isinstance(x, torch.Tensor):
        return constant(x)
    if isinstance(x, fx.GraphModule):
        return import_graph(x)
    if isinstance(x, OpOverload):
        return f"{x._schema.name}.{x._overloadname}"
    if isinstance(x, torch.SymInt | torch.SymFloat | torch.SymBool | torch.ScriptObject):
        raise GraphFixError(f"the graph holds a {type(x).__name__} as a constant, which ONNX cannot")
    return _aten_code(x) if isinstance(x, torch.dtype) else None


@cache
def _formals(overload: OpOverload) -> Mapping[str, Operand]:
    """The names of its arguments, with their defaults."""
    return {formal.name: _literal(formal.default_value) for formal in overload._schema.arguments}


@cache
def _written(overload: OpOverload) -> Sequence[str]:
    return written(overload._schema)


@cache
def _aten_code(dtype: torch.dtype) -> int:
    return int(torch.ops.prim.dtype(torch.empty(0, dtype=dtype, device="meta")))
