"""Calls of TorchScript while tracing. Its graph goes into the trace whole, with branches and loops."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any
from unittest import mock

import torch

from ....errors import GraphFixError
from ...arguments import signature_of
from ...trees import leaves
from . import graphs
from .graphs import C, Graph, JitValue

_NOTE = """
def note(log: List[List[int]], index: int, x: Tensor):
    log.append([index, x.dtype] + x.size() + x.stride())
"""
_FAST_PATHS = ["_native_multi_head_attention", "_transformer_encoder_layer_fwd", "_nested_tensor_from_mask"]
# What passes through a branch or a loop may be unset. The importer knows its type from its sources.
_UNPROBED = (
    "prim::Constant",
    "prim::Uninitialized",
    "prim::If",
    "prim::Loop",
    "prim::Param",
    "prim::unchecked_cast",
)
_DTYPES = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float16, torch.float32]
_DTYPES += [torch.float64, torch.complex32, torch.complex64, torch.complex128, torch.bool]
_BY_CODE = {**dict(enumerate(_DTYPES)), 15: torch.bfloat16} | dict.fromkeys([12, 13, 14], torch.float32)
"""Those last are quantised."""


@contextmanager
def inlining_scripts(admit: Callable[[object], None]) -> Iterator[None]:
    def inlining(kind: type) -> AbstractContextManager[object]:
        original = kind.__call__

        def invoke(callee: Any, *args: Any, **kwargs: Any) -> Any:
            if not C._get_tracing_state():
                return original(callee, *args, **kwargs)
            bound = signature_of(callee).bind(*args, **kwargs)
            bound.apply_defaults()
            admit(bound.args)
            return _inline(callee, bound.args)

        return mock.patch.object(kind, "__call__", invoke)

    with inlining(torch.ScriptMethod), inlining(torch.ScriptFunction):
        yield


def _inline(callee: Any, args: tuple[Any, ...]) -> Any:
    trace = C._get_tracing_state().graph()
    with graphs.untraced():
        graph = _inlined(callee)
        result = _run_for_types(graph, args)
    inputs = [value_of(trace, x, formal.type()) for x, formal in zip(args, graph.inputs(), strict=True)]
    (output,) = trace.insertGraph(graph, inputs)
    return _follow(trace, result, output)


def _inlined(callee: Any) -> Graph:
    """The graph with its calls inlined, and the module's attributes as constants."""
    if isinstance(callee, torch.ScriptFunction):
        return callee.inlined_graph
    module = C._freeze_module(callee.owner, [callee.name])
    graph = module._get_method(callee.name).graph.copy()
    if write := graph.findNode("prim::SetAttr"):
        raise GraphFixError(
            f"the TorchScript module changes its attribute {write.s('name')!r}, which an ONNX model cannot. "
            "Pass the state in and out as tensors."
        )
    owners = {next(graph.inputs()): module}
    for node in graph.findAllNodes("prim::GetAttr"):  # Freezing leaves those that it thinks may be written.
        if (owner := owners.get(node.input())) is not None:
            owners[node.output()] = attribute = owner.getattr(node.s("name"))
            if not isinstance(attribute, C.ScriptModule):
                constant = attribute.detach() if isinstance(attribute, torch.Tensor) else attribute
                graphs.replace_by_constant(graph, node, constant)
    _avoid_fast_paths(graph)
    C._jit_pass_dce(graph)
    graph.eraseInput(0)
    return graph


def _avoid_fast_paths(graph: Graph) -> None:
    """Attention layers choose those by devices, gradients and the like, of which ONNX knows nothing."""
    for node in (node for name in _FAST_PATHS for node in graph.findAllNodes(f"aten::{name}")):
        block = node.owningBlock()
        choice = block.owningNode()
        if choice is not None and choice.kind() == "prim::If" and choice.input().toIValue() is None:
            with graph.insert_point_guard(next(graph.nodes())):
                choice.input().replaceAllUsesWith(
                    graph.insertConstant(graphs.blocks_of(choice)[0] is not block)
                )
    C._jit_pass_constant_propagation_immutable_types(graph)


