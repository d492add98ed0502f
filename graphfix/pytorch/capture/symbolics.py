"""What a user's own `symbolic` writes: that of an autograd Function, or one that they registered."""

import importlib
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import numpy as np
import torch
from onnx import numpy_helper

from ...errors import GraphFixError
from ...frontends.program.ir import Call, Operand, Variable, positional, variables
from ..arrays import to_array, to_tensor, torch_type

_C: Any = torch._C
_EXPORTER = "torch.onnx._internal.torchscript_exporter"
_LAST_OPSET = 20
"""Symbolics know no later one. What they write for it means the same there."""


def registered(operator: str, opset: int) -> Callable[..., Any] | None:
    """What `register_custom_op_symbolic` was given for it."""
    registration: Any = sys.modules.get(f"{_EXPORTER}.registration")
    group = registration and registration.registry.get_function_group(operator)
    function: Callable[..., Any] | None = group and group.get(min(opset, _LAST_OPSET))
    is_users = function and any(function is x for x in group._functions._overrides.values())
    return function if is_users else None


def run_symbolic(
    symbolic: Callable[..., Any],
    arguments: Sequence[Any],
    results: Sequence[Variable],
    opset: int,
    scope: str,
) -> tuple[list[Call], list[Operand]] | None:
    """The calls and the results, or None if it declines."""
    helpers, settings = (importlib.import_module(f"{_EXPORTER}.{name}") for name in ("jit_utils", "_globals"))
    graph, known, opset = _C.Graph(), dict[Any, Operand](), min(opset, _LAST_OPSET)
    g = helpers.GraphContext(graph, graph.block(), opset, graph.create("prim::Constant"), {}, {}, set())

    def value(x: Any) -> Any:
        if isinstance(x, list) and any(variables(x)):
            items = list(map(value, x))
            node = graph.insertNode(graph.create("prim::ListConstruct", items))
            return node.output().setType(_C.ListType.ofTensors())
        if not isinstance(x, Variable):
            return x
        if x.data is not None:
            return g.op("Constant", value_t=to_tensor(x.data))
        known[given := graph.addInput()] = x
        if x.dtype and x.sizes is not None:  # The sizes are only the example's.
            kind = _C.TensorType.get().with_dtype(torch_type(x.dtype))
            given.setType(kind.with_sizes([None] * len(x.sizes)))
        return given

    state = {"_export_onnx_opset_version": opset, "_in_onnx_export": True}
    with mock.patch.dict(vars(settings.GLOBALS), state), warnings.catch_warnings(action="ignore"):
        returned = symbolic(g, *map(value, arguments))
    if returned is None:
        return None
    outputs = list(returned) if isinstance(returned, list | tuple) else [returned]
    typed, calls = dict(zip(outputs, results, strict=False)), []
    for node in graph.nodes():
        if any(node.blocks()):
            raise GraphFixError(
                f"a symbolic writes a {node.kind()} with a body. Write a rule for it instead."
            )
        operands = [known[x] for x in node.inputs()]
        attributes = {name: _attribute(node, name) for name in node.attributeNames()}
        if node.kind() == "prim::ListConstruct" or node.mustBeNone():
            known[node.output()] = None if node.mustBeNone() else operands
            continue
        news = [typed[x].like() if x in typed else Variable() for x in node.outputs()]
        known.update(zip(node.outputs(), news, strict=True))
        calls.append(Call(node.kind(), positional(operands), news, "", scope, (), attributes))
    return calls, [known[x] for x in outputs]


def as_values(operands: Sequence[Operand]) -> list[Any]:
    """A registered symbolic gets numbers as constants too."""

    def as_value(x: Any) -> Any:
        is_numbers = isinstance(x, int | float | list) and not any(variables(x))
        return Variable(data=np.array(x, np.int64 if x == [] else None)) if is_numbers else x

    return list(map(as_value, operands))


def _attribute(node: Any, name: str) -> Any:
    x = getattr(node, node.kindOf(name))(name)
    return numpy_helper.from_array(to_array(x)) if isinstance(x, torch.Tensor) else x
