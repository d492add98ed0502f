"""What is changed in PyTorch while it traces. Each change is undone when its block ends."""

import ctypes
import gc
import importlib
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeAlias
from unittest import mock

import torch
from torch.utils import _pytree as pytree

from ....frontends.program.naming import last_name
from .graphs import C, Graph, inputs_of, outputs_of
from .libraries import without_shortcuts

_FUNCTION_BASE = torch.autograd.function._SingleLevelFunction
_APPLY = vars(C._FunctionBase)["apply"]

Opaque: TypeAlias = Callable[[], AbstractContextManager[None]]
_opening: ContextVar[tuple[Callable[[type], bool], Opaque]] = ContextVar("opening")


@contextmanager
def exporting() -> Iterator[None]:
    """Models ask `is_in_onnx_export()`. The hook goes below `Function.apply`, which may be bound already."""
    flags = importlib.import_module("torch.onnx._internal.exporter._flags")
    applying = mock.patch.object(_FUNCTION_BASE, "apply", classmethod(_apply), create=True)
    with mock.patch.object(flags, "_is_onnx_exporting", True), applying, without_shortcuts():
        yield


@contextmanager
def naming(modules: Mapping[torch.nn.Module, str]) -> Iterator[None]:
    """Have each node named after the module that it is in, as `/encoder/layers.0/Conv`."""
    scopes = {module: last_name(name) for module, name in modules.items()}
    with mock.patch.object(torch.jit._trace, "_trace_module_map", scopes):
        yield


@contextmanager
def opening_functions(opens: Callable[[type], bool], opaque: Opaque) -> Iterator[None]:
    """Trace these autograd Functions through their `forward`, and the others as one node each."""
    token = _opening.set((opens, opaque))
    try:
        yield
    finally:
        _opening.reset(token)


def _apply(function: Any, *args: Any, **kwargs: Any) -> Any:
    opens, opaque = _opening.get((lambda _: False, nullcontext))
    if not (C._get_tracing_state() and opens(function)):
        with opaque():
            return _APPLY(function, *args, **kwargs)
    if function.setup_context is not _FUNCTION_BASE.setup_context:
        return function.forward(*args, **kwargs)
    context: Any = torch.autograd.function.FunctionCtx()
    context.needs_input_grad = (False,) * len(args)
    return function.forward(context, *args, **kwargs)


def inline_functions(graph: Graph, opens: Callable[[type], bool]) -> None:
    """Put its recorded `forward` in place of each Function that got past `opening_functions`."""
    for node in graph.findAllNodes("prim::PythonOp"):
        if opens(node.pyobj().__self__) and node.hasAttribute("Subgraph"):
            with graph.insert_point_guard(node):
                results = graph.insertGraph(node.g("Subgraph"), inputs_of(node))
            for old, new in zip(outputs_of(node), results, strict=True):
                old.replaceAllUsesWith(new)
            node.destroy()


@contextmanager
def unrolling_vmap() -> Iterator[None]:
    """The tracer cannot follow `vmap`'s wrapped tensors, so it is shown a loop."""

    def loop(
        function: Any, _: Any, axes: Any, flat: Any, spec: Any, out_dims: Any, __: Any, **kwargs: Any
    ) -> Any:
        slices = {index: flat[index].unbind(axis) for index, axis in enumerate(axes) if axis is not None}
        results = []
        for row in zip(*slices.values(), strict=True):
            arguments = dict(enumerate(flat)) | dict(zip(slices, row, strict=True))
            result = function(*pytree.tree_unflatten([*arguments.values()], spec), **kwargs)
            results.append(pytree.tree_flatten(result))
        columns, shape = zip(*(leaves for leaves, _ in results), strict=True), results[0][1]
        new_axes = pytree._broadcast_to_and_flatten(out_dims, shape) or out_dims
        return pytree.tree_unflatten(list(map(torch.stack, columns, new_axes)), shape)

    with mock.patch.object(importlib.import_module("torch._functorch.vmap"), "_flat_vmap", loop):
        yield


@contextmanager
def following_numel() -> Iterator[None]:
    """`torch.Size.numel` needs real numbers. The type is immutable, so its dict is reached from behind."""
    (members,) = gc.get_referents(vars(torch.Size))
    plain = members["numel"]

    def put(method: object) -> None:
        members["numel"] = method
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(torch.Size))

    put(lambda sizes: math.prod(sizes))
    try:
        yield
    finally:
        put(plain)
