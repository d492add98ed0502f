"""Calls of TorchScript while tracing. Its graph goes into the trace whole, with branches and loops."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any
from unittest import mock

import torch

from ...errors import GraphFixError
from ..arguments import signature_of
from ..trees import tensors
from .jit import C, Graph, Value, all_values, call, forget_sizes, is_tensor, untraced
from .writes import mark_copies

_NOTE = """
def note(log: List[List[int]], index: int, x: Tensor):
    log.append([index, x.dtype] + x.size() + x.stride())
"""
_DTYPES = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float16, torch.float32]
_DTYPES += [torch.float64, torch.complex32, torch.complex64, torch.complex128, torch.bool]
_BY_CODE = {**dict(enumerate(_DTYPES)), 15: torch.bfloat16}


@contextmanager
def inlining_scripts(admit: Callable[[object], None]) -> Iterator[None]:
    def replacement(original: Callable[..., Any]) -> Callable[..., Any]:
        def invoke(callee: Any, *args: Any, **kwargs: Any) -> Any:
            if not C._get_tracing_state():
                return original(callee, *args, **kwargs)
            bound = signature_of(callee).bind(*args, **kwargs)
            bound.apply_defaults()
            admit(bound.args)
            return _inline(callee, bound.args)

        return invoke

    with ExitStack() as stack:
        for kind in (torch.ScriptMethod, torch.ScriptFunction):
            stack.enter_context(mock.patch.object(kind, "__call__", replacement(kind.__call__)))
        yield


def _inline(callee: Any, args: tuple[Any, ...]) -> Any:
    trace = C._get_tracing_state().graph()
    with untraced():
        graph = _frozen(callee)
        result = _run_for_types(graph, args)
        mark_copies(graph)
        forget_sizes(graph)
    inputs = [_value_of(trace, x, formal.type()) for x, formal in zip(args, graph.inputs(), strict=True)]
    (output,) = trace.insertGraph(graph, inputs)
    return _follow(trace, result, output)


def _frozen(callee: Any) -> Graph:
    """The graph with its calls inlined, and the module's attributes as constants."""
    if isinstance(callee, torch.ScriptFunction):
        return callee.inlined_graph
    graph = C._freeze_module(callee.owner, [callee.name])._get_method(callee.name).graph.copy()
    if users := [use.user for use in next(graph.inputs()).uses()]:
        raise GraphFixError(
            "the TorchScript module changes its own attributes, which an ONNX model cannot:\n"
            f"{users[0].sourceRange()}Pass the state in and out as tensors."
        )
    graph.eraseInput(0)
    return graph


def _run_for_types(graph: Graph, args: tuple[Any, ...]) -> Any:
    """The graph's result. A script has no types or ranks, so each tensor gets those of this run."""
    probed = graph.copy()
    log = probed.addInput().setType(C.ListType(C.ListType.ofInts()))
    for index, value in enumerate([value for value in all_values(probed) if value is not log]):
        if is_tensor(value) and value.node().kind() not in ("prim::Constant", "prim::Uninitialized"):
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
    for index, value in enumerate(list(all_values(graph))):
        if len({(code, len(sizes)) for code, sizes, _ in seen[index]}) == 1 and seen[index][0][0] in _BY_CODE:
            code, sizes, strides = seen[index][0]
            value.inferTypeFrom(torch.empty_strided(sizes, strides, dtype=_BY_CODE[code], device="meta"))
    return result


@cache
def _note_graph() -> Graph:
    return torch.jit.CompilationUnit(_NOTE).note.graph.copy()


def _value_of(trace: Graph, x: Any, formal: Any) -> Value:
    if formal.kind() == "OptionalType" and x is not None:
        formal = formal.getElementType()
    if isinstance(x, torch.Tensor):
        value = C._get_value_trace(x)
        number = {"IntType": "Int", "FloatType": "Float", "BoolType": "Bool"}.get(formal.kind())
        return call(trace, number, value) if number else value
    if isinstance(x, Mapping):
        kind, items, types = (
            "Dict",
            [item for pair in x.items() for item in pair],
            formal.containedTypes() * len(x),
        )
    elif isinstance(x, list | tuple):
        kind, items = formal.kind().removesuffix("Type"), list(x)
        types = formal.containedTypes() * (len(x) if kind == "List" else 1)
    else:
        return trace.insertConstant(float(x) if formal.kind() == "FloatType" else x)
    inputs = [_value_of(trace, item, inner) for item, inner in zip(items, types, strict=True)]
    return trace.insertNode(trace.create(f"prim::{kind}Construct", inputs)).output().setType(formal)


def _follow(trace: Graph, result: Any, value: Value) -> Any:
    """Tell the tracer which value each tensor of the result is."""
    if not tensors(result):
        return result
    if value.type().kind() == "OptionalType":
        value = (
            trace.insertNode(trace.create("prim::unchecked_cast", [value]))
            .output()
            .setType(value.type().getElementType())
        )
    if isinstance(result, torch.Tensor):
        with untraced():
            result = result.detach()  # It may be an argument, which keeps its own value.
        C._set_value_trace(result, value)
        return result
    if isinstance(result, Mapping):
        return {key: _follow(trace, x, call(trace, "__getitem__", value, key)) for key, x in result.items()}
    unpack = trace.insertNode(
        trace.create(f"prim::{value.type().kind().removesuffix('Type')}Unpack", [value], len(result))
    )
    types = value.type().containedTypes() * (len(result) if isinstance(result, list) else 1)
    items = [
        _follow(trace, x, item.setType(t)) for x, item, t in zip(result, unpack.outputs(), types, strict=True)
    ]
    return getattr(result, "_make", type(result))(items)