def _run_for_types(graph: Graph, args: tuple[Any, ...]) -> Any:
    """The graph's result. A script has no types or ranks, so each tensor gets those of this run."""
    probed = graph.copy()
    log = probed.addInput().setType(C.ListType(C.ListType.ofInts()))
    for index, value in enumerate([value for value in graphs.all_values(probed) if value is not log]):
        if graphs.is_tensor(value) and value.node().kind() not in _UNPROBED:
            with probed.insert_point_guard(mark := probed.create("prim::Constant").insertAfter(value.node())):
                probed.insertGraph(_note_graph(), [log, probed.insertConstant(index), value])
            mark.destroy()
    probed.registerOutput(log)
    probed.makeMultiOutputIntoTuple()
    with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
        result, rows = C._create_function_from_graph("probed", probed)(*args, [])
    seen = defaultdict(list)
    for index, code, *layout in rows:
        seen[index].append((code, layout[: len(layout) // 2], layout[len(layout) // 2 :]))
    for index, value in enumerate(list(graphs.all_values(graph))):
        if len({(code, len(sizes)) for code, sizes, _ in seen[index]}) == 1 and seen[index][0][0] in _BY_CODE:
            code, sizes, strides = seen[index][0]
            value.inferTypeFrom(torch.empty_strided(sizes, strides, dtype=_BY_CODE[code], device="meta"))
    return result


@cache
def _note_graph() -> Graph:
    return torch.jit.CompilationUnit(_NOTE).note.graph.copy()


def value_of(trace: Graph, x: Any, formal: Any) -> JitValue:
    if formal.kind() == "OptionalType" and x is not None:
        formal = formal.getElementType()
    if isinstance(x, torch.Tensor):
        value = C._get_value_trace(x)
        number = {"IntType": "Int", "FloatType": "Float", "BoolType": "Bool"}.get(formal.kind())
        return graphs.call(trace, number, value) if number else value
    if not isinstance(x, Mapping | list | tuple):
        return trace.insertConstant(float(x) if formal.kind() == "FloatType" else x)
    items = [item for pair in x.items() for item in pair] if isinstance(x, Mapping) else x
    kind = formal.kind().removesuffix("Type")
    types = formal.containedTypes() * (1 if kind == "Tuple" else len(x))
    inputs = [value_of(trace, item, inner) for item, inner in zip(items, types, strict=True)]
    return graphs.insert(trace, f"prim::{kind}Construct", inputs, formal)


def _follow(trace: Graph, result: Any, value: JitValue) -> Any:
    """Tell the tracer which value each tensor of the result is."""
    if not any(isinstance(leaf, torch.Tensor | int | float) for _, leaf in leaves(result)):
        return result
    if value.type().kind() == "OptionalType":
        value = graphs.insert(trace, "prim::unchecked_cast", [value], value.type().getElementType())
    if isinstance(result, int | float):  # As a tensor's `item()`, it stays dynamic or is warned of.
        number = graphs.plainly(
            torch.tensor, result, dtype=torch.float64 if isinstance(result, float) else None
        )
        traced = graphs.insert(trace, "prim::NumToTensor", [value], graphs.tensor_type(number.dtype, []))
        return _follow(trace, number, traced).item()
    if isinstance(result, torch.Tensor):
        with graphs.untraced():
            result = result.detach()  # It may be an argument, which keeps its own value.
        C._set_value_trace(result, value)
        return result
    if isinstance(result, Mapping):
        values = {key: graphs.call(trace, "__getitem__", value, key) for key in result}
        return {key: _follow(trace, x, values[key]) for key, x in result.items()}
    kind = value.type().kind().removesuffix("Type")
    unpack = trace.insertNode(trace.create(f"prim::{kind}Unpack", [value], len(result)))
    types = value.type().containedTypes() * (len(result) if isinstance(result, list) else 1)
    parts = [item.setType(inner) for item, inner in zip(graphs.outputs_of(unpack), types, strict=True)]
    items = [_follow(trace, x, item) for x, item in zip(result, parts, strict=True)]
    return getattr(result, "_make", type(result))(items)
